#pragma once

#include "graph/edits.h"
#include "interop/export/tensors.h"

namespace refluent::exporters {

/// Writes the ops of a function that has no calls, and keeps the tensor and the sizes of each of its values.
class Translation {
 public:
  Translation(Writer& nodes, const ir::Graph& function);

  const Shaped& operator[](const ir::Value* value) const { return values_[value->id]; }
  /// Each size is the type's if that knows it, or else the one that is given, or else is measured.
  void define(const ir::Value* value, const Tensor& tensor, Tensors sizes = {});
  /// The op's attribute "sizes", with its operands filled in.
  Tensors given_sizes(const ir::Op& op) const;

  void translate(const ir::Block& block);
  /// Finds what sizes it can in a block without running it, by nodes that go where the writer is now.
  void foresee(const ir::Block& block);

  Writer& writer;
  const ir::Uses uses;

 private:
  Tensor compute(const ir::Op& op, const Tensors& sizes);
  bool is_harmless(const ir::Op& op) const;

  std::vector<Shaped> values_;
};

/// One op, for a rule to write.
struct Operation {
  const Shaped& operator[](size_t i) const { return values[op.inputs[i]]; }
  int64_t axis() const { return op.attributes.integer("axis"); }

  const ir::Op& op;
  Translation& values;
  Writer& writer;
  Tensors sizes;  // Of the result.
};

/// The sizes of an op's first result, from those of its operands. Some may not be valid.
Tensors infer_sizes(const Translation& values, const ir::Op& op, bool may_guess);

// The families of rules. Each gives a tensor that is not valid for an op that is not one of its own.
Tensor write_layer(const Operation& operation);
Tensor write_elementwise(const Operation& operation);
Tensor write_rearrangement(const Operation& operation);
Tensor write_along_axes(const Operation& operation);
Tensor write_product(const Operation& operation);

/// The places of the elements in their sorted order.
Tensor write_order(const Operation& sort);
/// The attributes of a convolution or a pooling for an op's window.
Attributes window_of(const ir::Op& op);
/// Whether ONNX Runtime pools with such padding.
bool pads_less_than(const ir::Op& op, std::span<const int64_t> extent);

void write_control_flow(Translation& values, const ir::Op& op);
void foresee_control_flow(Translation& values, const ir::Op& op);

}  // namespace refluent::exporters
