// Most ops do the same to the bits of either kind of integer. Each of the others becomes a call of signed ones.
#include "passes/unsigned_types.h"

#include <algorithm>
#include <limits>

#include "graph/op_table.h"

namespace refluent::passes {
namespace {

using ir::Value;
using ir::Values;
using enum ir::OpKind;

/// Builds the body of one op's call.
class SignedForm {
 public:
  SignedForm(ir::Graph& graph, const ir::Op& op) : graph_(graph), op_(op) {}

  ir::Block* block() const { return block_; }

  /// The results, or none if the op is right as it is. `from` and `to` are the types that it had.
  Values build(DType from, DType to) {
    Value* const x = op_.inputs[0];
    Value* const y = op_.inputs.back();
    if (op_.kind == kAsType) return {converted(x, from, to)};
    if (!is_unsigned(from)) return {};
    // clang-format off
    switch (op_.kind) {
      case kAbs: case kRelu: return {x};
      case kSign: return {as(emit(kNotEqual, {x, like(x, 0)}), x->type.dtype)};
      case kShiftRight: return {shifted_right(x, y)};
      case kFloorDivide: return {unless_zero(y, quotient(x, y))};
      case kRemainder: return {unless_zero(y, rest(x, y, quotient(x, y)))};
      case kPow: return {emit(kPow, {x, as_exponent(y)})};
      case kLess: case kLessEqual: case kArgMax: case kArgMin: case kSearchSorted: case kWindowArgMax: return in_order(false);
      case kMaximum: case kMinimum: case kMax: case kMin: case kSort: return in_order(true);
      default: return {};
    }
    // clang-format on
  }

 private:
  static int64_t greatest(const Value* x) { return x->type.dtype == DType::kInt32 ? INT32_MAX : INT64_MAX; }

  // With its top bit flipped, an unsigned number sorts as a signed one.
  Value* flipped(Value* x) { return emit(kXor, {x, like(x, ~greatest(x))}); }
  Value* is_large(Value* x) { return emit(kLess, {x, like(x, 0)}); }
  Value* halved(Value* x) { return emit(kAnd, {emit(kShiftRight, {x, like(x, 1)}), like(x, greatest(x))}); }
  Value* rest(Value* x, Value* y, Value* times) { return emit(kSubtract, {x, emit(kMultiply, {times, y})}); }
  Value* unless_zero(Value* y, Value* x) { return emit(kWhere, {emit(kEqual, {y, like(y, 0)}), like(x, 0), x}); }

  Values in_order(bool gives_elements) {
    Values operands;
    for (Value* operand : op_.inputs) operands.push_back(flipped(operand));
    Values results = append(op_.kind, operands, op_.attributes)->outputs;
    if (gives_elements) results[0] = flipped(results[0]);
    return results;
  }

  Value* shifted_right(Value* x, Value* count) {
    Value* const further = emit(kShiftRight, {halved(x), emit(kSubtract, {count, like(count, 1)})});
    return emit(kWhere, {emit(kEqual, {count, like(count, 0)}), x, further});
  }

  // Half of the dividend has no sign, and twice its quotient is at most one too small.
  Value* quotient(Value* x, Value* y) {
    Value* const half = emit(kWhere, {is_large(y), like(x, 0), emit(kFloorDivide, {halved(x), y})});
    Value* const nearly = emit(kAdd, {half, half});
    return emit(kAdd, {nearly, as(emit(kLessEqual, {flipped(y), flipped(rest(x, y, nearly))}), x->type.dtype)});
  }

  // To a quarter of the type's range, an odd number gives 1 and an even one 0, as they do to half of it.
  Value* as_exponent(Value* y) {
    Value* const lower = emit(kOr, {emit(kAnd, {y, like(y, greatest(y))}), like(y, (greatest(y) / 2) + 1)});
    return emit(kWhere, {is_large(y), lower, y});
  }

  Value* converted(Value* x, DType from, DType to) {
    if (is_float(from)) return from_float(x, to);
    if (from == DType::kUInt32) x = emit(kAnd, {as(x, DType::kInt64), constant(int64_t{UINT32_MAX}, DType::kInt64)});
    if (from != DType::kUInt64 || !is_float(to)) return as(x, ir::signed_like(to));
    // The lowest bit stays, so that halving does not change how the number rounds.
    Value* const half = as(emit(kOr, {halved(x), emit(kAnd, {x, like(x, 1)})}), to);
    return emit(kWhere, {is_large(x), emit(kAdd, {half, half}), as(x, to)});
  }

  Value* from_float(Value* x, DType to) {
    Value* const small = emit(kRelu, {as(x, DType::kInt64)});
    if (to == DType::kUInt32) return as(emit(kMinimum, {small, like(small, UINT32_MAX)}), DType::kInt32);
    Value* const top = constant(0x1p63, x->type.dtype);
    return emit(kWhere, {emit(kLessEqual, {top, x}), flipped(as(emit(kSubtract, {x, top}), DType::kInt64)), small});
  }

  Value* constant(auto number, DType dtype) {
    return emit(kConstant, {}, {{"value", Array::scalar(number).astype(dtype)}});
  }
  Value* like(const Value* x, int64_t number) { return constant(number, x->type.dtype); }
  Value* as(Value* x, DType dtype) { return emit(kAsType, {x}, {{"dtype", to_string(dtype)}}); }

  Value* emit(ir::OpKind kind, Values inputs, ir::Attributes attributes = {}) {
    return append(kind, std::move(inputs), std::move(attributes))->output();
  }

  ir::Op* append(ir::OpKind kind, Values inputs, ir::Attributes attributes) {
    return graph_.append(block_, kind, std::move(inputs), std::move(attributes), op_.source);
  }

  ir::Graph& graph_;
  const ir::Op& op_;
  ir::Block* block_ = graph_.new_block(op_.parent);
};

bool is_unsigned_value(const Value& value) { return is_unsigned(value.type.dtype); }

}  // namespace

bool has_unsigned_types(const ir::Graph& graph) { return std::ranges::any_of(graph.values, is_unsigned_value); }

void remove_unsigned_types(ir::Graph& graph) {
  struct Found {
    ir::Op* op;
    DType from, to;
  };
  std::vector<Found> found;
  ir::walk(*graph.root(), [&](ir::Op& op) {
    const DType to = op.output()->type.dtype;
    const DType from = op.inputs.empty() ? to : op.inputs[0]->type.dtype;
    if (op.blocks.empty() && (is_unsigned(from) || is_unsigned(to))) found.push_back({&op, from, to});
  });
  for (Value& value : graph.values) value.type.dtype = ir::signed_like(value.type.dtype);
  for (const auto& [op, from, to] : found) {
    if (op->attributes.has("dtype")) op->attributes.set("dtype", to_string(ir::signed_like(to)));
    if (op->kind == kConstant) op->attributes.set("value", op->attributes.array("value").bitcast(ir::signed_like(to)));
    if (op->inputs.empty()) continue;
    SignedForm form(graph, *op);
    form.block()->results = form.build(from, to);
    if (form.block()->results.empty()) continue;
    form.block()->owner = op;
    op->attributes = {{"name", "unsigned_" + std::string(ir::info(op->kind).name)}};
    op->kind = kCall;
    op->inputs = {};
    op->blocks = {form.block()};
    op->captures = ir::free_values(op->blocks);
  }
}

}  // namespace refluent::passes
