#include "control_flow/static_rnn.h"

#include "control_flow/block_builder.h"
#include "graph/messages.h"

namespace refluent {

struct Step::State {
  State(const Program& program, std::shared_ptr<const ir::Source> origin) : loop(program), source(std::move(origin)) {}

  ir::LoopBuilder loop;
  std::shared_ptr<const ir::Source> source;
};

Step::State& Step::open() const {
  if (!state_) ir::refuse("this StaticRNN is not building its step");
  return *state_;
}

Variable Step::input(const Input& sequence) {
  const ir::Site site("step_input", sequence.location);
  return open().loop.slice(sequence);
}

Variable Step::memory(const Input& initial) {
  const ir::Site site("memory", initial.location);
  return open().loop.carry(initial);
}

void Step::update(const Input& memory, const Input& next) {
  const ir::Site site("update_memory", memory.location);
  open().loop.update(memory, next);
}

void Step::output(const Input& value) {
  const ir::Site site("step_output", value.location);
  open().loop.output(value);
}

StaticRNN::StaticRNN(const Program& program, const std::function<void(Step&)>& body, const StaticRNNOptions& options,
                     Location location)
    : options_(options) {
  begin(program, location);
  body(step_);
  end();
}

void StaticRNN::begin(const Program& program, Location location) {
  const ir::Site site("StaticRNN", location);
  if (step_.state_ || outputs_) ir::refuse("a StaticRNN has one step, and this one has been given it already");
  step_.state_ = std::make_shared<Step::State>(program, ir::Site::current());
}

void StaticRNN::end() {
  const ir::Site site(step_.open().source);
  const std::shared_ptr<Step::State> state = std::move(step_.state_);
  ir::Attributes attributes;
  if (options_.recompute) attributes.set("recompute", 1);
  outputs_ = state->loop.finish(ir::OpKind::kScan, std::nullopt, std::move(attributes)).outputs;
}

void StaticRNN::abandon() { step_.state_.reset(); }

const Variables& StaticRNN::outputs() const {
  if (!outputs_) ir::refuse("a StaticRNN has no outputs until its step has ended");
  return *outputs_;
}

Variable StaticRNN::output(size_t index) const {
  if (index >= outputs().size()) ir::refuse(fmt::format("the StaticRNN has {} outputs", outputs().size()));
  return outputs()[index];
}

}  // namespace refluent
