#include "lowering/native/ops.h"

#include <numeric>

#include "graph/op_table.h"
#include "passes/simplify.h"

namespace refluent::execution {
namespace {

using enum ir::OpKind;

int64_t count_after(const Shape& shape, size_t axis) {
  return element_count({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()});
}

Tensor elementwise(const UnrolledOp& op) {
  std::vector<Elements> operands;
  for (const Tensor& operand : op.operands)
    operands.push_back(op.unroller.elements(operand.with(operand.view.broadcast(op.type().shape))));
  const bool adds_gradients = op.op.kind == kAdd && passes::ignores_signed_zeros(op.op);
  return Unroller::tensor(op.unroller.map(op.op.kind, operands, op.type().dtype, adds_gradients), op.type().shape);
}

// Outer axes first, which leaves whole vectors as they are.
Tensor reduction(const UnrolledOp& op) {
  const ir::OpKind kind = op.op.kind == kMax ? kMaximum : op.op.kind == kMin ? kMinimum : kAdd;
  const Shape& shape = op.operands[0].shape();
  Shape kept = op.type().shape;
  kept.insert(kept.begin(), shape.size() - kept.size(), 1);
  Elements x = op.elements(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (kept[axis] != 1) continue;
    int64_t size = shape[axis];
    for (; axis + 1 < shape.size() && kept[axis + 1] == 1; ++axis) size *= shape[axis + 1];
    x = op.unroller.reduce(kind, std::move(x), size, count_after(shape, axis));
  }
  // A sum starts from zero, and so is never minus zero. Nor is a square.
  const ir::Op* terms = passes::made_by(op.op.inputs[0], kMultiply);
  const bool are_squares = terms != nullptr && terms->inputs[0] == terms->inputs[1];
  if (kind == kAdd && !are_squares && !passes::ignores_signed_zeros(op.op))
    x = op.unroller.map(kAdd, x, op.unroller.zeros_like(x));
  return Unroller::tensor(std::move(x), op.type().shape);
}

Tensor joined(const std::vector<Elements>& pieces, const Shape& shape, int64_t axis) {
  const int64_t rows = element_count({shape.begin(), shape.begin() + axis});
  Elements whole{pieces[0].dtype};
  for (int64_t row = 0; row < rows; ++row) {
    for (const Elements& piece : pieces) {
      const auto first = piece.lanes.begin() + (row * (piece.size() / rows));
      whole.lanes.insert(whole.lanes.end(), first, first + (piece.size() / rows));
    }
  }
  return Unroller::tensor(std::move(whole), shape);
}

Tensor concat(const UnrolledOp& op) {
  std::vector<Elements> pieces;
  for (size_t i = 0; i < op.operands.size(); ++i) pieces.push_back(op.elements(i));
  return joined(pieces, op.type().shape, op.integer("axis"));
}

Tensor unslice(const UnrolledOp& op) {
  const int64_t axis = op.integer("axis");
  const Shape& shape = op.type().shape;
  op.unroller.require_room(element_count(shape));
  Elements whole = op.unroller.constant(Array::zeros(op.type().dtype, shape));
  const Elements x = op.elements(0);
  const int64_t inner = count_after(shape, axis);
  const int64_t count = op.operands[0].shape()[axis];
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t place = op.op.attributes.integers("sizes")[0] + (i / inner % count * op.integer("step"));
    whole.lanes[(((i / inner / count * shape[axis]) + place) * inner) + (i % inner)] = x.lanes[i];
  }
  return Unroller::tensor(std::move(whole), shape);
}

Tensor iota(const UnrolledOp& op) {
  op.unroller.require_room(op.type().shape[0]);
  std::vector<int64_t> numbers(op.type().shape[0]);
  std::iota(numbers.begin(), numbers.end(), 0);
  return Unroller::tensor(op.unroller.constant(Array::of(numbers)), op.type().shape);
}

Tensor check(const UnrolledOp& op) {
  const Elements conditions = op.elements(1);
  if (conditions.size() > 0) {
    const native::Lane all = op.unroller.reduce(kAnd, conditions, conditions.size(), 1).lanes[0];
    op.fail_if(op.builder().any(~op.unroller.scalar(DType::kBool, all)),
               {ErrorKind::kCheck, op.op.attributes.text("message")});
  }
  // Not the memory itself, which a later update may believe to have no other reader.
  return Unroller::tensor(op.elements(0), op.type().shape);
}

// One place after another, so that the first of equals wins.
Tensor arg_extreme(const UnrolledOp& op) {
  const Tensor& x = op.operands[0];
  const int64_t axis = op.integer("axis");
  const auto at = [&](int64_t place) {
    return op.unroller.elements(x.with(x.view.sliced(axis, place, 1, 1, ir::or_numbers(nullptr))));
  };
  Elements best = at(0);
  const auto all = [&](int64_t place) {
    return Elements{DType::kInt64, Lanes(best.size(), op.unroller.constant(Array::scalar(place)).lanes[0])};
  };
  const auto test = [&](ir::OpKind kind, const Elements& a, const Elements& b) {
    return op.unroller.map(kind, std::array{a, b}, DType::kBool);
  };
  Elements places = all(0);
  for (int64_t place = 1; place < x.shape()[axis]; ++place) {
    const Elements next = at(place);
    const Elements is_no_better = op.op.kind == kArgMax ? test(kLessEqual, next, best) : test(kLessEqual, best, next);
    const Elements stays = test(kOr, is_no_better, test(kNotEqual, best, best));
    places = op.unroller.map(kWhere, std::array{stays, places, all(place)}, DType::kInt64);
    best = op.unroller.map(kWhere, std::array{stays, best, next}, x.dtype());
  }
  return Unroller::tensor(std::move(places), op.type().shape);
}

// Only neighbours are swapped, so equal elements keep their order.
Tensors sort(const UnrolledOp& op) {
  const Tensor& x = op.operands[0];
  const int64_t axis = op.integer("axis");
  const int64_t count = x.shape()[axis];
  std::array<std::vector<Elements>, 2> sorted;  // The elements, and their places.
  for (int64_t place = 0; place < count; ++place) {
    const Elements& own =
        sorted[0].emplace_back(op.unroller.elements(x.with(x.view.sliced(axis, place, 1, 1, ir::or_numbers(nullptr)))));
    sorted[1].push_back({DType::kInt64, Lanes(own.size(), op.unroller.constant(Array::scalar(place)).lanes[0])});
  }
  const auto test = [&](ir::OpKind kind, const Elements& a, const Elements& b) {
    return op.unroller.map(kind, std::array{a, b}, DType::kBool);
  };
  const int64_t descends = op.op.attributes.flag("descending") ? 1 : 0;
  for (int64_t round = 0; round < count; ++round) {
    for (int64_t i = round % 2; i + 1 < count; i += 2) {
      const Elements& high = sorted[0][i + 1 - descends];
      const Elements stays = test(kOr, test(kLessEqual, sorted[0][i + descends], high), test(kNotEqual, high, high));
      for (std::vector<Elements>& all : sorted) {
        const Elements first = op.unroller.map(kWhere, std::array{stays, all[i], all[i + 1]}, all[i].dtype);
        all[i + 1] = op.unroller.map(kWhere, std::array{stays, all[i + 1], all[i]}, all[i].dtype);
        all[i] = first;
      }
    }
  }
  return {joined(sorted[0], x.shape(), axis), joined(sorted[1], x.shape(), axis)};
}

Tensors unroll_if_small(const UnrolledOp& op) {
  constexpr int64_t kFewPlaces = 32;
  constexpr int64_t kFewSorted = 8;
  const ir::OpKind kind = op.op.kind;
  if (kind == kIota) return {iota(op)};
  if (ir::is_elementwise(kind)) return {elementwise(op)};
  if (has(kind, ir::Trait::kReduction)) return {reduction(op)};
  if (has(kind, ir::Trait::kMatrix)) return unroll_matrices(op);
  const Tensor& x = op.operands[0];
  switch (kind) {
    case kBarrier:
      return {x};
    case kBroadcastTo:
    case kPermute:
    case kSlice:
    case kReshape:
      if (const std::optional<View> view = x.view.through(op.op, ir::or_numbers(nullptr))) return {x.with(*view)};
      return {Unroller::tensor(op.elements(0), op.type().shape)};
    case kConcat:
      return {concat(op)};
    case kUnslice:
      return {unslice(op)};
    case kCheck:
      return {check(op)};
    case kArgMax:
    case kArgMin:
      return x.shape()[op.integer("axis")] <= kFewPlaces ? Tensors{arg_extreme(op)} : Tensors();
    case kSort:
      return x.shape()[op.integer("axis")] <= kFewSorted && element_count(x.shape()) <= kFewPlaces ? sort(op)
                                                                                                   : Tensors();
    case kMatmul:
      return unroll_product(op);
    default:
      return unroll_indexing(op);
  }
}

}  // namespace

void UnrolledOp::fail_if(native::Value word, const Error& error) const {
  builder().escape(
      word, native::Relation::kNotEqual, builder().word(0),
      {[error = error.at(op.source)](const native::Invocation&, int64_t, int64_t) { throw Error(error); }});
}

Tensors unroll(const UnrolledOp& op) {
  Tensors results = unroll_if_small(op);
  return results.empty() ? call_kernel(op) : results;
}

}  // namespace refluent::execution
