#include "passes/size_folding.h"

#include <algorithm>

#include "graph/op_table.h"

namespace refluent::passes {
namespace {

using ir::Integers;
using ir::Op;
using ir::Symbols;
using ir::Value;
using enum ir::OpKind;

// Imported models take shapes apart and join them again, but never through many ops in a row.
constexpr int kMaxDepth = 12;

bool may_hold_sizes(const ir::Type& type) {
  return !is_float(type.dtype) &&
         (type.rank() == 0 || (type.rank() == 1 && type.shape[0] > 0 && type.shape[0] <= 2 * int64_t{kMaxRank}));
}

std::optional<Integers> elements_of(const Value* value, Symbols& symbols, int depth = 0);

std::optional<Integers> picked(const Op& op, const Integers& from, Symbols& symbols, int depth) {
  Integers places;
  if (op.kind == kSlice) {
    const Integers& range = op.attributes.integers("sizes");
    for (int64_t i = 0; i < range[1] && range[0] >= 0; ++i)
      places.push_back(range[0] + (i * op.attributes.integer("step")));
  } else {
    places = elements_of(op.inputs[1], symbols, depth).value_or(Integers());
  }
  const int64_t count = std::ssize(from);
  for (int64_t& place : places) {
    if (place < -count || place >= count) return std::nullopt;
    place = from[place < 0 ? place + count : place];
  }
  return places.empty() ? std::nullopt : std::optional(places);
}

std::optional<Integers> elements_of(const Value* value, Symbols& symbols, int depth) {
  const Op* op = value->op;
  if (op == nullptr || !may_hold_sizes(value->type) || depth++ > kMaxDepth) return std::nullopt;
  if (op->kind == kSize) return op->attributes.integers("sizes");
  if (op->kind == kConstant) {
    const Array numbers = constant_of(value)->astype(DType::kInt64);
    if (std::ranges::min(numbers.values<int64_t>()) < Symbols::kLeastNumber) return std::nullopt;
    return Integers(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end());
  }
  constexpr std::array kMoves = {kReshape, kAsType, kConcat, kSlice, kGather};
  if (std::ranges::count(kMoves, op->kind) == 0 || !op->size_operands().empty()) return std::nullopt;
  Integers elements;
  for (const Value* input : op->operands().first(op->kind == kConcat ? op->inputs.size() : 1)) {
    const std::optional<Integers> part = elements_of(input, symbols, depth);
    if (!part) return std::nullopt;
    elements.insert(elements.end(), part->begin(), part->end());
  }
  if (op->kind == kSlice || op->kind == kGather) return picked(*op, elements, symbols, depth);
  const auto survives = [&](int64_t size) {
    using Narrow = std::numeric_limits<int32_t>;
    return value->type.dtype == DType::kInt32 && !symbols.less(size, Narrow::min()) &&
           !symbols.less(Narrow::max(), size);
  };
  if (op->kind == kAsType && value->type.dtype != DType::kInt64 && !std::ranges::all_of(elements, survives)) return {};
  return elements;
}

// Nothing, for an op that symbols cannot follow.
std::optional<int64_t> apply(ir::OpKind kind, const Integers& operands, Symbols& symbols) {
  const int64_t a = operands.front();
  const int64_t b = operands.back();
  // The number's own arithmetic wraps around, where that of sizes would saturate.
  const auto is_huge = [&](int64_t size) { return !std::in_range<int32_t>(size) && !symbols.is_symbol(size); };
  if (has(kind, ir::Trait::kLinear | ir::Trait::kBilinear) && kind != kWhere && (is_huge(a) || is_huge(b))) return {};
  switch (kind) {
    case kNegative:
      return symbols.product(a, -1);
    case kAbs:
      return symbols.less(a, 0) ? symbols.product(a, -1) : a;
    case kAdd:
      return symbols.sum(a, b);
    case kSubtract:
      return symbols.difference(a, b);
    case kMultiply:
      return symbols.product(a, b);
    case kFloorDivide:
    case kRemainder: {
      if (b == 0 || is_huge(a) || is_huge(b) || symbols.equal(b, 0)) return std::nullopt;
      const int64_t sign = symbols.less(b, 0) ? -1 : 1;
      const int64_t quotient = symbols.quotient(symbols.product(a, sign), symbols.product(b, sign));
      return kind == kFloorDivide ? quotient : symbols.difference(a, symbols.product(quotient, b));
    }
    case kMaximum:
      return symbols.less(a, b) ? b : a;
    case kMinimum:
      return symbols.less(b, a) ? b : a;
    case kEqual:
      return symbols.equal(a, b);
    case kNotEqual:
      return !symbols.equal(a, b);
    case kLess:
      return symbols.less(a, b);
    case kLessEqual:
      return !symbols.less(b, a);
    case kWhere:
      return a != 0 ? operands[1] : b;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<int64_t> known_size(const Value* scalar, Symbols& symbols) {
  // A number below these is as wrong a size as they are, but could be taken for a symbol.
  if (const Array* constant = constant_of(scalar)) return std::max(constant->item<int64_t>(), Symbols::kLeastNumber);
  const std::optional<Integers> elements = elements_of(scalar, symbols);
  return elements ? std::optional(elements->front()) : std::nullopt;
}

Value* fold_sizes(Emitter& emitter, const Op& op, const ir::Type& type) {
  if (op.kind == kShapeOf) {
    const int64_t size = op.inputs[0]->type.shape[op.attributes.integer("axis")];
    return size == kUnknown ? nullptr : emitter.size(size);
  }
  if (!ir::is_elementwise(op.kind) || !may_hold_sizes(type) || op.inputs.back()->type.dtype != DType::kInt64)
    return nullptr;
  std::vector<Integers> operands;
  for (const Value* input : op.inputs) {
    std::optional<Integers> elements = elements_of(input, emitter.symbols());
    if (!elements) return nullptr;
    operands.push_back(std::move(*elements));
  }
  Integers results(element_count(type.shape));
  for (size_t i = 0; i < results.size(); ++i) {
    Integers elements;
    for (const Integers& operand : operands) elements.push_back(operand[operand.size() == 1 ? 0 : i]);
    const std::optional<int64_t> result = apply(op.kind, elements, emitter.symbols());
    if (!result) return nullptr;
    results[i] = *result;
  }
  if (!emitter.symbols().has_symbol(results))
    return emitter.constant(Array::of(results, type.shape).astype(type.dtype));
  if (type.rank() == 0) return emitter.size(results[0]);
  ir::Values pieces;
  for (const int64_t result : results) pieces.push_back(emitter.reshape(emitter.size(result), {1}));
  return emitter.emit(kConcat, pieces, {{"axis", 0}});
}

}  // namespace refluent::passes
