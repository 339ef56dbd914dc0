// Arithmetic on tensors, so that a rule reads like its formula. What is known of sizes is computed at once.
#pragma once

#include <limits>
#include <span>

#include "interop/export/writer.h"

namespace refluent::exporters {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A tensor, with an int64 scalar for each of its sizes.
struct Shaped : Tensor {
  int rank() const { return static_cast<int>(sizes.size()); }
  ir::Type type() const;

  Tensors sizes = {};
};

/// A tensor, or a number that takes the type of the tensor that it meets.
struct Term {
  Term(Tensor value) : tensor(std::move(value)) {}
  Term(double value) : number(Array::scalar(value)) {}
  Term(int64_t value) : number(Array::scalar(value)) {}
  Term(int value) : Term(int64_t{value}) {}

  Tensor like(const Tensor& other) const;

  Tensor tensor = {};
  Array number = {};
};

/// A node of one result, which has the type of the first input unless another is given.
Tensor node(const std::string& type, const Tensors& inputs, Attributes attributes = {},
            std::optional<DType> dtype = std::nullopt);

Tensor operator+(const Term& a, const Term& b);
Tensor operator-(const Term& a, const Term& b);
Tensor operator*(const Term& a, const Term& b);
/// Integers round towards zero.
Tensor operator/(const Term& a, const Term& b);
Tensor operator-(const Tensor& x);
// Logical on bools, and bitwise on integers.
Tensor operator&(const Term& a, const Term& b);
Tensor operator|(const Term& a, const Term& b);
Tensor operator^(const Term& a, const Term& b);
Tensor operator~(const Tensor& x);

Tensor equal(const Term& a, const Term& b);
Tensor less(const Term& a, const Term& b);
Tensor less_equal(const Term& a, const Term& b);
Tensor maximum(const Term& a, const Term& b);
Tensor minimum(const Term& a, const Term& b);
Tensor where(const Tensor& condition, const Term& a, const Term& b);
Tensor is_nan(const Tensor& x);
/// As ONNX does it, so a float must be within the range of an integer type.
Tensor cast(const Tensor& x, DType dtype);

/// Of int64 scalars.
Tensor product(Writer& writer, std::span<const Tensor> sizes);
Tensor vector_of(Writer& writer, const Tensors& scalars);
Tensor measured_size(const Tensor& x, int axis);
Tensor iota(const Tensor& count);

Tensor reshape(const Tensor& x, const Tensors& sizes);
Tensor expand(const Tensor& x, const Tensors& sizes);
Tensor permute(const Tensor& x, const ir::Integers& axes);
Tensor take(const Tensor& x, const Tensor& indices, int64_t axis);
/// `count` elements along an axis, all of which exist.
Tensor slice(const Tensor& x, int64_t axis, const Tensor& start, const Tensor& count, int64_t step = 1);
/// Along one axis, with zeros unless there is a `value`.
Tensor pad(const Shaped& x, int64_t axis, const Term& before, const Term& after, const Term& value = 0);
/// Such as "ReduceSum". It keeps the axes.
Tensor reduce(const std::string& type, const Tensor& x, const ir::Integers& axes);

/// `x`, from a node that fails, and whose name is the message, unless every element of the condition is true.
Tensor checked(const Tensor& x, const Tensor& condition, const std::string& message);

}  // namespace refluent::exporters
