#pragma once

#include <functional>
#include <unordered_map>

#include "backward/activity.h"
#include "backward/cotangent.h"
#include "backward/spent_rules.h"
#include "program/builder.h"

namespace refluent::ir {

/// One backward pass. It visits ops from last to first, and appends their gradient ops to the innermost open block.
class Sweep {
 public:
  struct Options {
    /// Told the gradient of each op's result on the way, where the ops of that gradient are being built.
    std::function<void(Value* value, const Variable& gradient)> observer = nullptr;
    SpentRules spent = SpentRules();
  };

  Sweep(Program program, Options options) : program_(std::move(program)), options_(std::move(options)) {}

  /// The cotangents of `inputs`, given those of `targets`, through the ops of every open block.
  Cotangents through_open_blocks(const Values& targets, const Cotangents& seeds, const Values& inputs);

  /// Likewise, through the innermost open block alone.
  Cotangents through_this_block(const Values& targets, const Cotangents& seeds, const Origins& inputs);

  bool is_observed() const { return static_cast<bool>(options_.observer); }
  bool uses_gradient_block(const Op& call) { return call.blocks.size() > 1 && !options_.spent.contains(call); }
  const Program& program() const { return program_; }
  Graph& graph() const { return *Access::graph(program_); }
  Variable variable(Value* value) const { return Access::variable(program_, value); }

 private:
  Cotangents run(const Activity& activity, const Values& targets, const Cotangents& seeds, const Values& inputs);
  std::shared_ptr<const Source> source_for_gradient_of(const Op& op);

  Program program_;
  Options options_;
  std::shared_ptr<const Source> caller_ = Site::current();
  std::unordered_map<const Source*, std::shared_ptr<const Source>> sources_;
};

/// What an op adds to the cotangents of its operands and captures.
using Contributions = std::vector<std::pair<Value*, Cotangent>>;

/// An op whose results have cotangents.
struct Reversal {
  Sweep& sweep;
  Op& op;
  const Cotangents& cotangents;
  const Activity& activity;

  /// Those of the values that are active.
  Origins active(std::span<Value* const> values) const;
};

Contributions reverse_primitive(const Reversal& reversal);
Contributions reverse_loop(const Reversal& reversal);
Contributions reverse_cond(const Reversal& reversal);
Contributions reverse_call(const Reversal& reversal);
Contributions reverse_custom(const Reversal& reversal);

/// Refuses a derivative through an op of `forbid_gradient`.
void require_allowed(const Op& op);

/// Builds a gradient as a call, whose `body` gives a cotangent for each of the sources.
Contributions gradient_call(const Sweep& sweep, const std::string& name, const Origins& sources,
                            const std::function<Cotangents()>& body, bool recompute = false);

}  // namespace refluent::ir
