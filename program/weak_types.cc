#include "program/weak_types.h"

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>
#include <variant>

#include "graph/copier.h"
#include "graph/dependencies.h"
#include "graph/edits.h"
#include "graph/messages.h"
#include "program/retype.h"

namespace refluent::ir {
namespace {

Value* append_weak(Graph& graph, Block* block, OpKind kind, Value* operand, Attributes attributes) {
  Value* result = graph.append(block, kind, {operand}, std::move(attributes), Site::current())->output();
  result->weak = true;
  return result;
}

Value* append_weak_conversion(Graph& graph, Block* block, Value* operand, DType dtype) {
  return append_weak(graph, block, OpKind::kAsType, operand, {{"dtype", to_string(dtype)}});
}

// Left to itself, a wide copy of such a loop could take other steps than its other results and its gradient do.
bool is_steered_by_narrow_floats(const Op& loop) {
  if (loop.kind != OpKind::kWhile) return false;
  std::unordered_set<const Value*> seen;
  bool is_found = false;
  for (Values pending = {Loop(loop).next(0)}; !pending.empty() && !is_found;) {
    const Value* value = pending.back();
    pending.pop_back();
    is_found = is_narrow_and_weak(value);
    const bool is_outside = std::ranges::count(loop.inputs, value) + std::ranges::count(loop.captures, value) > 0;
    if (is_outside || !seen.insert(value).second) continue;
    for_each_source(value, [&](Value* source, Edge edge, const Op& /*op*/) {
      if (edge != Edge::kShape) pending.push_back(source);
    });
  }
  return is_found;
}

// A float64 result needs a copy too, if a narrower value lies behind it.
void copy_wide(Graph& graph, const Op& op, const Replacements& operands, Replacements& copies) {
  if (operands.empty() && std::ranges::none_of(op.outputs, is_narrow_and_weak)) {
    for (Value* output : op.outputs) copies[output] = output;
    return;
  }
  Op* copy = Copier(graph, Copier::Copies::kIndependent).copy(op, op.parent);
  replace_uses(*copy, operands);
  if (is_steered_by_narrow_floats(op)) {
    copy->kind = OpKind::kScan;
    copy->inputs.resize(Loop(op).carries);
    copy->inputs.push_back(Loop(op).last(1));
    copy->attributes.set("sizes", Integers{kFromOperand});
  }
  insert(*op.parent, std::ssize(op.parent->ops) - 1, [&] {
    retype(graph, *copy, /*widen=*/true);
    return Replacements();
  });
  for (Value* output : op.outputs) {
    if (output->weak || !is_float(output->type.dtype)) copies[output] = copy->outputs[output->index];
  }
}

// Within another op, the number of its steps is not kept for a wide copy to read.
const Op* find_steered_loop(const Op& op) {
  const Op* found = nullptr;
  for (const Block* block : op.blocks) {
    walk(*block, [&](const Op& inner) { found = is_steered_by_narrow_floats(inner) ? &inner : found; });
  }
  return found;
}

// The flags and indices that one call computes for itself must agree with its wide values. Those that the user holds
// stay as they are, since typed values may follow from them too.
bool needs_wide_copy(const Value* source, const Op& reader) {
  return source->weak || (!is_float(source->type.dtype) && source->op != nullptr && source->op->blocks.empty() &&
                          source->op->source == reader.source);
}

// Each copy lies in the block of its original, so it is made once and runs no more often.
Value* wide_copy(Graph& graph, Value* wanted) {
  Replacements& copies = graph.wide_copies;
  const auto has_copy = [&](const Value* value) {
    const auto found = copies.find(value);
    return found != copies.end() && found->second->block == value->block;  // A failed call takes its ops back.
  };
  for (Values pending = {wanted}; !pending.empty();) {
    Value* value = pending.back();
    if (has_copy(value)) {
      pending.pop_back();
    } else if (value->op == nullptr ? !is_narrow_and_weak(value) : is_widening(*value->op)) {
      copies[value] = value;
    } else if (value->op == nullptr) {
      // This stands in until the block is complete. It also tells `append_with_blocks` to widen the block.
      copies[value] = append_weak_conversion(graph, value->block, value, kWidest);
    } else if (const Op* loop = find_steered_loop(*value->op)) {
      caution(
          fmt::format("a result of {} has only the digits of {}, because floats with no type decide when it stops. "
                      "Start its carries with dtype float64.",
                      describe(*loop->source), refluent::to_string(value->type.dtype)));
      copies[value] = append_weak_conversion(graph, value->block, value, kWidest);
    } else {
      Replacements operands;
      for (const Values* sources : {&value->op->inputs, &value->op->captures}) {
        for (Value* source : *sources) {
          if (!needs_wide_copy(source, *value->op)) continue;
          if (!has_copy(source)) {
            pending.push_back(source);
          } else if (copies[source] != source) {
            operands[source] = copies[source];
          }
        }
      }
      if (pending.back() == value) copy_wide(graph, *value->op, operands, copies);
    }
  }
  return copies[wanted];
}

// A call whose value is the wide copy, and whose gradient goes to the original: that is the one that a user can name.
Value* widened(Graph& graph, Value* value) {
  Block* block = graph.open.back().block;
  Value* wide = append_weak(graph, block, OpKind::kStopGradient, wide_copy(graph, value), {});

  Block* body = graph.new_block(block);
  graph.add_argument(body, value->type);
  body->results = {wide};
  Block* gradient = graph.new_block(block);
  for (const Type* type : {&value->type, &wide->type, &wide->type}) graph.add_argument(gradient, *type);
  gradient->results = {append_weak_conversion(graph, gradient, gradient->arguments.back(), value->type.dtype)};

  const Attributes name = {{"name", std::string(kWideningCall)}};
  Value* result = graph.append(block, OpKind::kCall, {value}, name, Site::current(), {body, gradient})->output();
  result->weak = true;
  return result;
}

// The planner folds only small arrays, and converting a large one would cost each run a pass over float64.
Value* with_rounded_copy(Graph& graph, Value* constant, const Array& rounded) {
  Block* body = graph.new_block(constant->block);
  graph.add_argument(body, constant->type);
  body->results = graph.append(body, OpKind::kConstant, {}, {{"value", rounded}}, Site::current())->outputs;
  const Attributes name = {{"name", std::string(kRoundingCall)}};
  Value* result = graph.append(constant->block, OpKind::kCall, {constant}, name, Site::current(), {body})->output();
  result->weak = true;
  return result;
}

bool stands_in_for_argument(const Op* op) {
  return op->kind == OpKind::kAsType && op->inputs[0]->op == nullptr && is_narrow_and_weak(op->inputs[0]);
}

}  // namespace

Variable weak_constant(const Program& program, const Array& elements, DType dtype) {
  const Array wide = elements.astype(kWidest);
  const Array rounded = wide.astype(dtype);
  const bool is_exact = rounded.astype(kWidest) == wide;
  Variable constant = program.constant(is_exact ? rounded : wide);
  Access::value(constant)->weak = true;
  if (is_exact) return constant;
  constexpr int64_t kMostToConvert = 16;
  if (wide.size() <= kMostToConvert) return convert(constant, dtype, true);
  return Access::variable(program, with_rounded_copy(*Access::graph(program), Access::value(constant), rounded));
}

Variable weak_scalar(const Program& program, Number number, DType dtype) {
  return weak_constant(program, std::visit([](auto value) { return Array::scalar(value); }, number), dtype);
}

Variable literal(const Program& program, Number number, DType dtype) {
  const auto may_be_retyped = [](const OpenBlock& open) {
    // Keeping the digits is never wrong, whereas searching a long list for each number takes quadratic time.
    constexpr size_t kMostToSearch = 64;
    const Values& arguments = open.block->arguments;
    return arguments.size() > kMostToSearch || std::ranges::any_of(arguments, is_narrow_and_weak);
  };
  const bool keeps_digits = is_float(dtype) && std::holds_alternative<double>(number) &&
                            std::ranges::any_of(Access::graph(program)->open, may_be_retyped);
  return keeps_digits ? weak_scalar(program, number, dtype) : scalar(program, number, dtype);
}

Variable convert(const Variable& x, DType dtype, bool weak) {
  const Program program = x.program();
  Value* value = read(program, x);
  const bool gains_digits = dtype == kWidest || (is_narrow(x.dtype()) && dtype == DType::kFloat32);
  if (gains_digits && is_narrow_and_weak(value)) value = widened(*Access::graph(program), value);
  Variable result = emit(OpKind::kAsType, {Access::variable(program, value)}, {{"dtype", to_string(dtype)}});
  Access::value(result)->weak = weak;
  return result;
}

Variable in_working_precision(const Variable& x) {
  if (x.dtype() == kWidest) return x;
  Variable result = emit(OpKind::kAsType, {x}, {{"dtype", to_string(kWidest)}});
  Access::value(result)->weak = is_weak(x) || !is_float(x.dtype());
  return result;
}

void warn_if_narrowed(const Value* value, DType dtype) {
  const DType own = value->type.dtype;
  if (value->weak || !is_float(own) || !is_float(dtype) || promote(own, dtype) == dtype) return;
  if (const Array* constant = constant_of(value);
      constant != nullptr && constant->astype(dtype).astype(own) == *constant) {
    return;
  }
  caution(fmt::format("{0} is {1}, and loses digits in an array of {2}. Make the array {1}, or convert with astype.",
                      describe(value), refluent::to_string(own), refluent::to_string(dtype)));
}

void inherit_weakness(const Op& op) {
  const auto is_typed_float = [](const Value* value) { return !value->weak && is_float(value->type.dtype); };
  if (op.kind == OpKind::kAsType || std::ranges::none_of(op.inputs, &Value::weak)) return;
  if (std::ranges::any_of(op.inputs, is_typed_float)) return;
  for (Value* output : op.outputs) output->weak = is_float(output->type.dtype);
}

Values append_with_blocks(Graph& graph, Op draft) {
  Block* block = draft.parent = graph.open.back().block;
  const Agreement agreement = agreement_in(draft);
  const auto needs_digits = [](const Block* inner) { return std::ranges::any_of(inner->ops, stands_in_for_argument); };
  const bool widen = agreement != Agreement::kImpossible &&
                     (agreement == Agreement::kAfterConverting || std::ranges::any_of(draft.blocks, needs_digits));
  if (widen) {
    Replacements from_outside;
    for (const Values& sources : {draft.inputs, free_values(draft.blocks)}) {
      for (Value* source : sources) {
        if (is_narrow_and_weak(source) && !from_outside.contains(source)) from_outside[source] = widened(graph, source);
      }
    }
    replace_uses(draft, from_outside);
  }
  if (widen || agreement == Agreement::kAfterMarking) retype(graph, draft, widen);

  const Op* op = graph.append(block, draft.kind, std::move(draft.inputs), std::move(draft.attributes),
                              std::move(draft.source), std::move(draft.blocks));
  Values results = op->outputs;
  for (Value*& result : results) {
    result->weak = element_of_result(*op, result->index).weak;
    if (widen && result->weak && result->type.dtype != graph.default_dtype) {
      result = append_weak_conversion(graph, block, result, graph.default_dtype);
    }
  }
  return results;
}

}  // namespace refluent::ir
