#include "control_flow/block_builder.h"

#include "graph/messages.h"
#include "program/rollback.h"
#include "program/weak_types.h"

namespace refluent::ir {
namespace {

Value* argument_behind(const Variable& copy) { return Access::value(copy)->op->inputs[0]; }

Block* open_in(const Program& program, bool is_loop) {
  checkpoint(Access::graph(program));
  return open_block(*Access::graph(program), is_loop);
}

}  // namespace

BlockBuilder::BlockBuilder(const Program& program, bool is_loop)
    : program_(program), graph_(*Access::graph(program)), block_(open_in(program, is_loop)) {}

BlockBuilder::~BlockBuilder() {
  while (std::ranges::find(graph_.open, block_, &OpenBlock::block) != graph_.open.end()) close_block(graph_);
}

OpenBlock& BlockBuilder::innermost() const {
  if (graph_.open.back().block != block_)
    refuse("it must be called in the step itself, not in a branch or a loop within it");
  return graph_.open.back();
}

Variable BlockBuilder::argument(const Type& type, bool weak) const {
  Value* argument = graph_.add_argument(innermost().block, type);
  argument->weak = weak;
  return emit(OpKind::kIdentity, {Access::variable(program_, argument)});
}

std::map<size_t, Assigned> BlockBuilder::close(const Variables& results) {
  innermost();
  for (const Variable& result : results) block_->results.push_back(read(program_, result));
  return close_block(graph_);
}

Value* LoopBuilder::from_outside(const Variable& variable, std::string_view role) {
  body_.innermost();
  Value* value = read(program_, variable);
  hoister_.request(value, role);
  return value;
}

Variable LoopBuilder::carry(const Variable& initial) {
  Value* outside = from_outside(initial, "an initial value");
  const Variable inside = body_.argument(outside->type, outside->weak);
  hoister_.share_sizes(Access::value(inside), outside);
  carry_places_[Access::value(inside)] = carries_.size();
  return carries_.emplace_back(outside, inside).inside;
}

Variable LoopBuilder::slice(const Variable& sequence) {
  if (sequence.rank() == 0) refuse(describe(Access::value(sequence)) + " is a scalar, so it has no axis to step along");
  Value* outside = from_outside(sequence, "a sequence");
  const Shape& shape = outside->type.shape;
  const Variable inside = body_.argument({outside->type.dtype, {shape.begin() + 1, shape.end()}}, outside->weak);
  hoister_.share_sizes(Access::value(inside), outside);
  return slices_.emplace_back(outside, inside).inside;
}

void LoopBuilder::update(const Variable& carry, const Variable& next) {
  body_.innermost();
  const auto found = carry_places_.find(Access::value(carry));
  if (found == carry_places_.end()) refuse(describe(Access::value(carry)) + " is not a memory of this loop");
  Part& part = carries_[found->second];
  if (part.next != nullptr) refuse(describe(Access::value(carry)) + " has been updated already");
  part.next = read(program_, next);
}

void LoopBuilder::output(const Variable& value) {
  body_.innermost();
  outputs_.push_back(read(program_, value));
}

LoopValues LoopBuilder::finish(OpKind kind, std::optional<Size> length, Attributes attributes) {
  if (!length && slices_.empty()) refuse("nothing says how many steps it takes: give it a sequence or a length");
  for (const Part& carry : carries_) {
    if (carry.next == nullptr) refuse(describe(Access::value(carry.inside)) + " is a memory that is never updated");
  }
  checkpoint(Access::graph(program_));
  const std::map<size_t, Assigned> assigned = body_.close({});
  const Replacements copies = hoister_.finish(assigned);
  for (std::vector<Part>* parts : {&carries_, &slices_}) {
    for (Part& part : *parts) {
      if (const auto found = copies.find(part.outside); found != copies.end()) part.outside = found->second;
    }
  }

  Graph& graph = *Access::graph(program_);
  Block& body = *body_.block();
  Values inputs;
  body.arguments.resize(1);
  const auto pass = [&](Value* outside, Value* argument) {
    inputs.push_back(outside);
    argument->index = static_cast<int>(body.arguments.size());
    body.arguments.push_back(argument);
  };
  for (const Part& carry : carries_) {
    pass(carry.outside, argument_behind(carry.inside));
    body.results.push_back(carry.next);
  }
  for (const auto& [parameter, versions] : assigned) {
    inputs.push_back(versions.before);
    versions.read->inputs[0] = graph.add_argument(&body, versions.before->type);
    body.results.push_back(versions.after);
  }
  const size_t carries = inputs.size();
  for (const Part& slice : slices_) pass(slice.outside, argument_behind(slice.inside));
  body.results.insert(body.results.end(), outputs_.begin(), outputs_.end());

  for (const Part& slice : slices_) {
    const int64_t size = slice.outside->type.shape[0];
    if (!length && size != kUnknown) length = size;
  }
  if (!length) length = Access::variable(program_, slices_[0].outside).size(0);
  attributes.set("carries", static_cast<int64_t>(carries));
  encode_sizes(program_, {*length}, attributes, inputs);
  const Variables outputs = append_owner(program_, kind, std::move(inputs), std::move(attributes), {&body}, {});

  size_t place = carries_.size();
  for (const auto& entry : assigned) set_version(graph, entry.first, Access::value(outputs[place++]));
  const auto at = [&](size_t i) { return outputs.begin() + static_cast<ptrdiff_t>(i); };
  return {{at(0), at(carries_.size())}, {at(carries), outputs.end()}};
}

Variables append_owner(const Program& program, OpKind kind, Values inputs, Attributes attributes,
                       std::vector<Block*> blocks, const std::map<size_t, Assigned>& assigned) {
  Graph& graph = *Access::graph(program);
  const Values results = append_with_blocks(graph, {.kind = kind,
                                                    .inputs = std::move(inputs),
                                                    .attributes = std::move(attributes),
                                                    .blocks = std::move(blocks),
                                                    .source = Site::current()});
  Variables outputs;
  size_t place = 0;
  while (place + assigned.size() < results.size()) outputs.push_back(Access::variable(program, results[place++]));
  for (const auto& entry : assigned) set_version(graph, entry.first, results[place++]);
  return outputs;
}

}  // namespace refluent::ir
