#include "lowering/native/compile_loop.h"

namespace refluent::execution {
namespace {

void describe(KernelCache::Key& key, const Schedule& block);

void describe(KernelCache::Key& key, const ir::Op& op) {
  // The kernel keeps the source, so no other can come to have its address.
  key.add(ir::Integers{static_cast<int64_t>(op.kind), reinterpret_cast<int64_t>(op.source.get())});
  for (const ir::Value* input : op.inputs) key.add(input->id);
  for (const ir::Value* output : op.outputs) key.add(output->id);
}

void describe_contents(KernelCache::Key& key, const Task& task) {
  for (const bool carry_stays : task.stays) key.add(int64_t{carry_stays});
  for (const Schedule& block : task.blocks) describe(key, block);
  for (const ir::Value* capture : task.op->captures) key.add(capture->id);
}

void describe(KernelCache::Key& key, const Schedule& block) {
  const auto with_sizes = [&](const ir::Op* op) {
    describe(key, *op);
    key.add(op->attributes);
    for (const ir::Value* output : op->outputs) key.add(output->type.shape);
  };
  for (const Task& task : block.tasks) {
    std::ranges::for_each(task.group.ops, with_sizes);
    if (task.op == nullptr) continue;
    with_sizes(task.op);
    describe_contents(key, task);
    for (const auto& [place, base] : task.bases) key.add(ir::Integers{static_cast<int64_t>(place), base->id});
  }
  for (const ir::Value* result : block.results) key.add(result->id);
}

void describe(KernelCache::Key& key, const LoopRequest& request) {
  const ir::Loop loop(*request.task.op);
  // No key of a region or of another request begins so.
  key.add(std::numeric_limits<int64_t>::min());
  describe(key, loop.op);
  describe_contents(key, request.task);
  const bool has_fixed_length = loop.op.kind == ir::OpKind::kScan && loop.length != ir::kFromOperand;
  key.add(ir::Integers{has_fixed_length ? -1 : loop.length, loop.reverse, static_cast<int64_t>(loop.carries)});
  for (size_t i = 0; i < request.operands.size(); ++i) {
    kernels::Layout layout = request.operands[i].layout;
    const bool is_sequence = i >= loop.carries && i < loop.carries + loop.sequences;
    if (is_sequence && has_fixed_length && layout.shape[0] != kUnknown) layout.shape[0] = 0;
    key.add(layout);
    key.add(int64_t{request.operands[i].known.valid()});
    if (request.operands[i].known.valid()) key.add(request.operands[i].known);
  }
}

// Packing elements into vectors saves arithmetic and costs shuffles, and only the code as a whole shows which is more.
kernels::Compiled compile(KernelCache& kernels, const LoopRequest& request) {
  constexpr size_t kMostNodes = 200'000;
  constexpr size_t kMostNodesOfTrial = 4000;
  std::optional<Translated> best = translate(kernels, request, 1, kMostNodes);
  if (!best) return {};
  int64_t least_packed = best->least_packed;
  for (const int64_t most_scalars : {4, 32}) {
    if (least_packed > most_scalars || best->routine.nodes.size() > kMostNodesOfTrial) continue;
    std::optional<Translated> other = translate(kernels, request, most_scalars, kMostNodesOfTrial);
    if (!other) break;
    least_packed = other->least_packed;
    if (other->cycles > best->cycles) break;
    best = std::move(other);
  }
  best->loop->code = kernels.device().assemble(best->routine);
  const size_t frame_bytes = best->loop->code->frame_bytes();
  return {std::move(best->loop), frame_bytes};
}

}  // namespace

KernelCache::Shared compile_loop(KernelCache& kernels, const LoopRequest& request) {
  return kernels.find_or_make([&](KernelCache::Key& key) { describe(key, request); },
                              [&] { return compile(kernels, request); });
}

}  // namespace refluent::execution
