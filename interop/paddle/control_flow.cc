// Blocks that pass values by writing names, as branches and loops that pass them as results.
// An array is two values: its items, stacked, under its own name, and its length under another.
#include "control_flow/control_flow.h"

#include <set>

#include "interop/paddle/node.h"

namespace refluent::importers::paddle {
namespace {

using Values = std::map<std::string, Variable>;

std::string length_name(const std::string& array) { return array + "@length"; }

// A loop that writes an array can read back only its latest item, as a recurrent layer does its state.
std::string latest_item_name(const std::string& array) { return array + "@latest"; }
std::string latest_index_name(const std::string& array) { return array + "@latest_index"; }

/// Paddle gives a Python variable that has no value yet a placeholder, of no particular type.
bool is_placeholder(const std::string& name) { return name.starts_with("undefined_var"); }

Variable length_of(const Importer& importer, const std::string& array) {
  const auto found = importer.values.find(length_name(array));
  return found != importer.values.end() ? found->second : ir::scalar(importer.program, 0, DType::kInt64);
}

/// The names from outside a block that it writes.
std::set<std::string> written_by(const Importer& importer, size_t block, int depth = 0) {
  require(depth < ir::kMaxBlockDepth, "its blocks nest too deeply");
  std::set<std::string> names;
  for (const Operation& op : importer.blocks[block].operations) {
    if (op.attributes.has("sub_block") && op.type != "recurrent") {
      names.merge(written_by(importer, op.attributes.integer("sub_block"), depth + 1));
    } else if (op.type != "assign" || Node::names_in(op.inputs, "X") != Node::names_in(op.outputs, "Out")) {
      for (const auto& slot : op.outputs) names.insert(slot.second.begin(), slot.second.end());
    }
  }
  std::erase_if(names, [&](const std::string& name) { return importer.blocks[block].variables.contains(name); });
  return names;
}

/// Runs an op's body, with some names bound, and gives every name's value at its end. Outside, they stay as they were.
Values run_body(const Node& n, const Names& names, const Variables& values) {
  Values outside = n.importer.values;
  for (size_t i = 0; i < names.size(); ++i) n.importer.values[names[i]] = values[i];
  n.importer.run(n.integer("sub_block"));
  return std::exchange(n.importer.values, std::move(outside));
}

/// Paddle does not tell a scalar from a vector of one element.
Variable shaped_like(const Variable& x, const Variable& other) {
  return x.rank() + other.rank() == 1 ? reshape(x, Sizes(other.rank(), 1)) : x;
}

/// Puts items[m, ...] at indices[m] of an array, whose length already counts them.
void store(Importer& importer, const std::string& array, const Variable& indices, const Variable& items) {
  const Program& program = importer.program;
  const auto old = importer.values.find(array);
  const bool has_items = old != importer.values.end();
  const Variable all = has_items ? concat({old->second, items}) : items;
  const Variable places = arange(program, importer.facts.size(length_of(importer, array)));
  const Variable new_places = arange(program, items.size(0)) + to_operand(has_items ? old->second.size(0) : Size(0));
  importer.values[array] = take(all, at(places, {indices}).set(new_places), 0);
}

Variables write_to_array(const Node& n) {
  Importer& importer = n.importer;
  const std::string& array = Node::name_in(n.op.outputs, "Out");
  const Variable place = cast(reshape(n["I"], {}), DType::kInt64);
  importer.values[length_name(array)] = maximum(length_of(importer, array), place + 1);
  const auto growing = importer.growing_arrays.find(array);
  if (growing == importer.growing_arrays.end()) {
    store(importer, array, expand_dims(place), expand_dims(n.x()));
    return {};
  }
  require(growing->second.body == ir::Access::value(place)->block, "an array cannot be written in a branch of a loop");
  growing->second.indices.push_back(place);
  growing->second.items.push_back(n.x());
  importer.values[latest_item_name(array)] = n.x();
  importer.values[latest_index_name(array)] = place;
  return {};
}

Variable read_from_array(const Node& n) {
  const std::string& array = Node::name_in(n.op.inputs, "X");
  const Variable place = reshape(n["I"], {});
  if (!n.importer.growing_arrays.contains(array)) return take(n.x(), place, 0);
  return check(n.importer.find(latest_item_name(array)), place == n.importer.find(latest_index_name(array)),
               "a loop that writes an array can read only the item that was written last");
}

Variables assign_name(const Node& n) {
  const std::string& from = Node::name_in(n.op.inputs, "X");
  const std::string& to = Node::name_in(n.op.outputs, "Out");
  if (from == to) return {};
  if (!n.importer.declaration(from).is_array) return {n.x()};
  require(!n.importer.growing_arrays.contains(to), "an array cannot be replaced in a loop");
  n.importer.values[length_name(to)] = length_of(n.importer, from);
  return n.importer.values.contains(from) || n.importer.growing_arrays.contains(from) ? Variables{n.x()} : Variables();
}

Variables while_op(const Node& n) {
  Importer& importer = n.importer;
  Names carried = {Node::name_in(n.op.inputs, "Condition")};
  Names fresh;  // Names that have no value until a step gives them one.
  Names arrays;
  for (const std::string& name : written_by(importer, n.integer("sub_block"))) {
    if (importer.declaration(name).is_array) {
      require(!importer.growing_arrays.contains(name), "an array cannot be written in a loop within a loop");
      importer.values[length_name(name)] = length_of(importer, name);
      carried.push_back(length_name(name));
      arrays.push_back(name);
      if (!importer.values.contains(name)) continue;
      importer.values[latest_item_name(name)] = index(importer.values[name], {-1});
      importer.values[latest_index_name(name)] = length_of(importer, name) - 1;
      carried.insert(carried.end(), {latest_item_name(name), latest_index_name(name)});
    } else if (name != carried[0]) {
      (importer.values.contains(name) && !is_placeholder(name) ? carried : fresh).push_back(name);
    }
  }
  Variables initial;
  for (const std::string& name : carried) initial.push_back(importer.find(name));

  const auto body = [&, source = ir::Site::current()](const Variables& carries) {
    const ir::Site site(source);
    for (const std::string& array : arrays) importer.growing_arrays[array] = {ir::Access::value(carries[0])->block};
    const Values after = run_body(n, carried, carries);
    LoopValues step;
    for (size_t i = 0; i < carried.size(); ++i) step.carries.push_back(shaped_like(after.at(carried[i]), carries[i]));
    std::erase_if(fresh, [&](const std::string& name) { return !after.contains(name); });
    for (const std::string& name : fresh) step.outputs.push_back(after.at(name));
    for (const std::string& array : arrays) {
      const Importer::Writes writes = importer.growing_arrays.extract(array).mapped();
      step.outputs.insert(step.outputs.end(), {stack(writes.indices), stack(writes.items)});
    }
    return step;
  };
  const LoopValues last = while_loop(n.program, [](const Variables& carries) { return carries[0]; }, body, initial);
  for (size_t i = 0; i < carried.size(); ++i) importer.values[carried[i]] = last.carries[i];
  auto output = last.outputs.begin();
  for (const std::string& name : fresh) importer.values[name] = index(*output++, {int64_t{-1}});
  for (const std::string& array : arrays) {
    store(importer, array, ops::merged(output[0], 0, 2), ops::merged(output[1], 0, 2));
    output += 2;
  }
  return {};
}

Variable condition_of(const Node& n) {
  if (n.flag("is_scalar_condition")) return reshape(n["Cond"], {});
  Variable flag = ir::scalar(n.program, true, DType::kBool);
  for (const Variable& input : n.list("Input")) flag = flag & (ops::product(input.sizes()).in(n.program) > 0);
  return flag;
}

// If the block does not run, a name that had no value gets zeros, which select_input then passes over.
Variables conditional_block(const Node& n) {
  Importer& importer = n.importer;
  const Variable flag = condition_of(n);
  if (const std::optional<Array> known = n.facts.constant(flag)) {
    if (known->item<bool>()) importer.run(n.integer("sub_block"));
    return {};
  }
  Names names;
  for (const std::string& name : written_by(importer, n.integer("sub_block"))) {
    names.push_back(name);
    if (importer.declaration(name).is_array) names.push_back(length_name(name));
  }
  Variables taken;
  const auto if_true = [&] {
    const Values after = run_body(n, {}, {});
    std::erase_if(names, [&](const std::string& name) { return !after.contains(name); });
    for (const std::string& name : names) taken.push_back(after.at(name));
    return taken;
  };
  const auto if_false = [&, source = ir::Site::current()] {
    const ir::Site site(source);
    Variables kept;
    for (const Variable& other : taken) {
      const auto old = importer.values.find(names[kept.size()]);
      Sizes sizes;
      for (const int64_t size : other.shape()) sizes.emplace_back(std::max<int64_t>(size, 0));
      kept.push_back(old != importer.values.end() ? shaped_like(old->second, other)
                                                  : zeros(n.program, sizes, other.dtype()));
    }
    return kept;
  };
  const Variables results = cond(flag, if_true, if_false);
  for (size_t i = 0; i < names.size(); ++i) importer.values[names[i]] = results[i];
  return {};
}

Variable select_input(const Node& n) {
  const Names names = Node::names_in(n.op.inputs, "X");
  require(names.size() == 2, "it must choose between two values");
  require(!n.importer.declaration(names[0]).is_array, "it cannot choose between arrays");
  const Variable flag = reshape(n["Mask"], {}) != 0;
  for (const int side : {0, 1}) {
    if (is_placeholder(names[1 - side]))
      return check(n.importer.find(names[side]), flag == (side == 1), "the branch that ran gave it no value");
  }
  if (const std::optional<Array> known = n.facts.constant(flag)) return n.importer.find(names[known->item<int64_t>()]);
  const Variables both = n.list("X");
  return either(flag, [&] { return both[1]; }, [&] { return shaped_like(both[0], both[1]); });
}

Variables recurrent(const Node& n) {
  const Variables initial = n.list("initial_states");
  Names bound = n.texts("ex_states");
  require(bound.size() == initial.size() && n.texts("states").size() == initial.size(), "its states do not pair up");
  for (const std::string& name : Node::names_in(n.op.inputs, "inputs")) bound.push_back(name);
  const auto body = [&, source = ir::Site::current()](Variables values, const Variables& slices) {
    const ir::Site site(source);
    values.insert(values.end(), slices.begin(), slices.end());
    const Values after = run_body(n, bound, values);
    const auto value_of = [&](const std::string& name) {
      if (!after.contains(name)) refuse("its body does not write '" + name + "'");
      return after.at(name);
    };
    LoopValues step;
    for (const std::string& name : n.texts("states")) step.carries.push_back(value_of(name));
    for (const std::string& name : Node::names_in(n.op.outputs, "outputs")) step.outputs.push_back(value_of(name));
    return step;
  };
  return scan(n.program, body, initial, n.list("inputs"), {.reverse = n.flag("reverse")}).outputs;
}

Variable array_to_tensor(const Node& n) {
  const Variable items = n.x();
  if (n.flag("use_stack")) return ops::moved(items, 0, n.axis(items, 0));
  const int axis = ir::normalize_axis(n.integer("axis", 0), items.rank() - 1);
  return ops::merged(ops::moved(items, 0, axis), axis, axis + 2);
}

Variables fetch(const Node& n) {
  const std::string& name = Node::name_in(n.op.inputs, "X");
  const Variable value = n.x();
  const bool is_taken = ir::Access::graph(n.program)->named.contains(name);
  n.importer.fetches[n.integer("col")] = is_taken ? value : (n.importer.values[name] = identity(value).named(name));
  return {};
}

constexpr Rule<Node> kRules[] = {
    {"assign", "X", assign_name},
    {"conditional_block", "Cond Input is_scalar_condition sub_block", conditional_block},
    // The inputs are declared before any op runs, in the order of their columns.
    {"feed", "X col", [](const Node&) { return Variables(); }},
    {"fetch", "X col", fetch},
    {"lod_array_length", "X", [](const Node& n) { return length_of(n.importer, Node::name_in(n.op.inputs, "X")); }},
    {"read_from_array", "X I", read_from_array},
    {"recurrent", "inputs initial_states parameters ex_states has_states is_train reverse states sub_block", recurrent},
    {"rnn_memory_helper", "X dtype", [](const Node& n) { return n.x(); }},
    {"select_input", "X Mask", select_input},
    {"tensor_array_to_tensor", "X axis use_stack", array_to_tensor},
    {"while", "Condition X sub_block", while_op},
    {"write_to_array", "X I", write_to_array},
};

}  // namespace

Table control_flow_rules() { return kRules; }

}  // namespace refluent::importers::paddle
