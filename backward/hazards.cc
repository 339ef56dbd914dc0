#include "backward/hazards.h"

#include <algorithm>
#include <cmath>

#include "graph/calls.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

using enum OpKind;

// The value whose elements this one only repeats, rearranges or converts.
const Value* origin_of(const Value* value) {
  while (value->op != nullptr && (has(value->op->kind, Trait::kMarker | Trait::kView) || value->op->kind == kAsType)) {
    value = value->op->inputs[0];
  }
  return value;
}

// Whether multiplying by the value, or dividing by it, keeps every finite number finite.
bool is_safe_factor(const Value* value, bool divides) {
  const Value* origin = origin_of(value);
  const Array* constant = constant_of(origin);
  if (constant == nullptr) return !divides && !is_float(origin->type.dtype);
  const Array numbers = constant->astype(value->type.dtype).astype(DType::kFloat64);
  return std::ranges::all_of(numbers.values<double>(), [&](double x) { return std::isfinite(divides ? 1 / x : x); });
}

Hazard of_slope(const Op& op, const Value* operand) {
  const auto unless = [](bool is_safe) { return is_safe ? Hazard::kNone : Hazard::kAnywhere; };
  if (op.kind == kCall && op.blocks.size() > 1) {
    return find_call(op.attributes.text("name")) != nullptr ? Hazard::kWithNan : Hazard::kAnywhere;
  }
  switch (op.kind) {
    case kMultiply:
      return unless(is_safe_factor(op.inputs[op.inputs[0] == operand ? 1 : 0], /*divides=*/false));
    case kDivide:
      return unless(op.inputs[1] != operand && is_safe_factor(op.inputs[1], /*divides=*/true));
    case kRelu:
    case kMaximum:
    case kMinimum:
    case kMax:
    case kMin:
    case kSort:
    case kNextAfter:
      return Hazard::kNone;
    case kAbs:
    case kSin:
    case kCos:
    case kAtan:
    case kTanh:
    case kAsinh:
    case kErf:
    case kErfc:
    case kSigmoid:
      return Hazard::kWithNan;
    default:
      return unless(has(op.kind, Trait::kLinear | Trait::kMarker | Trait::kControlFlow));
  }
}

// The library's norm layers and losses divide and take roots, but are written to have finite slopes wherever their
// result is finite. They are the calls that reduce, and that neither the user nor a backward pass made.
bool is_guarded(const Op& call) {
  if (call.attributes.flag("recompute") || call.source->forward) return false;
  bool reduces = false;
  walk(*call.blocks[0], [&](const Op& op) { reduces |= has(op.kind, Trait::kReduction); });
  return reduces;
}

}  // namespace

bool passes_masks(const Op& op) {
  if (is_product_call(op)) return false;
  return is_elementwise(op.kind) || !has(op.kind, Trait::kBilinear | Trait::kMatrix | Trait::kEffectful);
}

bool is_zero(const Value* value) {
  const Array* constant = constant_of(origin_of(value));
  if (constant == nullptr) return false;
  const Array numbers = constant->astype(DType::kFloat64);
  return std::ranges::all_of(numbers.values<double>(), [](double x) { return x == 0; });
}

Hazard Hazards::of(const Op& op, const Value* operand) {
  const Hazard hazard = of_slope(op, operand);
  return hazard == Hazard::kAnywhere && lies_in_guarded_call(op) ? Hazard::kWithNan : hazard;
}

bool Hazards::lies_in_guarded_call(const Op& op) {
  for (const Op* owner = op.parent->owner; owner != nullptr; owner = owner->parent->owner) {
    if (owner->kind != kCall) continue;
    const auto [entry, is_new] = is_guarded_.try_emplace(owner);
    if (is_new) entry->second = is_guarded(*owner);
    if (entry->second) return true;
  }
  return false;
}

}  // namespace refluent::ir
