#include "passes/all_steps.h"

#include <numeric>

#include "graph/op_table.h"

namespace refluent::passes {
namespace {

using ir::Integers;
using ir::Op;
using ir::Value;
using enum ir::OpKind;

// With this many rows a product already runs near its peak.
constexpr int64_t kRowsOfThickProduct = 256;

Integers first_axes(int count) {
  Integers axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Value* merge_steps_into(Emitter& emitter, Value* x, int before) {
  Integers axes = first_axes(x->type.rank());
  std::rotate(axes.begin(), axes.begin() + 1, axes.begin() + before);
  Value* moved = emitter.permute(x, axes);
  Shape shape = moved->type.shape;
  shape[before] = emitter.symbols().product(shape[before], shape[before - 1]);
  shape.erase(shape.begin() + before - 1);
  return emitter.reshape(moved, shape);
}

bool AllSteps::supports(const Op& op) const {
  const auto fits = [&](const Value* value) {
    return value->type.is_static() && value->type.shape.size() < kMaxRank &&
           (!varies(value) ||
            !edit_.symbols().less(kStackBudgetBytes, stack_bytes(edit_.symbols(), value, loop_.length)));
  };
  if (!op.blocks.empty() || !op.size_operands().empty() || !fits(op.output()) ||
      !std::ranges::all_of(op.inputs, fits) ||
      std::ranges::none_of(op.inputs, [&](const Value* input) { return varies(input); })) {
    return false;
  }
  switch (op.kind) {
    case kReshape:
    case kBroadcastTo:
    case kPermute:
    case kSlice:
    case kConcat:
    case kSum:
    case kMax:
    case kMin:
    case kMatmul:
      return true;
    case kFused:
      // One along an axis works on any others. A norm does too, as long as its weights stay the same.
      return op.outputs.size() == 1 &&
             (op.attributes.has("axis") ||
              std::none_of(op.inputs.begin() + 1, op.inputs.end(), [&](const Value* input) { return varies(input); }));
    case kGather:
      return !varies(op.inputs[0]) && op.attributes.integer("axis") == 0;
    case kWrapIndex:
    case kCheck:
      return varies(op.inputs[0]) && (op.kind == kCheck || !varies(op.inputs[1]));
    default:
      return ir::is_elementwise(op.kind);
  }
}

bool AllSteps::gains(const Op& op) const {
  if (op.kind != kMatmul || !supports(op) || varies(op.inputs[0]) == varies(op.inputs[1]) || edit_.keeps(op))
    return false;
  const Shape& shape = op.output()->type.shape;
  return edit_.symbols().less(shape[shape.size() - (varies(op.inputs[0]) ? 2 : 1)], kRowsOfThickProduct);
}

Value* AllSteps::repeat(const Op& op) {
  if (const auto found = stacks_.find(op.output()); found != stacks_.end()) return found->second;
  edit_.outside.source = op.source;
  Value* all = build(op);
  return stacks_[op.output()] = all;
}

Value* AllSteps::of(Value* value) {
  if (const auto found = stacks_.find(value); found != stacks_.end()) return found->second;
  if (!varies(value)) return edit_.outside.broadcast(value, stacked_shape(value->type.shape));
  if (value == loop_.index()) return edit_.outside.emit(kIota, {}, {{"sizes", Integers{loop_.length}}});
  if (value->op == nullptr && static_cast<size_t>(value->index) > loop_.carries)
    return edit_.op.inputs[value->index - 1];
  // Stacking what a view looks at stores no more than the view, and is often stored already.
  const Op* op = value->op;
  if (op != nullptr && (op->kind == kReshape || op->kind == kPermute || op->kind == kBroadcastTo) && supports(*op)) {
    return repeat(*op);
  }
  return edit_.editor().stack(value);
}

Value* AllSteps::build(const Op& op) {
  Emitter& emitter = edit_.outside;
  const Shape& shape = op.output()->type.shape;
  const int rank = op.output()->type.rank();
  ir::Attributes attributes = op.attributes;
  ir::Values inputs = op.inputs;
  switch (op.kind) {
    case kReshape:
      return emitter.reshape(of(inputs[0]), stacked_shape(shape));
    case kBroadcastTo:
      return emitter.broadcast(aligned(inputs[0], rank), stacked_shape(shape));
    case kMatmul:
      return product(inputs[0], inputs[1]);
    case kGather:
      return emitter.emit(kGather, {inputs[0], of(inputs[1])}, attributes);
    case kFused:
      if (attributes.has("axis")) break;
      inputs[0] = of(inputs[0]);
      return emitter.emit(kFused, std::move(inputs), std::move(attributes));
    case kWrapIndex:
      return emitter.emit(kWrapIndex, {of(inputs[0]), inputs[1]});
    default:
      break;
  }
  const bool broadcasts = ir::is_elementwise(op.kind);
  for (Value*& input : inputs) input = !broadcasts ? of(input) : varies(input) ? aligned(input, rank) : input;
  if (attributes.has("axis")) attributes.set("axis", attributes.integer("axis") + 1);
  if (attributes.has("axes")) {
    Integers axes = op.kind == kPermute ? Integers{0} : Integers{};
    for (const int64_t axis : attributes.integers("axes")) axes.push_back(axis + 1);
    attributes.set("axes", std::move(axes));
  }
  return emitter.emit(op.kind, std::move(inputs), std::move(attributes));
}

Value* AllSteps::product(Value* a, Value* b) {
  Emitter& emitter = edit_.outside;
  if (varies(a) && varies(b)) {
    Value* left = of(a);
    return emitter.emit(kMatmul, {left, of(b)});
  }
  // The steps become more rows of the varying factor, which is put on the left.
  const bool flipped = varies(b);
  Value* left = flipped ? emitter.transpose(of(b)) : of(a);
  Value* right = flipped ? emitter.transpose(a) : b;
  const int rows = left->type.rank() - 2;
  Value* merged = emitter.emit(kMatmul, {merge_steps_into(emitter, left, rows), right});
  Shape shape = merged->type.shape;
  shape[rows - 1] = left->type.shape[rows];
  shape.insert(shape.begin() + rows - 1, loop_.length);
  Integers axes = first_axes(static_cast<int>(shape.size()));
  std::rotate(axes.begin(), axes.begin() + rows - 1, axes.begin() + rows);
  Value* all = emitter.permute(emitter.reshape(merged, shape), axes);
  return flipped ? emitter.transpose(all) : all;
}

Value* AllSteps::aligned(Value* value, int rank) {
  Shape shape = value->type.shape;
  shape.insert(shape.begin(), rank - value->type.rank(), 1);
  return edit_.outside.reshape(of(value), stacked_shape(shape));
}

Shape AllSteps::stacked_shape(Shape shape) const {
  shape.insert(shape.begin(), loop_.length);
  return shape;
}

}  // namespace refluent::passes
