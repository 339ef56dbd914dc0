// Gathers and updates of a few rows, at addresses that the run computes.
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

using native::Value;
using enum ir::OpKind;

constexpr int64_t kFewIndices = 64;

/// Each index as a word, checked and counted from the start.
native::Values checked_places(const UnrolledOp& op, const Elements& indices, Value size) {
  native::Builder& builder = op.builder();
  const auto fail = [source = op.op.source](const native::Invocation&, int64_t wrapped, int64_t count) {
    throw Error(ErrorKind::kIndex, kernels::index_out_of_range(wrapped < 0 ? wrapped - count : wrapped, count), source);
  };
  native::Values places;
  for (const native::Lane index : indices.lanes) {
    const Value wrapped = builder.emit(native::Operation::kWrap, {op.unroller.word(indices.dtype, index), size});
    places.push_back(builder.escape(wrapped, native::Relation::kOutside, size, {fail}));
  }
  return places;
}

/// Calls `visit(row, index, places)` for each index. The row is of `table`, with `index` elements added to its
/// addresses, and `places` says where its elements lie among those picked.
template <typename Visit>
void for_each_row(const UnrolledOp& op, const Tensor& table, const Visit& visit) {
  const int64_t axis = op.op.kind == kSetAt ? 0 : op.integer("axis");
  const int64_t batch_axes = op.op.kind == kSetAt ? 0 : op.integer("batch");
  const Shape& shape = table.shape();
  const native::Values places = checked_places(op, op.elements(op.operands.size() - 1), op.builder().word(shape[axis]));
  const int64_t batches = element_count({shape.begin(), shape.begin() + batch_axes});
  const int64_t outer = element_count({shape.begin() + batch_axes, shape.begin() + axis});
  const int64_t inner = element_count({shape.begin() + axis + 1, shape.end()});
  op.unroller.require_room(std::ssize(places) * outer * inner);
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    const int64_t picks = std::ssize(places) / batches;
    View row = table.view;
    for (int64_t each = batch_axes, rest = i / picks; each-- > 0; rest /= shape[each])
      row = row.sliced(each, rest % shape[each], 1, 1, ir::or_numbers(nullptr));
    std::vector<int64_t> among_picked;
    for (int64_t j = 0; j < outer * inner; ++j)
      among_picked.push_back((((((i / picks * outer) + (j / inner)) * picks) + (i % picks)) * inner) + (j % inner));
    const std::optional<uint64_t> known = op.builder().constant_in(places[i]);
    visit(table.with(row.sliced(axis, static_cast<int64_t>(known.value_or(0)), 1, 1, ir::or_numbers(nullptr))),
          known ? Value() : places[i] * op.builder().word(row.layout.strides[axis]), among_picked);
  }
}

Tensor gather(const UnrolledOp& op) {
  const auto is_known = [&](native::Lane lane) { return op.builder().constant_in(lane).has_value(); };
  const bool moves_lanes = op.operands[1].lanes && std::ranges::all_of(op.elements(1).lanes, is_known);
  Elements picked{op.type().dtype};
  op.unroller.require_room(element_count(op.type().shape));
  picked.lanes.resize(element_count(op.type().shape));
  for_each_row(op, moves_lanes ? op.operands[0] : op.unroller.spilled(op.operands[0]),
               [&](const Tensor& row, Value index, const std::vector<int64_t>& places) {
                 const Elements elements = row.in_memory() ? op.unroller.load(row, index) : op.unroller.elements(row);
                 for (size_t i = 0; i < places.size(); ++i) picked.lanes[places[i]] = elements.lanes[i];
               });
  return Unroller::tensor(std::move(picked), op.type().shape);
}

Tensor update(const UnrolledOp& op, const Tensor& table, const Elements& updates) {
  for_each_row(op, table, [&](const Tensor& row, Value index, const std::vector<int64_t>& places) {
    Elements own{updates.dtype};
    for (const int64_t place : places) own.lanes.push_back(updates.lanes[place]);
    op.unroller.store(op.op.kind == kSetAt ? own : op.unroller.map(kAdd, op.unroller.load(row, index), own), row,
                      index);
  });
  return table;
}

Tensor scatter_add(const UnrolledOp& op) {
  op.unroller.require_room(element_count(op.type().shape));
  const Tensor table = op.unroller.local(op.type());
  op.unroller.store(op.unroller.constant(Array::zeros(op.type().dtype, op.type().shape)), table);
  return update(op, table, op.elements(0));
}

Tensor wrap_indices(const UnrolledOp& op) {
  Elements wrapped{DType::kInt64};
  for (const Value place : checked_places(op, op.elements(0), op.unroller.word(DType::kInt64, op.elements(1).lanes[0])))
    wrapped.lanes.push_back({op.builder().convert(place, native::Element::kInt64).node});
  return Unroller::tensor(std::move(wrapped), op.type().shape);
}

}  // namespace

Tensors unroll_indexing(const UnrolledOp& op) {
  const ir::OpKind kind = op.op.kind;
  if (element_count((kind == kWrapIndex ? op.operands[0] : op.operands.back()).shape()) > kFewIndices) return {};
  // With no elements, an index can be wrong and yet be a constant that is taken for a place.
  if (std::ranges::any_of(op.operands, [](const Tensor& operand) { return element_count(operand.shape()) == 0; }) ||
      element_count(op.type().shape) == 0) {
    return {};
  }
  if (kind == kGather) return {gather(op)};
  if (kind == kScatterAdd) return {scatter_add(op)};
  if (kind == kAddAt || kind == kSetAt) return {update(op, op.operands[0], op.elements(1))};
  if (kind == kWrapIndex) return {wrap_indices(op)};
  return {};
}

}  // namespace refluent::execution
