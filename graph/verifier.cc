#include "graph/verifier.h"

#include <set>
#include <unordered_set>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

// Counters only ever grow by one, so below this they cannot overflow.
constexpr int64_t kMaxCount = int64_t{1} << 30U;

void verify_counter(std::string_view what, int64_t count) {
  if (count < 0 || count > kMaxCount) fail("the count of {} cannot be {}", what, count);
}

void verify_limits(const Value& value) {
  if (value.type.shape.size() > kMaxRank) {
    fail("%{} has {} axes, and the limit is {}", value.id, value.type.rank(), kMaxRank);
  }
  Shape known = value.type.shape;
  std::erase(known, kUnknown);
  element_count(known);
}

void verify_types(const Op& op) {
  const std::vector<Type> types = infer_types(op);
  if (types.size() != op.outputs.size()) {
    fail_at(op.source, "{} gives {} values, but has {} outputs", info(op.kind).name, types.size(), op.outputs.size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i] == op.outputs[i]->type) continue;
    fail_at(op.source, "%{} is declared as {}, but {} gives {}", op.outputs[i]->id, to_string(op.outputs[i]->type),
            info(op.kind).name, to_string(types[i]));
  }
}

void verify_captures(const Op& op) {
  Values listed = op.captures;
  Values read = free_values(op.blocks);
  std::ranges::sort(listed);
  std::ranges::sort(read);
  if (listed != read) fail_at(op.source, "its captures are not the values that its blocks read");
}

void verify_initial_value(const Parameter& parameter) {
  const Type& type = parameter.initial->type;
  const InitialValue& start = parameter.initial_value;
  if (start.kind != InitialValue::Kind::kArray) {
    if (!is_float(type.dtype)) fail("'{}' is {}, so it cannot start at random", parameter.name(), to_string(type));
    return;
  }
  if (!start.array.valid()) return;  // A trained weight, which a run must find in the scope.
  if (start.array.dtype() != type.dtype || (start.array.rank() != 0 && start.array.shape() != type.shape)) {
    fail("'{}' is {}, but its initial value is {}", parameter.name(), to_string(type), to_string(type_of(start.array)));
  }
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), states_(graph.values.size(), State::kUndefined) {}

  void run() {
    const Block& root = *graph_.root();
    if (!root.arguments.empty() || !root.results.empty()) fail("the root block cannot have arguments or results");
    visit(root, 0);
    verify_declarations();
    for (const Value* output : graph_.outputs) require_in_root(output, "the list of outputs");
    verify_gradients();
    verify_repeats();
    verify_counter("random streams", graph_.random_streams);
    verify_counter("backward passes", graph_.backward_passes);
    for (const auto& entry : graph_.optimizer_counts) verify_counter("optimizers", entry.second);
  }

 private:
  // A value is visible from its definition to the end of its block.
  enum class State : uint8_t { kUndefined, kVisible, kEnded };

  State& state(const Value* value) {
    const auto id = static_cast<size_t>(value->id);
    if (id >= states_.size() || &graph_.values[id] != value) fail("%{} belongs to another program", value->id);
    return states_[id];
  }

  void define(const Values& values, const Block& block, const Op* op) {
    int index = 0;
    for (const Value* value : values) {
      if (state(value) != State::kUndefined) fail("%{} is defined twice", value->id);
      if (value->block != &block || value->op != op || value->index != index++) {
        fail("%{} does not point back at its definition", value->id);
      }
      verify_limits(*value);
      state(value) = State::kVisible;
    }
  }

  void require_visible(const Values& values, const Op& reader) {
    for (const Value* value : values) {
      if (state(value) == State::kVisible) continue;
      fail_at(reader.source, "it reads %{} {}", value->id,
              state(value) == State::kEnded ? "outside the block that defines it" : "before it is defined");
    }
  }

  void require_in_root(const Value* value, std::string_view user) {
    if (state(value) == State::kUndefined || value->block != graph_.root()) {
      fail("{} refers to %{}, which is not in the root block", user, value->id);
    }
  }

  void visit(const Block& block, int depth) {
    if (depth > kMaxBlockDepth) fail("blocks nest at most {} deep", kMaxBlockDepth);
    if (!blocks_.insert(&block).second) fail("a block has two owners");
    define(block.arguments, block, nullptr);
    for (const Op* op : block.ops) visit(*op, block, depth);
    if (block.owner != nullptr) require_visible(block.results, *block.owner);
    for (const Value* argument : block.arguments) state(argument) = State::kEnded;
    for (const Op* op : block.ops) {
      for (const Value* output : op->outputs) state(output) = State::kEnded;
    }
  }

  void visit(const Op& op, const Block& block, int depth) {
    if (!op.source) fail("a {} op has no source", info(op.kind).name);
    if (op.parent != &block) fail_at(op.source, "it does not point back at its block");
    require_visible(op.inputs, op);
    for (const Block* inner : op.blocks) {
      if (inner->owner != &op || inner->parent != &block) {
        fail_at(op.source, "its block does not point back at it");
      }
      visit(*inner, depth + 1);
    }
    verify_captures(op);
    define(op.outputs, block, &op);
    verify_types(op);

    const bool declares = op.kind == OpKind::kData || op.kind == OpKind::kParameter;
    if ((declares || op.kind == OpKind::kRandomKey) && depth > 0) {
      fail_at(op.source, "a {} op belongs in the root block", info(op.kind).name);
    }
    const bool is_half = op.kind == OpKind::kAllReduce && !op.attributes.entries.empty();
    if (is_half || has(op.kind, Trait::kPlanned))
      fail_at(op.source, "a {} op belongs in a plan alone", info(op.kind).name);
    if (declares) declarations_.push_back(&op);
    if (op.kind == OpKind::kAssign) assignments_.push_back(&op);
  }

  void verify_declarations() {
    std::unordered_set<const Op*> listed;
    const auto list = [&](const Value* value, OpKind kind, std::string_view user) {
      require_in_root(value, user);
      if (value->op->kind != kind) fail("{} holds %{}, which is no {} op", user, value->id, info(kind).name);
      if (!listed.insert(value->op).second) fail("{} holds %{} twice", user, value->id);
    };
    for (const Value* input : graph_.inputs) list(input, OpKind::kData, "the list of inputs");

    std::set<std::string> parameters;
    for (const Parameter& parameter : graph_.parameters) {
      list(parameter.initial, OpKind::kParameter, "the list of parameters");
      parameters.insert(parameter.name());
      const Type& type = parameter.initial->type;
      if (!type.is_static()) fail("'{}' needs known sizes, not {}", parameter.name(), to_string(type));
      require_in_root(parameter.latest, "the last version of '" + parameter.name() + "'");
      if (!compatible(type, parameter.latest->type)) {
        fail("'{}' is {}, but its last version is {}", parameter.name(), to_string(type),
             to_string(parameter.latest->type));
      }
      verify_initial_value(parameter);
    }

    std::set<std::string> names;
    for (const Op* op : declarations_) {
      const std::string& name = op->attributes.text("name");
      if (!names.insert(name).second) fail("'{}' is declared twice", name);
      if (!listed.contains(op)) fail("'{}' is missing from the lists of inputs and parameters", name);
      if (std::ranges::count(op->output()->names, name) == 0) fail("%{} lacks its name '{}'", op->output()->id, name);
    }
    for (const Op* op : assignments_) {
      const std::string& name = op->attributes.text("name");
      if (!parameters.contains(name)) fail_at(op->source, "'{}' is not a parameter", name);
    }
  }

  void verify_gradients() {
    for (const NamedGradient& entry : graph_.gradients) {
      // Such an entry is left from a block whose building failed.
      if (state(entry.of) == State::kUndefined || state(entry.gradient) == State::kUndefined) continue;
      if (entry.pass < 0 || entry.pass > graph_.backward_passes) fail("there is no backward pass {}", entry.pass);
      if (!is_float(entry.of->type.dtype) || !compatible(entry.of->type, entry.gradient->type)) {
        fail("%{} is {}, but its gradient %{} is {}", entry.of->id, to_string(entry.of->type), entry.gradient->id,
             to_string(entry.gradient->type));
      }
    }
  }

  // Following `repeats` must come to an end.
  void verify_repeats() {
    std::vector<const Value*> reached_from(states_.size());
    for (const Value& start : graph_.values) {
      if (state(&start) == State::kUndefined) continue;
      const Value* value = &start;
      for (; value != nullptr && state(value) != State::kUndefined; value = value->repeats) {
        if (reached_from[value->id] == &start) fail("%{} repeats itself", value->id);
        if (reached_from[value->id] != nullptr) break;
        reached_from[value->id] = &start;
        if (value->repeats != nullptr && !compatible(value->type, value->repeats->type)) {
          fail("%{} repeats %{}, which has another type", value->id, value->repeats->id);
        }
      }
    }
  }

  const Graph& graph_;
  std::vector<State> states_;
  std::unordered_set<const Block*> blocks_;
  std::vector<const Op*> declarations_;
  std::vector<const Op*> assignments_;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).run(); }

}  // namespace refluent::ir
