// The type rules of the ops that own blocks.
#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir::rules {
namespace {

void require_blocks(const Op& op, size_t least, size_t most) {
  if (op.blocks.size() < least || op.blocks.size() > most) fail("it cannot have {} blocks", op.blocks.size());
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

// A block may know less about a size than the value that it is given, but not more: nothing would check it.
void require_arguments(const Block& block, const std::vector<Type>& given, Symbols* symbols = nullptr) {
  if (block.arguments.size() != given.size()) {
    fail("its block takes {} arguments, but is given {}", block.arguments.size(), given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Type& taken = block.arguments[i]->type;
    if (!or_numbers(symbols).compatible(taken, given[i]))
      fail("its block takes {}, but is given {}", to_string(taken), to_string(given[i]));
  }
}

std::vector<Type> loop_types(const Op& op, Symbols* symbols) {
  require_blocks(op, 1, 1);
  const Block& body = *op.blocks[0];
  const auto operands = op.operands();
  const auto carries = static_cast<size_t>(op.attributes.integer("carries"));
  if (carries > operands.size() || carries > body.results.size()) fail("it cannot have {} carries", carries);
  const Shape sizes = sizes_of({{}, op.attributes, symbols});
  if (sizes.size() != 1) fail("it needs one length");
  op.attributes.flag("reverse");
  op.attributes.flag("chunks");
  op.attributes.flag("recompute");

  std::vector<Type> given = {{DType::kInt64, {}}};
  int64_t length = sizes[0];
  for (size_t i = 0; i < operands.size(); ++i) {
    Type& type = given.emplace_back(operands[i]->type);
    if (i < carries) continue;
    if (type.rank() == 0) fail("a sequence needs an axis to step along, but is {}", to_string(type));
    length = unify(symbols, length, type.shape[0], "the loop's length and a sequence");
    type.shape.erase(type.shape.begin());
  }
  require_arguments(body, given, symbols);
  if (op.kind == OpKind::kWhile) {
    if (carries < 2 || carries != operands.size() || given[1] != Type{DType::kBool, {}} || given[2] != given[0]) {
      fail("it needs a flag and a count among its carries, and takes no sequences");
    }
    length = kUnknown;
  }

  std::vector<Type> types = types_of(body.results);
  for (size_t i = 0; i < carries; ++i) {
    const Type& carry = body.arguments[1 + i]->type;
    if (!or_numbers(symbols).compatible(carry, types[i])) {
      fail("carry {} starts as {}, but a step makes it {}. A carry keeps its type and size.",
           op.kind == OpKind::kWhile && i >= 2 ? i - 2 : i, to_string(carry), to_string(types[i]));
    }
    types[i] = carry;
  }
  for (size_t i = carries; i < types.size(); ++i) types[i].shape.insert(types[i].shape.begin(), length);
  return types;
}

std::vector<Type> cond_types(const Op& op, Symbols* symbols) {
  require_blocks(op, 2, 2);
  if (op.inputs.size() != 1 || op.inputs[0]->type != Type{DType::kBool, {}}) fail("it needs one bool scalar");
  for (const Block* branch : op.blocks) require_arguments(*branch, {});
  std::vector<Type> types = types_of(op.blocks[0]->results);
  const std::vector<Type> others = types_of(op.blocks[1]->results);
  if (types.size() != others.size()) fail("one branch gives {} values, and the other {}", types.size(), others.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i].dtype != others[i].dtype || types[i].rank() != others[i].rank()) {
      fail("result {} is {} in the true branch and {} in the false one. Branches must agree in type and rank.", i,
           to_string(types[i]), to_string(others[i]));
    }
    for (int axis = 0; axis < types[i].rank(); ++axis) {
      if (!or_numbers(symbols).equal(types[i].shape[axis], others[i].shape[axis])) types[i].shape[axis] = kUnknown;
    }
  }
  return types;
}

std::vector<Type> call_types(const Op& op) {
  require_blocks(op, 1, 2);
  op.attributes.text("name");
  op.attributes.flag("recompute");
  std::vector<Type> given = types_of(op.inputs);
  require_arguments(*op.blocks[0], given);
  const std::vector<Type> results = types_of(op.blocks[0]->results);
  op.attributes.flag("once");
  if (op.blocks.size() == 1) return results;

  for (int twice = 0; twice < 2; ++twice) given.insert(given.end(), results.begin(), results.end());
  require_arguments(*op.blocks[1], given);
  const std::vector<Type> gradients = types_of(op.blocks[1]->results);
  if (gradients.size() != op.inputs.size()) {
    fail("it has {} arguments, but its gradient function gives {} values", op.inputs.size(), gradients.size());
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (is_float(given[i].dtype) && !compatible(given[i], gradients[i])) {
      fail("argument {} is {}, but its gradient is {}", i, to_string(given[i]), to_string(gradients[i]));
    }
  }
  return results;
}

}  // namespace

std::vector<Type> control_flow(const Op& op, Symbols* symbols) {
  if (is_loop(op.kind)) return loop_types(op, symbols);
  return op.kind == OpKind::kCond ? cond_types(op, symbols) : call_types(op);
}

}  // namespace refluent::ir::rules
