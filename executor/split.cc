#include "executor/split.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "lowering/plannable.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using ValueSet = std::unordered_set<const Value*>;

Values everything_read(const Op& op) {
  Values values = op.inputs;
  values.insert(values.end(), op.captures.begin(), op.captures.end());
  return values;
}

// Costs nothing to repeat, and the later stage simplifies better if it sees it.
bool is_literal(const Op& op) {
  return op.kind == ir::OpKind::kConstant ||
         (op.kind == ir::OpKind::kBroadcastTo && is_plannable(op) && constant_of(op.inputs[0]) != nullptr);
}

// The values that must be computed before an op that is not plannable can become so. None, if that would not help.
Values awaited(const Op& op, const ValueSet& deciders) {
  Values sizes(op.size_operands().begin(), op.size_operands().end());
  std::ranges::copy_if(op.captures, std::back_inserter(sizes), [&](const Value* value) {
    return deciders.contains(value) && constant_of(value) == nullptr && value->op != nullptr;
  });
  std::ranges::copy_if(everything_read(op), std::back_inserter(sizes),
                       [](const Value* value) { return !value->type.is_static(); });
  return sizes;
}

// For each op, about how many stops lie on the longest path to it.
std::vector<int> stops_before(const std::vector<Op*>& ops, size_t value_count) {
  std::vector<int> of_values(value_count);
  std::vector<bool> follows_from_shapes(value_count);
  std::vector<int> stops;
  for (const Op* op : ops) {
    const Values read = everything_read(*op);
    int count = 0;
    for (const Value* value : read) count = std::max(count, of_values[value->id]);
    const auto is_foreseen = [&](const Value* value) { return follows_from_shapes[value->id]; };
    if (!std::ranges::all_of(op->size_operands(), is_foreseen) || (!op->blocks.empty() && !is_plannable(*op))) ++count;
    for (const Value* output : op->outputs) {
      of_values[output->id] = count;
      follows_from_shapes[output->id] = op->kind == ir::OpKind::kShapeOf || std::ranges::all_of(read, is_foreseen);
    }
    stops.push_back(count);
  }
  return stops;
}

void halve(Split& split, size_t value_count) {
  constexpr int kFewStops = 3;
  const std::vector<int> stops = stops_before(split.rest, value_count);
  const int most = stops.empty() ? 0 : std::ranges::max(stops);
  if (most <= kFewStops) return;
  auto count = stops.begin();
  for (Op* op : std::exchange(split.rest, {})) {
    const bool is_early = *count++ <= most / 2;
    if (is_early) split.first_half.push_back(op);
    if (!is_early || is_literal(*op)) split.rest.push_back(op);
  }
}

}  // namespace

Split::Split(const ir::Graph& function) {
  const ir::Block& root = *function.root();
  const ValueSet deciders = passes::size_deciders(passes::fragment_of(function, root));
  ValueSet ready(root.arguments.begin(), root.arguments.end());
  ValueSet needed;
  std::unordered_set<const Op*> is_driven;
  for (Op* op : root.ops) {
    const Values read = everything_read(*op);
    if (!std::ranges::all_of(read, [&](const Value* value) { return ready.contains(value); })) continue;
    if (is_plannable(*op)) {
      ready.insert(op->outputs.begin(), op->outputs.end());
    } else if (const Values sizes = awaited(*op, deciders); !sizes.empty()) {
      needed.insert(sizes.begin(), sizes.end());
    } else {
      needed.insert(read.begin(), read.end());
      is_driven.insert(driven.emplace_back(op));
    }
  }
  for (Op* op : std::views::reverse(root.ops)) {
    const bool is_needed = std::ranges::any_of(op->outputs, [&](const Value* value) { return needed.contains(value); });
    if (is_needed) {
      planned.push_back(op);
      for (const Value* value : everything_read(*op)) needed.insert(value);
    }
    if (is_literal(*op) || (!is_needed && !is_driven.contains(op))) rest.push_back(op);
  }
  std::ranges::reverse(planned);
  std::ranges::reverse(rest);
  halve(*this, function.values.size());
}

Values inputs_of(const std::vector<Op*>& ops, const Values& results) {
  Values inputs;
  ValueSet known;
  const auto note = [&](const Values& values) {
    std::ranges::copy_if(values, std::back_inserter(inputs),
                         [&](const Value* value) { return known.insert(value).second; });
  };
  for (const Op* op : ops) {
    note(everything_read(*op));
    known.insert(op->outputs.begin(), op->outputs.end());
  }
  note(results);
  return inputs;
}

}  // namespace refluent::execution
