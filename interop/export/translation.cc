#include "interop/export/translation.h"

#include "graph/messages.h"

namespace refluent::exporters {

using enum ir::OpKind;

namespace {

// A runtime computes what is constant as it loads a model, and would fail then for a block that may never run.
Tensor condition_of(const Translation& values, const ir::Op& check) {
  const Tensor& condition = values[check.inputs[1]];
  const ir::Op* owner = check.parent->owner;
  if (owner == nullptr || ir::constant_of(check.inputs[1]) == nullptr) return condition;
  const Tensor& unforeseen = values[owner->kind == kCond ? owner->inputs[0] : check.parent->arguments[0]];
  return condition & equal(unforeseen, unforeseen);
}

}  // namespace

Translation::Translation(Writer& nodes, const ir::Graph& function)
    : writer(nodes), uses(*function.root()), values_(function.values.size()) {}

void Translation::define(const ir::Value* value, const Tensor& tensor, Tensors sizes) {
  const Shape& shape = value->type.shape;
  sizes.resize(shape.size());
  for (int axis = 0; axis < value->type.rank(); ++axis) {
    Tensor& size = sizes[axis];
    if (shape[axis] != kUnknown) size = writer.size(shape[axis]);
    if (!size.valid()) size = measured_size(tensor, axis);
    size.is_size = true;
  }
  values_[value->id] = {tensor, std::move(sizes)};
}

Tensors Translation::given_sizes(const ir::Op& op) const {
  Tensors sizes;
  auto operand = op.size_operands().begin();
  for (const int64_t size : op.attributes.integers("sizes")) {
    sizes.push_back(size == ir::kFromOperand ? Tensor((*this)[*operand++]) : writer.size(size));
  }
  return sizes;
}

Tensor Translation::compute(const ir::Op& op, const Tensors& sizes) {
  Operation operation{op, *this, writer, sizes};
  operation.sizes.resize(op.output()->type.shape.size());
  for (size_t axis = 0; axis < operation.sizes.size(); ++axis) {
    if (const int64_t size = op.output()->type.shape[axis]; size != kUnknown) operation.sizes[axis] = writer.size(size);
  }
  if (op.kind == kConstant) return writer.constant(op.attributes.array("value"));
  if (op.kind == kShapeOf) return operation[0].sizes[operation.axis()];
  if (op.kind == kBarrier) return operation[0];
  if (op.kind == kCheck) {
    return checked(operation[0], condition_of(*this, op), describe(*op.source) + ": " + op.attributes.text("message"));
  }
  for (const auto write : {write_layer, write_elementwise, write_rearrangement, write_along_axes, write_product}) {
    if (Tensor result = write(operation); result.valid()) return result;
  }
  ir::fail_at(op.source, "ONNX cannot express {}", ir::info(op.kind).name);
}

void Translation::translate(const ir::Block& block) {
  for (const ir::Op* op : block.ops) {
    if (!op->blocks.empty()) {
      write_control_flow(*this, *op);
      continue;
    }
    const Tensors sizes = infer_sizes(*this, *op, /*may_guess=*/false);
    define(op->output(), compute(*op, sizes), sizes);
    if (op->kind == kSort) define(op->outputs[1], write_order({*op, *this, writer, sizes}), sizes);
  }
}

// Sizes are computed by small ops, and those may run although their block does not.
bool Translation::is_harmless(const ir::Op& op) const {
  if (op.kind == kConstant || op.kind == kShapeOf) return true;

  const auto is_at_hand = [&](const ir::Value* value) { return value->type.is_static() && (*this)[value].valid(); };
  const bool picks_constant = op.kind == kGather && ir::constant_of(op.inputs[1]) != nullptr;
  return op.outputs.size() == 1 && op.output()->type.rank() <= 1 && op.output()->type.is_static() &&
         std::ranges::all_of(op.inputs, is_at_hand) && (picks_constant || !has(op.kind, ir::Trait::kCanFail)) &&
         !has(op.kind, ir::Trait::kCostly);
}

void Translation::foresee(const ir::Block& block) {
  for (const ir::Op* op : block.ops) {
    if (!op->blocks.empty()) {
      foresee_control_flow(*this, *op);
      continue;
    }
    const Tensors sizes = infer_sizes(*this, *op, /*may_guess=*/true);
    const Tensor tensor = op->kind == kCheck ? Tensor((*this)[op->inputs[0]])
                          : is_harmless(*op) ? compute(*op, sizes)
                                             : Tensor();
    for (const ir::Value* output : op->outputs) define(output, tensor, sizes);
  }
}

}  // namespace refluent::exporters
