#include "program/rollback.h"

#include <algorithm>
#include <exception>
#include <ranges>
#include <utility>
#include <vector>

#include "graph/edits.h"

namespace refluent::ir {
namespace {

struct VersionChange {
  const Graph* graph;
  size_t parameter;
  Value* before;
};

// Building only appends, apart from versions, so how long each list was is enough to restore it.
struct Checkpoint {
  std::shared_ptr<Graph> graph;
  size_t values, inputs, parameters, gradients, version_changes;
  int64_t random_streams;
  int backward_passes;
  std::vector<std::pair<Block*, size_t>> open_blocks;
};

struct Transaction {
  const Site* site;
  int exceptions;
  std::vector<Checkpoint> checkpoints;
};

thread_local std::vector<Transaction> transactions;
thread_local std::vector<VersionChange> version_changes;

// A user's function may have kept a variable, so ops are not destroyed. They go to a block that no op owns.
void discard_ops(const Checkpoint& start) {
  Block* discarded = start.graph->new_block(start.graph->root());
  for (const auto& [block, count] : start.open_blocks) {
    for (Op* op : block->ops | std::views::drop(count)) move_to(*discarded, *op);
    block->ops.resize(std::min(block->ops.size(), count));
  }
}

void discard_names(const Checkpoint& start) {
  Graph& graph = *start.graph;
  for (Value& value : graph.values | std::views::drop(start.values)) {
    for (const std::string& name : value.names) {
      std::erase(graph.named[name], &value);
      if (graph.named[name].empty()) graph.named.erase(name);
    }
  }
}

void restore_versions(const Checkpoint& start) {
  Graph& graph = *start.graph;
  const auto is_new = [&](const Value* value) { return std::cmp_greater_equal(value->id, start.values); };
  for (const VersionChange& change : version_changes | std::views::drop(start.version_changes) | std::views::reverse) {
    if (change.graph != &graph || change.parameter >= graph.parameters.size()) continue;
    graph.parameters[change.parameter].latest = change.before;
  }
  for (OpenBlock& open : graph.open) {
    std::erase_if(open.parameter_reads, [&](const auto& read) { return is_new(read.second->output()); });
    std::erase_if(open.versions_before, [&](const auto& entry) {
      return is_new(entry.second) || entry.second == graph.parameters[entry.first].latest;
    });
  }
}

void roll_back(const Checkpoint& start) {
  Graph& graph = *start.graph;
  if (graph.values.size() == start.values) return;
  discard_ops(start);
  discard_names(start);
  restore_versions(start);
  for (; graph.parameters.size() > start.parameters; graph.parameters.pop_back()) {
    graph.parameter_places.erase(graph.parameters.back().initial);
  }
  graph.inputs.resize(start.inputs);
  graph.gradients.resize(start.gradients);
  graph.random_streams = start.random_streams;
  graph.backward_passes = start.backward_passes;
  std::erase_if(graph.outputs, [&](const Value* output) { return output->block != graph.root(); });
  ++graph.revision;
}

}  // namespace

void begin_transaction(const Site& site) { transactions.push_back({&site, std::uncaught_exceptions(), {}}); }

void end_transaction(const Site& site) {
  if (transactions.empty() || transactions.back().site != &site) return;
  if (std::uncaught_exceptions() > transactions.back().exceptions) {
    std::ranges::for_each(transactions.back().checkpoints, roll_back);
  }
  transactions.pop_back();
  if (transactions.empty()) version_changes.clear();
}

void checkpoint(const std::shared_ptr<Graph>& graph) {
  for (Transaction& transaction : transactions | std::views::reverse) {
    if (std::ranges::find(transaction.checkpoints, graph, &Checkpoint::graph) != transaction.checkpoints.end()) return;
    Checkpoint& start = transaction.checkpoints.emplace_back(Checkpoint{.graph = graph,
                                                                        .values = graph->values.size(),
                                                                        .inputs = graph->inputs.size(),
                                                                        .parameters = graph->parameters.size(),
                                                                        .gradients = graph->gradients.size(),
                                                                        .version_changes = version_changes.size(),
                                                                        .random_streams = graph->random_streams,
                                                                        .backward_passes = graph->backward_passes,
                                                                        .open_blocks = {}});
    for (const OpenBlock& open : graph->open) start.open_blocks.emplace_back(open.block, open.block->ops.size());
  }
}

void set_latest(Graph& graph, size_t parameter, Value* version) {
  Value* before = std::exchange(graph.parameters[parameter].latest, version);
  if (!transactions.empty()) version_changes.push_back({&graph, parameter, before});
}

}  // namespace refluent::ir
