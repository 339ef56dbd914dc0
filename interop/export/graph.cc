#include "interop/export/graph.h"

#include <ranges>
#include <unordered_set>

namespace refluent::exporters {
namespace {

void drop_unused(Graph& graph, std::unordered_set<std::string>& used) {
  for (const Declaration& output : graph.outputs) used.insert(output.name);
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.nodes)) {
    if (std::ranges::none_of(node.outputs, [&](const std::string& name) { return used.contains(name); })) continue;
    used.insert(node.inputs.begin(), node.inputs.end());
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<Graph>>(&attribute)) drop_unused(**inner, used);
    }
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const auto& entry) { return !used.contains(entry.first); });
}

}  // namespace

int32_t element_number(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kFloat32: return 1;
    case DType::kInt32: return 6;
    case DType::kInt64: return 7;
    case DType::kBool: return 9;
    case DType::kFloat64: return 11;
    case DType::kUInt32: return 12;
    case DType::kUInt64: return 13;
  }
  // clang-format on
  ir::refuse_dtype(dtype);
}

void drop_unused(Graph& graph) {
  std::unordered_set<std::string> used;
  drop_unused(graph, used);
}

}  // namespace refluent::exporters
