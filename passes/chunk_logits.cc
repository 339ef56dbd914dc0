#include "passes/chunk_logits.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/emitter.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

constexpr int64_t kLeastLogits = int64_t{1} << 24U;
// Each chunk reads the weights again, and adds to their gradient if they have one.
constexpr int64_t kLeastRows = 512;
constexpr int64_t kMostChunks = 32;

/// What an op on arrays with a row for each logits' row gives.
enum class Gives : uint8_t {
  kNothing,  // It cannot work on some rows alone.
  kLogits,   // Another array as large as they are.
  kTurned,   // The transpose of one.
  kRows,     // A smaller array, with the same rows.
  kTotal,    // A sum over the rows.
};

/// The ops that work on one set of logits. In a chunk, each array with their rows is a matrix.
class Head {
 public:
  Head(ir::Graph& function, const Op& softmax)
      : root_(*function.root()), uses_(root_), emitter_(function, &root_), rows_(softmax.output()->type.shape[0]) {
    is_possible_ = gather_ops(softmax) && join_ops_between();
  }

  bool cut() {
    int64_t chunks = 1;
    while (is_possible_ && chunks < kMostChunks && !sizes().less(rows_, 2 * chunks * kLeastRows)) chunks *= 2;
    if (chunks == 1) return false;
    std::vector<Op*> inside;
    std::vector<Op*> later;
    set_aside(inside, later);
    std::unordered_map<const Value*, Values> parts;
    const int64_t each = sizes().quotient(rows_, chunks);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      first_ = sizes().product(each, chunk);
      count_ = chunk + 1 < chunks ? each : sizes().difference(rows_, first_);
      chunk_.clear();
      for (const Op* op : inside) add_to_chunk(*op, parts[op->output()]);
    }
    ir::Replacements wholes;
    for (const Op* op : inside) {
      const Values& all = parts[op->output()];
      if (all.empty()) continue;
      emitter_.source = op->source;
      Value* whole = all.size() == 1 ? all[0] : emitter_.emit(kConcat, all, {{"axis", 0}});
      whole = emitter_.emit(kAsType, {whole}, {{"dtype", to_string(op->output()->type.dtype)}});
      wholes[op->output()] = emitter_.reshape(whole, op->output()->type.shape);
    }
    root_.ops.insert(root_.ops.end(), later.begin(), later.end());
    ir::replace_uses(root_, wholes);
    return true;
  }

 private:
  ir::Symbols& sizes() const { return emitter_.symbols(); }
  bool has(const Op* op) const { return ops_.contains(op); }
  Gives kind_of(const Value* value) const { return has(value->op) ? ops_.at(value->op) : Gives::kNothing; }

  // How many leading axes count the rows, with at most one more after them. Zero if none do.
  int row_axes(const Shape& shape) const {
    if (shape.size() > 1 && sizes().count({shape.begin(), shape.end() - 1}) == rows_) return std::ssize(shape) - 1;
    return sizes().count(shape) == rows_ ? std::ssize(shape) : 0;
  }

  // Whether an operand is the same for all rows of the result that it broadcasts to.
  bool is_shared(const Value* operand, const Op& op) const {
    const Shape& result = op.output()->type.shape;
    const Shape& shape = operand->type.shape;
    const int64_t columns = std::min(std::ssize(result) - row_axes(result), std::ssize(shape));
    return ir::has_one_element({shape.begin(), shape.end() - columns});
  }

  bool works_by_row(const Op& op) const {
    if (op.outputs.size() != 1 || made_by(op.output(), op.kind) == nullptr) return false;
    const Shape& result = op.output()->type.shape;
    const int axes = row_axes(result);
    if (axes == 0) return false;
    if (op.kind == kReshape) return row_axes(op.inputs[0]->type.shape) > 0;
    if (op.kind == kFused) return op.attributes.has("axis") && op.attributes.integer("axis") == axes;
    const auto fits = [&](const Value* operand) {
      const Shape& shape = operand->type.shape;
      return is_shared(operand, op) ||
             (shape.size() == result.size() && std::equal(shape.begin(), shape.begin() + axes, result.begin()));
    };
    return (ir::is_elementwise(op.kind) || op.kind == kBroadcastTo) && std::ranges::all_of(op.inputs, fits);
  }

  static bool picks_in_rows(const Op& op) {
    return op.attributes.integer("batch") == 1 && op.attributes.integer("axis") == 1 && op.inputs[1]->type.rank() == 1;
  }

  Gives as_maker(const Op& op) const {
    if (op.outputs.size() != 1 || made_by(op.output(), op.kind) == nullptr) return Gives::kNothing;
    const bool is_matrix = op.output()->type.rank() == 2;
    const bool makes = (is_matrix && op.kind == kMatmul) || (is_matrix && op.kind == kScatterAdd && picks_in_rows(op));
    return makes || works_by_row(op) ? Gives::kLogits : Gives::kNothing;
  }

  Gives as_reader(const Op& op, const Value* value) const {
    if (op.outputs.size() != 1 || made_by(op.output(), op.kind) == nullptr) return Gives::kNothing;
    const auto only_if = [](bool holds, Gives gives) { return holds ? gives : Gives::kNothing; };
    const bool is_matrix = value->type.rank() == 2;
    const bool is_first = op.inputs[0] == value;
    if (kind_of(value) == Gives::kTurned) return only_if(op.kind == kMatmul && op.inputs[1] != value, Gives::kTotal);
    if (op.kind == kMatmul)
      return only_if(is_matrix && op.inputs[0] != op.inputs[1], is_first ? Gives::kRows : Gives::kTotal);
    if (op.kind == kPermute) return only_if(is_matrix && op.attributes.integers("axes")[0] == 1, Gives::kTurned);
    if (op.kind == kGather) return only_if(is_matrix && is_first && picks_in_rows(op), Gives::kRows);
    if (!ir::has(op.kind, ir::Trait::kReduction)) return only_if(works_by_row(op), Gives::kLogits);
    const Shape& result = op.output()->type.shape;
    if (sizes().count(result) == rows_ && result.back() == 1) return Gives::kRows;
    const bool keeps_columns = !result.empty() && sizes().count(result) == result.back() && result.back() > 1;
    return only_if(keeps_columns && (op.kind == kSum || op.kind == kReduceTo), Gives::kTotal);
  }

  // Every array as large as the logits must be made and read by ops that can take some rows alone.
  bool gather_ops(const Op& softmax) {
    const int64_t classes = softmax.output()->type.shape[1];
    std::vector<const Op*> pending;
    const auto add = [&](const Op* op, Gives gives) {
      const auto [entry, is_new] = ops_.try_emplace(op, gives);
      if (is_new && (gives == Gives::kLogits || gives == Gives::kTurned)) pending.push_back(op);
      return gives != Gives::kNothing && entry->second == gives;
    };
    add(&softmax, Gives::kLogits);
    while (!pending.empty()) {
      const Op& op = *pending.back();
      pending.pop_back();
      for (const Op* reader : uses_.of(op.output())) {
        if (reader == nullptr || reader->parent != &root_ || !add(reader, as_reader(*reader, op.output())))
          return false;
      }
      if (op.kind == kMatmul || op.kind == kScatterAdd) continue;
      for (const Value* input : op.inputs) {
        if (sizes().count(input->type.shape) != sizes().product(rows_, classes)) continue;
        if (input->op == nullptr || !add(input->op, as_maker(*input->op))) return false;
      }
    }
    return true;
  }

  // The values that the head's ops are computed from.
  std::unordered_set<const Op*> ancestors() const {
    std::unordered_set<const Op*> found;
    for (const Op* op : std::views::reverse(root_.ops)) {
      if (!has(op) && !found.contains(op)) continue;
      for (const Values* values : {&op->inputs, &op->captures}) {
        for (const Value* value : *values) found.insert(value->op);
      }
    }
    return found;
  }

  // What lies on a way out of the head and back, such as a row's total, must work by row too. No sum over rows may.
  bool join_ops_between() {
    const std::unordered_set<const Op*> needed = ancestors();
    const auto is_inside = [&](const Value* value) { return has(value->op); };
    for (const Op* op : root_.ops) {
      if (!has(op) && !needed.contains(op)) continue;
      if (std::ranges::any_of(op->captures, is_inside)) return false;
      if (std::ranges::none_of(op->inputs, is_inside)) continue;
      if (!has(op) && !works_by_row(*op)) return false;
      ops_.try_emplace(op, Gives::kRows);
      for (size_t i = 0; i < op->inputs.size(); ++i) {
        const Gives kind = kind_of(op->inputs[i]);
        if (kind == Gives::kTotal || (kind != Gives::kNothing && !takes_rows(*op, i, kind == Gives::kTurned)))
          return false;
      }
    }
    return true;
  }

  // Whether the operand has the rows along its first axes or, for one that is turned, along its last.
  bool takes_rows(const Op& op, size_t operand, bool is_turned) const {
    if (op.kind != kMatmul) return !is_turned;
    return ops_.at(&op) == Gives::kTotal ? is_turned == (operand == 0) : operand == 0 && !is_turned;
  }

  // Leaves in the root what comes before the head or is needed by it.
  void set_aside(std::vector<Op*>& inside, std::vector<Op*>& later) {
    const std::unordered_set<const Op*> needed = ancestors();
    for (Op* op : std::exchange(root_.ops, {})) {
      (has(op) ? inside : inside.empty() || needed.contains(op) ? root_.ops : later).push_back(op);
    }
  }

  Value* sliced(Value* matrix, int64_t axis) {
    return emitter_.emit(kSlice, {matrix}, {{"axis", axis}, {"step", 1}, {"sizes", ir::Integers{first_, count_}}});
  }

  int64_t columns_of(const Value* value) const {
    const Shape& shape = value->type.shape;
    return row_axes(shape) == std::ssize(shape) ? 1 : shape.back();
  }

  Value* rows_of(Value* value) {
    return has(value->op) ? chunk_.at(value) : sliced(emitter_.reshape(value, {rows_, columns_of(value)}), 0);
  }

  Value* on_chunk(const Op& op) {
    const Values& inputs = op.inputs;
    const bool is_total = ops_.at(&op) == Gives::kTotal;
    const auto as_vector = [&](Value* value) { return emitter_.reshape(rows_of(value), {count_}); };
    switch (op.kind) {
      case kReshape:
        return rows_of(inputs[0]);
      case kPermute:
        return emitter_.transpose(rows_of(inputs[0]));
      case kMatmul:
        if (!is_total) return emitter_.emit(kMatmul, {rows_of(inputs[0]), inputs[1]});
        return emitter_.emit(kMatmul,
                             {has(inputs[0]->op) ? chunk_.at(inputs[0]) : sliced(inputs[0], 1), rows_of(inputs[1])});
      case kGather:
        return emitter_.reshape(emitter_.emit(kGather, {rows_of(inputs[0]), as_vector(inputs[1])}, op.attributes),
                                {count_, 1});
      case kScatterAdd:
        return emitter_.emit(kScatterAdd, {as_vector(inputs[0]), as_vector(inputs[1])}, op.attributes);
      default:
        break;
    }
    if (ir::has(op.kind, ir::Trait::kReduction)) {
      return emitter_.emit(op.kind == kReduceTo ? kSum : op.kind, {rows_of(inputs[0])},
                           {{"axes", ir::Integers{is_total ? 0 : 1}}});
    }
    Values operands;
    for (Value* input : inputs) {
      operands.push_back(is_shared(input, op) ? emitter_.reshape(input, {sizes().count(input->type.shape)})
                                              : rows_of(input));
    }
    if (op.kind == kBroadcastTo) return emitter_.broadcast(operands[0], {count_, columns_of(op.output())});
    ir::Attributes attributes = op.attributes;
    if (op.kind == kFused) attributes.set("axis", 1);
    return emitter_.emit(op.kind, std::move(operands), std::move(attributes));
  }

  // `parts` holds the earlier chunks' results, or their sum, if they are read outside the head.
  void add_to_chunk(const Op& op, Values& parts) {
    emitter_.source = op.source;
    Value* part = chunk_[op.output()] = on_chunk(op);
    if (std::ranges::all_of(uses_.of(op.output()), [&](const Op* reader) { return has(reader); })) return;
    if (ops_.at(&op) == Gives::kTotal) {
      part = emitter_.emit(kAsType, {part}, {{"dtype", to_string(ir::widened(part->type.dtype))}});
      if (!parts.empty()) part = emitter_.emit(kAdd, {std::exchange(parts, {})[0], part});
    }
    // Without the barrier it might wait to fuse with what reads it, and keep this chunk's logits until then.
    parts.push_back(emitter_.emit(kBarrier, {part}, {{"tag", -1}}));
  }

  ir::Block& root_;
  const ir::Uses uses_;
  Emitter emitter_;
  const int64_t rows_;
  std::unordered_map<const Op*, Gives> ops_;
  bool is_possible_ = false;
  // The rows of the chunk that is being built, and its values.
  int64_t first_ = 0, count_ = 0;
  ir::Replacements chunk_;
};

}  // namespace

bool chunk_logits(ir::Graph& function) {
  ir::Symbols& sizes = symbols_of(function);
  std::vector<const Op*> softmaxes;
  std::ranges::copy_if(function.root()->ops, std::back_inserter(softmaxes), [&](const Op* op) {
    const ir::Type& type = op->output()->type;
    return op->kind == kFused && op->attributes.text("name") == "log_softmax" && type.rank() == 2 &&
           !sizes.less(sizes.count(type.shape), kLeastLogits);
  });
  bool changed = false;
  for (const Op* softmax : softmaxes) {
    // An earlier head may have taken it in.
    if (std::ranges::count(function.root()->ops, softmax) > 0) changed |= Head(function, *softmax).cut();
  }
  return changed;
}

}  // namespace refluent::passes
