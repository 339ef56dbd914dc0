#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "graph/op_table.h"
#include "interop/export/graph.h"

namespace refluent::exporters {

class Writer;

/// A value of the ONNX graph. One that is not `valid` stands for a value that cannot be had, and so does any that is
/// computed from it.
struct Tensor {
  bool valid() const { return writer != nullptr; }
  bool is(const Tensor& other) const { return valid() && name == other.name; }

  Writer* writer = nullptr;
  std::string name = {};
  DType dtype = DType::kInt64;
  // Of an int64 scalar: its value if that is known, and whether it is sure not to be negative.
  std::optional<int64_t> number = std::nullopt;
  bool is_size = false;
};

using Tensors = std::vector<Tensor>;

/// Appends nodes to a graph and to those within it. Equal nodes are merged, so equal sizes often have one name.
class Writer {
 public:
  /// It makes up none of the `reserved` names.
  Writer(Graph& graph, std::unordered_set<std::string> reserved);

  Tensors append(Node node, const std::vector<DType>& results);
  Tensor constant(const Array& array);
  Tensor size(int64_t size) { return constant(Array::scalar(size)); }
  Tensor integers(const ir::Integers& integers) { return constant(Array::of(integers)); }
  /// In the place of an optional input.
  Tensor omitted() { return {this}; }
  /// `stem`, and a number that no other name has.
  std::string fresh_name(const std::string& stem);

  using Body = std::function<Tensors(const Tensors& arguments)>;
  std::shared_ptr<Graph> inner_graph(const ir::Types& arguments, const ir::Types& results, const Body& body);

  struct Loop {
    Tensor trips;  // Either this or the flag may be omitted.
    Tensor flag;
    Tensors initial;
    ir::Types carries;
    ir::Types outputs = {};  // Of one step.
  };
  /// `body` takes the step's number, the flag and the carries, and gives the flag, the carries and the outputs. The
  /// results are the last carries and the stacked outputs.
  Tensors loop(const Loop& loop, const Body& body);

 private:
  struct Open {
    Graph* graph;
    std::unordered_map<std::string, Tensors> merged = {};
  };

  std::vector<Open> open_;
  std::unordered_set<std::string> reserved_;
  int64_t names_ = 0;
};

}  // namespace refluent::exporters
