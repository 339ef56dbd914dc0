#include "passes/small_loops.h"

#include <algorithm>

#include "graph/op_table.h"
#include "passes/updates.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Trait;
using ir::Value;
using enum ir::OpKind;

// Work is in bytes of operands, of which an instruction takes up to 64. Beyond these, the code takes longer to write
// and to fetch than calls of kernels would.
constexpr int64_t kWorkOfLoop = int64_t{64} * 4000;
constexpr int64_t kWorkOfOp = int64_t{64} * 30;
constexpr int64_t kSharedTerms = int64_t{1} << 18U;
constexpr int64_t kMostOps = 50'000;
constexpr int64_t kInstructionsOfFunction = 24;

// Such a value stays in memory, and costs only what is changed of it.
bool is_updated(const Value* value) {
  const Op* op = (value = behind_reshapes(value))->op;
  if (op == nullptr) return false;
  const auto gives_update = [&](const ir::Block* block) { return is_updated(block->results[value->index]); };
  return has(op->kind, Trait::kUpdate) || std::ranges::any_of(op->blocks, gives_update);
}

class Estimate {
 public:
  explicit Estimate(ir::Symbols& sizes) : sizes_(sizes) {}

  void add(const Op& op) {
    ++ops_;
    if (!op.blocks.empty()) return add_blocks(op);
    for (const Value* output : op.outputs) is_static_ &= output->type.is_static();
    if (has(op.kind, Trait::kView) || op.kind == kBarrier || op.kind == kConstant) return;
    if (has(op.kind, Trait::kUpdate)) return add(op.inputs[1], 3);
    if (has(op.kind, Trait::kReduction)) return add(op.inputs[0], 2);
    if (ir::is_elementwise(op.kind))
      return add(op.output(), has(op.kind, Trait::kCostly) ? kInstructionsOfFunction : 1);
    for (const Value* output : op.outputs) add(output, 2);
    if (op.kind == kMatmul && is_static_ && op.inputs[0]->type.is_static()) add_terms(op);
  }

  bool is_small() const {
    return is_static_ && ops_ <= kMostOps && !sizes_.less(kWorkOfLoop + (kWorkOfOp * ops_), work_);
  }

 private:
  // Threads share a large product. Code for one thread would then draw its operands and results from core to core.
  void add_terms(const Op& product) {
    const int64_t terms =
        sizes_.product(sizes_.count(product.output()->type.shape), product.inputs[0]->type.shape.back());
    if (!sizes_.less(terms, kSharedTerms)) work_ = sizes_.sum(work_, kWorkOfLoop / 2);
  }

  void add_blocks(const Op& op) {
    for (const ir::Block* block : op.blocks) {
      for (const Op* inner : block->ops) add(*inner);
    }
    for (const Value* output : op.outputs) {
      if (!is_updated(output)) add(op.blocks[0]->results[output->index], 1);
    }
  }

  void add(const Value* value, int64_t times) {
    is_static_ &= value->type.is_static();
    if (!is_static_) return;
    const auto bytes = std::max<int64_t>(size_of(value->type.dtype), 4);
    work_ = sizes_.sum(work_, sizes_.product(sizes_.count(value->type.shape), bytes * times));
  }

  ir::Symbols& sizes_;
  int64_t work_ = 0;
  int64_t ops_ = 0;
  bool is_static_ = true;
};

}  // namespace

bool is_small_loop(const Op& loop, ir::Symbols& sizes) {
  Estimate estimate(sizes);
  estimate.add(loop);
  return estimate.is_small();
}

bool is_tiny_product(const Op& product, ir::Symbols& sizes) {
  constexpr int64_t kFewTerms = 1024;
  // A kernel would leave half of each vector empty.
  constexpr int64_t kFewColumns = 8;
  constexpr int64_t kFewNarrowTerms = 8192;
  const int64_t terms = sizes.product(sizes.count(product.output()->type.shape), product.inputs[0]->type.shape.back());
  return !sizes.less(sizes.less(kFewColumns, product.output()->type.shape.back()) ? kFewTerms : kFewNarrowTerms, terms);
}

}  // namespace refluent::passes
