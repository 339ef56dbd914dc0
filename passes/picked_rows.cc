#include "passes/picked_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "graph/op_table.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

constexpr size_t kMostScatters = 16;

bool reduces_within_rows(const Op& op) {
  return (op.kind == kSum || op.kind == kMax) && std::ranges::count(op.attributes.integers("axes"), 0) == 0;
}

// Values at the picked rows, in ascending order. A row that is picked several times is there as often, each time with
// all of its updates added up, so that the sizes do not depend on the indices.
class Rows {
 public:
  Rows(Emitter& emitter, std::span<const Op* const> scatters) : emitter_(emitter), scatters_(scatters) {
    for (const Op* scatter : scatters) picks_.push_back(picks_of(*scatter));
    places_ =
        emitter.emit_all(kSort, {emitter.emit(kConcat, picks_, {{"axis", 0}})}, {{"axis", 0}, {"descending", 0}})[0];
  }

  Value* places() const { return places_; }

  // `rank` is that of the op which reads the value, and to which it is broadcast.
  Value* of(Value* value, int rank, int depth = 0) {
    if (value->type.rank() < rank || value->type.shape[0] == 1) return value;
    if (const auto found = rows_.find(value); found != rows_.end()) return found->second;
    Value* const rows = compute(value, depth);
    return rows_[value] = rows;
  }

  // With zeros in place of a row's repetitions.
  Value* once_each(Value* value) {
    Shape column(value->type.rank(), 1);
    column[0] = count();
    Value* const positions = emitter_.emit(kIota, {}, {{"sizes", ir::Integers{count()}}});
    Value* const is_first = emitter_.reshape(emitter_.emit(kEqual, {first_of(places_), positions}), column);
    return emitter_.emit(kWhere, {is_first, of(value, value->type.rank()), emitter_.number(0, value->type.dtype)});
  }

 private:
  int64_t count() const { return places_->type.shape[0]; }

  // An index that is out of range is the fault of the call that gave it.
  Value* picks_of(const Op& scatter) {
    const auto source = std::exchange(emitter_.source, scatter.source);
    Value* const flat = emitter_.reshape(scatter.inputs[1], {emitter_.symbols().count(scatter.inputs[1]->type.shape)});
    Value* const picks = emitter_.emit(kWrapIndex, {flat, emitter_.size(scatter.output()->type.shape[0])});
    emitter_.source = source;
    return picks;
  }

  Value* first_of(Value* picks) { return emitter_.emit(kSearchSorted, {places_, picks}, {{"right", 0}}); }
  Value* gather(Value* x, Value* indices) { return emitter_.emit(kGather, {x, indices}, {{"axis", 0}, {"batch", 0}}); }

  Value* compute(Value* value, int depth) {
    constexpr int kDeepest = 64;
    const Op* op = value->op;
    if (const auto scatter = std::ranges::find(scatters_, op); scatter != scatters_.end()) {
      Value* const picks = picks_[scatter - scatters_.begin()];
      Shape shape = value->type.shape;
      shape[0] = picks->type.shape[0];
      Value* const totals = emitter_.emit(kScatterAdd, {emitter_.reshape(op->inputs[0], shape), first_of(picks)},
                                          {{"axis", 0}, {"batch", 0}, {"sizes", ir::Integers{count()}}});
      return gather(totals, first_of(places_));
    }
    if (op == nullptr || made_by(value, op->kind) == nullptr || depth == kDeepest ||
        !(ir::is_elementwise(op->kind) || reduces_within_rows(*op))) {
      return gather(value, places_);
    }
    ir::Values inputs;
    for (Value* input : op->inputs) inputs.push_back(of(input, value->type.rank(), depth + 1));
    return emitter_.emit(op->kind, inputs, op->attributes);
  }

  Emitter& emitter_;
  std::span<const Op* const> scatters_;
  ir::Values picks_;  // By scatter.
  Value* places_;
  std::unordered_map<const Value*, Value*> rows_;
};

}  // namespace

bool picks_few(std::span<const Op* const> scatters, ir::Symbols& symbols) {
  constexpr int64_t kSparseness = 4;
  int64_t picked = 0;
  for (const Op* scatter : scatters) picked = symbols.sum(picked, symbols.count(scatter->inputs[0]->type.shape));
  return !symbols.less(symbols.count(scatters[0]->output()->type.shape), symbols.product(picked, kSparseness));
}

const PickedRows::Scatters* PickedRows::scatters_of(const Value* operand, const Op& op) const {
  const auto found = sparse_.find(operand);
  return found != sparse_.end() && operand->type.rank() == op.output()->type.rank() ? &found->second : nullptr;
}

std::optional<PickedRows::Scatters> PickedRows::nonzero_rows(const Op& op) const {
  if (op.kind == kScatterAdd) {
    const bool picks_rows = op.attributes.integer("axis") == 0 && op.output()->type.shape[0] != 1 &&
                            !ir::has_no_elements(op.inputs[0]->type.shape);
    return picks_rows ? std::optional(Scatters{&op}) : std::nullopt;
  }
  constexpr std::array kZeroFromZeros = {kNegative, kAbs, kAsType, kAdd, kSubtract, kMultiply, kNotEqual, kWhere};
  if (std::ranges::count(kZeroFromZeros, op.kind) == 0 && !reduces_within_rows(op)) return std::nullopt;
  Scatters all;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (op.kind == kWhere && i == 1) continue;
    if (const Scatters* own = scatters_of(op.inputs[i], op)) {
      std::ranges::copy_if(*own, std::back_inserter(all),
                           [&](const Op* one) { return std::ranges::count(all, one) == 0; });
    } else if (const auto number = number_in(op.inputs[i]);
               !number || !std::isfinite(*number) || (*number != 0 && op.kind != kMultiply)) {
      return std::nullopt;
    }
  }
  return all.empty() || all.size() > kMostScatters ? std::nullopt : std::optional(std::move(all));
}

Value* PickedRows::visit(const Op& op) {
  if ((sparse_.empty() && op.kind != kScatterAdd) || made_by(op.output(), op.kind) == nullptr) return nullptr;
  if (std::optional<Scatters> scatters = nonzero_rows(op)) {
    sparse_[op.output()] = *std::move(scatters);
    return nullptr;
  }
  const bool selects = op.kind == kWhere && op.inputs[2]->type == op.output()->type;
  const Scatters* scatters = selects || op.kind == kSum ? scatters_of(op.inputs[0], op) : nullptr;
  if (scatters == nullptr || !picks_few(*scatters, emitter_.symbols())) return nullptr;
  Rows rows(emitter_, *scatters);
  if (!selects) return emitter_.emit(kSum, {rows.once_each(op.inputs[0])}, op.attributes);
  return emitter_.emit(kSetAt, {op.inputs[2], rows.of(op.output(), op.output()->type.rank()), rows.places()});
}

}  // namespace refluent::passes
