// An op with no code of its own in a compiled loop: its operands go to memory, and the device's kernel is called.
#include "graph/op_table.h"
#include "lowering/native/compiled_loop.h"
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

/// `cycles` need only tell polls and profiles the order of magnitude.
native::Callback callback_of(const UnrolledOp& op, std::shared_ptr<kernels::Kernel> kernel, native::Address pointers,
                             int64_t cycles) {
  constexpr int64_t kCyclesOfCall = 100;
  const auto call = [kernel = std::move(kernel), offset = pointers.bytes, source = op.op.source](
                        const native::Invocation& run, int64_t, int64_t) {
    try {
      kernel->run(reinterpret_cast<std::byte* const*>(run.frame + offset));
    } catch (const Error& error) {
      throw error.at(source);
    }
    // However long that took, Ctrl-C need not wait for many more.
    static_cast<LoopHost*>(run.host)->poll();
  };
  return {call, kCyclesOfCall + cycles};
}

void call(const UnrolledOp& op, const KernelCache::Shared& compiled, Tensors arrays, int64_t cycles) {
  native::Builder& builder = op.builder();
  // Aligned to a cache line, as anything of that size is.
  for (const size_t bytes : {compiled->scratch_bytes, compiled->prepared_bytes})
    arrays.push_back(op.unroller.local({DType::kBool, {std::max<int64_t>(static_cast<int64_t>(bytes), 64)}}));
  const native::Address pointers = builder.allocate(8 * std::ssize(arrays));
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    const auto note = [&] {
      builder.store(arrays[i].base + builder.word(arrays[i].address().bytes), pointers + (8 * i));
    };
    builder.node(arrays[i].base.node).block == 0 ? builder.at_start(note) : note();
  }
  if (compiled->prepare)
    builder.at_start([&] { builder.call(callback_of(op, {compiled, compiled->prepare.get()}, pointers, cycles)); });
  builder.call(callback_of(op, {compiled, compiled->kernel.get()}, pointers, cycles));
}

int64_t cycles_of(const UnrolledOp& op) {
  constexpr int64_t kTermsInCycle = 16;
  const int64_t results = element_count(op.type().shape);
  if (op.op.kind == ir::OpKind::kMatmul) return results * op.operands[0].shape().back() / kTermsInCycle;
  return results * (has(op.op.kind, ir::Trait::kMatrix) ? 8 * op.operands[0].shape().back() : 4);
}

}  // namespace

Tensor copied(const UnrolledOp& op, const Tensor& tensor, kernels::Strides strides) {
  constexpr int64_t kFewElements = 128;
  Tensor copy = op.unroller.local({tensor.dtype(), tensor.shape()}, std::move(strides));
  const int64_t count = element_count(tensor.shape());
  const auto fill = [&] {
    if (count <= kFewElements || !tensor.in_memory()) return op.unroller.store(op.unroller.elements(tensor), copy);
    const kernels::Region region{
        .shape = tensor.shape(), .inputs = {tensor.view.layout}, .outputs = {{.layout = copy.view.layout}}};
    call(op, std::make_shared<const kernels::Compiled>(op.kernels.device().compile(region)), {tensor, copy}, count);
  };
  op.is_invariant(tensor) ? op.builder().at_start(fill) : fill();
  return copy;
}

Tensors call_kernel(const UnrolledOp& op) {
  kernels::Request request{.kind = op.op.kind, .attributes = op.op.attributes, .source = op.op.source};
  for (const Tensor& operand : op.operands) {
    kernels::Layout& layout = request.inputs.emplace_back(operand.view.layout);
    if (!operand.in_memory()) layout.strides = kernels::dense_strides(layout.shape);
    request.invariant.push_back(op.is_invariant(operand));
  }
  for (const ir::Value* output : op.op.outputs)
    request.outputs.push_back({output->type.dtype, output->type.shape, kernels::dense_strides(output->type.shape)});
  const KernelCache::Shared compiled = op.kernels.compile(request);

  Tensors arrays;
  for (const Tensor& operand : op.operands) {
    const kernels::Strides& strides = compiled->input_strides[arrays.size()];
    const bool fits =
        operand.in_memory() && kernels::same_addressing(operand.shape(), operand.view.layout.strides, strides);
    arrays.push_back(fits ? operand : copied(op, operand, strides));
  }
  Tensors results;
  for (const ir::Value* output : op.op.outputs) {
    results.push_back(has(op.op.kind, ir::Trait::kUpdate)
                          ? arrays[0]
                          : op.unroller.local(output->type, compiled->output_strides[output->index]));
  }
  arrays.insert(arrays.end(), results.begin(), results.end());
  call(op, compiled, std::move(arrays), cycles_of(op));
  return results;
}

}  // namespace refluent::execution
