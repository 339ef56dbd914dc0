#include "passes/order_collectives.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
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

// Less than this is not worth a copy and a thread, and MPI counts in an int.
bool is_worth_overlapping(const ir::Type& type) {
  constexpr int64_t kFewElements = int64_t{1} << 16U;
  return type.is_static() && element_count(type.shape) >= kFewElements && element_count(type.shape) <= INT32_MAX;
}

bool takes_long(const Op& op) { return has(op.kind, ir::Trait::kBilinear) ? op.kind != kMultiply : !op.blocks.empty(); }

// Splits sums of the root block. The first half goes straight after the last slow op that it needs, and takes along the
// quick ones that lie between.
void begin_early(ir::Graph& function) {
  Block& root = *function.root();
  const std::vector<Op*> ops = root.ops;
  std::unordered_map<const Op*, size_t> ready;   // After how many of the ops each could be done.
  std::unordered_map<const Op*, size_t> places;  // After how many it is.
  size_t after_last_slow = 0;
  int64_t slots = 0;
  for (size_t i = 0; i < ops.size(); ++i) {
    Op& op = *ops[i];
    size_t earliest = 0;
    for (const Value* input : op.inputs) earliest = std::max(earliest, input->op != nullptr ? ready.at(input->op) : 0);
    ready[&op] = takes_long(op) || has(op.kind, ir::Trait::kEffectful | ir::Trait::kUpdate) ? i + 1 : earliest;
    places[&op] = i + 1;
    if (takes_long(op)) after_last_slow = i + 1;
    if (op.kind != kAllReduce || earliest >= after_last_slow || !is_worth_overlapping(op.output()->type)) continue;

    Op* const first = function.append(&root, kAllReduce, op.inputs, {{"begins", slots}}, op.source);
    const ir::Type& type = op.output()->type;
    op.inputs = first->outputs;
    op.attributes = {{"ends", slots++}, {"dtype", to_string(type.dtype)}, {"sizes", type.shape}};
    places[first] = i + 1;
    for (std::vector<const Op*> pending = {first}; !pending.empty();) {
      const Op* const moved = pending.back();
      pending.pop_back();
      if (moved == nullptr || places.at(moved) <= earliest) continue;
      places[moved] = earliest;
      for (const Value* input : moved->inputs) pending.push_back(input->op);
    }
  }
  std::ranges::stable_sort(root.ops, {}, [&](const Op* op) { return places.at(op); });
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
    Value* const filler = emit(kAsType, {token}, {{"dtype", to_string(op.inputs[0]->type.dtype)}});
    op.inputs[0] = emit(kWhere, {token, op.inputs[0], filler});
    step.place();
    if (op.attributes.has("begins")) return op.output();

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

Function order_collectives(const Fragment& fragment, bool overlaps) {
  static const auto kChain = std::make_shared<const ir::Source>("all_reduce");
  std::vector<Fact> facts;
  for (const Value* argument : fragment.arguments) facts.push_back({argument->type});
  Function function = specialize(fragment, facts, {.simplifies = false});
  Block& root = *function->root();
  if (overlaps) begin_early(*function);
  Value* token = nullptr;
  ir::insert(root, 0, [&] {
    token = function->append(&root, kConstant, {}, {{"value", Array::scalar(true)}}, kChain)->output();
    return ir::Replacements();
  });
  root.results.push_back(Chain(*function).thread(root, token));
  return function;
}

}  // namespace refluent::passes
