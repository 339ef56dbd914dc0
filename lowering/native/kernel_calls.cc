// An op with no code of its own in a compiled loop: its operands go to memory, and the device's kernel is called.
#include "graph/op_table.h"
#include "lowering/native/compiled_loop.h"
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

native::Callback callback_of(const UnrolledOp& op, std::shared_ptr<kernels::Kernel> kernel, native::Address pointers) {
  // It only has to tell polls and profiles the order of magnitude.
  constexpr int64_t kCyclesOfCall = 100;
  int64_t cycles = kCyclesOfCall + element_count(op.type().shape);
  for (const Tensor& operand : op.operands)
    cycles += op.op.kind == ir::OpKind::kMatmul ? element_count(operand.shape()) / 4 : 0;
  return {[kernel = std::move(kernel), offset = pointers.bytes, source = op.op.source](const native::Invocation& run,
                                                                                       int64_t, int64_t) {
            try {
              kernel->run(reinterpret_cast<std::byte* const*>(run.frame + offset));
            } catch (const Error& error) {
              throw error.at(source);
            }
            // However long that took, Ctrl-C need not wait for many more.
            static_cast<LoopHost*>(run.host)->count_step();
          },
          cycles};
}

}  // namespace

Tensors call_kernel(const UnrolledOp& op) {
  Unroller& unroller = op.unroller;
  native::Builder& builder = op.builder();
  const auto is_outermost = [&](const Tensor& tensor) { return builder.node(tensor.base.node).block == 0; };
  kernels::Request request{.kind = op.op.kind, .attributes = op.op.attributes, .source = op.op.source};
  for (const Tensor& operand : op.operands) {
    kernels::Layout& layout = request.inputs.emplace_back(operand.view.layout);
    if (!operand.in_memory()) layout.strides = kernels::dense_strides(layout.shape);
    request.invariant.push_back(operand.is_fixed && is_outermost(operand));
  }
  for (const ir::Value* output : op.op.outputs)
    request.outputs.push_back({output->type.dtype, output->type.shape, kernels::dense_strides(output->type.shape)});
  const KernelCache::Shared compiled = op.kernels.compile(request);

  Tensors arrays;
  for (const Tensor& operand : op.operands) {
    const kernels::Strides& strides = compiled->input_strides[arrays.size()];
    if (operand.in_memory() && kernels::same_addressing(operand.shape(), operand.view.layout.strides, strides)) {
      arrays.push_back(operand);
      continue;
    }
    const Tensor copy = unroller.local({operand.dtype(), operand.shape()}, strides);
    const auto fill = [&] {
      unroller.store(operand.in_memory() ? unroller.load(operand, {}) : unroller.elements(operand), copy);
    };
    request.invariant[arrays.size()] ? builder.at_start(fill) : fill();
    arrays.push_back(copy);
  }
  Tensors results;
  for (const ir::Value* output : op.op.outputs) {
    results.push_back(has(op.op.kind, ir::Trait::kUpdate)
                          ? arrays[0]
                          : unroller.local(output->type, compiled->output_strides[output->index]));
  }
  arrays.insert(arrays.end(), results.begin(), results.end());
  // Aligned to a cache line, as anything of that size is.
  for (const size_t bytes : {compiled->scratch_bytes, compiled->prepared_bytes})
    arrays.push_back(unroller.local({DType::kBool, {std::max<int64_t>(static_cast<int64_t>(bytes), 64)}}));

  const native::Address pointers = builder.allocate(8 * std::ssize(arrays));
  for (int64_t i = 0; i < std::ssize(arrays); ++i) {
    const auto note = [&] {
      builder.store(arrays[i].base + builder.word(arrays[i].address().bytes), pointers + (8 * i));
    };
    is_outermost(arrays[i]) ? builder.at_start(note) : note();
  }
  if (compiled->prepare)
    builder.at_start([&] { builder.call(callback_of(op, {compiled, compiled->prepare.get()}, pointers)); });
  builder.call(callback_of(op, {compiled, compiled->kernel.get()}, pointers));
  return results;
}

}  // namespace refluent::execution
