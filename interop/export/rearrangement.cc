// The ops that move elements, by their sizes or by indices.
#include "graph/messages.h"
#include "interop/export/translation.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;

Tensor filled(Writer& writer, const Array& scalar, const Tensors& sizes) {
  return expand(writer.constant(scalar), sizes);
}

// Only a run may tell whether an axis was broadcast. It is then split in two, one of which is summed and one has
// size 1.
Tensor reduced_to(const Shaped& x, const Tensors& wanted) {
  const int extra = x.rank() - static_cast<int>(wanted.size());
  Tensors split;
  ir::Integers axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Tensor& size = x.sizes[axis];
    const Tensor goal = axis < extra ? x.writer->size(1) : wanted[axis - extra];
    const bool stays = size.is(goal) || size.number == 1 || goal.number.value_or(1) != 1;
    if (!stays) axes.push_back(std::ssize(split));
    if (!stays && !goal.number) split.push_back(where(equal(goal, 1), size, 1));
    split.push_back(stays || goal.number ? size : goal);
  }
  const Tensor sums = reduce("ReduceSum", split.size() > x.sizes.size() ? reshape(x, split) : Tensor(x), axes);
  return split.size() > wanted.size() ? reshape(sums, wanted) : sums;
}

/// A table as [batches, outer, n, inner], and what indices pick of it as [batches, outer, picks, inner].
struct Picks {
  Picks(std::span<const Tensor> sizes, const Shaped& indices, size_t axis, size_t batch) {
    Writer& writer = *indices.writer;
    table = {product(writer, sizes.first(batch)), product(writer, sizes.subspan(batch, axis - batch)), sizes[axis],
             product(writer, sizes.subspan(axis + 1))};
    picked = table;
    picked[2] = product(writer, std::span(indices.sizes).subspan(batch));
    places = reshape(indices, {picked[0], writer.size(1), picked[2], writer.size(1)});
    if (picked[1].number != 1 || picked[3].number != 1) places = expand(places, picked);
  }

  Tensors table, picked;
  Tensor places;
};

Tensor gathered(const Operation& gather) {
  const int64_t batch = gather.op.attributes.integer("batch");
  if (batch == 0) return take(gather[0], gather[1], gather.axis());
  const Picks picks(gather[0].sizes, gather[1], gather.axis(), batch);
  return reshape(node("GatherElements", {reshape(gather[0], picks.table), picks.places}, {{"axis", 2}}), gather.sizes);
}

// Not by ScatterND, whose threads race in ONNX Runtime if an index is repeated. With no base, it adds to zeros.
Tensor added_at(const Operation& operation, const Tensor& base, const Tensor& updates, const Shaped& indices) {
  const ir::Attributes& attributes = operation.op.attributes;
  const Picks picks(operation.sizes, indices, operation.axis(),
                    attributes.has("batch") ? attributes.integer("batch") : 0);
  const Tensor table = base.valid() ? reshape(base, picks.table)
                                    : filled(operation.writer, Array::zeros(updates.dtype, {}), picks.table);
  const Attributes adding = {{"axis", 2}, {"reduction", "add"}};
  return reshape(node("ScatterElements", {table, picks.places, reshape(updates, picks.picked)}, adding),
                 operation.sizes);
}

Tensor unsliced(const Operation& unslice) {
  const Shaped& x = unslice[0];
  const Tensors given = unslice.values.given_sizes(unslice.op);
  const Tensor& count = x.sizes[unslice.axis()];
  if (const int64_t step = unslice.op.attributes.integer("step"); step != 1) {
    return added_at(unslice, {}, x, {given[0] + iota(count) * step, {count}});
  }
  // An empty slice may start anywhere.
  const Tensor start = count.number > 0 || given[0].number == 0 ? given[0] : where(equal(count, 0), 0, given[0]);
  return pad(x, unslice.axis(), start, given[1] - count - start);
}

Tensor last_occurrence(const Shaped& indices, const Tensor& size) {
  const Tensor none = filled(*size.writer, Array::scalar(int64_t{-1}), {size});
  return node("ScatterElements", {none, indices, iota(indices.sizes[0])}, {{"reduction", "max"}});
}

// ONNX does not say which update wins where an index is repeated, so all of them are made the last.
Tensor set_at(const Shaped& base, Tensor updates, const Shaped& indices) {
  if (indices.sizes[0].number != 1)
    updates = take(updates, take(last_occurrence(indices, base.sizes[0]), indices, 0), 0);
  return node("ScatterND", {base, node("Unsqueeze", {indices, base.writer->integers({1})}), updates});
}

Tensor wrapped(const Operation& wrap) {
  const Tensor places = where(less(wrap[0], 0), wrap[0] + wrap[1], wrap[0]);
  return checked(places, less_equal(0, places) & less(places, wrap[1]),
                 describe(*wrap.op.source) + ": an index is out of range");
}

Tensor joined(const Operation& concat) {
  Tensors pieces;
  for (const ir::Value* piece : concat.op.inputs) pieces.push_back(concat.values[piece]);
  return node("Concat", pieces, {{"axis", concat.axis()}});
}

}  // namespace

Tensor write_rearrangement(const Operation& operation) {
  const ir::Attributes& attributes = operation.op.attributes;
  const Tensors given = attributes.has("sizes") ? operation.values.given_sizes(operation.op) : Tensors();
  // clang-format off
  switch (operation.op.kind) {
    case kIota: return iota(given[0]);
    case kReshape: return reshape(operation[0], given);
    case kBroadcastTo: return expand(operation[0], given);
    case kReduceTo: return reduced_to(operation[0], given);
    case kPermute: return permute(operation[0], attributes.integers("axes"));
    case kSlice: return slice(operation[0], operation.axis(), given[0], given[1], attributes.integer("step"));
    case kUnslice: return unsliced(operation);
    case kConcat: return joined(operation);
    case kGather: return gathered(operation);
    case kScatterAdd: return added_at(operation, {}, operation[0], operation[1]);
    case kAddAt: return added_at(operation, operation[0], operation[1], operation[2]);
    case kSetAt: return set_at(operation[0], operation[1], operation[2]);
    case kWrapIndex: return wrapped(operation);
    case kLastOccurrence: return last_occurrence(operation[0], given[0]);
    default: return {};
  }
  // clang-format on
}

}  // namespace refluent::exporters
