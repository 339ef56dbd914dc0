#include "graph/copier.h"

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
  for (const Op* op : from.ops) {
    std::vector<Block*> blocks;
    for (const Block* block : op->blocks) {
      Block* copy = blocks.emplace_back(graph_.new_block(to));
      for (const Value* argument : block->arguments) map(argument, graph_.add_argument(copy, argument->type));
      copy->results = copy_ops(*block, copy);
    }
    const Op* copy = graph_.append(to, op->kind, (*this)(op->inputs), op->attributes, op->source, std::move(blocks));
    for (Value* output : op->outputs) {
      Value* repeated = copy->outputs[output->index];
      repeated->repeats = output->repeats != nullptr ? output->repeats : output;
      map(output, repeated);
    }
  }
  return (*this)(from.results);
}

}  // namespace refluent::ir
