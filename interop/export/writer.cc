#include "interop/export/writer.h"

#include <fmt/ranges.h>

namespace refluent::exporters {
namespace {

// A larger constant is an initializer, which can be external data.
constexpr size_t kMostBytesInNode = 1024;

// The same for nodes that compute the same. It is empty for one that has graphs.
std::string key_of(const Node& node) {
  std::string key = node.type;
  for (const std::string& input : node.inputs) key += fmt::format(" {}:{}", input.size(), input);
  for (const auto& [name, attribute] : node.attributes) {
    if (std::holds_alternative<std::shared_ptr<Graph>>(attribute)) return "";
    key += ' ' + name + '=';
    std::visit(
        [&]<typename T>(const T& value) {
          if constexpr (std::is_same_v<T, Array>) {
            key += to_string(ir::type_of(value));
            key.append(reinterpret_cast<const char*>(value.bytes()), value.byte_size());
          } else if constexpr (!std::is_same_v<T, std::shared_ptr<Graph>>) {
            key += fmt::format("{}", value);
          }
        },
        attribute);
  }
  return fmt::format("{} {}", node.outputs.size(), key);
}

}  // namespace

Writer::Writer(Graph& graph, std::unordered_set<std::string> reserved)
    : open_{{&graph}}, reserved_(std::move(reserved)) {}

std::string Writer::fresh_name(const std::string& stem) {
  while (true) {
    std::string name = fmt::format("{}_{}", stem, names_++);
    if (!reserved_.contains(name)) return name;
  }
}

Tensors Writer::append(Node node, const std::vector<DType>& results) {
  node.outputs.resize(results.size());
  const std::string key = key_of(node);
  for (const Open& open : open_) {
    if (const auto equal = open.merged.find(key); equal != open.merged.end()) return equal->second;
  }
  Tensors outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back({this, node.outputs[i] = fresh_name(node.type), results[i]});
  // The node that owns an open graph is not there yet, so it will come after this one.
  Open& home = node.inputs.empty() ? open_.front() : open_.back();
  if (!key.empty()) home.merged.emplace(key, outputs);
  home.graph->nodes.push_back(std::move(node));
  return outputs;
}

Tensor Writer::constant(const Array& array) {
  if (array.byte_size() > kMostBytesInNode) {
    Tensor tensor{this, fresh_name("constant"), array.dtype()};
    open_.front().graph->initializers[tensor.name] = array;
    return tensor;
  }
  Tensor tensor = append({"Constant", {}, {}, {{"value", array}}}, {array.dtype()}).front();
  if (array.dtype() == DType::kInt64 && array.rank() == 0)
    tensor.is_size = (tensor.number = array.item<int64_t>()) >= 0;
  return tensor;
}

std::shared_ptr<Graph> Writer::inner_graph(const ir::Types& arguments, const ir::Types& results, const Body& body) {
  auto graph = std::make_shared<Graph>(fresh_name("graph"));
  Tensors given;
  for (const ir::Type& type : arguments) {
    given.push_back({this, graph->inputs.emplace_back(fresh_name("argument"), type).name, type.dtype});
  }
  open_.push_back({graph.get()});
  const Tensors computed = body(given);
  open_.pop_back();
  // A graph's output must be its own, and may be listed only once.
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = graph->outputs.emplace_back(fresh_name("result"), results[i]).name;
    graph->nodes.push_back({"Identity", {computed.at(i).name}, {name}});
  }
  return graph;
}

Tensors Writer::loop(const Loop& loop, const Body& body) {
  const ir::Type flag{DType::kBool, {}};
  ir::Types arguments = {{DType::kInt64, {}}, flag};
  arguments.insert(arguments.end(), loop.carries.begin(), loop.carries.end());
  ir::Types results(arguments.begin() + 1, arguments.end());
  results.insert(results.end(), loop.outputs.begin(), loop.outputs.end());

  Node node{"Loop", {loop.trips.name, loop.flag.name}, {}, {{"body", inner_graph(arguments, results, body)}}};
  for (const Tensor& initial : loop.initial) node.inputs.push_back(initial.name);
  std::vector<DType> dtypes;
  for (size_t i = 1; i < results.size(); ++i) dtypes.push_back(results[i].dtype);
  return append(std::move(node), dtypes);
}

}  // namespace refluent::exporters
