#include "graph/copier.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "graph/messages.h"

namespace refluent::ir {
namespace {

int depth_of(const Block* block) {
  int depth = 0;
  for (; block->parent != nullptr; block = block->parent) ++depth;
  return depth;
}

}  // namespace

Value* Copier::operator()(Value* value) const {
  const auto found = copies_.find(value);
  return found == copies_.end() ? value : found->second;
}

Values Copier::operator()(const Values& values) const {
  Values copies;
  for (Value* value : values) copies.push_back((*this)(value));
  return copies;
}

Values Copier::copy_ops(const Block& from, Block* to) {
  if (depth_of(to) > kMaxBlockDepth)
    fail_at(from.owner != nullptr ? from.owner->source : nullptr, "blocks nest at most {} deep", kMaxBlockDepth);
  for (const Op* op : from.ops) copy(*op, to);
  return (*this)(from.results);
}

Op* Copier::copy(const Op& op, Block* to) {
  // What followed from weak values alone is no longer weak if one of them stands for a typed value.
  const auto became_typed = [&](Value* value) { return value->weak && !(*this)(value)->weak; };
  const bool stays_weak =
      std::ranges::none_of(op.inputs, became_typed) && std::ranges::none_of(op.captures, became_typed);

  std::vector<Block*> blocks;
  for (const Block* block : op.blocks) {
    Block* inner = blocks.emplace_back(graph_.new_block(to));
    for (const Value* argument : block->arguments) {
      Value* copied = graph_.add_argument(inner, argument->type);
      copied->weak = argument->weak && stays_weak;
      map(argument, copied);
    }
    inner->results = copy_ops(*block, inner);
  }
  Op* copied = op.kind == OpKind::kTraining && graph_.for_test
                   ? graph_.append(to, OpKind::kConstant, {}, {{"value", Array::scalar(false)}}, op.source)
                   : graph_.append(to, op.kind, (*this)(op.inputs), op.attributes, op.source, std::move(blocks));
  for (Value* output : op.outputs) {
    Value* repeated = copied->outputs[output->index];
    repeated->weak = output->weak && stays_weak;
    if (kind_ == Copies::kRecomputations) repeated->repeats = output->repeats != nullptr ? output->repeats : output;
    map(output, repeated);
  }
  return copied;
}

}  // namespace refluent::ir
