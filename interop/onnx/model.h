// An ONNX model in memory, with its functions inlined and its tensors decoded.
#pragma once

#include <filesystem>
#include <memory>

#include "interop/arrays/elements.h"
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
  /// What reading found in it that is not supported.
  Names faults = {};
};

/// An initializer, or the value of a Constant node.
struct Tensor {
  std::string name;
  Array array;
  bool is_initializer = false;
  /// The same for every copy that inlining a function makes.
  size_t identity = 0;
  int64_t element = 0;  // ONNX's number for its type. Without a type of ours for that, `array` holds nothing.
  bool is_from_pytorch = false;
};

struct Declaration {
  std::string name;
  std::optional<DType> dtype = std::nullopt;
  std::optional<Shape> shape = std::nullopt;
  int64_t element = 0;
  /// A kind of value that is not supported, such as "sequence".
  std::string foreign_kind = {};
};

struct Graph {
  std::vector<Declaration> inputs;  // Without those that have an initializer.
  std::vector<Declaration> outputs;
  std::vector<Tensor> tensors;
  std::vector<Operation> operations;
};

/// The operations are in the file's order. What it cannot take, it notes in the graph.
Graph read_model(const std::filesystem::path& path);

/// Our type for one of ONNX's numbered ones, if there is one. 16-bit floats widen to float32, and narrow
/// integers to int32.
std::optional<DType> element_type(int64_t number);
/// The type itself, if it is one of those 16-bit floats.
std::optional<DType> narrow_float(int64_t number);
/// How an integer type of less than 32 bits is stored. Nothing, for any other type.
std::optional<formats::Encoding> narrow_integer(int64_t number);
/// "uint8".
std::string element_name(int64_t number);

}  // namespace refluent::importers::onnx
