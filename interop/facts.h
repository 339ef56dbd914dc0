// Models compute shapes, axes and flags with ordinary ops. Ranks depend on those, so an importer has to follow them.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/ir.h"
#include "program/program.h"

namespace refluent::importers {

/// What is known of a program's small values while it is being built, element by element.
class Facts {
 public:
  explicit Facts(Program program) : program_(std::move(program)) {}

  /// The elements, if all of them are known.
  std::optional<Array> constant(const Variable& x);
  /// A constant in place of `x` if its elements are known, and otherwise `x`.
  Variable folded(const Variable& x);
  /// Each element of `x`, as a number if it is known and as a scalar if not. The count must be known.
  Sizes sizes(const Variable& x);
  /// The only element.
  Size size(const Variable& x);
  /// The elements. It is an error, which names them as `what`, if one is not known.
  ir::Integers integers(const Variable& x, const std::string& what);

 private:
  struct Elements {
    Array values;   // Anything, where an element is not known.
    Array origins;  // For each, -1 if it is known, or else the value and the position where it was first computed.
  };

  std::optional<Elements> elements_of(const ir::Value* value) const;
  std::optional<Elements> deduce(const ir::Op& op) const;
  std::optional<Elements> current(const Variable& x);

  Program program_;
  size_t ops_seen_ = 0;
  std::unordered_map<const ir::Value*, Elements> deduced_;
};

}  // namespace refluent::importers
