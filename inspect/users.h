#pragma once

#include <unordered_map>

#include "graph/dependencies.h"

namespace refluent::inspect {

/// The edges that lead to some targets, turned round so that a search can start from a parameter.
class Users {
 public:
  struct Use {
    const ir::Value* user;
    ir::Edge edge;
    const ir::Op* op;

    bool is_smooth() const { return edge == ir::Edge::kSmooth || edge == ir::Edge::kPrevious; }
  };

  explicit Users(const ir::Values& targets);

  /// In the order of the program. Uses of a value's shape alone are left out.
  std::span<const Use> of(const ir::Value* value) const;

  /// `start`, and every value that it leads to differentiably.
  std::vector<const ir::Value*> smoothly_after(const ir::Values& start) const;

 private:
  std::unordered_map<const ir::Value*, std::vector<Use>> uses_;
};

}  // namespace refluent::inspect
