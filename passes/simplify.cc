#include "passes/simplify.h"

#include <cmath>
#include <optional>

#include "graph/op_table.h"

namespace refluent::passes {
namespace {

using ir::Integers;
using ir::Op;
using ir::Type;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

// The one element that a broadcast repeats.
Value* repeated_element(const Value* value) {
  const Op* broadcast = made_by(value, kBroadcastTo);
  return broadcast != nullptr && ir::has_one_element(broadcast->inputs[0]->type.shape) ? broadcast->inputs[0] : nullptr;
}

// Whether a sum with the value is the other term itself, down to the sign of a zero.
bool adds_nothing(const Op& op, const Value* value, bool negated) {
  const std::optional<double> number = number_in(value);
  return number == 0 && (ignores_signed_zeros(op) || std::signbit(*number) != negated);
}

// The gradients of neighbouring slices arrive as a sum of zero-padded arrays. Joining them saves every addition.
Value* join_padded(Emitter& emitter, const Value* a, const Value* b, const Type& type) {
  // Each join lists every piece again, so without a limit a long sum would take quadratic time.
  constexpr size_t kMaxPieces = 64;
  const Op* first = made_by(a, kConcat);
  const Op* second = made_by(b, kConcat);
  if (first == nullptr || second == nullptr || first->attributes != second->attributes || a->type != type ||
      b->type != type || first->inputs.size() + second->inputs.size() > kMaxPieces) {
    return nullptr;
  }
  const int64_t axis = first->attributes.integer("axis");
  ir::Symbols& sizes = emitter.symbols();
  std::vector<std::pair<int64_t, Value*>> by_start;
  for (const Op* concat : {first, second}) {
    int64_t start = 0;
    for (Value* piece : concat->inputs) {
      if (number_in(piece) != 0) by_start.emplace_back(start, piece);
      start = sizes.sum(start, piece->type.shape[axis]);
    }
  }
  std::ranges::stable_sort(by_start,
                           [&](const auto& one, const auto& other) { return sizes.less(one.first, other.first); });
  Values pieces;
  int64_t end = 0;
  const auto pad_to = [&](int64_t start) {
    Type gap = type;
    gap.shape[axis] = sizes.difference(start, end);
    if (sizes.less(end, start)) pieces.push_back(emitter.zeros(gap));
  };
  for (const auto& [start, piece] : by_start) {
    if (sizes.less(start, end)) return nullptr;
    pad_to(start);
    pieces.push_back(piece);
    end = sizes.sum(start, piece->type.shape[axis]);
  }
  pad_to(type.shape[axis]);
  return emitter.emit(kConcat, pieces, first->attributes);
}

Value* small_power(Emitter& emitter, Value* x, double power) {
  constexpr double kHighest = 8;
  if (power == 1) return x;
  if (power > 1 && power <= kHighest && power == std::floor(power)) {
    const double half = std::floor(power / 2);
    Value* const root = small_power(emitter, x, half);
    Value* const square = emitter.emit(kMultiply, {root, root});
    return power == 2 * half ? square : emitter.emit(kMultiply, {square, x});
  }
  if (power == -1 && is_float(x->type.dtype)) return emitter.emit(kDivide, {emitter.number(1, x->type.dtype), x});
  return nullptr;
}

// The result may be smaller than the op's, and is then broadcast.
Value* algebra(Emitter& emitter, const Op& op, const Type& type) {
  Value* a = op.inputs[0];
  Value* b = op.inputs.back();
  const auto without = [&](double neutral) {
    return number_in(b) == neutral ? a : number_in(a) == neutral ? b : nullptr;
  };
  switch (op.kind) {
    case kAsType:
      if (widens(a) && type.dtype == a->op->inputs[0]->type.dtype) return a->op->inputs[0];
      if (is_narrow(type.dtype) && (made_by(a, kReshape) != nullptr || made_by(a, kPermute) != nullptr)) {
        return emitter.emit(a->op->kind, {emitter.emit(kAsType, a->op->inputs, op.attributes)}, a->op->attributes);
      }
      return a->type.dtype == type.dtype ? a : nullptr;
    case kBitcast:
      if (made_by(a, kBitcast) != nullptr) a = a->op->inputs[0];
      return a->type.dtype == type.dtype ? a : nullptr;
    case kNegative:
    case kInvert:
      return made_by(a, op.kind) != nullptr ? a->op->inputs[0] : nullptr;
    case kAdd:
      if (adds_nothing(op, b, false)) return a;
      if (adds_nothing(op, a, false)) return b;
      if (made_by(b, kNegative) != nullptr) return emitter.emit(kSubtract, {a, b->op->inputs[0]});
      if (made_by(a, kNegative) != nullptr) return emitter.emit(kSubtract, {b, a->op->inputs[0]});
      if (!ignores_signed_zeros(op)) return nullptr;
      if (const Op* earlier = made_by(a, kAdd)) {
        Value* joined = join_padded(emitter, earlier->inputs[1], b, type);
        return joined != nullptr ? emitter.emit(kAdd, {earlier->inputs[0], joined}) : nullptr;
      }
      return join_padded(emitter, a, b, type);
    case kSubtract:
      if (made_by(b, kNegative) != nullptr) return emitter.emit(kAdd, {a, b->op->inputs[0]});
      return adds_nothing(op, b, true) ? a : nullptr;
    case kMultiply:
      if (Value* other = without(1)) return other;
      // A sign that moves outwards often ends in a subtraction.
      if (made_by(b, kNegative) != nullptr) std::swap(a, b);
      if (made_by(a, kNegative) == nullptr || a->type != type) return nullptr;
      return emitter.emit(kNegative, {emitter.emit(kMultiply, {a->op->inputs[0], b})});
    case kDivide:
      return number_in(b) == 1 ? a : nullptr;
    case kPow:
      return number_in(b) ? small_power(emitter, a, *number_in(b)) : nullptr;
    case kAnd:
    case kOr: {
      const double deciding = op.kind == kOr ? 1 : 0;
      if (type.dtype != DType::kBool) return nullptr;
      if (a == b || number_in(a) == deciding) return a;
      return number_in(b) == deciding ? b : without(1 - deciding);
    }
    case kWhere:
      if (number_in(a)) return op.inputs[number_in(a) == 1 ? 1 : 2];
      return op.inputs[1] == b ? b : nullptr;
    default:
      return nullptr;
  }
}

Value* elementwise(Emitter& emitter, const Op& op, const Type& type) {
  Values inputs = op.inputs;
  for (Value*& input : inputs) {
    if (made_by(input, kBroadcastTo) != nullptr) input = input->op->inputs[0];
  }
  Value* simpler = inputs != op.inputs ? emitter.emit(op.kind, inputs, op.attributes) : algebra(emitter, op, type);
  return simpler != nullptr ? emitter.broadcast(simpler, type.shape) : nullptr;
}

Value* permute(Emitter& emitter, const Op& op, const Type& type) {
  Value* x = op.inputs[0];
  Integers axes = op.attributes.integers("axes");
  if (const Op* inner = made_by(x, kPermute)) {
    for (int64_t& axis : axes) axis = inner->attributes.integers("axes")[axis];
    return emitter.permute(inner->inputs[0], axes);
  }
  std::erase_if(axes, [&](int64_t axis) { return x->type.shape[axis] == 1; });
  return std::ranges::is_sorted(axes) ? emitter.reshape(x, type.shape) : nullptr;
}

Value* slice(Emitter& emitter, const Op& op, const Type& type) {
  Value* x = op.inputs[0];
  const int64_t axis = op.attributes.integer("axis");
  if (op.attributes.integer("step") != 1) return nullptr;
  if (x->type == type) return x;
  const Op* concat = made_by(x, kConcat);
  if (concat == nullptr || concat->attributes.integer("axis") != axis) return nullptr;
  ir::Symbols& sizes = emitter.symbols();
  Integers range = op.attributes.integers("sizes");
  for (Value* piece : concat->inputs) {
    if (!sizes.less(range[0], 0) && !sizes.less(piece->type.shape[axis], sizes.sum(range[0], range[1]))) {
      return emitter.emit(kSlice, {piece}, {{"axis", axis}, {"step", 1}, {"sizes", range}});
    }
    range[0] = sizes.difference(range[0], piece->type.shape[axis]);
  }
  return nullptr;
}

Value* unslice(Emitter& emitter, const Op& op, const Type& type) {
  if (op.attributes.integer("step") != 1 || ir::has_no_elements(op.inputs[0]->type.shape)) return nullptr;
  const int64_t axis = op.attributes.integer("axis");
  Type before = type;
  Type after = type;
  before.shape[axis] = op.attributes.integers("sizes")[0];
  ir::Symbols& sizes = emitter.symbols();
  after.shape[axis] = sizes.difference(type.shape[axis], sizes.sum(before.shape[axis], op.inputs[0]->type.shape[axis]));
  return emitter.emit(kConcat, {emitter.zeros(before), op.inputs[0], emitter.zeros(after)}, {{"axis", axis}});
}

Value* concat(Emitter& emitter, const Op& op) {
  Values pieces = op.inputs;
  std::erase_if(pieces, [](const Value* piece) { return ir::has_no_elements(piece->type.shape); });
  if (pieces.size() == 1) return pieces[0];
  return pieces.size() < op.inputs.size() ? emitter.emit(kConcat, pieces, op.attributes) : nullptr;
}

Value* reduce_to(Emitter& emitter, Value* x, const Shape& shape) {
  const int64_t extra = x->type.rank() - static_cast<int64_t>(shape.size());
  Integers axes;
  for (int64_t axis = 0; axis < x->type.rank(); ++axis) {
    if (axis < extra || shape[axis - extra] == 1) axes.push_back(axis);
  }
  return emitter.reshape(emitter.emit(kSum, {x}, {{"axes", axes}}), shape);
}

Value* reduction(Emitter& emitter, const Op& op) {
  Value* x = op.inputs[0];
  Integers axes = op.attributes.integers("axes");
  const size_t dropped = std::erase_if(axes, [&](int64_t axis) { return x->type.shape[axis] == 1; });
  if (axes.empty()) return x;
  return dropped > 0 ? emitter.emit(op.kind, {x}, {{"axes", axes}}) : nullptr;
}

}  // namespace

std::optional<double> number_in(const Value* value) {
  if (const Value* element = repeated_element(value)) value = element;
  const Array* constant = ir::constant_of(value);
  return constant != nullptr && constant->size() == 1 ? std::optional(constant->item<double>()) : std::nullopt;
}

bool ignores_signed_zeros(const Op& op) { return !is_float(op.inputs[0]->type.dtype) || op.source->forward != nullptr; }

bool widens(const Value* value) {
  if (made_by(value, kAsType) == nullptr || !is_float(value->type.dtype)) return false;
  const DType from = value->op->inputs[0]->type.dtype;
  return is_float(from) && size_of(from) < size_of(value->type.dtype);
}

const Op* made_by(const Value* value, ir::OpKind kind) {
  const Op* op = value->op;
  const bool matches = op != nullptr && op->kind == kind && value->type.is_static() &&
                       std::ranges::all_of(op->inputs, [](const Value* input) { return input->type.is_static(); });
  return matches ? op : nullptr;
}

Value* simplify(Emitter& emitter, const Op& op, const Type& type) {
  if (op.inputs.empty()) return nullptr;
  if (ir::has_no_elements(type.shape) && !has(op.kind, ir::Trait::kCanFail) &&
      !emitter.symbols().has_symbol(type.shape)) {
    return emitter.constant(Array::zeros(type.dtype, type.shape));
  }
  if (Value* decided = emitter.ranges().simplify(emitter, op)) return decided;
  if (ir::is_elementwise(op.kind)) return elementwise(emitter, op, type);

  Value* x = op.inputs[0];
  if (op.kind == kReshape || op.kind == kPermute || op.kind == kSlice) {
    if (Value* element = repeated_element(x)) return emitter.broadcast(emitter.reshape(element, {}), type.shape);
    // Views go to the narrow side of a conversion, which leaves that next to the arithmetic that it can be fused with.
    if (widens(x) && is_narrow(x->op->inputs[0]->type.dtype)) {
      return emitter.emit(kAsType, {emitter.emit(op.kind, x->op->inputs, op.attributes)}, x->op->attributes);
    }
  }
  switch (op.kind) {
    case kCheck:
      return number_in(op.inputs[1]) == 1 ? x : nullptr;
    case kReshape:
      if (x->type == type) return x;
      if (made_by(x, kReshape) != nullptr) return emitter.reshape(x->op->inputs[0], type.shape);
      return op.attributes.integers("sizes") != type.shape ? emitter.reshape(x, type.shape) : nullptr;
    case kBroadcastTo:
      if (emitter.symbols().equal(emitter.symbols().count(x->type.shape), emitter.symbols().count(type.shape)))
        return emitter.reshape(x, type.shape);
      return made_by(x, kBroadcastTo) != nullptr ? emitter.broadcast(x->op->inputs[0], type.shape) : nullptr;
    case kReduceTo:
      return reduce_to(emitter, x, type.shape);
    case kPermute:
      return permute(emitter, op, type);
    case kSlice:
      return slice(emitter, op, type);
    case kUnslice:
      return unslice(emitter, op, type);
    case kConcat:
      return concat(emitter, op);
    case kGather:
      return made_by(x, kIota) != nullptr ? emitter.emit(kWrapIndex, {op.inputs[1], emitter.size(x->type.shape[0])})
                                          : nullptr;
    case kSum:
    case kMax:
    case kMin:
      return reduction(emitter, op);
    default:
      return nullptr;
  }
}

}  // namespace refluent::passes
