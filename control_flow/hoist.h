#pragma once

#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "graph/edits.h"
#include "program/versions.h"

namespace refluent::ir {

/// Takes initial values and sequences that were built inside a loop's body out to just before the loop.
class Hoister {
 public:
  Hoister(Graph& graph, Block& body) : graph_(graph), body_(body) {}

  /// Notes that the sizes of `inside`, a carry or a slice, are the last sizes of `outside` at every step.
  void share_sizes(const Value* inside, Value* outside) { outside_[inside] = outside; }

  /// Marks the ops that compute `value`. It is an error, which calls it by its `role`, if it depends on the step.
  void request(Value* value, std::string_view role);

  /// Hoists the marked ops, once the body is complete. One that reads a parameter which the body assigns has another
  /// value at each step, so it is copied, and the result says by what. The others move, and stay the user's variables.
  Replacements finish(const std::map<size_t, Assigned>& assigned);

 private:
  Graph& graph_;
  Block& body_;
  std::unordered_map<const Value*, Value*> outside_;
  std::unordered_set<const Op*> marked_;
};

}  // namespace refluent::ir
