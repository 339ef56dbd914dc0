#pragma once

#include <optional>
#include <string_view>

#include "graph/ir.h"

namespace refluent::ir {

enum class Family : uint8_t { kLeaf, kMarker, kElementwise, kArray, kControlFlow };

/// An op without its values: what a type rule and a kernel need.
struct Signature {
  std::span<const Type> operands;  // Without the scalars for "sizes".
  const Attributes& attributes;
};

struct OpInfo {
  OpKind kind;
  std::string_view name;  // As files spell it.
  Family family;
  int operands;                    // Or -1, for one or more.
  std::string_view attributes;     // The names that it may have, separated by spaces.
  Type (*rule)(const Signature&);  // Null for control flow, whose types depend on its blocks.
  bool can_fail = false;           // At run time, even with every size known.
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> find_op_kind(std::string_view name);
inline bool is_elementwise(OpKind kind) { return info(kind).family == Family::kElementwise; }
inline bool is_loop(OpKind kind) { return kind == OpKind::kScan || kind == OpKind::kWhile; }

/// The result type of any op but control flow. It checks everything that a kernel relies on, so it is safe on
/// attributes from a damaged file. Its errors say what is wrong, but not where.
Type infer_type(OpKind kind, const Signature& signature);

/// The result types of any op. Errors name the user's call.
std::vector<Type> infer_types(const Op& op);

/// The shape that both broadcast to.
Shape broadcast_shapes(const Shape& a, const Shape& b);

}  // namespace refluent::ir
