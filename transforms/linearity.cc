#include "transforms/linearity.h"

#include <algorithm>
#include <vector>

#include "graph/dependencies.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

using enum OpKind;

// How a value of a gradient block depends on the cotangents.
struct Form {
  bool varies = false;
  bool has_offset = false;        // It may be other than zero when they are all zero.
  const Op* nonlinear = nullptr;  // The first op on the way that is not even affine in them.

  bool operator==(const Form&) const = default;
};

class Forms {
 public:
  explicit Forms(const Op& call) {
    const Block& gradient = *call.blocks[1];
    const size_t first_cotangent = gradient.arguments.size() - call.outputs.size();
    for (size_t i = 0; i < gradient.arguments.size(); ++i) {
      forms_[gradient.arguments[i]] = {.varies = i >= first_cotangent, .has_offset = i < first_cotangent};
    }
    std::vector<const Value*> values;
    walk(gradient, [&](const Op& op) {
      for (const Block* inner : op.blocks)
        values.insert(values.end(), inner->arguments.begin(), inner->arguments.end());
      values.insert(values.end(), op.outputs.begin(), op.outputs.end());
    });
    // Each starts as zero, and can only get worse. Blocks take further rounds.
    for (const Value* value : values) forms_[value] = {};
    for (bool changed = true; changed;) {
      changed = false;
      for (const Value* value : values) {
        const Form form = derive(value);
        changed |= form != forms_[value];
        forms_[value] = form;
      }
    }
  }

  Form of(const Value* value) const {
    const Form* known = forms_.find(value);
    return known != nullptr ? *known : Form{.has_offset = !is_zero(value)};
  }

 private:
  Form derive(const Value* value) const {
    Form form = of(value);
    const auto blame = [&](const Op* op) { form.nonlinear = form.nonlinear != nullptr ? form.nonlinear : op; };
    bool sums_offset = false;
    for_each_source(value, [&](const Value* source, Edge edge, const Op& op) {
      if (edge == Edge::kShape || edge == Edge::kTarget) return;
      const Form given = of(source);
      form.varies |= given.varies;
      blame(given.nonlinear);
      if (given.varies && edge != Edge::kSmooth) blame(&op);
      sums_offset |= edge == Edge::kSmooth && given.has_offset;
    });

    const Op* op = value->op;
    if (op == nullptr || !op->blocks.empty()) {
      form.has_offset = sums_offset;
    } else if (has(op->kind, Trait::kLinear)) {
      form.has_offset =
          sums_offset || (!is_float(op->inputs[op->kind == kWhere ? 1 : 0]->type.dtype) && !is_zero(value));
    } else if (has(op->kind, Trait::kBilinear) || op->kind == kDivide) {
      const Form left = of(op->inputs[0]);
      const Form right = of(op->inputs[1]);
      form.has_offset = left.has_offset && (right.has_offset || op->kind == kDivide);
      if (right.varies && (left.varies || op->kind == kDivide)) blame(op);
    } else {
      form.has_offset = !is_zero(value);
      if (form.varies) blame(op);
    }
    return form;
  }

  ValueTable<Form> forms_;
};

template <typename Test>
const Op* blame_among(const Op& call, const Test& is_wanted) {
  const Forms forms(call);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!is_wanted(call.inputs[i])) continue;
    const Form form = forms.of(call.blocks[1]->results[i]);
    if (form.nonlinear != nullptr) return form.nonlinear;
    if (form.has_offset) return &call;
  }
  return nullptr;
}

const Op* find_nonlinear_op(const Op& op, const Activity& activity) {
  const auto is_active = [&](const Value* value) { return activity.contains(value); };
  if (std::ranges::none_of(op.outputs, is_active)) return nullptr;
  if (op.kind == kCall && op.blocks.size() > 1) return blame_among(op, is_active);
  for (const Block* block : op.blocks) {
    for (const Op* inner : block->ops) {
      if (const Op* found = find_nonlinear_op(*inner, activity)) return found;
    }
  }
  return nullptr;
}

}  // namespace

bool has_nonlinear_gradient(const Op& op) {
  const auto is_float_value = [](const Value* value) { return is_float(value->type.dtype); };
  return op.kind == kCall && op.blocks.size() > 1 && blame_among(op, is_float_value) != nullptr;
}

const Op* find_nonlinear_gradient(const Activity& activity) {
  for (const Op* op : activity.ops()) {
    if (const Op* found = find_nonlinear_op(*op, activity)) return found;
  }
  return nullptr;
}

}  // namespace refluent::ir
