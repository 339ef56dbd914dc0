#include "program/versions.h"

#include <utility>

#include "graph/messages.h"
#include "program/builder.h"
#include "program/rollback.h"

namespace refluent::ir {

Value* newest_version(Graph& graph, size_t parameter) {
  Value* const& latest = graph.parameters[parameter].latest;
  for (OpenBlock& open : graph.open) {
    if (!open.is_loop || open.parameter_reads.contains(parameter)) continue;
    // The loop may yet assign the parameter. This read must then see the step before, whereas a gradient op that uses
    // the outer version must not, so the two need different values.
    Op* read = graph.append(open.block, OpKind::kIdentity, {latest}, {}, Site::current());
    open.parameter_reads[parameter] = read;
    set_latest(graph, parameter, read->output());
  }
  return latest;
}

void set_version(Graph& graph, size_t parameter, Value* version) {
  graph.open.back().versions_before.try_emplace(parameter, newest_version(graph, parameter));
  set_latest(graph, parameter, version);
  ++graph.revision;
}

Block* open_block(Graph& graph, bool is_loop) {
  if (graph.open.size() > kMaxBlockDepth) refuse(fmt::format("blocks nest at most {} deep", kMaxBlockDepth));
  Block* block = graph.new_block(graph.open.back().block);
  if (is_loop) graph.add_argument(block, {DType::kInt64, {}});
  graph.open.push_back({.block = block, .is_loop = is_loop});
  return block;
}

std::map<size_t, Assigned> close_block(Graph& graph) {
  const OpenBlock& open = graph.open.back();
  std::map<size_t, Assigned> assigned;
  for (const auto& [parameter, before] : open.versions_before) {
    assigned[parameter] = {.before = before, .after = std::exchange(graph.parameters[parameter].latest, before)};
  }
  for (const auto& [parameter, read] : open.parameter_reads) {
    graph.parameters[parameter].latest = read->inputs[0];
    if (const auto found = assigned.find(parameter); found != assigned.end()) {
      found->second.before = read->inputs[0];
      found->second.read = read;
    }
  }
  graph.open.pop_back();
  return assigned;
}

}  // namespace refluent::ir
