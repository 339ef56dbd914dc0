// An ONNX model in memory, with its functions inlined and its tensors decoded.
#pragma once

#include <filesystem>
#include <memory>

#include "interop/attributes.h"

namespace refluent::importers::onnx {

struct Graph;

struct Operation {
  std::string type;  // With its domain, unless that is the default one.
  std::string label;
  Names inputs;  // An empty name is an input that was left out.
  Names outputs;
  Attributes attributes;
  std::map<std::string, std::shared_ptr<Graph>> graphs;
  int64_t opset = 0;
  bool is_from_pytorch = false;
  size_t place = 0;
};

/// An initializer, or the value of a Constant node.
struct Tensor {
  std::string name;
  Array array;
  bool is_initializer = false;
  /// The same for every copy that inlining a function makes.
  size_t identity = 0;
};

struct Declaration {
  std::string name;
  std::optional<DType> dtype = std::nullopt;
  std::optional<Shape> shape = std::nullopt;
};

struct Graph {
  std::vector<Declaration> inputs;  // Without those that have an initializer.
  std::vector<Declaration> outputs;
  std::vector<Tensor> tensors;
  std::vector<Operation> operations;
};

/// Adds to `unsupported` the types and opsets that it meets and cannot take.
Graph read_model(const std::filesystem::path& path, Unsupported& unsupported);

/// Our type for one of ONNX's numbered ones, if there is one. 16-bit floats widen to float32.
std::optional<DType> element_type(int64_t number);
/// "uint8".
std::string element_name(int64_t number);

}  // namespace refluent::importers::onnx
