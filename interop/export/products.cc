// Matrix products, convolutions and their gradients, and the places of windows' maxima.
#include <cmath>
#include <numeric>

#include "interop/export/translation.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;
using ir::Integers;

// The axes in their order, but for the first few.
Integers starting_with(const Integers& first, int rank) {
  Integers axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::copy(first, axes.begin());
  return axes;
}

// Runtimes prepare a weight in advance only if it is a plain matrix.
Tensor matmul(const Shaped& a, const Shaped& b) {
  const auto matrix = b.sizes.end() - 2;
  const bool is_shared =
      b.rank() > 2 && std::all_of(b.sizes.begin(), matrix, [](const Tensor& size) { return size.number == 1; });
  return node("MatMul", {a, is_shared ? reshape(b, {matrix, b.sizes.end()}) : Tensor(b)});
}

Tensor input_gradient(const Operation& operation) {
  const Shaped& gradient = operation[0];
  const Shaped& filter = operation[1];
  const ir::Attributes& given = operation.op.attributes;
  const Integers& strides = given.integers("strides");
  const Integers& padding = given.integers("padding");
  const size_t axes = strides.size();
  // How much of each padded axis lies beyond its last window.
  Integers beyond;
  for (size_t i = 0; i < axes; ++i) {
    const Tensor covered =
        (gradient.sizes[2 + i] - 1) * strides[i] + (filter.sizes[2 + i] - 1) * given.integers("dilations")[i] + 1;
    const Tensor rest = operation.sizes[2 + i] + (padding[i] + padding[axes + i]) - covered;
    if (rest.number || strides[i] == 1) beyond.push_back(rest.number.value_or(0));
  }
  Attributes attributes = window_of(operation.op);
  if (beyond.size() == axes) {
    attributes["output_padding"] = beyond;
    return node("ConvTranspose", {gradient, filter}, attributes);
  }
  // Attributes cannot wait for the run, so it takes the most that there can be, and cuts that down.
  beyond = strides;
  for (int64_t& size : beyond) --size;
  attributes["output_padding"] = beyond;
  attributes.erase("pads");
  Tensor result = node("ConvTranspose", {gradient, filter}, attributes);
  for (size_t i = 0; i < axes; ++i) {
    result = slice(result, 2 + i, operation.writer.size(padding[i]), operation.sizes[2 + i]);
  }
  return result;
}

// A convolution of the images by their gradient, in which the batch and the channels change places, as do the strides
// and the dilations.
Tensor filter_gradient(const Operation& operation) {
  Writer& writer = operation.writer;
  const Shaped& x = operation[0];
  const int64_t groups = operation.op.attributes.integer("groups");
  // It cannot sum over no channels, so an empty batch gains an image of zeros.
  const Tensor lacking = x.sizes[0].number > 0 ? writer.size(0) : cast(equal(x.sizes[0], 0), DType::kInt64);
  const Tensor batch = x.sizes[0] + lacking;
  const Integers swap = starting_with({1, 0}, x.rank());
  Tensor images = pad(x, 0, 0, lacking);
  if (groups == 1) {
    images = permute(images, swap);
  } else {
    Tensors sizes = {batch, writer.size(groups), operation.sizes[1]};
    sizes.insert(sizes.end(), x.sizes.begin() + 2, x.sizes.end());
    images = permute(reshape(images, sizes), starting_with({2, 1, 0}, x.rank() + 1));
    sizes.erase(sizes.begin());
    sizes[0] = operation.sizes[1];
    sizes[1] = batch * groups;
    images = reshape(images, sizes);
  }
  Attributes attributes = window_of(operation.op);
  std::swap(attributes["strides"], attributes["dilations"]);
  Tensor result = node("Conv", {images, permute(pad(operation[1], 0, 0, lacking), swap)}, attributes);
  for (int axis = 2; axis < x.rank(); ++axis) {
    // What lay beyond the last window gives more taps than the filter has.
    if (operation.op.attributes.integers("strides")[axis - 2] > 1) {
      result = slice(result, axis, writer.size(0), operation.sizes[axis]);
    }
  }
  return permute(result, swap);
}

Tensor window_argmax(const Operation& operation) {
  Writer& writer = operation.writer;
  const Shaped& x = operation[0];
  const Integers& extent = operation.op.attributes.integers("extent");
  // MaxPool may pass over a NaN, and finds no place in a window where nothing is above the lowest float.
  const double floor = ir::dispatch_float(
      x.dtype, []<typename T>(T) -> double { return std::nextafter(std::numeric_limits<T>::lowest(), T{0}); });
  Shaped keys{where(is_nan(x), kInfinity, maximum(x, floor)), x.sizes};
  const Tensors spatial(x.sizes.begin() + 2, x.sizes.end());
  Shaped origins{reshape(iota(product(writer, spatial)), spatial), spatial};

  Attributes attributes = window_of(operation.op);
  attributes["kernel_shape"] = extent;
  const bool pads_first = !pads_less_than(operation.op, extent);
  if (pads_first) {
    attributes.erase("pads");
    const Integers& padding = operation.op.attributes.integers("padding");
    for (size_t i = 0; i < extent.size(); ++i) {
      const int64_t before = padding[i];
      const int64_t after = padding[extent.size() + i];
      static_cast<Tensor&>(keys) = pad(keys, 2 + i, before, after, -kInfinity);
      static_cast<Tensor&>(origins) = pad(origins, i, before, after);
      keys.sizes[2 + i] = keys.sizes[2 + i] + (before + after);
    }
  }
  // Its places count through the batch and the channels too.
  const Tensor flat = writer.append({"MaxPool", {keys.name}, {}, attributes}, {x.dtype, DType::kInt64})[1];
  const Tensor area = product(writer, std::span(keys.sizes).subspan(2));
  const Tensor places = node("Mod", {flat, area});
  return pads_first ? take(reshape(origins, {area}), places, 0) : places;
}

}  // namespace

Attributes window_of(const ir::Op& op) {
  Attributes attributes = {{"strides", op.attributes.integers("strides")},
                           {"dilations", op.attributes.integers("dilations")},
                           {"pads", op.attributes.integers("padding")}};
  if (op.attributes.has("groups")) attributes["group"] = op.attributes.integer("groups");
  return attributes;
}

bool pads_less_than(const ir::Op& op, std::span<const int64_t> extent) {
  const Integers& padding = op.attributes.integers("padding");
  for (size_t i = 0; i < padding.size(); ++i) {
    if (padding[i] >= extent[i % extent.size()]) return false;
  }
  return true;
}

Tensor write_product(const Operation& operation) {
  // clang-format off
  switch (operation.op.kind) {
    case kMatmul: return matmul(operation[0], operation[1]);
    case kConv: return node("Conv", {operation[0], operation[1]}, window_of(operation.op));
    case kConvInputGradient: return input_gradient(operation);
    case kConvFilterGradient: return filter_gradient(operation);
    case kWindowArgMax: return window_argmax(operation);
    default: return {};
  }
  // clang-format on
}

}  // namespace refluent::exporters
