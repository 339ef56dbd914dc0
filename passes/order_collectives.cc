#include "passes/order_collectives.h"

#include <numeric>
#include <utility>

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

bool communicates(const Op& op) {
  return op.kind == kAllReduce || std::ranges::any_of(op.blocks, [](const Block* block) {
           return std::ranges::any_of(block->ops, [](const Op* inner) { return communicates(*inner); });
         });
}

// The chain is a bool scalar, the token. It is always true, but only a run can tell.
class Chain {
 public:
  explicit Chain(ir::Graph& graph) : graph_(graph) {}

  Value* thread(Block& block, Value* token) {
    ir::rewrite(block, [&](ir::Rewrite& step) {
      Op& op = step.op;
      if (op.kind == kAllReduce) {
        token = through_collective(step, token);
      } else if (communicates(op)) {
        token = op.kind == kCond ? through_cond(op, token) : through_loop(op, token);
        op.captures = ir::free_values(op.blocks);
      }
    });
    return token;
  }

 private:
  Value* through_collective(ir::Rewrite& step, Value* token) {
    Op& op = step.op;
    const auto emit = [&](ir::OpKind kind, Values inputs, ir::Attributes attributes = {}) {
      return graph_.append(op.parent, kind, std::move(inputs), std::move(attributes), op.source)->output();
    };
    const ir::Type& type = op.output()->type;
    op.inputs[0] = emit(kWhere, {token, op.inputs[0], emit(kAsType, {token}, {{"dtype", to_string(type.dtype)}})});
    step.place();

    Value* sample = op.output();
    ir::Integers axes(type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    for (const int64_t axis : axes) {
      if (type.shape[axis] <= 1) continue;
      sample = emit(kSlice, {sample}, {{"axis", axis}, {"step", 1}, {"sizes", ir::Integers{0, 1}}});
    }
    if (!axes.empty()) sample = emit(kReshape, {emit(kSum, {sample}, {{"axes", axes}})}, {{"sizes", ir::Integers{}}});
    return emit(kAnd, {token, emit(kOr, {emit(kEqual, {sample, sample}), emit(kNotEqual, {sample, sample})})});
  }

  Value* through_cond(Op& op, Value* token) {
    for (Block* branch : op.blocks) branch->results.push_back(thread(*branch, token));
    return graph_.add_output(&op, token->type);
  }

  Value* through_loop(Op& op, Value* token) {
    return ir::LoopEditor(graph_, op).add_carry(token, [&](Value* carry) { return thread(*op.blocks[0], carry); });
  }

  ir::Graph& graph_;
};

}  // namespace

Function order_collectives(const Fragment& fragment) {
  static const auto kChain = std::make_shared<const ir::Source>("all_reduce");
  std::vector<Fact> facts;
  for (const Value* argument : fragment.arguments) facts.push_back({argument->type});
  Function function = specialize(fragment, facts, {.simplifies = false});
  Block& root = *function->root();
  Value* token = nullptr;
  ir::insert(root, 0, [&] {
    token = function->append(&root, kConstant, {}, {{"value", Array::scalar(true)}}, kChain)->output();
    return ir::Replacements();
  });
  root.results.push_back(Chain(*function).thread(root, token));
  return function;
}

}  // namespace refluent::passes
