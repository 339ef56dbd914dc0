#include "passes/repeat_elementwise.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/emitter.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

// Time is counted in costly ops. Within so many, a value is likely to be in a cache still.
constexpr int kSoon = 8;
constexpr int64_t kLeastElements = 1 << 16;
constexpr size_t kMostOps = 24;

bool fuses(const Op* op) { return op != nullptr && has(op->kind, ir::Trait::kElementwise | ir::Trait::kReduction); }

bool is_quick(const Op* op) {
  constexpr std::array kSlow = {kPow, kAtan2, kGammaLn, kPolygamma, kErfInv, kErfcInv, kFoldKey, kThreefry};
  return op != nullptr && ir::is_elementwise(op->kind) && std::ranges::count(kSlow, op->kind) == 0;
}

class Repetition {
 public:
  explicit Repetition(ir::Graph& function)
      : block_(*function.root()), emitter_(function, &block_), notes_(function.values.size()) {
    int time = 0;
    for (const Op* op : block_.ops) {
      for (const Value* output : op->outputs) note(output).born = time;
      time += has(op->kind, ir::Trait::kCostly | ir::Trait::kControlFlow) ? 1 : 0;
    }
    for (const ir::Values* lasting : {&block_.arguments, &block_.results}) {
      for (const Value* value : *lasting) note(value).held = note(value).read = time;
    }
    for (auto op = block_.ops.rbegin(); op != block_.ops.rend(); ++op) note_reads(**op);
  }

  bool run() {
    keep_shared_sources();
    if (!choose()) return false;
    // No op changes until all are copied, since only the old values have notes.
    std::vector<std::pair<Value**, Value*>> changes;
    ir::rewrite(block_, [&](ir::Rewrite& step) {
      for (Value*& input : step.op.inputs) {
        if (note(input).is_dropped && note(step.op.output()).born > note(input).born + kSoon)
          changes.emplace_back(&input, repeated(input, input));
      }
    });
    for (const auto& [operand, copy] : changes) *operand = copy;
    return true;
  }

 private:
  struct Note {
    int born = 0;
    int read = 0;  // For the last time.
    int held = 0;  // The last time that it is read by an op which needs it in memory.
    bool is_dropped = false;
  };

  Note& note(const Value* value) { return notes_[value->id]; }

  void note_reads(const Op& op) {
    const Note& own = note(op.output());
    const int time = has(op.kind, ir::Trait::kView) ? std::max(own.born, own.read) : own.born;
    for (const ir::Values* values : {&op.inputs, &op.captures}) {
      for (const Value* value : *values) {
        note(value).read = std::max(note(value).read, time);
        if (!fuses(&op)) note(value).held = std::max(note(value).held, time);
      }
    }
  }

  bool is_candidate(const Op& op) {
    const Note& own = note(op.output());
    const ir::Type& type = op.output()->type;
    return is_quick(&op) && own.read > own.born + kSoon && own.held <= own.born + kSoon && type.is_static() &&
           !emitter_.symbols().less(emitter_.symbols().count(type.shape), kLeastElements);
  }

  // Whether the operand is there anyway when `wanted` is last read, or is too small to matter.
  bool is_at_hand(const Value* operand, const Value* wanted) {
    if (operand->type.shape != wanted->type.shape || (operand->op != nullptr && operand->op->kind == kBroadcastTo))
      return true;
    return !note(operand).is_dropped && note(operand).read + kSoon >= note(wanted).read;
  }

  // What would have to be kept for the value to be computed again. That is itself, if it takes too many ops.
  std::set<const Value*> missing_for(const Value* wanted) {
    std::set<const Value*> missing;
    std::vector<const Value*> steps = {wanted};
    for (size_t i = 0; i < steps.size(); ++i) {
      if (i == kMostOps) return {wanted};
      for (const Value* operand : steps[i]->op->inputs) {
        if (is_at_hand(operand, wanted) || std::ranges::count(steps, operand) > 0) continue;
        is_quick(operand->op) ? steps.push_back(operand) : void(missing.insert(operand));
      }
    }
    return missing;
  }

  // Keeps a value that no one would read later, if several that would be kept follow from it alone.
  void keep_shared_sources() {
    std::map<const Value*, std::pair<size_t, int>> followers;  // The bytes of an element of each, and their last read.
    for (const Op* op : block_.ops) {
      if (!is_candidate(*op)) continue;
      const std::set<const Value*> missing = missing_for(op->output());
      if (missing.size() != 1) continue;
      auto& [bytes, read] = followers[*missing.begin()];
      bytes += size_of(op->output()->type.dtype);
      read = std::max(read, note(op->output()).read);
    }
    for (const auto& [source, all] : followers) {
      if (all.first > size_of(source->type.dtype)) note(source).read = std::max(note(source).read, all.second);
    }
  }

  bool choose() {
    bool drops = false;
    for (const Op* op : block_.ops) {
      if (is_candidate(*op) && missing_for(op->output()).empty()) drops = note(op->output()).is_dropped = true;
    }
    return drops;
  }

  Value* repeated(Value* value, const Value* wanted) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const bool is_kept = value != wanted && is_at_hand(value, wanted);
    if (is_kept && value->type.shape != wanted->type.shape) return value;
    ir::Values inputs = is_kept ? ir::Values{value} : value->op->inputs;
    for (Value*& input : inputs) input = is_kept ? input : repeated(input, wanted);
    emitter_.source = (is_kept ? wanted : value)->op->source;
    // The barrier keeps the copies from being merged with what they repeat.
    return copies_[value] = is_kept ? emitter_.emit(kBarrier, inputs, {{"tag", -1}})
                                    : emitter_.emit(value->op->kind, inputs, value->op->attributes);
  }

  ir::Block& block_;
  Emitter emitter_;
  std::vector<Note> notes_;
  ir::Replacements copies_;
};

}  // namespace

bool repeat_elementwise(ir::Graph& function) { return Repetition(function).run(); }

}  // namespace refluent::passes
