#include <numeric>

#include "kernels/reference/families.h"

namespace refluent::kernels::reference {
namespace {

using enum ir::OpKind;

/// The elements of an array along one axis, at one place on all the others.
struct Line {
  int64_t number, first, length, step;

  int64_t operator[](int64_t i) const { return first + (i * step); }
};

template <typename Visit>
void for_each_line(const Call& call, Visit visit) {
  const Shape& shape = call.inputs[0].shape();
  const int64_t length = shape[call.axis()];
  const int64_t inner = extent(shape, call.axis() + 1, shape.size());
  const int64_t lines = extent(shape, 0, call.axis()) * inner;
  for (int64_t line = 0; line < lines; ++line) {
    visit(Line{line, (line / inner * length * inner) + (line % inner), length, inner});
  }
}

}  // namespace

void reduce(const Call& call) {
  const Array& input = call.inputs[0];
  const Strides strides = broadcast_strides(call.output.shape(), input.shape());
  dispatch(input.dtype(), [&]<typename T>(T) {
    const auto x = input.values<T>();
    if (call.kind == kSum || call.kind == kReduceTo) {
      std::vector<Wide<T>> totals(call.output.size());
      for_each_offset(input.shape(), strides, [&](int64_t i, int64_t at) { totals[at] += static_cast<Wide<T>>(x[i]); });
      return narrow<T>(totals, call.output);
    }
    const auto best = call.output.values<T>();
    // Any member will do to start from.
    for_each_offset(input.shape(), strides, [&](int64_t i, int64_t at) { best[at] = x[i]; });
    for_each_offset(input.shape(), strides, [&](int64_t i, int64_t at) {
      best[at] = call.kind == kMax ? maximum(best[at], x[i]) : minimum(best[at], x[i]);
    });
  });
}

void arg_extreme(const Call& call) {
  const auto places = call.output.values<int64_t>();
  dispatch(call.inputs[0].dtype(), [&]<typename T>(T) {
    const auto x = call.inputs[0].values<T>();
    for_each_line(call, [&](const Line& line) {
      int64_t best = 0;
      for (int64_t i = 1; i < line.length && !is_nan(x[line[best]]); ++i) {
        const T value = x[line[i]];
        if (is_nan(value) || (call.kind == kArgMax ? value > x[line[best]] : value < x[line[best]])) best = i;
      }
      places[line.number] = best;
    });
  });
}

void cumulate(const Call& call) {
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    const auto x = call.inputs[0].values<T>();
    const auto y = call.output.values<T>();
    for_each_line(call, [&](const Line& line) {
      Wide<T> total = call.kind == kCumulativeSum ? 0 : 1;
      for (int64_t i = 0; i < line.length; ++i) {
        const auto value = static_cast<Wide<T>>(x[line[i]]);
        total = call.kind == kCumulativeSum ? total + value : total * value;
        y[line[i]] = static_cast<T>(total);
      }
    });
  });
}

void sort(const Call& call) {
  const auto places = call.outputs[1].values<int64_t>();
  const bool descending = call.attributes.flag("descending");
  // Every type's order survives in one of these two.
  const size_t width = size_of(call.output.dtype());
  const auto sort_as = [&]<typename T>(std::span<T> x) {
    std::vector<int64_t> order(call.output.shape()[call.axis()]);
    for_each_line(call, [&](const Line& line) {
      std::iota(order.begin(), order.end(), int64_t{0});
      std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return descending ? precedes(x[line[b]], x[line[a]]) : precedes(x[line[a]], x[line[b]]);
      });
      for (int64_t i = 0; i < line.length; ++i) {
        places[line[i]] = order[i];
        std::copy_n(call.inputs[0].bytes() + (line[order[i]] * width), width, call.output.bytes() + (line[i] * width));
      }
    });
  };
  if (is_float(call.inputs[0].dtype())) return sort_as(call.inputs[0].astype(DType::kFloat64).values<double>());
  sort_as(call.inputs[0].astype(DType::kInt64).values<int64_t>());
}

void search_sorted(const Call& call) {
  const bool right = call.attributes.flag("right");
  dispatch(call.inputs[0].dtype(), [&]<typename T>(T) {
    const auto sorted = call.inputs[0].values<T>();
    std::ranges::transform(call.inputs[1].values<T>(), call.output.values<int64_t>().begin(), [&](T value) {
      const auto is_before = [&](T entry) { return right ? !precedes(value, entry) : precedes(entry, value); };
      return std::partition_point(sorted.begin(), sorted.end(), is_before) - sorted.begin();
    });
  });
}

}  // namespace refluent::kernels::reference
