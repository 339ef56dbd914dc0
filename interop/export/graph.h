// An ONNX graph as plain data, so that only model_file.cc needs protobuf.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir.h"

namespace refluent::exporters {

/// The first with bitwise ops and a scatter that takes the maximum. Runtimes have had it since 2023.
inline constexpr int64_t kOpset = 18;

struct Graph;

using Attribute = std::variant<int64_t, float, ir::Integers, std::string, Array, std::shared_ptr<Graph>>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  std::string type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes = {};
  std::string name = {};
};

struct Declaration {
  std::string name;
  ir::Type type;
};

/// No two values have one name, even in different graphs.
struct Graph {
  std::string name;
  std::vector<Declaration> inputs = {};
  std::vector<Declaration> outputs = {};
  std::map<std::string, Array> initializers = {};
  std::vector<Node> nodes = {};
};

/// ONNX's number for a type.
int32_t element_number(DType dtype);

/// Drops the nodes and the initializers that no output needs.
void drop_unused(Graph& graph);

}  // namespace refluent::exporters
