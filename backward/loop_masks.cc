#include "backward/loop_masks.h"

#include <algorithm>
#include <ranges>

#include "backward/mask_rules.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

bool masks_operand(const Activity& activity, const Op& op, const Value* operand) {
  return drops_elements(op) && activity.hazard(operand) >= least_hazard_to_mask(op);
}

// Whether a step can meet a mask of elements, from the loop's results or of its own making.
bool meets_masks_of_elements(const Reversal& reversal) {
  bool found = std::ranges::any_of(reversal.cotangents, &Cotangent::masks_elements);
  walk(Loop(reversal.op).body, [&](const Op& op) {
    found = found || std::ranges::any_of(op.inputs, [&](const Value* operand) {
              return operand->type.rank() > 0 && masks_operand(reversal.activity, op, operand);
            });
  });
  return found;
}

// Whether the op may give an operand a scalar mask, where its results have none.
bool may_cut_off(const Activity& activity, const Op& op, const Value* operand) {
  if (op.kind == OpKind::kWhere && op.inputs[0]->type.rank() == 0) return true;
  if (op.kind == OpKind::kScan && Loop(op).length <= 0) return true;
  if (op.kind == OpKind::kCond || op.kind == OpKind::kWhile) return true;
  const auto may_cut_within = [&](const Op* inner) {
    return std::ranges::any_of(inner->inputs, [&](const Value* own) { return may_cut_off(activity, *inner, own); });
  };
  if (!op.blocks.empty()) return std::ranges::any_of(op.blocks[0]->ops, may_cut_within);
  return operand->type.rank() == 0 && masks_operand(activity, op, operand);
}

// The values of the body that get a gradient at every step, if `sure` do.
ValueTable<bool> surely_reached(const Activity& activity, const Block& body, const Values& sure) {
  ValueTable<bool> reached;
  for (const Value* value : sure) reached[value] = true;
  for (const Op* op : std::views::reverse(body.ops)) {
    const auto passes = [&](const Value* output) { return reached.contains(output) && activity.contains(output); };
    if (std::ranges::none_of(op->outputs, passes)) continue;
    for (const Values* sources : {&op->inputs, &op->captures}) {
      for (const Value* source : *sources) {
        if (activity.contains(source) && !may_cut_off(activity, *op, source)) reached[source] = true;
      }
    }
  }
  return reached;
}

}  // namespace

std::vector<CarriedMasks> foresee_masks(const Reversal& reversal) {
  const Loop loop(reversal.op);
  const Activity& activity = reversal.activity;
  const auto is_sure = [&](size_t i) {
    return i < reversal.cotangents.size() && reversal.cotangents[i].present() &&
           !reversal.cotangents[i].scalar_mask().valid();
  };
  const auto has_hazard = [&](const Value* value) { return activity.hazard(value) != Hazard::kNone; };
  const bool meets_masks = meets_masks_of_elements(reversal);

  std::vector<CarriedMasks> masks(loop.carries);
  for (size_t i = 0; i < loop.carries; ++i) {
    masks[i].scalar = !is_sure(i) || !activity.contains(loop.carry(i));
    // Such a mask is as large as the carry, so a step whose slopes are all bounded goes without.
    const bool matters = activity.hazard(loop.next(i)) == Hazard::kAnywhere || has_hazard(loop.initial(i));
    masks[i].elements = meets_masks && matters && loop.carry(i)->type.rank() > 0;
  }
  // A carry is in doubt too if it reaches only those that are.
  for (bool changed = true; changed;) {
    changed = false;
    Values sure;
    for (size_t i = 0; i < loop.body.results.size(); ++i) {
      if (i < loop.carries ? !masks[i].scalar : is_sure(i)) sure.push_back(loop.body.results[i]);
    }
    const ValueTable<bool> reached = surely_reached(activity, loop.body, sure);
    for (size_t i = 0; i < loop.carries; ++i) {
      if (masks[i].scalar || reached.contains(loop.carry(i)) || !has_hazard(loop.next(i))) continue;
      masks[i].scalar = changed = true;
    }
  }
  return masks;
}

}  // namespace refluent::ir
