#include "program/retype.h"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_set>
#include <utility>

#include "graph/calls.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "program/weak_types.h"

namespace refluent::ir {
namespace {

Element element_of(const Value* value) { return {value->type.dtype, value->weak}; }

bool holds_floats(const Value* value) { return is_float(value->type.dtype); }

// The least upper bound, where weak floats lie below all others.
Element join(Element a, Element b) {
  if (a.weak != b.weak) return a.weak ? b : a;
  return {promote(a.dtype, b.dtype), a.weak};
}

// Returns whether that changed it.
bool set_element(Value* value, Element element) {
  if (!holds_floats(value) || element_of(value) == element) return false;
  value->type.dtype = element.dtype;
  value->weak = element.weak;
  return true;
}

// The type that a primitive computes in, if it has float operands.
std::optional<Element> operating_type(const Op& op) {
  if (op.inputs.empty()) return std::nullopt;
  // The targets of a gradient are only listed, and a parameter keeps its type whatever it is given.
  if (op.kind == OpKind::kGradient) return element_of(op.inputs[0]);
  if (op.kind == OpKind::kAssign) return element_of(op.inputs[1]);
  std::optional<Element> type;
  for (const Value* input : op.inputs) {
    if (holds_floats(input)) type = join(type.value_or(element_of(input)), element_of(input));
  }
  return type;
}

bool is_rounding(const Op& op) { return is_call_of_one_value(op, kRoundingCall); }

// A device's kernel for a known call takes floats of one type, as a primitive does.
std::optional<Element> shared_type(const Op& call) {
  return find_call(call.attributes.text("name")) != nullptr ? operating_type(call) : std::nullopt;
}

// Finds every value's type. A loop's body is visited until its carries settle, so this adds no op.
class Inference {
 public:
  explicit Inference(bool widen) : widen_(widen) {}

  void visit(Op& op) {
    if (is_widening(op) || is_rounding(op)) {
      const bool is_still_needed = is_widening(op) ? is_narrow_and_weak(op.inputs[0]) : !widen_;
      if (is_still_needed) return;
      make_identity(op);
    }
    if (op.blocks.empty()) return visit_primitive(op);
    if (is_loop(op.kind)) visit_loop(Loop(op));
    if (op.kind == OpKind::kCall) visit_call(op);
    if (op.kind == OpKind::kCond) std::ranges::for_each(op.blocks, [&](Block* branch) { visit(*branch); });
    for (Value* output : op.outputs) set_element(output, element_of_result(op, output->index));
  }

 private:
  void visit(const Block& block) {
    for (Op* op : block.ops) visit(*op);
  }

  void visit_primitive(Op& op) {
    if (op.kind == OpKind::kAsType) return visit_conversion(op);
    if (op.kind == OpKind::kConstant && widen_ && op.output()->weak) {
      op.attributes.set("value", op.attributes.array("value").astype(kWidest));
      set_element(op.output(), {kWidest, true});
    }
    if (const std::optional<Element> type = operating_type(op)) {
      for (Value* output : op.outputs) set_element(output, *type);
    }
  }

  // Nobody asked for the type of a weak conversion, so it follows its operand.
  void visit_conversion(Op& op) {
    Value* result = op.output();
    if (result->weak) implicit_.insert(&op);
    if (!implicit_.contains(&op)) return;
    Element type = holds_floats(op.inputs[0]) ? element_of(op.inputs[0]) : Element{kWidest, true};
    if (!widen_) type.dtype = result->type.dtype;
    if (set_element(result, type)) op.attributes.set("dtype", to_string(type.dtype));
  }

  void visit_loop(const Loop& loop) {
    const auto absorb = [](Value* carry, const Value* value) {
      return set_element(carry, join(element_of(carry), element_of(value)));
    };
    for (size_t i = 0; i < loop.sequences; ++i) set_element(loop.slice(i), element_of(loop.sequence(i)));
    for (size_t i = 0; i < loop.carries; ++i) absorb(loop.carry(i), loop.initial(i));
    for (bool changed = true; std::exchange(changed, false);) {
      visit(loop.body);
      for (size_t i = 0; i < loop.carries; ++i) changed |= absorb(loop.carry(i), loop.next(i));
    }
  }

  void visit_call(const Op& op) {
    const std::optional<Element> shared = shared_type(op);
    Values given = op.inputs;
    for (const Block* block : op.blocks) {
      for (Value* argument : block->arguments) {
        const bool is_shared = shared && argument->index < std::ssize(op.inputs);
        set_element(argument, is_shared ? *shared : element_of(given[argument->index]));
      }
      visit(*block);
      // A gradient block also takes the results, and then their gradients.
      for (int twice = 0; twice < 2; ++twice) given.insert(given.end(), block->results.begin(), block->results.end());
    }
  }

  bool widen_;
  std::unordered_set<const Op*> implicit_;
};

// Converts each operand and each block's result that lacks the type which `Inference` found for its reader.
void insert_conversions(Graph& graph, Op& op) {
  const auto convert_in = [&](Block* block, Value*& value, DType dtype) {
    if (!holds_floats(value) || value->type.dtype == dtype) return;
    const Site site(op.source);
    warn_if_narrowed(value, dtype);
    const bool weak = value->weak;
    value = graph.append(block, OpKind::kAsType, {value}, {{"dtype", to_string(dtype)}}, op.source)->output();
    value->weak = weak;
  };
  if (op.blocks.empty()) {
    const std::optional<Element> type = operating_type(op);
    if (!type || op.kind == OpKind::kGradient) return;
    for (Value*& input : op.inputs) convert_in(op.parent, input, type->dtype);
    return;
  }
  for (Block* block : op.blocks) rewrite(*block, [&](Rewrite& step) { insert_conversions(graph, step.op); });
  Block* last = op.blocks.back();
  if (is_loop(op.kind)) {
    const Loop loop(op);
    for (size_t i = 0; i < loop.carries; ++i) {
      convert_in(op.parent, op.inputs[i], loop.carry(i)->type.dtype);
      convert_in(last, last->results[i], loop.carry(i)->type.dtype);
    }
  } else if (op.kind == OpKind::kCond) {
    for (size_t i = 0; i < last->results.size(); ++i) {
      const DType dtype = element_of_result(op, i).dtype;
      for (Block* branch : op.blocks) convert_in(branch, branch->results[i], dtype);
    }
  } else {
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const DType dtype = last->arguments[i]->type.dtype;
      convert_in(op.parent, op.inputs[i], dtype);
      if (op.blocks.size() == 2) convert_in(last, last->results[i], dtype);
    }
  }
  op.captures = free_values(op.blocks);
}

}  // namespace

Element element_of_result(const Op& op, size_t index) {
  if (is_loop(op.kind) && index < Loop(op).carries) return element_of(Loop(op).carry(index));
  const Element first = element_of(op.blocks[0]->results[index]);
  return op.kind == OpKind::kCond ? join(first, element_of(op.blocks[1]->results[index])) : first;
}

Agreement agreement_in(const Op& op) {
  std::span<Value* const> wanted = op.kind == OpKind::kCond ? op.blocks[0]->results : op.inputs;
  std::span<Value* const> given = op.blocks.back()->results;
  if (is_loop(op.kind)) {
    wanted = wanted.first(Loop(op).carries);
    given = given.first(wanted.size());
  } else if (op.blocks.size() == 1) {
    return Agreement::kAlready;
  }
  if (wanted.size() != given.size()) return Agreement::kImpossible;

  Agreement agreement = Agreement::kAlready;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const Element a = element_of(wanted[i]);
    const Element b = element_of(given[i]);
    if (a.dtype != b.dtype) {
      if (!is_float(a.dtype) || !is_float(b.dtype) || (!a.weak && !b.weak)) return Agreement::kImpossible;
      agreement = Agreement::kAfterConverting;
    } else if (is_loop(op.kind) && a.weak && !b.weak) {
      agreement = std::max(agreement, Agreement::kAfterMarking);
    }
  }
  return agreement;
}

void retype(Graph& graph, Op& op, bool widen) {
  Inference(widen).visit(op);
  if (widen) insert_conversions(graph, op);
}

}  // namespace refluent::ir
