// Branches and calls for a batch.
#include <algorithm>

#include "control_flow/call.h"
#include "graph/calls.h"
#include "graph/op_table.h"
#include "ops/ops.h"
#include "ops/support.h"
#include "transforms/batcher.h"

namespace refluent::ir {
namespace {

using enum OpKind;

// Whether any member may run it: it cannot fail, and the masks of a gradient hold through it.
bool is_harmless(const Block& block) {
  return std::ranges::all_of(block.ops, [](const Op* op) {
    if (op->kind == kCond || (op->kind == kCall && op->blocks.size() == 1)) {
      return std::ranges::all_of(op->blocks, [](const Block* inner) { return is_harmless(*inner); });
    }
    const bool is_plain = op->kind == kConstant || has(op->kind, Trait::kElementwise | Trait::kMarker | Trait::kView);
    return is_plain && op->size_operands().empty() && !has(op->kind, Trait::kCanFail) && op->output()->type.is_static();
  });
}

Variable sum_over_members(const Variable& x) { return squeeze(emit(kSum, {x}, {{"axes", Integers{0}}}), 0); }

}  // namespace

Variables Batcher::run_for_some(Block* branch, const Variable& is_active) {
  const auto run_for_all = [&] {
    run(*branch);
    Variables results;
    for (Value* result : branch->results) results.push_back(stacked(result));
    return results;
  };
  if (is_harmless(*branch)) return run_for_all();
  const auto if_any = [&, source = Site::current()] {
    const Site site(source);
    const Understudies understudies(*this, is_active, free_values({&branch, 1}));
    return run_for_all();
  };
  const auto if_none = [&, source = Site::current()] {
    const Site site(source);
    Variables zeros;
    for (const Value* result : branch->results) {
      const Variable zero = cast(program_, 0, Promotion{result->type.dtype, result->weak});
      const Shape& shape = branch->owner->outputs[zeros.size()]->type.shape;
      zeros.push_back(emit(program_, kBroadcastTo, {zero}, {}, joined({count_}, Sizes(shape.begin(), shape.end()))));
    }
    return zeros;
  };
  return cond(any(is_active), if_any, if_none);
}

void Batcher::run_cond(const Op& op) {
  const Variable flag = (*this)[op.inputs[0]];
  if (variation_.diverges(op)) {
    const Variables if_true = run_for_some(op.blocks[0], flag);
    const Variables if_false = run_for_some(op.blocks[1], !flag);
    for (const Value* output : op.outputs) {
      map(output, choose_by_member(flag, if_true[output->index], if_false[output->index]));
    }
    return;
  }
  const auto branch = [&](const Block* block) {
    return [&, block] {
      const Site site(op.source);
      run(*block);
      Variables results;
      for (const Value* output : op.outputs) results.push_back(as(block->results[output->index], output));
      return results;
    };
  };
  const Variables results = cond(flag, branch(op.blocks[0]), branch(op.blocks[1]));
  for (const Value* output : op.outputs) map(output, results[output->index]);
}

// The gradient of an argument that the members share is the sum of theirs. A device's kernel adds those up itself.
Variables Batcher::run_gradient_block(const Op& op, const Variables& arguments, bool is_known) {
  const Block& block = *op.blocks[1];
  for (const Value* argument : block.arguments) map(argument, arguments[argument->index]);
  const Op* last = block.ops.empty() ? nullptr : block.ops.back();
  const bool is_one_call = is_known && last != nullptr && last->kind == kCall && last->outputs == block.results &&
                           find_call(last->attributes.text("name")) != nullptr && last->blocks.size() == 1 &&
                           !variation_.runs_by_member(*last);
  Variables gradients;
  if (is_one_call) {
    run({.ops = {block.ops.begin(), block.ops.end() - 1}});
    run_call(*last, /*sums_over_members=*/true);
    for (Value* result : block.results) gradients.push_back((*this)[result]);
    return gradients;
  }
  run(block);
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Variable all = stacked(block.results[i]);
    gradients.push_back(is_batched(op.inputs[i]) || !is_float(all.dtype()) ? all : sum_over_members(all));
  }
  return gradients;
}

void Batcher::run_call(const Op& op, bool sums_over_members) {
  std::string name = op.attributes.text("name");
  CallOptions options{.recompute = op.attributes.flag("recompute")};
  // To a call that a device knows, the members are only more rows, as long as they share its weights.
  const CallInfo* known = find_call(name);
  const auto is_as_usual = [&](int64_t i) { return is_batched(op.inputs[i]) == std::cmp_less(i, known->arrays); };
  const bool is_of_rows = known != nullptr && !known->is_product && (op.outputs.size() == 1 || sums_over_members) &&
                          std::ranges::all_of(axis_range(0, std::ssize(op.inputs)), is_as_usual);
  // To a product they are one more leading axis, if that lines up. Its dropout would count them among its draws.
  const auto lines_up = [&](Value* input) {
    return !is_integer(input->type.dtype) && (!is_batched(input) || input->type.rank() == op.output()->type.rank());
  };
  if (is_of_rows || (is_product_call(op) && std::ranges::all_of(op.inputs, lines_up))) {
    options.attributes = op.attributes;
    if (op.attributes.has("axis")) options.attributes.set("axis", op.attributes.integer("axis") + 1);
  } else if (known != nullptr) {
    name = "mapped_" + name;
  }

  const Block& body = *op.blocks[0];
  const auto forward = [&](const Variables& arguments) {
    for (const Value* argument : body.arguments) map(argument, arguments[argument->index]);
    run(body);
    Variables results;
    for (const Value* output : op.outputs) {
      Value* result = body.results[output->index];
      results.push_back(sums_over_members && output->index > 0 ? sum_over_members(stacked(result))
                                                               : as(result, output));
    }
    return results;
  };
  if (op.attributes.has("once")) options.attributes.set("once", op.attributes.integer("once"));
  if (op.blocks.size() > 1) {
    options.gradient = [&](Variables all, const Variables& results, const Variables& gradients) {
      all.insert(all.end(), results.begin(), results.end());
      all.insert(all.end(), gradients.begin(), gradients.end());
      return run_gradient_block(op, all, is_of_rows);
    };
  }
  Variables arguments;
  for (Value* input : op.inputs) arguments.push_back((*this)[input]);
  const Variables results = call(program_, name, forward, arguments, options);
  for (const Value* output : op.outputs) map(output, results[output->index]);
}

}  // namespace refluent::ir
