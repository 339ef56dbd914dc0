// Each primitive for a batch, whose members lie along axis 0. Variation keeps away the cases that have no rule.
#include <algorithm>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/matrices.h"
#include "ops/ops.h"
#include "transforms/batcher.h"

namespace refluent::ir {
namespace {

using enum OpKind;

/// An op of one member, and its operands for the batch.
struct Batch {
  bool varies(size_t i) const { return batcher.is_batched(op.inputs[i]); }
  Variable input(size_t i) const { return batcher[op.inputs[i]]; }
  Variable stacked(size_t i) const { return batcher.stacked(op.inputs[i]); }
  Variables all_stacked() const {
    Variables operands;
    for (Value* operand : op.operands()) operands.push_back(batcher.stacked(operand));
    return operands;
  }
  int rank() const { return op.output()->type.rank(); }
  int integer(std::string_view name) const { return static_cast<int>(op.attributes.integer(name)); }
  const Size& count() const { return batcher.count(); }

  /// The attributes, with 1 added to those that are named.
  Attributes shifted(std::initializer_list<const char*> names) const {
    Attributes attributes = op.attributes;
    for (const char* name : names) attributes.set(name, op.attributes.integer(name) + 1);
    return attributes;
  }

  /// The op again, with its own sizes.
  Variable again(const Variables& operands, const Attributes& attributes) const {
    if (!attributes.has("sizes")) return emit(op.kind, operands, attributes);
    return emit(batcher.program(), op.kind, operands, attributes, batcher.sizes_of(op));
  }
  Variable again(const Variables& operands) const { return again(operands, op.attributes); }

  Batcher& batcher;
  const Op& op;
};

Sizes sizes_from(const Variable& x, int first) { return sizes_along(x, axis_range(first, x.rank())); }

/// Gives the members this rank, as broadcasting would.
Variable aligned(const Variable& x, int rank) {
  return x.rank() > rank ? x : expand_dims(x, axis_range(1, rank + 2 - x.rank()));
}

/// Cuts an axis in two.
Variable parted(const Variable& x, int axis, const Size& outer, const Size& inner) {
  return reshaped(x, joined(joined(sizes_along(x, axis_range(0, axis)), {outer, inner}), sizes_from(x, axis + 1)));
}

Variable elementwise(const Batch& b) {
  Variables operands;
  for (size_t i = 0; i < b.op.inputs.size(); ++i)
    operands.push_back(b.varies(i) ? aligned(b.input(i), b.rank()) : b.input(i));
  Variable result = b.again(operands);
  Access::value(result)->weak = b.op.output()->weak;
  return result;
}

Variable marker(const Batch& b) {
  if (b.op.kind == kAssign) return b.again(b.all_stacked());
  Variables operands;
  for (size_t i = 0; i < b.op.inputs.size(); ++i) operands.push_back(b.input(i));
  return b.again(operands);
}

Variable reshape_rule(const Batch& b) {
  Sizes sizes = b.batcher.sizes_of(b.op);
  // A batch of no members could not tell what is left for a size of -1.
  const auto open = std::ranges::find(sizes, -1, &Size::known);
  if (open != sizes.end()) {
    *open = 1;
    *open = product(sizes_from(b.input(0), 1)) / Size::max(product(sizes), 1);
  }
  return reshaped(b.input(0), joined({b.count()}, sizes));
}

Variable broadcast_rule(const Batch& b) {
  const Variable x = b.varies(0) ? aligned(b.input(0), b.rank()) : b.input(0);
  return emit(x.program(), kBroadcastTo, {x}, {}, joined({b.count()}, b.batcher.sizes_of(b.op)));
}

Variable reduce_to_rule(const Batch& b) {
  const Variable x = b.input(0);
  const Sizes sizes = b.batcher.sizes_of(b.op);
  const Sizes kept = joined(joined({b.count()}, Sizes(x.rank() - 1 - b.rank(), 1)), sizes);
  return reshaped(emit(x.program(), kReduceTo, {x}, {}, kept), joined({b.count()}, sizes));
}

Variable along_axes(const Batch& b) {
  Integers axes = b.op.attributes.integers("axes");
  for (int64_t& axis : axes) ++axis;
  return b.again({b.input(0)}, {{"axes", b.op.kind == kPermute ? joined({0}, axes) : axes}});
}

// With a start for each member, a slice is a gather.
Variable slice_rule(const Batch& b) {
  const Integers& sizes = b.op.attributes.integers("sizes");
  if (sizes[0] != kFromOperand || !b.varies(1)) return b.again({b.input(0)}, b.shifted({"axis"}));
  const Program& program = b.batcher.program();
  const int axis = b.integer("axis");
  const Size size = sizes[1] == kFromOperand ? Size(b.input(2)) : Size(sizes[1]);
  const Size count = b.op.kind == kSlice ? size : b.stacked(0).size(axis + 1);
  const Variable places = as_column(b.input(1)) + (iota(program, count) * b.op.attributes.integer("step"));
  const Variable checked = check(places, places >= 0, "the slice does not fit in its axis");
  if (b.op.kind == kUnslice) {
    return emit(program, kScatterAdd, {b.stacked(0), checked}, {{"axis", axis + 1}, {"batch", 1}}, {size});
  }
  return b.varies(0) ? gathered(b.input(0), checked, axis + 1, 1) : moved(gathered(b.input(0), checked, axis), axis, 0);
}

// Gathers and scatters, whose last operand holds the indices.
Variable indexing(const Batch& b) {
  const size_t last = b.op.operands().size() - 1;
  const int batch = b.integer("batch");
  if (b.op.kind == kGather && !b.varies(0)) {
    return moved(b.again({b.input(0), moved(b.input(1), 0, batch)}), b.integer("axis"), 0);
  }
  if (b.varies(last) || batch > 0) return b.again(b.all_stacked(), b.shifted({"axis", "batch"}));
  Variables operands;
  for (size_t i = 0; i < last; ++i) operands.push_back(b.stacked(i));
  operands.push_back(b.input(last));
  return b.again(operands, b.shifted({"axis"}));
}

/// Indices among `size` rows of each member, as indices among the rows of all.
Variable among_all_rows(const Batch& b, const Variable& indices, const Size& size) {
  const Program& program = b.batcher.program();
  const Variable wrapped = emit(kWrapIndex, {indices, size.in(program)});
  return flattened(wrapped + (as_column(iota(program, b.count())) * to_operand(size)));
}

Variable set_at_rule(const Batch& b) {
  const Variable base = b.stacked(0);
  const Variable rows = among_all_rows(b, b.input(2), base.size(1));
  return reshaped(b.again({merged(base, 0, 2), merged(b.stacked(1), 0, 2), rows}), base.sizes());
}

Variable last_occurrence_rule(const Batch& b) {
  const Program& program = b.batcher.program();
  const Size size = b.batcher.sizes_of(b.op)[0];
  const Variable all = emit(program, kLastOccurrence, {among_all_rows(b, b.input(0), size)}, {}, {b.count() * size});
  const Variable earlier = as_column(iota(program, b.count())) * to_operand(b.input(0).size(1));
  return maximum(parted(all, 0, b.count(), size) - earlier, -1);
}

/// The op on one image or matrix of all the members' first axes.
Variable on_joined_rows(const Batch& b, const Variable& x, const std::function<Variable(const Variable&)>& apply) {
  return parted(apply(merged(x, 0, 2)), 0, b.count(), x.size(1));
}

// One tall product is much faster than a batch of them, and so is the gradient of the factor that they share.
Variable matmul_rule(const Batch& b) {
  if (b.rank() == 2 && !b.varies(1)) {
    return on_joined_rows(b, b.input(0), [&](const Variable& rows) { return b.again({rows, b.input(1)}); });
  }
  if (b.rank() == 2 && !b.varies(0)) {
    const auto times = [&](const Variable& rows) { return b.again({rows, transposed(b.input(0))}); };
    return transposed(on_joined_rows(b, transposed(b.input(1)), times));
  }
  const auto factor = [&](size_t i) { return b.varies(i) ? b.input(i) : expand_dims(b.input(i), 0); };
  const Variable left = factor(0);
  return b.again({left, factor(1)});
}

Variable convolution(const Batch& b) {
  const bool gives_filters = b.op.kind == kConvFilterGradient;
  if (!gives_filters && !b.varies(1)) {
    return on_joined_rows(b, b.input(0), [&](const Variable& images) { return b.again({images, b.input(1)}); });
  }
  // Each member is groups of its own.
  const int64_t members = b.count().known().value();
  const auto by_channels = [&](size_t i) { return merged(moved(b.stacked(i), 0, 1), 1, 3); };
  Attributes attributes = b.op.attributes;
  attributes.set("groups", b.op.attributes.integer("groups") * members);
  const Variable images = by_channels(0);
  const Variable all = b.again({images, gives_filters ? by_channels(1) : merged(b.input(1), 0, 2)}, attributes);
  const int axis = gives_filters ? 0 : 1;
  return moved(parted(all, axis, members, all.size(axis) / members), axis, 0);
}

// If the members share the matrix, they are more columns of its right-hand side.
Variable solve_rule(const Batch& b) {
  const size_t last = b.op.inputs.size() - 1;
  Variables operands;
  for (size_t i = 0; i < last; ++i) {
    if (b.varies(i)) return b.again(b.all_stacked());
    operands.push_back(b.input(i));
  }
  const int axis = b.rank() - 1;
  const Variable sides = moved(b.input(last), 0, axis);
  operands.push_back(merged(sides, axis, axis + 2));
  return moved(reshaped(b.again(operands), sides.sizes()), axis, 0);
}

Variable only_result(const Batch& b) {
  if (is_elementwise(b.op.kind)) return elementwise(b);
  if (has(b.op.kind, Trait::kMarker)) return marker(b);
  switch (b.op.kind) {
    case kRandom:
    case kAllReduce:
      return b.again({b.input(0)});
    case kSearchSorted:
    case kWrapIndex:
      return b.again({b.input(0), b.input(1)});
    case kReshape:
      return reshape_rule(b);
    case kBroadcastTo:
      return broadcast_rule(b);
    case kReduceTo:
      return reduce_to_rule(b);
    case kPermute:
    case kSum:
    case kMax:
    case kMin:
      return along_axes(b);
    case kShapeOf:
    case kConcat:
    case kArgMax:
    case kArgMin:
    case kCumulativeSum:
    case kCumulativeProd:
      return b.again(b.all_stacked(), b.shifted({"axis"}));
    case kSlice:
    case kUnslice:
      return slice_rule(b);
    case kGather:
    case kScatterAdd:
    case kAddAt:
      return indexing(b);
    case kSetAt:
      return set_at_rule(b);
    case kLastOccurrence:
      return last_occurrence_rule(b);
    case kMatmul:
      return matmul_rule(b);
    case kConv:
    case kConvInputGradient:
    case kConvFilterGradient:
      return convolution(b);
    case kWindowArgMax:
      return on_joined_rows(b, b.input(0), [&](const Variable& images) { return b.again({images}); });
    case kSolve:
    case kSolveTriangular:
      return solve_rule(b);
    default:
      refuse(fmt::format("{} has no rule for vmap", info(b.op.kind).name));
  }
}

}  // namespace

Variables apply_batch_rule(Batcher& batcher, const Op& op) {
  const Batch b{batcher, op};
  if (op.kind == kSort) return emit_all(kSort, {b.input(0)}, b.shifted({"axis"}));
  if (has(op.kind, Trait::kMatrix) && op.inputs.size() == 1) return emit_all(op.kind, {b.input(0)}, op.attributes);
  const Variable result = only_result(b);
  // A size that is known for one member may not be for the batch, where it passed through a product.
  const Shape& shape = op.output()->type.shape;
  if (!batcher.is_batched(op.output()) || std::ranges::equal(shape, std::span(result.shape()).subspan(1)))
    return {result};
  Sizes sizes = {batcher.count()};
  for (int axis = 0; axis < b.rank(); ++axis)
    sizes.push_back(shape[axis] == kUnknown ? result.size(axis + 1) : shape[axis]);
  return {reshaped(result, sizes)};
}

}  // namespace refluent::ir
