#pragma once

#include <optional>
#include <string_view>

#include "graph/ir.h"

namespace refluent::ir {

/// What passes and transforms need to know of an op, as bits.
enum class Trait : uint32_t {
  kNone = 0,
  kGiven = 1U << 0U,          // Its value comes from the run: a feed, a parameter or the random key.
  kMarker = 1U << 1U,         // Its value is its first operand.
  kElementwise = 1U << 2U,    // Each element of the result follows from the same one of each broadcast operand.
  kRearrangement = 1U << 3U,  // It moves, repeats, drops or adds up elements, by a pattern that sizes alone decide.
  kView = 1U << 4U,           // Its result can be its operand's memory, read with other strides.
  kReduction = 1U << 5U,      // It combines along axes, and can close a fused region.
  kLinear = 1U << 6U,         // In all of its float operands together.
  kBilinear = 1U << 7U,       // In either of its two operands, while the other is fixed.
  kStepwise = 1U << 8U,       // It gives floats, but is piecewise constant, so no derivative passes.
  kCostly = 1U << 9U,         // Storing its result is cheaper than computing it again.
  kEffectful = 1U << 10U,     // It does more than compute from its operands, so it is never folded.
  kCanFail = 1U << 11U,       // At run time, even with every size known.
  kUpdate = 1U << 12U,       // Its result is its first operand with some elements changed, in that memory if it can be.
  kControlFlow = 1U << 13U,  // It owns blocks.
  kPlanned = 1U << 14U,      // Only the planner makes it. No program or file holds one.
  kMatrix = 1U << 15U,       // It factors, or solves with, each matrix in the last two axes.
};
constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

using Types = std::vector<Type>;

/// An op without its values: what a type rule and a kernel need.
struct Signature {
  std::span<const Type> operands;  // Without the scalars for "sizes".
  const Attributes& attributes;
  Symbols* symbols = nullptr;  // If any size is a symbol.
};

/// Gives the type of an op's one result, or of each of several.
struct TypeRule {
  constexpr TypeRule() = default;
  constexpr TypeRule(Type (*rule)(const Signature&)) : one(rule) {}
  constexpr TypeRule(Types (*rule)(const Signature&)) : several(rule) {}

  Type (*one)(const Signature&) = nullptr;
  Types (*several)(const Signature&) = nullptr;
};

struct OpInfo {
  OpKind kind;
  std::string_view name;        // As files spell it.
  int operands;                 // Or -1, for one or more.
  std::string_view attributes;  // The names that it may have, separated by spaces.
  TypeRule rule;                // None for control flow, whose types depend on its blocks.
  Trait traits = Trait::kNone;
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> find_op_kind(std::string_view name);
/// Whether the op has any of the traits.
inline bool has(OpKind kind, Trait traits) {
  return (static_cast<uint32_t>(info(kind).traits) & static_cast<uint32_t>(traits)) != 0;
}
inline bool is_elementwise(OpKind kind) { return has(kind, Trait::kElementwise); }
inline bool is_loop(OpKind kind) { return kind == OpKind::kScan || kind == OpKind::kWhile; }

/// The result types of any op but control flow. It checks everything that a kernel relies on, so it is safe on
/// attributes from a damaged file. Its errors say what is wrong, but not where.
Types infer_types(OpKind kind, const Signature& signature);

/// The result types of any op. Errors name the user's call.
Types infer_types(const Op& op, Symbols* symbols = nullptr);

/// The shape that both broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b, Symbols* symbols = nullptr);

}  // namespace refluent::ir
