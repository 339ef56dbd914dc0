#include "passes/expose.h"

#include <algorithm>

#include "graph/copier.h"
#include "graph/dependencies.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/specialize.h"

namespace refluent::passes {
namespace {

using ir::Block;
using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

// The whole root is copied, since the blocks that are needed may hold unneeded ops that read any of it.
Values copy_into(ir::Graph& function, const Fragment& fragment) {
  ir::Copier copier(function);
  std::unordered_set<const Op*> declarations;
  for (const Value* argument : fragment.arguments) {
    copier.map(argument, function.add_argument(function.root(), argument->type));
    declarations.insert(argument->op);
  }
  Block rest{.ops = fragment.graph->root()->ops, .results = fragment.results};
  std::erase_if(rest.ops, [&](const Op* op) { return declarations.contains(op); });
  return copier.inline_block(rest);
}

class Exposer {
 public:
  explicit Exposer(Exposed& exposed) : exposed_(exposed), graph_(*exposed.function), root_(*graph_.root()) {}

  void bring_out(size_t result) {
    Value* value = root_.results[result];
    Values flags = {nullptr};  // The innermost first.
    for (Block* block = value->block; block != &root_; block = block->parent) {
      const Op& owner = *block->owner;
      const bool is_body = block == owner.blocks[0] && owner.kind != kCond;
      if (!is_body && flags.back() == nullptr) flags.back() = constant(*block, Array::scalar(true));
      exposed_.may_be_ragged |= ir::is_loop(owner.kind) && !value->type.is_static();
      value = out_of(*block, value);
      for (Value*& flag : flags) flag = flag == nullptr ? nullptr : out_of(*block, flag);
      if (ir::is_loop(owner.kind)) flags.push_back(nullptr);
    }
    root_.results[result] = value;
    Presence& presence = exposed_.presence.emplace_back(flags.size());
    for (size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] == nullptr) continue;
      presence[flags.size() - 1 - i] = root_.results.size();
      root_.results.push_back(flags[i]);
    }
  }

  // No run enters a gradient block, and it no longer fits a call that has gained a result.
  void drop_gradient_blocks() {
    for (Op* call : calls_) {
      if (call->blocks.size() == 1) continue;
      call->blocks.resize(1);
      ir::update_captures(call);
    }
  }

 private:
  Value* out_of(Block& block, Value* value) {
    Op& owner = *block.owner;
    if (ir::is_loop(owner.kind)) return ir::LoopEditor(graph_, owner).stack(value);
    if (owner.kind == kCall) calls_.push_back(&owner);
    for (Block* side : owner.blocks) {
      Value* given = side == &block ? value : zeros(*side, value->type);
      side->results.push_back(given);
    }
    return graph_.add_output(&owner, value->type);
  }

  Value* constant(Block& block, const Array& array) {
    return graph_.append(&block, kConstant, {}, {{"value", array}}, block.owner->source)->output();
  }

  Value* zeros(Block& block, ir::Type type) {
    std::ranges::replace(type.shape, kUnknown, 0);
    Value* zero = constant(block, Array::zeros(type.dtype, {}));
    return graph_.append(&block, kBroadcastTo, {zero}, {{"sizes", type.shape}}, block.owner->source)->output();
  }

  Exposed& exposed_;
  ir::Graph& graph_;
  Block& root_;
  std::vector<Op*> calls_;
};

}  // namespace

Exposed expose(const Fragment& fragment) {
  Exposed exposed{std::make_unique<ir::Graph>(), {}};
  Block& root = *exposed.function->root();
  root.results = copy_into(*exposed.function, fragment);
  Exposer exposer(exposed);
  for (size_t i = 0; i < fragment.results.size(); ++i) exposer.bring_out(i);
  exposer.drop_gradient_blocks();
  ir::erase_dead_ops(*exposed.function);
  return exposed;
}

bool stacks_evenly(const ir::Graph& function, std::span<const Fact> facts) {
  const Function sized = specialize(fragment_of(function, *function.root()), facts);
  bool is_even = true;
  ir::walk(*sized->root(), [&](const Op& op) {
    if (!ir::is_loop(op.kind)) return;
    const ir::Loop loop(op);
    for (size_t i = 0; i < loop.outputs; ++i) is_even &= loop.output(i)->type.is_static();
  });
  return is_even;
}

}  // namespace refluent::passes
