#include "lowering/plannable.h"

#include <algorithm>

#include "graph/op_table.h"
#include "passes/small_loops.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;

bool is_static(const Value* value) { return value->type.is_static(); }

bool has_plannable_contents(const ir::Block* block) {
  return std::ranges::all_of(block->arguments, is_static) && std::ranges::all_of(block->results, is_static) &&
         std::ranges::all_of(block->ops, [](const Op* inner) { return is_plannable(*inner); });
}

// The loop passes need a scan's length. It pays to stop for that once in a run, but at each step of an outer loop only
// if there are products that are worth moving out.
bool waits_for_length(const Op& scan) {
  const auto has_numbers = [](const Value* value) { return std::ranges::min(value->type.shape) >= 0; };
  const auto is_product = [&](const Op* op) {
    return op->kind == ir::OpKind::kMatmul &&
           !(std::ranges::all_of(op->inputs, has_numbers) && passes::is_tiny_product(*op, ir::or_numbers(nullptr)));
  };
  return scan.parent->parent == nullptr || std::ranges::any_of(scan.blocks[0]->ops, is_product);
}

}  // namespace

bool is_plannable(const Op& op) {
  if (!std::ranges::all_of(op.blocks, has_plannable_contents)) return false;
  if (!ir::is_loop(op.kind)) {
    return op.size_operands().empty() && std::ranges::all_of(op.inputs, is_static) &&
           std::ranges::all_of(op.outputs, is_static);
  }
  if (op.kind == ir::OpKind::kScan && !op.size_operands().empty() && waits_for_length(op)) return false;
  const size_t carries = ir::Loop(op).carries;
  const auto is_sequence = [](const Value* value) {
    return is_static(value) || (value->op != nullptr && ir::is_loop(value->op->kind));
  };
  return std::ranges::all_of(op.operands().first(carries), is_static) &&
         std::ranges::all_of(op.operands().subspan(carries), is_sequence);
}

}  // namespace refluent::execution
