#include "passes/all_steps.h"
#include "passes/loop_passes.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

class Accumulations {
 public:
  explicit Accumulations(const ScanEdit& edit) : edit_(edit), loop_(edit.op), steps_(edit), uses_(loop_.body) {}

  bool merge() {
    std::vector<Values> terms(loop_.carries);
    for (size_t i = 0; i < loop_.carries; ++i) terms[i] = terms_of(i);
    bool changed = false;
    // Products first: a bias's gradient then finds what it sums stacked already.
    for (const bool products : {true, false}) {
      for (size_t i = 0; i < loop_.carries; ++i) changed |= merge_terms(i, terms[i], products);
    }
    return changed;
  }

 private:
  bool is_private(const Value* value) const { return steps_.varies(value) && uses_.count(value) == 1; }

  // What a step adds to the carry, if that is all that it does with it. A long loop adds float32 terms to a float64
  // one.
  Values terms_of(size_t i) const {
    const Value* carry = loop_.carry(i);
    if (!is_private(carry) || !is_private(loop_.next(i))) return {};
    Values terms;
    for (Values pending = {loop_.next(i)}; !pending.empty();) {
      Value* value = pending.back();
      pending.pop_back();
      if (value->type.shape != carry->type.shape) return {};
      if (is_private(value) && (made_by(value, kAdd) != nullptr || widens(value))) {
        pending.insert(pending.end(), value->op->inputs.begin(), value->op->inputs.end());
      } else {
        terms.push_back(value);
      }
    }
    return std::erase(terms, carry) == 1 ? terms : Values();
  }

  bool merge_terms(size_t i, Values& terms, bool products) {
    const ir::Attributes widened = {{"dtype", to_string(loop_.carry(i)->type.dtype)}};
    Value* merged = nullptr;
    std::erase_if(terms, [&](Value* term) {
      Value* sum = total(term, products);
      if (sum == nullptr) return false;
      sum = edit_.outside.emit(kAsType, {sum}, widened);
      merged = merged == nullptr ? sum : edit_.outside.emit(kAdd, {merged, sum});
      return true;
    });
    if (merged == nullptr) return false;

    Emitter inside(edit_.graph, &loop_.body);
    inside.source = edit_.op.source;
    Value*& next = loop_.body.results[i] = loop_.carry(i);
    for (Value* term : terms) next = inside.emit(kAdd, {next, inside.emit(kAsType, {term}, widened)});
    Value*& last = edit_.after_scan.try_emplace(loop_.last(i), loop_.last(i)).first->second;
    last = edit_.outside.emit(kAdd, {last, merged});
    return true;
  }

  // The sum of a term over all the steps, computed after the loop; or null if it is better left inside.
  Value* total(Value* term, bool products) {
    const Op* op = term->op;
    if (!is_private(term) || op == nullptr || made_by(term, op->kind) == nullptr) return nullptr;
    Emitter& emitter = edit_.outside;
    if (op->kind == kReshape || op->kind == kPermute || op->kind == kSum || op->kind == kNegative) {
      Value* x = op->inputs[0];
      if (Value* inner = total(x, products)) return emitter.emit(op->kind, {inner}, op->attributes);
      if (products || op->kind != kSum || !edit_.editor().is_stacked(x) || !steps_.supports(*op)) return nullptr;
      ir::Integers axes = {0};
      for (const int64_t axis : op->attributes.integers("axes")) axes.push_back(axis + 1);
      return emitter.reshape(emitter.emit(kSum, {steps_.of(x)}, {{"axes", axes}}), term->type.shape);
    }

    const bool scatters_rows = op->kind == kScatterAdd && op->attributes.integer("axis") == 0;
    if (!products || (op->kind != kMatmul && !scatters_rows)) return nullptr;
    if (!scatters_rows && edit_.keeps(*op)) return nullptr;
    ir::Symbols& sizes = edit_.symbols();
    int64_t bytes = 0;
    for (const Value* input : op->inputs) {
      if (input->type.shape.size() == kMaxRank) return nullptr;
      bytes = sizes.sum(bytes, stack_bytes(sizes, input, loop_.length));
    }
    if (sizes.less(budget_, bytes)) return nullptr;
    budget_ = sizes.difference(budget_, bytes);
    Value* a = steps_.of(op->inputs[0]);
    Value* b = steps_.of(op->inputs[1]);
    emitter.source = op->source;
    if (scatters_rows) return emitter.emit(kScatterAdd, {a, b}, op->attributes);
    const int last = a->type.rank() - 1;
    return emitter.emit(kMatmul, {merge_steps_into(emitter, a, last), merge_steps_into(emitter, b, last - 1)});
  }

  const ScanEdit& edit_;
  const ir::Loop loop_;
  AllSteps steps_;
  const ir::Uses uses_;
  int64_t budget_ = kStackBudgetBytes;
};

}  // namespace

bool merge_accumulations(ir::Graph& function, bool compiles_loops) {
  return edit_scans(function, Side::kAfter, compiles_loops,
                    [](const ScanEdit& edit) { return Accumulations(edit).merge(); });
}

}  // namespace refluent::passes
