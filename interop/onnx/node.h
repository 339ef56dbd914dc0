// What a function in ONNX's lowering tables is given.
#pragma once

#include <span>

#include "interop/lowering.h"
#include "interop/onnx/model.h"

namespace refluent::importers::onnx {

class Importer;

/// An operation, with the values of its inputs.
struct Node : Attributes {
  /// An input. It is an error if it was left out.
  const Variable& operator[](size_t i) const;
  bool given(size_t i) const { return i < inputs.size() && inputs[i].valid(); }
  /// An input, which is not valid if it was left out.
  Variable maybe(size_t i) const { return given(i) ? inputs[i] : Variable(); }
  /// An input that has one element, as a scalar.
  Variable scalar(size_t i) const;
  Size size(size_t i) const { return facts.size((*this)[i]); }
  /// Integers that newer opsets take as an input, and older ones as an attribute. Empty, if there is neither.
  Sizes sizes(size_t i, std::string_view attribute = "") const;
  /// The attribute "axis", as an axis of the first input.
  int axis(int64_t fallback) const { return axis_of((*this)[0], integer("axis", fallback)); }
  /// The element type that an attribute gives.
  DType dtype(std::string_view attribute, DType fallback) const;
  bool wants(size_t output) const { return output < op.outputs.size() && !op.outputs[output].empty(); }

  /// Builds the graph in an attribute, on these arguments, and gives its outputs.
  Variables build(const std::string& graph, const Variables& arguments = {}) const;
  /// Lowers an If whose condition is not known.
  Variables branch(const Variable& flag) const;

  const Operation& op;
  Variables inputs;
  Program program;
  Facts& facts;
  Importer& importer;
};

using Table = std::span<const Rule<Node>>;

// The tables, a file each.
Table elementwise_rules();
Table shape_rules();
Table indexing_rules();
Table reduction_rules();
Table layer_rules();
Table attention_rules();
Table image_rules();
Table loop_rules();
Table signal_rules();

/// Every table's rules, by op.
const std::map<std::string, const Rule<Node>*>& rules();

/// Axes that may be fed. Each flag says whether an axis of an array of this rank is among them.
Variable axis_flags(const Program& program, const Sizes& axes, int rank);
/// `x`, without the `count` axes of size 1 that such flags mark.
Variable without_axes(Facts& facts, const Variable& x, const Variable& flags, int64_t count);
/// The numbers, if all are known.
std::optional<Integers> all_known(const Sizes& sizes);
/// `build(axis)`, for an axis that may be fed and must be less than `count`.
Variable on_axis(const Size& axis, int rank, int count, const std::function<Variable(int)>& build);

}  // namespace refluent::importers::onnx
