#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/dependencies.h"
#include "graph/value_table.h"

namespace refluent::ir {

/// The edges of `for_each_gradient_source` that lead to some targets, reversed, so that a search can start from an
/// input. Edges that pass no elements (kShape and kTarget) are left out.
class Users {
 public:
  struct Use {
    const Value* user = nullptr;
    Edge edge = Edge::kSmooth;
    const Op* op = nullptr;

    bool is_smooth() const { return is_differentiable(edge); }
  };

  struct Options {
    bool only_smooth = false;
    /// Whether to leave out what lies before a value.
    std::function<bool(const Value*)> is_leaf = nullptr;
  };

  explicit Users(const Values& targets) : Users(targets, Options()) {}
  Users(const Values& targets, const Options& options);

  /// Whether the value is a target, or leads to one.
  bool contains(const Value* value) const { return nodes_.contains(value); }

  /// By the users' ids.
  std::span<const Use> of(const Value* value) const;

  /// `start`, and every value that it leads to differentiably.
  std::vector<const Value*> smoothly_after(const Values& start) const;

 private:
  struct Node {
    uint32_t first = 0;  // In `uses_`.
    uint32_t count = 0;
    bool is_leaf = false;
  };

  ValueTable<Node> nodes_;
  std::vector<Use> uses_;
};

}  // namespace refluent::ir
