#include "base/error.h"
#include "kernels/reference/families.h"
#include "kernels/window.h"

namespace refluent::kernels::reference {
namespace {

using enum ir::OpKind;

/// The offset of the matrix of `operand` that each matrix of `output` is made from.
std::vector<int64_t> matrix_offsets(const Array& operand, const Array& output) {
  std::vector<int64_t> offsets;
  for_each_offset(Shape(output.shape().begin(), output.shape().end() - 2),
                  broadcast_strides(operand.shape(), output.shape()),
                  [&](int64_t /*position*/, int64_t offset) { offsets.push_back(offset); });
  return offsets;
}

/// Calls `visit(x, filter, y)` with the offsets that meet in each term of y = conv(x, filter).
template <typename Visit>
void for_each_term(const ir::Attributes& attributes, const Array& x, const Array& filter, const Array& y, Visit visit) {
  if (x.size() == 0 || filter.size() == 0 || y.size() == 0) return;
  const WindowGeometry window(attributes, x.shape(), filter.shape(), y.shape());
  const int64_t outs = filter.shape()[0];
  const int64_t group_ins = filter.shape()[1];
  const int64_t group_outs = outs / attributes.integer("groups");
  for (int64_t image = 0; image < x.shape()[0]; ++image) {
    for (int64_t at = 0; at < window.outputs(); ++at) {
      window.for_each_tap(at, [&](int64_t tap, int64_t place) {
        for (int64_t out = 0; out < outs; ++out) {
          const int64_t first_channel = (image * x.shape()[1]) + (out / group_outs * group_ins);
          for (int64_t in = 0; in < group_ins; ++in) {
            visit(((first_channel + in) * window.inputs()) + place, (((out * group_ins) + in) * window.taps()) + tap,
                  (((image * outs) + out) * window.outputs()) + at);
          }
        }
      });
    }
  }
}

template <typename T>
void convolve_as(const Call& call) {
  const Array& first = call.inputs[0];
  const Array& second = call.inputs[1];
  std::vector<double> totals(call.output.size());
  const auto add = [&, a = first.values<T>(), b = second.values<T>()](int64_t total, int64_t i, int64_t j) {
    totals[total] += static_cast<double>(a[i]) * b[j];
  };
  if (call.kind == kConv) {
    for_each_term(call.attributes, first, second, call.output, [&](int64_t x, int64_t w, int64_t y) { add(y, x, w); });
  } else if (call.kind == kConvInputGradient) {
    for_each_term(call.attributes, call.output, second, first, [&](int64_t x, int64_t w, int64_t y) { add(x, y, w); });
  } else {
    for_each_term(call.attributes, first, call.output, second, [&](int64_t x, int64_t w, int64_t y) { add(w, x, y); });
  }
  narrow<T>(totals, call.output);
}

}  // namespace

void matmul(const Call& call) {
  const int64_t rows = call.output.shape().end()[-2];
  const int64_t columns = call.output.shape().back();
  const int64_t depth = call.inputs[0].shape().back();
  const std::vector<int64_t> left = matrix_offsets(call.inputs[0], call.output);
  const std::vector<int64_t> right = matrix_offsets(call.inputs[1], call.output);
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    const auto a = call.inputs[0].values<T>();
    const auto b = call.inputs[1].values<T>();
    std::vector<Wide<T>> totals(call.output.size());
    Wide<T>* row = totals.data();
    for (size_t matrix = 0; matrix < left.size(); ++matrix) {
      for (int64_t i = 0; i < rows; ++i, row += columns) {
        for (int64_t k = 0; k < depth; ++k) {
          const auto factor = static_cast<Wide<T>>(a[left[matrix] + (i * depth) + k]);
          const T* terms = &b[right[matrix] + (k * columns)];
          for (int64_t j = 0; j < columns; ++j) row[j] += factor * static_cast<Wide<T>>(terms[j]);
        }
      }
    }
    narrow<T>(totals, call.output);
  });
}

void convolve(const Call& call) {
  ir::dispatch_float(call.output.dtype(), [&]<typename T>(T) { convolve_as<T>(call); });
}

void window_arg_max(const Call& call) {
  if (call.output.size() == 0) return;
  const Array& input = call.inputs[0];
  const WindowGeometry window(call.attributes, input.shape(), call.attributes.integers("extent"), call.output.shape());
  const auto places = call.output.values<int64_t>();
  dispatch(input.dtype(), [&]<typename T>(T) {
    for (int64_t i = 0; i < call.output.size(); ++i) {
      const auto plane = input.values<T>().subspan(i / window.outputs() * window.inputs());
      int64_t best = -1;
      window.for_each_tap(i % window.outputs(), [&](int64_t /*tap*/, int64_t place) {
        if (best < 0 || precedes(plane[best], plane[place])) best = place;
      });
      if (best < 0) throw Error(kWindowInPadding);
      places[i] = best;
    }
  });
}

}  // namespace refluent::kernels::reference
