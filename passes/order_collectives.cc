#include "passes/order_collectives.h"

#include <numeric>
#include <utility>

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

// Moves the last value to `place`.
void move_last_to(Values& values, size_t place) {
  std::rotate(values.begin() + static_cast<ptrdiff_t>(place), values.end() - 1, values.end());
}

void renumber(const Values& values) {
  for (size_t i = 0; i < values.size(); ++i) values[i]->index = static_cast<int>(i);
}

// The chain is a bool scalar, the token. It is always true, but only a run can tell.
class Chain {
 public:
  explicit Chain(ir::Graph& graph) : graph_(graph) {}

  Value* thread(Block& block, Value* token) {
    for (Op* op : std::exchange(block.ops, {})) {
      if (op->kind == kAllReduce) {
        token = through_collective(*op, token);
        continue;
      }
      block.ops.push_back(op);
      if (!communicates(*op)) continue;
      token = op->kind == kCond ? through_cond(*op, token) : through_loop(*op, token);
      op->captures = ir::free_values(op->blocks);
    }
    return token;
  }

 private:
  Value* through_collective(Op& op, Value* token) {
    const auto emit = [&](ir::OpKind kind, Values inputs, ir::Attributes attributes = {}) {
      return graph_.append(op.parent, kind, std::move(inputs), std::move(attributes), op.source)->output();
    };
    const ir::Type& type = op.output()->type;
    op.inputs[0] = emit(kWhere, {token, op.inputs[0], emit(kAsType, {token}, {{"dtype", to_string(type.dtype)}})});
    op.parent->ops.push_back(&op);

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
    const size_t place = ir::Loop(op).carries;
    Block& body = *op.blocks[0];
    body.results.push_back(thread(body, graph_.add_argument(&body, token->type)));
    op.inputs.push_back(token);
    Value* last = graph_.add_output(&op, token->type);
    for (Values* values : {&op.inputs, &op.outputs, &body.results}) move_last_to(*values, place);
    move_last_to(body.arguments, 1 + place);
    renumber(op.outputs);
    renumber(body.arguments);
    op.attributes.set("carries", static_cast<int64_t>(place) + 1);
    return last;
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
  Value* token = function->append(&root, kConstant, {}, {{"value", Array::scalar(true)}}, kChain)->output();
  std::rotate(root.ops.begin(), root.ops.end() - 1, root.ops.end());
  root.results.push_back(Chain(*function).thread(root, token));
  return function;
}

}  // namespace refluent::passes
