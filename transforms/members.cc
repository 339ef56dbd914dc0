#include "transforms/members.h"

#include <algorithm>

#include "graph/edits.h"
#include "graph/messages.h"
#include "program/weak_types.h"
#include "transforms/batcher.h"

namespace refluent::ir {
namespace {

// What the user named inside can be fetched for the whole batch, and its gradient counts each recomputation.
void move_names(Graph& graph, const Block& body, const Batcher& batcher) {
  walk(body, [&](const Op& op) {
    for (Value* value : op.outputs) {
      if (value->repeats != nullptr) Access::value(batcher[value])->repeats = Access::value(batcher[value->repeats]);
      for (const std::string& name : std::exchange(value->names, {})) {
        std::erase(graph.named[name], value);
        graph.add_name(Access::value(batcher[value]), name);
      }
    }
  });
}

}  // namespace

Members::Results Members::finish(const Variables& results, const Size& count) {
  Graph& graph = *Access::graph(program_);
  if (const auto& assigned = graph.open.back().versions_before; !assigned.empty()) {
    refuse(
        fmt::format("the function assigns the parameter '{}', of which the members share one. Return the new "
                    "values, and assign it outside.",
                    graph.parameters[assigned.begin()->first].name()));
  }
  loop_.output(index());  // An op needs a result.
  for (const Variable& result : results) loop_.output(result);
  const Variables stacked = loop_.finish(OpKind::kScan, count, {}).outputs;
  Op& scan = *Access::value(stacked[0])->op;
  const Loop loop(scan);

  Batcher batcher(program_, loop, count);
  Results batched;
  for (size_t i = 1; i < loop.outputs; ++i) {
    // A weak result may have been computed in float64, and is then converted back.
    const auto retyped = [&](const Variable& x) {
      return x.dtype() == stacked[i].dtype() ? x : convert(x, stacked[i].dtype(), /*weak=*/true);
    };
    Value* result = loop.output(i);
    batched.stacks.push_back(retyped(batcher.evenly_stacked(result)));
    batched.shared.push_back(batcher.is_batched(result) ? Variable() : retyped(batcher[result]));
  }
  move_names(graph, loop.body, batcher);

  Block& home = *scan.parent;
  Block* discarded = graph.new_block(&home);
  for (const Variable& stack : stacked) {
    if (Op* maker = Access::value(stack)->op; maker->parent == &home) move_to(*discarded, *maker);
  }
  // The scan is among the last ops, and a search from the first would make many calls take quadratic time.
  const auto found = std::find(home.ops.rbegin(), home.ops.rend(), &scan);
  const auto was_moved = [&](const Op* op) { return op->parent != &home; };
  home.ops.erase(std::remove_if(std::prev(found.base()), home.ops.end(), was_moved), home.ops.end());
  return batched;
}

}  // namespace refluent::ir
