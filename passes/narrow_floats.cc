#include "passes/narrow_floats.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graph/dependencies.h"
#include "graph/op_table.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Trait;
using ir::Value;
using enum ir::OpKind;

bool is_narrow_value(const Value* value) { return is_narrow(value->type.dtype); }

bool joins_regions(const Op& op) { return has(op.kind, Trait::kElementwise | Trait::kReduction); }

bool only_moves_elements(const Op& op) {
  if (op.kind == kCheck || op.kind == kReduceTo) return false;
  return has(op.kind, Trait::kRearrangement | Trait::kMarker) || op.kind == kConstant || op.kind == kShapeOf ||
         op.kind == kGather || op.kind == kSetAt;
}

class Widening {
 public:
  Widening(ir::Graph& function, const kernels::Device& device)
      : function_(function), device_(device), now_(function.values.size()) {}

  void rebuild(ir::Block& block) {
    for (Value* argument : block.arguments) now_[argument->id] = {argument};
    for (Op* op : std::exchange(block.ops, {})) {
      source_ = op->source;
      if (op->kind == kAsType) {
        convert(*op);
      } else if (op->blocks.empty()) {
        compute(*op);
      } else {
        rebuild_owner(*op);
      }
    }
    for (Value*& result : block.results) result = in_memory(result);
  }

 private:
  /// What has become of a value. One that only widens another is not computed until something needs it.
  struct Standing {
    Value* value = nullptr;
    bool is_to_be_widened = false;
  };

  Value* as(Value* x, DType dtype, ir::Block* block) {
    if (x->type.dtype == dtype) return x;
    return function_.append(block, kAsType, {x}, {{"dtype", to_string(dtype)}}, source_)->output();
  }

  // Each reader widens for itself, so that what passes between regions is narrow.
  Value* in_region(const Value* original, ir::Block* block) {
    Value* const x = now_[original->id].value;
    return as(x, ir::widened(x->type.dtype), block);
  }

  // One copy serves all views of a value, and every step of the loops that it lies outside of.
  Value* wide_copy(Value* x) {
    if (!is_narrow_value(x)) return x;
    if (const auto found = copies_.find(x); found != copies_.end()) return found->second;
    Value* copy = nullptr;
    if (x->op != nullptr && has(x->op->kind, Trait::kView) && x->op->kind != kSlice) {
      ir::Values inputs = x->op->inputs;
      inputs[0] = wide_copy(inputs[0]);
      copy = function_.append(x->block, x->op->kind, std::move(inputs), x->op->attributes, x->op->source)->output();
    } else {
      copy = as(x, DType::kFloat32, x->block);
    }
    return copies_[x] = copy;
  }

  Value* in_memory(const Value* original) {
    const auto [value, is_to_be_widened] = now_[original->id];
    return is_to_be_widened ? wide_copy(value) : value;
  }

  void convert(const Op& op) {
    const DType dtype = op.output()->type.dtype;
    Value* const x = now_[op.inputs[0]->id].value;
    if (is_narrow_value(x) && dtype == DType::kFloat32) {
      now_[op.output()->id] = {x, true};
    } else {
      Value* const wide = as(in_region(op.inputs[0], op.parent), ir::widened(dtype), op.parent);
      now_[op.output()->id] = {as(wide, dtype, op.parent)};
    }
  }

  bool stays_narrow(const Op& op) const {
    if (only_moves_elements(op)) return true;
    if (!has(op.kind, Trait::kBilinear) || joins_regions(op) || !is_narrow_value(op.output())) return false;
    if (made_by(op.output(), op.kind) == nullptr) return true;  // It is planned again once its sizes are known.
    const ir::Types operands = {op.inputs[0]->type, op.inputs[1]->type};
    return std::ranges::none_of(operands, [](const ir::Type& type) { return ir::has_no_elements(type.shape); }) &&
           device_.has_narrow_product(op.kind, {operands, op.attributes, function_.symbols.get()});
  }

  // Every op is appended anew, since ids must follow the order of the ops.
  void compute(const Op& op) {
    const bool widens = !stays_narrow(op);
    ir::Values inputs;
    for (const Value* input : op.inputs) {
      inputs.push_back(joins_regions(op) ? in_region(input, op.parent)
                       : widens          ? wide_copy(now_[input->id].value)
                                         : in_memory(input));
    }
    ir::Attributes attributes = op.attributes;
    if (widens && attributes.has("dtype")) attributes.set("dtype", to_string(ir::widened(op.output()->type.dtype)));
    const Op* made = function_.append(op.parent, op.kind, std::move(inputs), std::move(attributes), op.source);
    for (const Value* output : op.outputs)
      now_[output->id] = {as(made->outputs[output->index], output->type.dtype, op.parent)};
  }

  void rebuild_owner(Op& op) {
    for (Value*& input : op.inputs) input = in_memory(input);
    for (ir::Block* block : op.blocks) rebuild(*block);
    op.captures = ir::free_values(op.blocks);
    op.parent->ops.push_back(&op);
    for (Value* output : op.outputs) now_[output->id] = {output};
  }

  ir::Graph& function_;
  const kernels::Device& device_;
  std::vector<Standing> now_;  // By id.
  std::unordered_map<const Value*, Value*> copies_;
  std::shared_ptr<const ir::Source> source_;
};

// A view of a narrow value is left over where its readers now view a wide copy. It would have that value stored.
void erase_dead_views(ir::Block& block, const ir::Liveness& live) {
  std::erase_if(block.ops, [&](const Op* op) {
    return (has(op->kind, Trait::kView) || op->kind == kAsType) && !live.contains(op);
  });
  for (Op* op : block.ops) {
    for (ir::Block* inner : op->blocks) erase_dead_views(*inner, live);
    op->captures = ir::free_values(op->blocks);
  }
}

}  // namespace

void widen_narrow_floats(ir::Graph& function, const kernels::Device& device) {
  if (std::ranges::none_of(function.values, [](const Value& value) { return is_narrow_value(&value); })) return;
  Widening(function, device).rebuild(*function.root());
  erase_dead_views(*function.root(), ir::Liveness(function, function.root()->results));
}

}  // namespace refluent::passes
