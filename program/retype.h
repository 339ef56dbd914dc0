// Infers the element types of ops that have been built once more, after some of their operands' have changed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/ir.h"

namespace refluent::ir {

/// The type in which a weak value has all of its digits.
inline constexpr DType kWidest = DType::kFloat64;

/// The name of the call that stands for a weak value in that type.
inline constexpr std::string_view kWideningCall = "widen";

/// The name of the call that takes a large float64 constant, ignores it, and gives a rounded copy of its own.
inline constexpr std::string_view kRoundingCall = "rounded";

inline bool is_call_of_one_value(const Op& op, std::string_view name) {
  return op.kind == OpKind::kCall && op.inputs.size() == 1 && op.outputs.size() == 1 &&
         op.attributes.text("name") == name;
}

inline bool is_widening(const Op& op) { return is_call_of_one_value(op, kWideningCall); }

/// Makes such a call give its argument.
inline void make_identity(Op& call) {
  call.kind = OpKind::kIdentity;
  call.attributes = {};
  call.blocks.clear();
  call.captures.clear();
}

inline bool is_narrow_and_weak(const Value* value) { return value->weak && value->type.dtype != kWidest; }

/// An element type, and whether it is weak.
struct Element {
  DType dtype;
  bool weak;

  bool operator==(const Element&) const = default;
};

/// That of a result of an op that owns blocks.
Element element_of_result(const Op& op, size_t index);

/// What it takes for each carry to agree with its next value, each branch's result with the other's, and each
/// gradient with its argument.
enum class Agreement : uint8_t {
  kAlready,
  kAfterMarking,     // A weak carry meets its own type, and only stops being weak.
  kAfterConverting,  // A weak value meets another type.
  kImpossible,       // The op's type rule says why.
};
Agreement agreement_in(const Op& op);

/// Retypes an op and its blocks in place, as if they were built again. The op needs no outputs yet.
///
/// With `widen`, weak values become float64, and those that it reads from outside must be so already. Operands are
/// converted where types then differ: the op's own by ops that are appended to its parent.
void retype(Graph& graph, Op& op, bool widen);

}  // namespace refluent::ir
