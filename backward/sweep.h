#pragma once

#include <functional>

#include "backward/cotangent.h"
#include "backward/paths.h"
#include "program/builder.h"

namespace refluent::ir {

using Cotangents = std::vector<Cotangent>;

/// One backward pass. It visits ops from last to first, and appends their gradient ops to the innermost open block.
class Sweep {
 public:
  /// Told the gradient of each op's result on the way, where the ops of that gradient are being built.
  using Observer = std::function<void(Value* value, const Variable& gradient)>;

  Sweep(Program program, Observer observer) : program_(std::move(program)), observer_(std::move(observer)) {}

  /// The cotangents of `inputs`, given those of `targets`, through the ops of every open block.
  Cotangents through_open_blocks(const Values& targets, const Cotangents& seeds, const Values& inputs);

  /// Likewise, through the innermost open block alone.
  Cotangents through_this_block(const Values& targets, const Cotangents& seeds, const Values& inputs);

  bool is_observed() const { return static_cast<bool>(observer_); }
  const Program& program() const { return program_; }
  Graph& graph() const { return *Access::graph(program_); }
  Variable variable(Value* value) const { return Access::variable(program_, value); }

 private:
  Cotangents run(const std::vector<Op*>& ops, const Values& targets, const Cotangents& seeds, const Values& inputs,
                 const Block* within);
  std::shared_ptr<const Source> source_for_gradient_of(const Op& op);

  Program program_;
  Observer observer_;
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

  Values active(std::span<Value* const> values) const;
};

Contributions reverse_primitive(const Reversal& reversal);
Contributions reverse_loop(const Reversal& reversal);
Contributions reverse_cond(const Reversal& reversal);
Contributions reverse_call(const Reversal& reversal);

}  // namespace refluent::ir
