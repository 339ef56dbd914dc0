// The code for each op but control flow.
#pragma once

#include "base/error.h"
#include "lowering/kernel_cache.h"
#include "lowering/native/unroller.h"

namespace refluent::execution {

using Tensors = std::vector<Tensor>;

struct UnrolledOp {
  const ir::Type& type() const { return op.output()->type; }
  int64_t integer(std::string_view attribute) const { return op.attributes.integer(attribute); }
  native::Builder& builder() const { return unroller.builder(); }
  Elements elements(size_t operand) const { return unroller.elements(operands[operand]); }
  /// Whether it lies in memory that stays the same for the whole run.
  bool is_invariant(const Tensor& tensor) const {
    return tensor.is_fixed && builder().node(tensor.base.node).block == 0;
  }
  /// An error, laid to the op, unless the word is zero.
  void fail_if(native::Value word, const Error& error) const;

  Unroller& unroller;
  KernelCache& kernels;
  const ir::Op& op;
  /// The first of an update is memory of its own, which is its result too.
  const Tensors& operands;
};

Tensors unroll(const UnrolledOp& op);

// Each of these gives nothing for an op that is better left to its kernel.
Tensors unroll_indexing(const UnrolledOp& op);
Tensors unroll_product(const UnrolledOp& op);
Tensors unroll_matrices(const UnrolledOp& op);

/// Calls the device's kernel, which any op has.
Tensors call_kernel(const UnrolledOp& op);
/// A copy in the frame, as `Unroller::local` lays it out. That of an invariant is made once.
Tensor copied(const UnrolledOp& op, const Tensor& tensor, kernels::Strides strides);

}  // namespace refluent::execution
