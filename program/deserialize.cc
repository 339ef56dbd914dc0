#include <utility>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "graph/verifier.h"
#include "program/serialization.h"

namespace refluent::ir {
namespace {

// A chain is as long as its gradient's order. Code that follows one may recurse.
constexpr int kMaxSourceChain = 1000;

template <typename T, typename List>
Array read_elements(const List& elements, const proto::Array& message) {
  const Shape shape(message.shape().begin(), message.shape().end());
  if (shape.size() > kMaxRank) fail("an array has {} axes, and the limit is {}", shape.size(), kMaxRank);
  const int64_t stored = int64_t{message.floats_size()} + message.doubles_size() + message.integers_size();
  if (element_count(shape) != elements.size() || stored != elements.size()) {
    fail("an array of shape {} needs {} elements of type {}, but has {} and {} of other types",
         refluent::to_string(shape), element_count(shape), message.dtype(), elements.size(), stored - elements.size());
  }
  Array array = Array::uninitialized(dtype_of<T>(), shape);
  std::ranges::copy(elements, array.values<T>().begin());
  return array;
}

Array read_array(const proto::Array& message) {
  const DType dtype = parse_dtype(message.dtype());
  if (dtype == DType::kFloat32) return read_elements<float>(message.floats(), message);
  if (is_narrow(dtype)) return read_elements<float>(message.floats(), message).astype(dtype);
  if (dtype == DType::kFloat64) return read_elements<double>(message.doubles(), message);
  const Array integers = read_elements<int64_t>(message.integers(), message);
  Array array = integers.astype(dtype);
  if (array.astype(DType::kInt64) != integers) fail("an array has elements that do not fit in {}", message.dtype());
  return array;
}

Attribute read_attribute(const proto::Attribute& message) {
  if (message.has_integer()) return message.integer();
  if (message.has_integers()) return Integers(message.integers().values().begin(), message.integers().values().end());
  if (message.has_text()) return std::string(message.text());
  if (message.has_array()) return read_array(message.array());
  fail("the attribute '{}' has no value", message.name());
}

InitialValue read_initial_value(const proto::Parameter& message) {
  using Kind = InitialValue::Kind;
  if (message.has_uniform()) {
    return {.kind = Kind::kUniform, .first = message.uniform().low(), .second = message.uniform().high()};
  }
  if (message.has_normal()) {
    return {.kind = Kind::kNormal, .first = message.normal().mean(), .second = message.normal().deviation()};
  }
  return {.array = message.has_array() ? read_array(message.array()) : Array()};
}

size_t count_values(const proto::Program& message) {
  size_t count = 0;
  for (const proto::Block& block : message.blocks()) {
    count += block.arguments_size();
    for (const proto::Op& op : block.ops()) count += op.outputs_size();
  }
  return count;
}

// Checks only what it needs in order to link the graph together. The verifier checks the rest.
class Reader {
 public:
  Reader(const proto::Program& message, Graph& graph)
      : message_(message), graph_(graph), id_limit_(id_limit(count_values(message))) {}

  void read() {
    graph_.name = message_.name();
    graph_.seed = message_.seed();
    graph_.for_test = message_.for_test();
    graph_.initializes = message_.initializes();
    if (!message_.default_dtype().empty()) graph_.default_dtype = parse_dtype(message_.default_dtype());
    if (!is_float(graph_.default_dtype) || is_narrow(graph_.default_dtype))
      fail("its default type must be a float of 32 or 64 bits, not {}", message_.default_dtype());
    graph_.random_streams = message_.random_streams();
    graph_.backward_passes = message_.backward_passes();
    for (const auto& entry : message_.optimizer_counts()) {
      graph_.optimizer_counts[std::string(entry.name())] = entry.count();
    }
    read_sources();

    // Every value is defined before any is used, so that the verifier can say which use comes too early.
    if (message_.blocks().empty()) fail("it has no blocks");
    blocks_.resize(message_.blocks_size());
    blocks_[0] = graph_.root();
    define_block(0, 0);
    if (const auto orphan = std::ranges::find(blocks_, nullptr); orphan != blocks_.end()) {
      fail("no op owns block {}", orphan - blocks_.begin());
    }
    link_block(0);
    for (const auto& [value, id] : repeats_) value->repeats = find(id);

    graph_.inputs = find(message_.inputs());
    graph_.outputs = find(message_.outputs());
    for (const proto::Parameter& entry : message_.parameters()) {
      graph_.parameter_places[find(entry.initial())] = graph_.parameters.size();
      graph_.parameters.push_back({.initial = find(entry.initial()),
                                   .latest = find(entry.has_latest() ? entry.latest() : entry.initial()),
                                   .initial_value = read_initial_value(entry),
                                   .trainable = entry.trainable(),
                                   .optimizer_state = entry.optimizer_state()});
    }
    for (const proto::Gradient& entry : message_.gradients()) {
      graph_.gradients.push_back({.pass = entry.pass(), .of = find(entry.of()), .gradient = find(entry.gradient())});
    }
  }

 private:
  void read_sources() {
    std::vector<int> lengths;
    for (const proto::Source& entry : message_.sources()) {
      Source source{std::string(entry.function()), std::string(entry.file()), entry.line()};
      if (entry.has_forward()) source.forward = find_source(entry.forward());
      lengths.push_back(entry.has_forward() ? lengths[entry.forward()] + 1 : 0);
      if (lengths.back() > kMaxSourceChain) fail("it has a gradient of an order above {}", kMaxSourceChain);
      sources_.push_back(std::make_shared<const Source>(std::move(source)));
    }
  }

  const std::shared_ptr<const Source>& find_source(int place) const {
    if (static_cast<size_t>(place) >= sources_.size()) fail("source {} is used before it is defined", place);
    return sources_[place];
  }

  Value* find(int id) const {
    if (static_cast<size_t>(id) >= graph_.values.size() || graph_.values[id].block == nullptr) {
      fail("%{} is used, but never defined", id);
    }
    return &graph_.values[id];
  }

  Values find(const google::protobuf::RepeatedField<int32_t>& ids) const {
    Values values;
    for (const int id : ids) values.push_back(find(id));
    return values;
  }

  void define_value(const proto::Value& message, Block* block, Op* op) {
    const auto id = static_cast<size_t>(message.id());
    if (id >= id_limit_) fail("a value has the id {}, but its ids must be from 0 to {}", message.id(), id_limit_ - 1);
    while (graph_.values.size() <= id) graph_.values.push_back({.id = static_cast<int>(graph_.values.size())});
    Value& value = graph_.values[id];
    if (value.block != nullptr) fail("%{} is defined twice", id);
    Values& siblings = op != nullptr ? op->outputs : block->arguments;
    value.type = {parse_dtype(message.dtype()), Shape(message.shape().begin(), message.shape().end())};
    value.weak = message.weak();
    if (value.weak && !is_float(value.type.dtype)) fail("%{} is {}, but only a float can be weak", id, message.dtype());
    value.op = op;
    value.block = block;
    value.index = static_cast<int>(siblings.size());
    siblings.push_back(&value);
    for (const auto& name : message.names()) graph_.add_name(&value, name);
    if (message.has_repeats()) repeats_.emplace_back(&value, message.repeats());
  }

  Op* define_op(const proto::Op& message, Block* block) {
    const std::optional<OpKind> kind = find_op_kind(message.kind());
    if (!kind) fail("it has an op {:?}, which this version of Refluent does not know", message.kind());
    Op* op = &graph_.ops.emplace_back(Op{.kind = *kind, .parent = block});
    op->source = message.has_source() ? find_source(message.source())
                                      : std::make_shared<const Source>(Source{std::string(message.kind())});
    for (const proto::Attribute& entry : message.attributes()) {
      if (!op->attributes.entries.emplace(entry.name(), read_attribute(entry)).second) {
        fail_at(op->source, "the attribute '{}' is given twice", entry.name());
      }
    }
    for (const proto::Value& output : message.outputs()) define_value(output, block, op);
    return op;
  }

  void define_block(int place, int depth) {
    if (depth > kMaxBlockDepth) fail("blocks nest at most {} deep", kMaxBlockDepth);
    Block* block = blocks_[place];
    const proto::Block& message = message_.blocks(place);
    for (const proto::Value& argument : message.arguments()) define_value(argument, block, nullptr);
    for (const proto::Op& entry : message.ops()) {
      Op* op = block->ops.emplace_back(define_op(entry, block));
      for (const int inner : entry.blocks()) {
        if (static_cast<size_t>(inner) >= blocks_.size()) fail_at(op->source, "there is no block {}", inner);
        if (blocks_[inner] != nullptr) fail_at(op->source, "block {} is already in use", inner);
        blocks_[inner] = op->blocks.emplace_back(graph_.new_block(block));
        blocks_[inner]->owner = op;
        define_block(inner, depth + 1);
      }
    }
  }

  void link_block(int place) {
    Block& block = *blocks_[place];
    auto next = block.ops.begin();
    for (const proto::Op& entry : message_.blocks(place).ops()) {
      Op& op = **next++;
      op.inputs = find(entry.inputs());
      for (const int inner : entry.blocks()) link_block(inner);
      op.captures = free_values(op.blocks);
    }
    block.results = find(message_.blocks(place).results());
  }

  const proto::Program& message_;
  Graph& graph_;
  size_t id_limit_;
  std::vector<std::shared_ptr<const Source>> sources_;
  std::vector<Block*> blocks_;
  std::vector<std::pair<Value*, int>> repeats_;
};

}  // namespace

void deserialize(const proto::Program& message, Graph& graph) {
  Reader(message, graph).read();
  verify(graph);
}

}  // namespace refluent::ir
