#include "graph/op_table.h"
#include "program/serialization.h"

namespace refluent::ir {
namespace {

constexpr int kAbsent = -1;

void write_array(const Array& array, proto::Array& message) {
  message.set_dtype(to_string(array.dtype()));
  message.mutable_shape()->Add(array.shape().begin(), array.shape().end());
  if (widened(array.dtype()) == DType::kFloat32) {
    const Array floats = array.astype(DType::kFloat32);
    message.mutable_floats()->Add(floats.values<float>().begin(), floats.values<float>().end());
  } else if (array.dtype() == DType::kFloat64) {
    message.mutable_doubles()->Add(array.values<double>().begin(), array.values<double>().end());
  } else {
    const Array integers = array.astype(DType::kInt64);
    message.mutable_integers()->Add(integers.values<int64_t>().begin(), integers.values<int64_t>().end());
  }
}

void write_attribute(const Attribute& attribute, proto::Attribute& message) {
  if (const auto* integer = std::get_if<int64_t>(&attribute)) {
    message.set_integer(*integer);
  } else if (const auto* integers = std::get_if<Integers>(&attribute)) {
    message.mutable_integers()->mutable_values()->Add(integers->begin(), integers->end());
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    message.set_text(*text);
  } else {
    write_array(std::get<Array>(attribute), *message.mutable_array());
  }
}

void write_initial_value(const InitialValue& start, proto::Parameter& message) {
  switch (start.kind) {
    case InitialValue::Kind::kArray:
      if (start.array.valid()) write_array(start.array, *message.mutable_array());
      break;
    case InitialValue::Kind::kUniform:
      message.mutable_uniform()->set_low(start.first);
      message.mutable_uniform()->set_high(start.second);
      break;
    case InitialValue::Kind::kNormal:
      message.mutable_normal()->set_mean(start.first);
      message.mutable_normal()->set_deviation(start.second);
      break;
  }
}

// Each value's id in the file. It is the value's own, unless so many values have left the program that a reader would
// refuse the gaps.
std::vector<int> ids_in_file(const Graph& graph) {
  std::vector<int> ids(graph.values.size(), kAbsent);
  size_t count = 0;
  int largest = 0;
  const auto keep = [&](const Values& values) {
    for (const Value* value : values) largest = std::max(largest, ids[value->id] = value->id);
    count += values.size();
  };
  walk(*graph.root(), [&](const Op& op) {
    keep(op.outputs);
    for (const Block* block : op.blocks) keep(block->arguments);
  });
  if (static_cast<size_t>(largest) >= id_limit(count)) {
    int next = 0;
    for (int& id : ids) id = id == kAbsent ? kAbsent : next++;
  }
  return ids;
}

class Writer {
 public:
  Writer(const Graph& graph, proto::Program& message) : graph_(graph), message_(message), ids_(ids_in_file(graph)) {}

  void write() {
    message_.set_name(graph_.name);
    message_.set_seed(graph_.seed);
    message_.set_for_test(graph_.for_test);
    message_.set_initializes(graph_.initializes);
    message_.set_default_dtype(to_string(graph_.default_dtype));
    message_.set_random_streams(graph_.random_streams);
    message_.set_backward_passes(graph_.backward_passes);
    for (const auto& [name, count] : graph_.optimizer_counts) {
      proto::OptimizerCount& entry = *message_.add_optimizer_counts();
      entry.set_name(name);
      entry.set_count(count);
    }
    write(*graph_.root());
    for (const Value* input : graph_.inputs) message_.add_inputs(id(input));
    for (const Value* output : graph_.outputs) message_.add_outputs(id(output));
    for (const Parameter& parameter : graph_.parameters) write(parameter, *message_.add_parameters());
    for (const NamedGradient& gradient : graph_.gradients) {
      if (id(gradient.of) == kAbsent || id(gradient.gradient) == kAbsent) continue;
      proto::Gradient& entry = *message_.add_gradients();
      entry.set_pass(gradient.pass);
      entry.set_of(id(gradient.of));
      entry.set_gradient(id(gradient.gradient));
    }
  }

 private:
  int id(const Value* value) const { return ids_[value->id]; }

  // These two return the place of what they wrote.
  int write(const Source& source) {
    if (const auto found = sources_.find(&source); found != sources_.end()) return found->second;
    const int forward = source.forward ? write(*source.forward) : kAbsent;
    proto::Source& message = *message_.add_sources();
    message.set_function(source.function);
    message.set_file(source.file);
    message.set_line(source.line);
    if (forward != kAbsent) message.set_forward(forward);
    return sources_[&source] = message_.sources_size() - 1;
  }

  int write(const Block& block) {
    const int place = message_.blocks_size();
    proto::Block& message = *message_.add_blocks();
    for (const Value* argument : block.arguments) write(*argument, *message.add_arguments());
    for (const Op* op : block.ops) write(*op, *message.add_ops());
    for (const Value* result : block.results) message.add_results(id(result));
    return place;
  }

  void write(const Op& op, proto::Op& message) {
    message.set_kind(info(op.kind).name);
    message.set_source(write(*op.source));
    for (const Value* input : op.inputs) message.add_inputs(id(input));
    for (const auto& [name, attribute] : op.attributes.entries) {
      proto::Attribute& entry = *message.add_attributes();
      entry.set_name(name);
      write_attribute(attribute, entry);
    }
    for (const Block* block : op.blocks) message.add_blocks(write(*block));
    for (const Value* output : op.outputs) write(*output, *message.add_outputs());
  }

  void write(const Value& value, proto::Value& message) const {
    message.set_id(id(&value));
    message.set_dtype(to_string(value.type.dtype));
    message.mutable_shape()->Add(value.type.shape.begin(), value.type.shape.end());
    for (const std::string& name : value.names) message.add_names(name);
    message.set_weak(value.weak);
    const Value* repeated = value.repeats;
    while (repeated != nullptr && id(repeated) == kAbsent) repeated = repeated->repeats;
    // Retyping a block can give a recomputation another type than what it repeats.
    if (repeated != nullptr && compatible(value.type, repeated->type)) message.set_repeats(id(repeated));
  }

  void write(const Parameter& parameter, proto::Parameter& message) const {
    message.set_initial(id(parameter.initial));
    message.set_latest(id(parameter.latest));
    message.set_trainable(parameter.trainable);
    message.set_optimizer_state(parameter.optimizer_state);
    write_initial_value(parameter.initial_value, message);
  }

  const Graph& graph_;
  proto::Program& message_;
  std::vector<int> ids_;
  std::unordered_map<const Source*, int> sources_;
};

}  // namespace

proto::Program serialize(const Graph& graph) {
  proto::Program message;
  Writer(graph, message).write();
  return message;
}

}  // namespace refluent::ir
