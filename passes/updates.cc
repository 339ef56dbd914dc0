#include "passes/updates.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/picked_rows.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

int64_t axis_of(const Op& update) { return update.kind == kSetAt ? 0 : update.attributes.integer("axis"); }

// A scatter into zeros, with ops after it that turn a zero into a zero.
struct Sparse {
  std::vector<const Op*> scatters;  // Added together.
  std::vector<const Op*> scalings;  // The last first.
};

// Whether the value has passed `check(x, abs(x) < bound)`.
bool is_checked_finite(const Value* value) {
  const Op* check = made_by(value, kCheck);
  const Op* comparison = check != nullptr ? made_by(check->inputs[1], kLess) : nullptr;
  const Op* magnitude = comparison != nullptr ? made_by(comparison->inputs[0], kAbs) : nullptr;
  return magnitude != nullptr && magnitude->inputs[0] == check->inputs[0];
}

// A factor that leaves a zero a zero.
bool is_rate(const Value* value) {
  const std::optional<double> number = number_in(value);
  return value->type.rank() == 0 && (number ? std::isfinite(*number) && *number > 0 : is_checked_finite(value));
}

bool list_scatters(const Value* value, const Shape& shape, std::vector<const Op*>& scatters) {
  constexpr size_t kMaxScatters = 16;
  for (; made_by(value, kAdd) != nullptr && scatters.size() < kMaxScatters; value = value->op->inputs[0]) {
    scatters.push_back(made_by(value->op->inputs[1], kScatterAdd));
    if (scatters.back() == nullptr) return false;
  }
  scatters.push_back(made_by(value, kScatterAdd));
  const auto joins = [&](const Op* scatter) {
    return scatter != nullptr && scatter->output()->type.shape == shape &&
           (scatters.size() == 1 || scatter->attributes.integer("axis") == 0);
  };
  return std::ranges::all_of(scatters, joins);
}

std::optional<Sparse> as_sparse(const Value* value, const Shape& shape, ir::Symbols& symbols) {
  Sparse sparse;
  constexpr size_t kMaxScalings = 3;
  while (value->op != nullptr && sparse.scalings.size() < kMaxScalings) {
    const Op& op = *value->op;
    const bool scales = op.kind == kMultiply && is_rate(op.inputs[0]) != is_rate(op.inputs[1]);
    if (!scales && !widens(value)) break;
    sparse.scalings.push_back(&op);
    value = op.inputs[scales && is_rate(op.inputs[0]) ? 1 : 0];
  }
  if (!list_scatters(value, shape, sparse.scatters)) return std::nullopt;
  return picks_few(sparse.scatters, symbols) ? std::optional(std::move(sparse)) : std::nullopt;
}

Value* add_at(Emitter& emitter, Value* base, const Sparse& sparse, bool subtracts) {
  const Op& first = *sparse.scatters[0];
  Value* updates = first.inputs[0];
  Value* indices = first.inputs[1];
  if (sparse.scatters.size() > 1) {
    ir::Values rows;
    ir::Values places;
    for (const Op* scatter : sparse.scatters) {
      Shape shape = base->type.shape;
      shape[0] = emitter.symbols().count(scatter->inputs[1]->type.shape);
      rows.push_back(emitter.reshape(scatter->inputs[0], shape));
      places.push_back(emitter.reshape(scatter->inputs[1], {shape[0]}));
    }
    updates = emitter.emit(kConcat, rows, {{"axis", 0}});
    indices = emitter.emit(kConcat, places, {{"axis", 0}});
  }
  for (const Op* scaling : std::views::reverse(sparse.scalings)) {
    ir::Values inputs = scaling->inputs;
    inputs[inputs.size() == 2 && is_rate(inputs[0]) ? 1 : 0] = updates;
    updates = emitter.emit(scaling->kind, inputs, scaling->attributes);
  }
  if (subtracts) updates = emitter.emit(kNegative, {updates});
  // An index that is out of range is the fault of the call that gave it.
  emitter.source = first.source;
  return emitter.emit(kAddAt, {base, updates, indices},
                      {{"axis", first.attributes.integer("axis")}, {"batch", first.attributes.integer("batch")}});
}

Value* as_update(Emitter& emitter, const Op& op) {
  const bool adds = op.kind == kAdd && ignores_signed_zeros(op);
  if ((!adds && op.kind != kSubtract) || made_by(op.output(), op.kind) == nullptr) return nullptr;
  const ir::Type& type = op.output()->type;
  for (size_t side = 0; side < (adds ? 2 : 1); ++side) {
    if (op.inputs[side]->type != type) continue;
    if (const std::optional<Sparse> sparse = as_sparse(op.inputs[1 - side], type.shape, emitter.symbols())) {
      return add_at(emitter, op.inputs[side], *sparse, !adds);
    }
  }
  return nullptr;
}

// Where the update is of an argument, a copy of it whose indices have been checked. Otherwise the update itself.
Value* checked(Emitter& emitter, Value* result) {
  if (made_by(result, kAddAt) == nullptr && made_by(result, kSetAt) == nullptr) return result;
  const Op& op = *result->op;
  const Value* base = behind_reshapes(op.inputs[0]);
  if (base->op != nullptr || op.parent->parent != nullptr || has_checked_indices(op)) return result;
  Value* indices = emitter.emit(kWrapIndex, {op.inputs[2], emitter.size(result->type.shape[axis_of(op)])});
  return emitter.emit(op.kind, {op.inputs[0], op.inputs[1], indices}, op.attributes);
}

// Lets later ops read what `replace` gives in place of an op's one result, unless that is null.
template <typename Replace>
bool replace_results(ir::Block& block, Emitter& emitter, const Replace& replace) {
  bool changed = false;
  ir::rewrite(block, [&](ir::Rewrite& step) {
    emitter.source = step.op.source;
    Value* other = step.op.outputs.size() == 1 ? replace(step.op) : nullptr;
    if (other == nullptr || other == step.op.output()) return;
    step.later[step.op.output()] = other;
    changed = true;
  });
  return changed;
}

bool update_sparsely(ir::Graph& function, ir::Block& block) {
  bool changed = false;
  for (const Op* op : block.ops) {
    for (ir::Block* inner : op->blocks) changed |= update_sparsely(function, *inner);
  }
  // First, since a sum of scatters is no longer known to be sparse once it has become a kAddAt.
  Emitter of_rows(function, &block);
  PickedRows rows(of_rows);
  changed |= replace_results(block, of_rows, [&](const Op& op) { return rows.visit(op); });
  Emitter emitter(function, &block);
  changed |= replace_results(block, emitter, [&](const Op& op) {
    Value* update = as_update(emitter, op);
    return checked(emitter, update != nullptr ? update : op.output());
  });
  return changed;
}

}  // namespace

Value* at_run_time_offset(Emitter& emitter, const Op& op, const ir::Type& type) {
  Value* x = op.inputs[0];
  if (!type.is_static() || !x->type.is_static()) return nullptr;
  const int64_t axis = op.attributes.integer("axis");
  const int64_t count = (op.kind == kSlice ? type : x->type).shape[axis];
  if (count == 0) return emitter.zeros(type);
  Value* offsets = emitter.emit(kIota, {}, {{"sizes", ir::Integers{count}}});
  offsets = emitter.emit(kMultiply, {offsets, emitter.constant(Array::scalar(op.attributes.integer("step")))});
  Value* indices = emitter.emit(kAdd, {offsets, op.inputs[1]});
  ir::Attributes attributes = {{"axis", axis}, {"batch", 0}};
  if (op.kind == kUnslice) attributes.set("sizes", ir::Integers{type.shape[axis]});
  return emitter.emit(op.kind == kSlice ? kGather : kScatterAdd, {x, indices}, std::move(attributes));
}

bool sparse_updates(ir::Graph& function) { return update_sparsely(function, *function.root()); }

bool has_checked_indices(const Op& update) {
  const int64_t size = update.inputs[0]->type.shape[axis_of(update)];
  const Value* indices = behind_reshapes(update.inputs[2]);
  if (const Array* known = constant_of(indices)) {
    return size > 0 &&
           std::ranges::all_of(known->values<int64_t>(), [&](int64_t index) { return index >= -size && index < size; });
  }
  const Array* bound = made_by(indices, kWrapIndex) != nullptr ? constant_of(indices->op->inputs[1]) : nullptr;
  return bound != nullptr && bound->item<int64_t>() <= size;
}

const Value* behind_reshapes(const Value* value) {
  while (value->op != nullptr && value->op->kind == kReshape) value = value->op->inputs[0];
  return value;
}

}  // namespace refluent::passes
