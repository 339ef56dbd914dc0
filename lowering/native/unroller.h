// Small arrays as lists of lanes. Rearranging one only reorders the list; arithmetic packs neighbours into vectors.
#pragma once

#include <limits>

#include "kernels/native/builder.h"
#include "lowering/view.h"

namespace refluent::execution {

namespace native = kernels::native;
using Lanes = std::vector<native::Lane>;

/// Elements in row-major order.
struct Elements {
  int64_t size() const { return std::ssize(lanes); }

  DType dtype = DType::kFloat32;
  Lanes lanes = {};
};

/// A value of the graph, which is lanes, or memory, or both.
struct Tensor {
  DType dtype() const { return view.layout.dtype; }
  const Shape& shape() const { return view.layout.shape; }
  bool in_memory() const { return base.valid(); }
  native::Address address() const { return {base, view.offset * static_cast<int64_t>(size_of(dtype()))}; }
  Tensor with(View other) const {
    Tensor same = *this;
    same.view = std::move(other);
    return same;
  }

  View view;  // Of either.
  std::shared_ptr<const Lanes> lanes = nullptr;
  native::Value base = {};
  bool is_fixed = false;     // The memory does not change while `base` has this value.
  native::Value steps = {};  // Of a stack whose length only the run tells.
};

/// Thrown when the code would be too long.
struct TooLong {};

class Unroller {
 public:
  /// An op on `most_scalars` elements or fewer takes them one by one.
  Unroller(native::Builder& builder, int64_t most_scalars, size_t most_nodes)
      : builder_(builder), most_scalars_(most_scalars), most_nodes_(most_nodes) {}

  native::Builder& builder() const { return builder_; }
  /// The least size that was packed, and so that a greater `most_scalars` would treat differently.
  int64_t least_packed() const { return least_packed_; }

  Elements constant(const Array& array);
  Elements zeros_like(const Elements& other) {
    return {other.dtype, Lanes(other.size(), constant(Array::zeros(other.dtype, {})).lanes[0])};
  }
  static Tensor tensor(Elements elements, const Shape& shape);
  static Tensor in_memory(native::Value base, const kernels::Layout& layout, bool is_fixed);
  /// Memory in the frame, which is dense unless there are `strides`.
  Tensor local(const ir::Type& type, kernels::Strides strides = {});

  Elements elements(const Tensor& tensor) { return tensor.lanes ? pick(tensor) : load(tensor, {}); }
  /// With `index` more elements added to each address.
  Elements load(const Tensor& from, native::Value index);
  void store(const Elements& elements, const Tensor& to, native::Value index = {});
  /// The tensor itself, or a copy in the frame.
  Tensor spilled(const Tensor& tensor);

  native::Value scalar(DType dtype, native::Lane lane) { return pack(dtype, {&lane, 1}, 0); }
  /// Of an integer or a bool.
  native::Value word(DType dtype, native::Lane lane);

  /// The vectors in which a loop carries the elements, with bools in masks of `mask_bytes`; and back.
  void append_packs(const Elements& elements, int mask_bytes, native::Values& packs);
  static Elements take_packs(const ir::Type& type, std::span<const native::Value>& packs);

  /// An elementwise op on operands of one size.
  Elements map(ir::OpKind kind, std::span<const Elements> operands, DType result, bool ignores_signed_zeros = false);
  Elements map(ir::OpKind kind, Elements a, Elements b) {
    const DType dtype = a.dtype;
    return map(kind, std::array{std::move(a), std::move(b)}, dtype);
  }
  /// a * b + c, rounded once.
  Elements multiply_add(const Elements& a, const Elements& b, const Elements& c);
  /// Combines along the middle axis of [any, size, inner], by halves.
  Elements reduce(ir::OpKind kind, Elements x, int64_t size, int64_t inner);

  /// Must precede work on so many elements.
  void require_room(int64_t elements) const;

 private:
  int64_t width(int64_t count, int element_bytes);
  std::vector<int64_t> offsets(const View& view) const;
  Elements pick(const Tensor& tensor) const;
  /// A mask has `mask_bytes`, or for zero the width that it has already.
  native::Value pack(DType dtype, std::span<const native::Lane> lanes, int mask_bytes);
  int mask_bytes_of(std::span<const native::Lane> lanes) const;
  Elements folded(ir::OpKind kind, std::span<const Elements> operands, DType result);
  Elements by_library(ir::OpKind kind, std::span<const Elements> operands, DType result);

  native::Builder& builder_;
  int64_t most_scalars_;
  size_t most_nodes_;
  int64_t least_packed_ = std::numeric_limits<int64_t>::max();
};

}  // namespace refluent::execution
