#include "interop/export/tensors.h"

namespace refluent::exporters {
namespace {

using enum DType;

struct Pair {
  Pair(const Term& first, const Term& second) : a(first.like(second.tensor)), b(second.like(first.tensor)) {}

  Tensor apply(const std::string& type, std::optional<DType> dtype = std::nullopt) const {
    return node(type, {a, b}, {}, dtype);
  }
  Tensor keeping_sizes(const std::string& type) const {
    Tensor result = apply(type);
    result.is_size = a.is_size && b.is_size;
    return result;
  }
  bool are_known() const { return a.number && b.number; }
  bool are_bools() const { return a.dtype == kBool; }
  // Integers wrap around.
  template <typename Function>
  Tensor fold(Function function) const {
    return a.writer->size(
        static_cast<int64_t>(function(static_cast<uint64_t>(*a.number), static_cast<uint64_t>(*b.number))));
  }

  Tensor a, b;
};

}  // namespace

ir::Type Shaped::type() const {
  ir::Type type{dtype, {}};
  for (const Tensor& size : sizes) type.shape.push_back(size.number.value_or(kUnknown));
  return type;
}

Tensor Term::like(const Tensor& other) const {
  return number.valid() && other.valid() ? other.writer->constant(number.astype(other.dtype)) : tensor;
}

Tensor node(const std::string& type, const Tensors& inputs, Attributes attributes, std::optional<DType> dtype) {
  Node made{type, {}, {}, std::move(attributes)};
  for (const Tensor& input : inputs) {
    if (!input.valid()) return {};
    made.inputs.push_back(input.name);
  }
  return inputs[0].writer->append(std::move(made), {dtype.value_or(inputs[0].dtype)}).front();
}

Tensor operator+(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.are_known()) return pair.fold(std::plus());
  return pair.a.number == 0 ? pair.b : pair.b.number == 0 ? pair.a : pair.keeping_sizes("Add");
}

Tensor operator-(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.are_known()) return pair.fold(std::minus());
  return pair.b.number == 0 ? pair.a : pair.apply("Sub");
}

Tensor operator*(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.are_known()) return pair.fold(std::multiplies());
  return pair.a.number == 1 ? pair.b : pair.b.number == 1 ? pair.a : pair.keeping_sizes("Mul");
}

Tensor operator/(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.a.number && pair.b.number > 0) return pair.a.writer->size(*pair.a.number / *pair.b.number);
  return pair.b.number == 1 ? pair.a : pair.keeping_sizes("Div");
}

Tensor operator-(const Tensor& x) { return node("Neg", {x}); }

Tensor operator&(const Term& a, const Term& b) {
  const Pair pair(a, b);
  return pair.apply(pair.are_bools() ? "And" : "BitwiseAnd");
}

Tensor operator|(const Term& a, const Term& b) {
  const Pair pair(a, b);
  return pair.apply(pair.are_bools() ? "Or" : "BitwiseOr");
}

Tensor operator^(const Term& a, const Term& b) {
  const Pair pair(a, b);
  return pair.apply(pair.are_bools() ? "Xor" : "BitwiseXor");
}

Tensor operator~(const Tensor& x) { return node(x.dtype == kBool ? "Not" : "BitwiseNot", {x}); }

Tensor equal(const Term& a, const Term& b) { return Pair(a, b).apply("Equal", kBool); }

Tensor less(const Term& a, const Term& b) {
  const Pair pair(a, b);
  return pair.are_bools() ? ~pair.a & pair.b : pair.apply("Less", kBool);
}

Tensor less_equal(const Term& a, const Term& b) {
  const Pair pair(a, b);
  return pair.are_bools() ? ~pair.a | pair.b : pair.apply("LessOrEqual", kBool);
}

// ONNX Runtime's Max, Min, Sign, ReduceMax and ReduceMin misjudge an int64 whose bit 31 is set. Its comparisons are
// right.
Tensor maximum(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.are_known()) return pair.a.number > pair.b.number ? pair.a : pair.b;
  if (pair.a.dtype == kInt64) return where(less(a, b), b, a);
  return pair.are_bools() ? pair.a | pair.b : pair.apply("Max");
}

Tensor minimum(const Term& a, const Term& b) {
  const Pair pair(a, b);
  if (pair.a.dtype == kInt64) return where(less(b, a), b, a);
  return pair.are_bools() ? pair.a & pair.b : pair.apply("Min");
}

Tensor where(const Tensor& condition, const Term& a, const Term& b) {
  const Pair pair(a, b);
  // ONNX Runtime selects no bools.
  if (pair.are_bools()) return (condition & pair.a) | (~condition & pair.b);
  return node("Where", {condition, pair.a, pair.b}, {}, pair.a.dtype);
}

Tensor is_nan(const Tensor& x) { return node("IsNaN", {x}, {}, kBool); }

Tensor cast(const Tensor& x, DType dtype) {
  return x.dtype == dtype ? x : node("Cast", {x}, {{"to", int64_t{element_number(dtype)}}}, dtype);
}

Tensor product(Writer& writer, std::span<const Tensor> sizes) {
  Tensor known = writer.size(1);
  Tensor others = known;
  for (const Tensor& size : sizes) {
    Tensor& factor = size.number ? known : others;
    factor = factor * size;
  }
  return others * known;
}

Tensor vector_of(Writer& writer, const Tensors& scalars) {
  Tensors pieces;
  ir::Integers known;
  for (const Tensor& scalar : scalars) {
    if (scalar.number) {
      known.push_back(*scalar.number);
      continue;
    }
    if (!known.empty()) pieces.push_back(writer.integers(std::exchange(known, {})));
    pieces.push_back(node("Unsqueeze", {scalar, writer.integers({0})}));
  }
  if (!known.empty() || pieces.empty()) pieces.push_back(writer.integers(known));
  return pieces.size() == 1 ? pieces[0] : node("Concat", pieces, {{"axis", 0}});
}

Tensor measured_size(const Tensor& x, int axis) {
  if (!x.valid()) return {};
  Tensor size = take(node("Shape", {x}, {}, kInt64), x.writer->size(axis), 0);
  size.is_size = true;
  return size;
}

Tensor iota(const Tensor& count) { return node("Range", {Term(0).like(count), count, Term(1).like(count)}); }

Tensor reshape(const Tensor& x, const Tensors& sizes) {
  // Without this, a size of 0 would stand for the operand's own.
  return node("Reshape", {x, vector_of(*x.writer, sizes)}, {{"allowzero", 1}});
}

Tensor expand(const Tensor& x, const Tensors& sizes) { return node("Expand", {x, vector_of(*x.writer, sizes)}); }

Tensor permute(const Tensor& x, const ir::Integers& axes) {
  return std::ranges::is_sorted(axes) ? x : node("Transpose", {x}, {{"perm", axes}});
}

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  return node("Gather", {x, indices}, {{"axis", axis}});
}

Tensor slice(const Tensor& x, int64_t axis, const Tensor& start, const Tensor& count, int64_t step) {
  Writer& writer = *x.writer;
  const auto up_to = [&](const Tensor& end) {
    return node("Slice", {x, vector_of(writer, {start}), vector_of(writer, {end}), writer.integers({axis}),
                          writer.integers({step})});
  };
  if (step == 1 || count.number == 0) return up_to(start + count);
  if (!start.number || !count.number) return take(x, start + iota(count) * step, axis);
  const int64_t end = *start.number + ((*count.number - 1) * step) + (step > 0 ? 1 : -1);
  // An end of -1 would be the last element.
  return up_to(writer.size(end < 0 ? std::numeric_limits<int64_t>::min() : end));
}

Tensor pad(const Shaped& x, int64_t axis, const Term& before, const Term& after, const Term& value) {
  const Tensor zero = x.writer->size(0);
  Tensors widths(2 * x.sizes.size(), zero);
  widths[axis] = before.like(zero);
  widths[x.rank() + axis] = after.like(zero);
  if (widths[axis].number == 0 && widths[x.rank() + axis].number == 0) return x;
  return node("Pad", {x, vector_of(*x.writer, widths), value.like(x)});
}

Tensor reduce(const std::string& type, const Tensor& x, const ir::Integers& axes) {
  if (axes.empty()) return x;
  if (x.dtype == kBool) return cast(reduce(type, cast(x, kInt32), axes), kBool);
  return node(type, {x, x.writer->integers(axes)});
}

// ONNX has no assertion, but an index that is out of range is an error.
Tensor checked(const Tensor& x, const Tensor& condition, const std::string& message) {
  Writer& writer = *x.writer;
  const Tensor failures = node("ReduceSum", {cast(~condition, kInt64)}, {{"keepdims", 0}});
  const Tensor only = node("Unsqueeze", {x, writer.integers({0})});
  return writer
      .append({"Gather", {only.name, failures.name}, {}, {}, writer.fresh_name(message + " [check") + ']'}, {x.dtype})
      .front();
}

}  // namespace refluent::exporters
