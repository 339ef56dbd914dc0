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
constexpr double kLargeStackBytes = 32.0 * 1024 * 1024;

// Moves a sum of stacked outputs, and the elementwise ops between a scan and that sum, into the scan.
class Summation {
 public:
  Summation(ir::Graph& graph, const Op& sum, const std::unordered_map<const Value*, int>& uses)
      : graph_(graph), sum_(sum) {
    // An op joins once every use of it has, since otherwise its stack would be stored after all.
    std::map<int, std::pair<Value*, int>, std::greater<>> frontier = {{sum.inputs[0]->id, {sum.inputs[0], 1}}};
    for (; !frontier.empty(); frontier.erase(frontier.begin())) {
      const auto [value, count] = frontier.begin()->second;
      Op* op = value->op;
      if (op == nullptr || op->kind == kConstant || (scan_ != nullptr && op != scan_ && precedes_scan(value))) continue;
      if (op->parent != sum.parent || value->type.shape != sum.inputs[0]->type.shape || count != uses.at(value)) return;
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
    Value* term = inside.emit(kSum, {at_step(sum_.inputs[0])}, {{"axes", axes}});
    if (axes.size() == sum_.attributes.integers("axes").size()) return ir::LoopEditor(graph_, *scan_).stack(term);

    term = inside.emit(kAsType, {term}, {{"dtype", "float64"}});
    Value* carry = graph_.add_argument(&loop.body, term->type);
    Value* total = graph_.add_output(scan_, term->type);
    loop.body.results.push_back(inside.emit(kAdd, {carry, term}));
    scan_->inputs.push_back(before.zeros(term->type));
    make_last_a_carry(loop.body.arguments, 1 + loop.carries);
    make_last_a_carry(scan_->outputs, loop.carries);
    std::rotate(loop.body.results.begin() + static_cast<ptrdiff_t>(loop.carries), loop.body.results.end() - 1,
                loop.body.results.end());
    std::rotate(scan_->inputs.begin() + static_cast<ptrdiff_t>(loop.carries), scan_->inputs.end() - 1,
                scan_->inputs.end());
    scan_->attributes.set("carries", static_cast<int64_t>(loop.carries + 1));
    return total;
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

  static void make_last_a_carry(ir::Values& values, size_t place) {
    std::rotate(values.begin() + static_cast<ptrdiff_t>(place), values.end() - 1, values.end());
    for (size_t i = place; i < values.size(); ++i) values[i]->index = static_cast<int>(i);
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
  const auto uses = count_uses(root);
  Replacements totals;
  std::vector<Op*> zeros;
  for (Op* op : std::exchange(root.ops, {})) {
    root.ops.push_back(op);
    if (op->kind != kSum || made_by(op->output(), kSum) == nullptr || !is_float(op->output()->type.dtype)) continue;
    const ir::Integers& axes = op->attributes.integers("axes");
    if (axes.empty() || stack_bytes(op->inputs[0], 1) < kLargeStackBytes) continue;
    Summation summation(function, *op, uses);
    if (!summation.possible() || !summation.scan()->size_operands().empty()) continue;

    // Constants, such as the zeros that start the new carry, are set aside, to go before every loop.
    Emitter emitter(function, &root);
    const auto end = std::ssize(root.ops);
    Value* total = summation.move(emitter);
    zeros.insert(zeros.end(), root.ops.begin() + end, root.ops.end());
    root.ops.resize(end);
    const ir::Type& type = op->output()->type;
    totals[op->output()] =
        emitter.reshape(emitter.emit(kAsType, {total}, {{"dtype", to_string(type.dtype)}}), type.shape);
  }
  root.ops.insert(root.ops.begin(), zeros.begin(), zeros.end());
  replace_uses(root, totals);
  return !totals.empty();
}

}  // namespace refluent::passes
