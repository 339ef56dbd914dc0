#include <ranges>
#include <unordered_set>
#include <utility>

#include "graph/op_table.h"
#include "passes/loop_edits.h"
#include "passes/loop_passes.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Loop;
using ir::Op;
using ir::Value;
using enum ir::OpKind;

// Below this, one sum over the stack is faster than one at each step.
constexpr int64_t kLargeStackBytes = int64_t{32} << 20U;

// Moves a sum of stacked outputs, and the elementwise ops between a scan and that sum, into the scan.
class Summation {
 public:
  Summation(ir::Graph& graph, const Op& sum, const ir::Uses& uses) : graph_(graph), sum_(sum) {
    // An op joins once every use of it has, since otherwise its stack would be stored after all.
    std::map<int, std::pair<Value*, int>, std::greater<>> frontier = {{sum.inputs[0]->id, {sum.inputs[0], 1}}};
    for (; !frontier.empty(); frontier.erase(frontier.begin())) {
      const auto [value, count] = frontier.begin()->second;
      Op* op = value->op;
      if (op == nullptr || op->kind == kConstant || (scan_ != nullptr && op != scan_ && precedes_scan(value))) continue;
      if (op->parent != sum.parent || value->type.shape != sum.inputs[0]->type.shape ||
          std::cmp_not_equal(count, uses.count(value)))
        return;
      if (op->kind == kScan && (scan_ == nullptr || scan_ == op) &&
          std::cmp_greater_equal(value->index, Loop(*op).carries)) {
        scan_ = op;
        continue;
      }
      if (!ir::is_elementwise(op->kind)) return;
      ops_.push_back(op);
      for (Value* input : op->inputs) ++frontier.try_emplace(input->id, input, 0).first->second.second;
    }
    possible_ = scan_ != nullptr;
  }

  bool possible() const { return possible_; }
  Op* scan() const { return scan_; }

  // Returns the sum. One over the steps is added up in float64, since a long chain of float32 additions would lose
  // digits.
  Value* move(Emitter& before) {
    const Loop loop(*scan_);
    Emitter inside(graph_, &loop.body);
    inside.source = before.source = sum_.source;
    Replacements steps;
    const auto at_step = [&](Value* value) {
      if (value->op == scan_) return loop.body.results[value->index];
      if (!steps.contains(value)) steps[value] = bring_in(value, before, inside);
      return steps[value];
    };
    for (const Op* op : std::views::reverse(ops_)) {
      ir::Values inputs;
      for (Value* input : op->inputs) inputs.push_back(at_step(input));
      steps[op->output()] = inside.emit(op->kind, inputs, op->attributes);
    }
    ir::Integers axes;
    for (const int64_t axis : sum_.attributes.integers("axes")) {
      if (axis > 0) axes.push_back(axis - 1);
    }
    const ir::Attributes wide = {{"dtype", to_string(ir::widened(sum_.output()->type.dtype))}};
    Value* term = inside.emit(kSum, {inside.emit(kAsType, {at_step(sum_.inputs[0])}, wide)}, {{"axes", axes}});
    if (axes.size() == sum_.attributes.integers("axes").size()) return ir::LoopEditor(graph_, *scan_).stack(term);

    term = inside.emit(kAsType, {term}, {{"dtype", "float64"}});
    return ir::LoopEditor(graph_, *scan_).add_carry(before.zeros(term->type), [&](Value* carry) {
      return inside.emit(kAdd, {carry, term});
    });
  }

 private:
  bool precedes_scan(const Value* value) const {
    return std::ranges::all_of(scan_->outputs, [&](const Value* output) { return value->id < output->id; });
  }

  // What a step sees of an operand that does not come from the scan.
  Value* bring_in(Value* value, Emitter& before, Emitter& inside) const {
    if (const Array* constant = constant_of(value)) value = before.constant(*constant);
    const Shape& shape = value->type.shape;
    if (value->type.rank() < sum_.inputs[0]->type.rank()) return value;
    return shape[0] == 1 ? inside.reshape(value, {shape.begin() + 1, shape.end()})
                         : ir::LoopEditor(graph_, *scan_).add_sequence(value);
  }

  ir::Graph& graph_;
  const Op& sum_;
  Op* scan_ = nullptr;
  std::vector<const Op*> ops_;  // Last first.
  bool possible_ = false;
};

}  // namespace

bool sum_in_loops(ir::Graph& function) {
  ir::Block& root = *function.root();
  ir::Symbols& sizes = symbols_of(function);
  std::vector<Op*> sums;
  std::ranges::copy_if(root.ops, std::back_inserter(sums), [&](const Op* op) {
    return op->kind == kSum && made_by(op->output(), kSum) != nullptr && is_float(op->output()->type.dtype) &&
           !op->attributes.integers("axes").empty() && !sizes.less(stack_bytes(sizes, op->inputs[0]), kLargeStackBytes);
  });
  if (sums.empty()) return false;

  const ir::Uses uses(root);
  Replacements totals;
  for (const Op* op : sums) {
    Summation summation(function, *op, uses);
    if (!summation.possible() || !summation.scan()->size_operands().empty()) continue;
    Value* total = nullptr;
    ir::insert(root, place_of(*summation.scan()), [&] {
      Emitter before(function, &root);
      total = summation.move(before);
      return Replacements();
    });
    ir::insert(root, place_of(*op), [&] {
      Emitter after(function, &root);
      after.source = op->source;
      const ir::Type& type = op->output()->type;
      totals[op->output()] =
          after.reshape(after.emit(kAsType, {total}, {{"dtype", to_string(type.dtype)}}), type.shape);
      return Replacements();
    });
  }
  replace_uses(root, totals);
  return !totals.empty();
}

}  // namespace refluent::passes
