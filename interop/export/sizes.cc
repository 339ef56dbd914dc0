// The type rules once more, for sizes that are tensors. Where a size passes through an op, its tensor does too, so the
// rules can often tell that two sizes are equal. And a loop that takes no step still knows the shape of its stacks.
#include <numeric>

#include "interop/export/translation.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;

Tensor broadcast(const Tensor& a, const Tensor& b) {
  if (a.number == 1 || !a.valid()) return b;
  if (a.number || b.number == 1 || !b.valid() || a.is(b)) return a;
  return b.number ? b : where(equal(a, 1), b, a);
}

Tensors broadcast(Tensors a, Tensors b) {
  if (a.size() < b.size()) std::swap(a, b);
  const auto shared = a.end() - std::ssize(b);
  std::transform(shared, a.end(), b.begin(), shared, [](const Tensor& x, const Tensor& y) { return broadcast(x, y); });
  return a;
}

// What is left of the elements for a size of -1.
Tensor rest_of(Writer& writer, Tensors all, Tensors others) {
  std::erase_if(others, [&](const Tensor& other) {
    const auto same = std::ranges::find_if(all, [&](const Tensor& size) { return size.is(other) && !size.number; });
    if (same == all.end()) return false;
    all.erase(same);
    return true;
  });
  const auto known_part = [&](Tensors& sizes) {
    int64_t part = 1;
    for (Tensor& size : sizes) part *= size.number ? *std::exchange(size, writer.size(1)).number : 1;
    return part;
  };
  const int64_t above = known_part(all);
  const int64_t below = known_part(others);
  const int64_t common = std::max<int64_t>(std::gcd(above, below), 1);
  return product(writer, all) * (above / common) / maximum(product(writer, others) * (below / common), 1);
}

Tensors reshaped(const Translation& values, const ir::Op& op, bool may_guess) {
  Tensors sizes = values.given_sizes(op);
  for (Tensor& size : sizes) {
    // An operand may turn out to be -1.
    if (!may_guess && !size.is_size && !size.number) size = {};
  }
  const auto open = std::ranges::find(sizes, std::optional<int64_t>(-1), &Tensor::number);
  if (open == sizes.end()) return sizes;
  Tensors others = sizes;
  others.erase(others.begin() + (open - sizes.begin()));
  *open = rest_of(values.writer, values[op.inputs[0]].sizes, others);
  return sizes;
}

Tensors slid(const ir::Op& op, Tensors sizes, std::span<const Tensor> extent) {
  const ir::Integers& padding = op.attributes.integers("padding");
  for (size_t i = 0; i < extent.size(); ++i) {
    const Tensor span = (extent[i] - 1) * op.attributes.integers("dilations")[i] + 1;
    const int64_t stride = op.attributes.integers("strides")[i];
    sizes[2 + i] = (sizes[2 + i] + (padding[i] + padding[extent.size() + i] + stride - span)) / stride;
  }
  return sizes;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors of_product(const Translation& values, const ir::Op& op) {
  const Tensors& a = values[op.inputs.front()].sizes;
  const Tensors& b = values[op.operands().back()].sizes;
  switch (op.kind) {
    case kMatmul:
      return joined(broadcast(Tensors(a.begin(), a.end() - 2), Tensors(b.begin(), b.end() - 2)),
                    {a.end()[-2], b.back()});
    case kConv: {
      Tensors sizes = slid(op, a, std::span(b).subspan(2));
      sizes[1] = b[0];
      return sizes;
    }
    case kConvInputGradient:
      return joined({a[0], b[1] * op.attributes.integer("groups")}, values.given_sizes(op));
    case kConvFilterGradient:
      return joined({b[1], a[1] / op.attributes.integer("groups")}, values.given_sizes(op));
    case kWindowArgMax: {
      Tensors extent;
      for (const int64_t size : op.attributes.integers("extent")) extent.push_back(values.writer.size(size));
      return slid(op, a, extent);
    }
    default:
      return {};
  }
}

Tensors along_axis(const Translation& values, const ir::Op& op) {
  Tensors sizes = values[op.inputs[0]].sizes;
  const int64_t axis = op.attributes.integer("axis");
  if (op.kind == kSlice || op.kind == kUnslice) {
    sizes[axis] = values.given_sizes(op)[1];
  } else if (op.kind == kConcat) {
    for (const ir::Value* piece : op.operands().subspan(1)) sizes[axis] = sizes[axis] + values[piece].sizes[axis];
  } else {
    const Tensors& indices = values[op.inputs[1]].sizes;
    const Tensors picks(indices.begin() + op.attributes.integer("batch"), indices.end());
    const Tensors replacement = op.kind == kGather ? picks : values.given_sizes(op);
    const auto first = sizes.begin() + axis;
    sizes.insert(sizes.erase(first, first + (op.kind == kGather ? 1 : std::ssize(picks))), replacement.begin(),
                 replacement.end());
  }
  return sizes;
}

}  // namespace

Tensors infer_sizes(const Translation& values, const ir::Op& op, bool may_guess) {
  if (op.output()->type.is_static()) return {};
  Tensors sizes;
  if (ir::is_elementwise(op.kind)) {
    for (const ir::Value* input : op.inputs) sizes = broadcast(sizes, values[input].sizes);
    return sizes;
  }
  // clang-format off
  switch (op.kind) {
    case kIota: case kBroadcastTo: case kReduceTo: case kLastOccurrence:
      return values.given_sizes(op);
    case kReshape:
      return reshaped(values, op, may_guess);
    case kPermute:
      for (const int64_t axis : op.attributes.integers("axes")) sizes.push_back(values[op.inputs[0]].sizes[axis]);
      return sizes;
    case kSlice: case kUnslice: case kConcat: case kGather: case kScatterAdd:
      return along_axis(values, op);
    case kSearchSorted:
      return values[op.inputs[1]].sizes;
    // The type knows the size of an axis that is reduced.
    case kBarrier: case kCheck: case kSum: case kMax: case kMin: case kArgMax: case kArgMin: case kCumulativeSum:
    case kCumulativeProd: case kSort: case kAddAt: case kSetAt: case kWrapIndex: case kFused:
      return values[op.inputs[0]].sizes;
    default:
      return of_product(values, op);
  }
  // clang-format on
}

}  // namespace refluent::exporters
