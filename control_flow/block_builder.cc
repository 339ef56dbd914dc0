#include "control_flow/block_builder.h"

#include "control_flow/hoist.h"
#include "graph/messages.h"

namespace refluent::ir {
namespace {

Value* argument_behind(const Variable& copy) { return Access::value(copy)->op->inputs[0]; }

}  // namespace

BlockBuilder::BlockBuilder(const Program& program, bool is_loop)
    : program_(program), graph_(*Access::graph(program)), block_(open_block(graph_, is_loop)) {}

BlockBuilder::~BlockBuilder() {
  while (std::ranges::find(graph_.open, block_, &OpenBlock::block) != graph_.open.end()) close_block(graph_);
}

OpenBlock& BlockBuilder::innermost() const {
  if (graph_.open.back().block != block_)
    refuse("it must be called in the step itself, not in a branch or a loop within it");
  return graph_.open.back();
}

Variable BlockBuilder::argument(const Type& type) const {
  return emit(OpKind::kIdentity, {Access::variable(program_, graph_.add_argument(innermost().block, type))});
}

std::map<size_t, Assigned> BlockBuilder::close(const Variables& results) {
  innermost();
  for (const Variable& result : results) block_->results.push_back(read(program_, result));
  return close_block(graph_);
}

Value* LoopBuilder::from_outside(const Variable& variable, std::string_view role) const {
  body_.innermost();
  Value* value = read(program_, variable);
  if (value->block != body_.block()) return value;
  // The sizes of a slice or a carry do not depend on the step, so an initial value may be made in their shape.
  for (Op* op : body_.block()->ops) {
    if (op->kind != OpKind::kShapeOf) continue;
    for (const std::vector<Part>* parts : {&carries_, &slices_}) {
      const auto part =
          std::ranges::find(*parts, op->inputs[0], [](const Part& each) { return Access::value(each.inside); });
      if (part == parts->end()) continue;
      op->inputs[0] = part->outside;
      op->attributes.set("axis", op->attributes.integer("axis") + (parts == &slices_ ? 1 : 0));
    }
  }
  return hoist(body_.innermost(), value, role);
}

Variable LoopBuilder::carry(const Variable& initial) {
  Value* outside = from_outside(initial, "an initial value");
  return carries_.emplace_back(outside, body_.argument(outside->type)).inside;
}

Variable LoopBuilder::slice(const Variable& sequence) {
  if (sequence.rank() == 0) refuse(describe(Access::value(sequence)) + " is a scalar, so it has no axis to step along");
  Value* outside = from_outside(sequence, "a sequence");
  const Shape& shape = outside->type.shape;
  return slices_.emplace_back(outside, body_.argument({outside->type.dtype, {shape.begin() + 1, shape.end()}})).inside;
}

void LoopBuilder::update(const Variable& carry, const Variable& next) {
  body_.innermost();
  const auto found = std::ranges::find_if(carries_, [&](const Part& part) { return part.inside.is(carry); });
  if (found == carries_.end()) refuse(describe(Access::value(carry)) + " is not a memory of this loop");
  if (found->next != nullptr) refuse(describe(Access::value(carry)) + " has been updated already");
  found->next = read(program_, next);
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
  const std::map<size_t, Assigned> assigned = body_.close({});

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
  const Op* op = graph.append(graph.open.back().block, kind, std::move(inputs), std::move(attributes), Site::current(),
                              std::move(blocks));
  Variables outputs;
  size_t place = 0;
  while (place + assigned.size() < op->outputs.size())
    outputs.push_back(Access::variable(program, op->outputs[place++]));
  for (const auto& entry : assigned) set_version(graph, entry.first, op->outputs[place++]);
  return outputs;
}

}  // namespace refluent::ir
