#include "interop/onnx/tidy.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace refluent::importers::onnx {
namespace {

using NameSet = std::set<std::string>;

/// Its inputs, and what its graphs read from outside.
NameSet reads_of(const Operation& op) {
  NameSet reads(op.inputs.begin(), op.inputs.end());
  for (const auto& [attribute, graph] : op.graphs) {
    NameSet free;
    for (const Declaration& output : graph->outputs) free.insert(output.name);
    for (const Operation& inner : graph->operations) free.merge(reads_of(inner));
    for (const Declaration& input : graph->inputs) free.erase(input.name);
    for (const Tensor& tensor : graph->tensors) free.erase(tensor.name);
    for (const Operation& inner : graph->operations) {
      for (const std::string& output : inner.outputs) free.erase(output);
    }
    reads.merge(free);
  }
  reads.erase("");
  return reads;
}

/// Returns the names that are still read.
NameSet drop_within(Graph& graph) {
  NameSet used;
  for (const Declaration& output : graph.outputs) used.insert(output.name);
  std::vector<Operation> kept;
  for (Operation& op : std::views::reverse(graph.operations)) {
    if (std::ranges::none_of(op.outputs, [&](const std::string& name) { return used.contains(name); })) continue;
    for (const auto& entry : op.graphs) drop_within(*entry.second);
    used.merge(reads_of(op));
    kept.push_back(std::move(op));
  }
  std::ranges::reverse(kept);
  graph.operations = std::move(kept);
  std::erase_if(graph.tensors, [&](const Tensor& tensor) { return !used.contains(tensor.name); });
  return used;
}

}  // namespace

void sort_operations(Graph& graph) {
  std::vector<Operation>& ops = graph.operations;
  NameSet to_come;
  for (Operation& op : ops) {
    for (const auto& entry : op.graphs) sort_operations(*entry.second);
    to_come.insert(op.outputs.begin(), op.outputs.end());
  }
  for (const Declaration& input : graph.inputs) to_come.erase(input.name);
  for (const Tensor& tensor : graph.tensors) to_come.erase(tensor.name);

  std::vector<size_t> order;
  std::vector<int> lacking(ops.size());
  std::map<std::string, std::vector<size_t>> waiting;
  for (size_t i = 0, placed = 0; i < ops.size(); ++i) {
    for (const std::string& name : reads_of(ops[i])) {
      if (!to_come.contains(name)) continue;
      waiting[name].push_back(i);
      ++lacking[i];
    }
    if (lacking[i] == 0) order.push_back(i);
    for (; placed < order.size(); ++placed) {
      for (const std::string& name : ops[order[placed]].outputs) {
        if (to_come.erase(name) == 0 || !waiting.contains(name)) continue;
        for (const size_t reader : waiting[name]) {
          if (--lacking[reader] == 0) order.push_back(reader);
        }
      }
    }
  }
  // With a cycle the order stays, and the import names the value that is read too early.
  if (order.size() < ops.size()) return;
  std::vector<Operation> sorted;
  for (const size_t place : order) sorted.push_back(std::move(ops[place]));
  ops = std::move(sorted);
}

void drop_unused(Graph& model) {
  const NameSet used = drop_within(model);
  std::erase_if(model.inputs, [&](const Declaration& input) { return !input.dtype && !used.contains(input.name); });
}

}  // namespace refluent::importers::onnx
