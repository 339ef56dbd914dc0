// The forward sweep. A loop, a branch or a call is built again, with the tangents beside its values, so no step is
// stored.
#include "transforms/tangents.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backward/masks.h"
#include "backward/request.h"
#include "control_flow/block_builder.h"
#include "control_flow/call.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "transforms/linearity.h"

namespace refluent::ir {
namespace {

using enum OpKind;

bool is_at_least_one(const Value* value) {
  while (value->op != nullptr && value->op->kind == kAsType) value = value->op->inputs[0];
  const Array* constant = constant_of(value);
  return constant != nullptr && constant->size() == 1 && constant->item<double>() >= 1;
}

// Whether an op that moves has an infinite slope at a point where programs really go, such as 0.
bool has_singular_slope(const Op& op, const Activity& activity) {
  if (std::ranges::none_of(op.outputs, [&](const Value* output) { return activity.contains(output); })) return false;
  if (op.kind == kCall && op.blocks.size() > 1) return Hazards().of(op, op.inputs[0]) == Hazard::kAnywhere;
  for (const Block* block : op.blocks) {
    if (std::ranges::any_of(block->ops, [&](const Op* inner) { return has_singular_slope(*inner, activity); })) {
      return true;
    }
  }
  constexpr std::array kSingular = {kSqrt, kLog, kLog1p, kAsin, kAcos, kAcosh, kAtanh, kErfInv, kErfcInv, kGammaLn};
  const bool is_root = op.kind == kPow && !is_at_least_one(op.inputs[1]);
  return is_root || std::ranges::count(kSingular, op.kind) > 0;
}

class ForwardSweep {
 public:
  ForwardSweep(const Program& program, const Activity& activity, const Values& targets)
      : program_(program),
        activity_(activity),
        spent_(targets),
        copier_(*Access::graph(program)),
        needs_all_masks_(
            std::ranges::any_of(activity.ops(), [&](const Op* op) { return has_singular_slope(*op, activity); })) {}

  /// An input may lie on a path from another, and then moves with that too.
  void add(const Value* value, const Tangent& tangent) {
    Tangent& total = tangents_[value];
    if (!tangent.present()) return;
    total = total.present() ? Tangent{total.value + tangent.value, mask_union(total.mask, tangent.mask)} : tangent;
  }

  /// The ops of the open blocks stay where they are, so that a later gradient can be taken by any of their values.
  void run() {
    for (const Op* op : activity_.ops()) {
      if (!moves(*op)) continue;
      const Results results = push(*op, *op);
      for (const Value* output : op->outputs) {
        add(output, results.tangents[output->index]);
        if (!results.values.empty()) repeated_[output] = results.values[output->index];
      }
    }
  }

  Variable value_of(Value* target) const {
    const auto found = repeated_.find(target);
    return found != repeated_.end() ? found->second : Access::variable(program_, target);
  }

  Tangent tangent_of(const Value* value) const {
    const auto found = tangents_.find(value);
    if (found == tangents_.end()) return {};
    return {found->second.value, makes_masks_ ? found->second.mask : Variable()};
  }

 private:
  struct Results {
    Variables values;  // Only if the op was built again.
    Tangents tangents;
  };

  static bool is_rebuilt(const Op& op) { return !op.blocks.empty() && (op.kind != kCall || op.blocks.size() == 1); }

  Variable copy_of(Value* value) const { return Access::variable(program_, copier_(value)); }

  // The tangent of each input, if a derivative passes from it.
  Tangents passing(const Op& op) const {
    Tangents tangents;
    if (!op.blocks.empty()) {
      for (const Value* input : op.inputs) tangents.push_back(tangent_of(input));
      return tangents;
    }
    for_each_source(op.output(), [&](const Value* source, Edge edge, const Op& /*op*/) {
      tangents.push_back(is_differentiable(edge) ? tangent_of(source) : Tangent());
    });
    return tangents;
  }

  bool is_active(const Op& op) const {
    return std::ranges::any_of(op.outputs, [&](const Value* output) { return activity_.contains(output); });
  }

  bool moves(const Op& op) const {
    const auto has_tangent = [&](const Value* value) { return tangent_of(value).present(); };
    return is_active(op) && (std::ranges::any_of(passing(op), &Tangent::present) ||
                             (is_rebuilt(op) && std::ranges::any_of(op.captures, has_tangent)));
  }

  Results push(const Op& op, const Op& copy) {
    const Site site(std::make_shared<Source>(caller_->function, caller_->file, caller_->line, op.source));
    if (is_loop(op.kind)) return push_loop(Loop(op));
    if (is_rebuilt(op)) return push_blocks(op);
    std::vector<bool> wanted;
    for (const Value* output : op.outputs) wanted.push_back(activity_.contains(output));
    return {
        {},
        apply_forward_rule({program_, copy, activity_, passing(op), wanted, makes_masks_, needs_all_masks_, spent_})};
  }

  // A stretch of ops comes before all of its tangents. Under vmap the two differ in shape, and so each can be one
  // kernel.
  void repeat(const Block& block) {
    Block* const to = Access::graph(program_)->open.back().block;
    std::vector<std::pair<const Op*, const Op*>> copies;
    const auto push_copies = [&] {
      for (const auto& [op, copy] : std::exchange(copies, {})) {
        if (moves(*op)) keep(*op, push(*op, *copy));
      }
    };
    for (const Op* op : block.ops) {
      if (is_rebuilt(*op) && is_active(*op)) push_copies();
      if (is_rebuilt(*op) && moves(*op)) {
        keep(*op, push(*op, *op));
      } else {
        copies.emplace_back(op, copier_.copy(*op, to));
      }
    }
    push_copies();
  }

  void keep(const Op& op, const Results& results) {
    for (const Value* output : op.outputs) {
      tangents_[output] = results.tangents[output->index];
      if (!results.values.empty()) copier_.map(output, Access::value(results.values[output->index]));
    }
  }

  /// What stands for the tangent of a value where it enters or leaves a block: itself, and perhaps its mask.
  Variables packed(Value* value) const {
    const Tangent tangent = tangent_of(value);
    const Variable like = copy_of(value);
    Variables parts = {tangent.present() ? tangent.value : zeros_like(like)};
    if (!makes_masks_) return parts;
    parts.push_back(
        as_flags(spread_over(tangent.present() ? tangent.mask : scalar(program_, false, DType::kBool), like)));
    return parts;
  }

  static Tangent unpacked(const Variables& parts) { return {parts[0], parts.size() > 1 ? parts[1] : Variable()}; }

  /// The op's own results from `values`, and the tangents of those in `moving` from what follows them.
  void unpack(const Variables& values, size_t first, size_t count, const std::vector<size_t>& moving,
              Results& results) const {
    std::copy_n(values.begin(), count, results.values.begin() + static_cast<ptrdiff_t>(first));
    auto next = values.begin() + static_cast<ptrdiff_t>(count);
    for (const size_t place : moving) {
      const auto end = next + (makes_masks_ ? 2 : 1);
      results.tangents[place] = unpacked({std::exchange(next, end), end});
    }
  }

  Results push_blocks(const Op& op) {
    std::vector<size_t> moving;
    for (const Value* output : op.outputs) {
      if (activity_.contains(output)) moving.push_back(output->index);
    }
    std::vector<bool> is_masked(op.outputs.size());
    const auto build = [&, source = Site::current()](const Block& block) {
      const Site site(source);
      for (const Value* argument : block.arguments) {
        copier_.map(argument, copier_(op.inputs[argument->index]));
        tangents_[argument] = tangent_of(op.inputs[argument->index]);
      }
      repeat(block);
      Variables values;
      for (Value* result : block.results) values.push_back(copy_of(result));
      for (const size_t place : moving) {
        const Tangent tangent = tangent_of(block.results[place]);
        is_masked[place] = is_masked[place] || !tangent.present() || tangent.mask.valid();
        std::ranges::copy(packed(block.results[place]), std::back_inserter(values));
      }
      return values;
    };
    const auto first = [&](const auto&... /*no arguments*/) { return build(*op.blocks[0]); };
    const Variables values = op.kind == kCond ? cond(copy_of(op.inputs[0]), first, [&] { return build(*op.blocks[1]); })
                                              : call(program_, op.attributes.text("name") + "_forward", first, {},
                                                     {.recompute = op.attributes.flag("recompute")});
    Results results{Variables(op.outputs.size()), Tangents(op.outputs.size())};
    unpack(values, 0, op.outputs.size(), moving, results);
    for (const size_t place : moving) {
      if (!is_masked[place]) results.tangents[place].mask = {};
    }
    return results;
  }

  Results push_loop(const Loop& loop) {
    const bool made_masks = std::exchange(makes_masks_, needs_all_masks_);
    std::vector<size_t> carried;
    std::vector<size_t> stacked;
    std::vector<Variables> carries;
    std::vector<Variables> sequences(loop.sequences);
    for (size_t i = 0; i < loop.carries; ++i) {
      if (!activity_.contains(loop.carry(i)) && !activity_.contains(loop.last(i))) continue;
      carried.push_back(i);
      carries.push_back(packed(loop.initial(i)));
    }
    for (size_t i = 0; i < loop.sequences; ++i) {
      if (tangent_of(loop.sequence(i)).present()) sequences[i] = packed(loop.sequence(i));
    }
    const Size length = loop.op.size_operands().empty() ? Size(loop.length) : copy_of(loop.op.size_operands()[0]);

    LoopBuilder builder(program_);
    copier_.map(loop.index(), Access::value(builder.index()));
    for (size_t i = 0; i < loop.carries; ++i) {
      copier_.map(loop.carry(i), Access::value(builder.carry(copy_of(loop.initial(i)))));
    }
    for (size_t i = 0; i < carried.size(); ++i) {
      for (Variable& part : carries[i]) part = builder.carry(part);
      tangents_[loop.carry(carried[i])] = unpacked(carries[i]);
    }
    for (size_t i = 0; i < loop.sequences; ++i) {
      copier_.map(loop.slice(i), Access::value(builder.slice(copy_of(loop.sequence(i)))));
      for (Variable& part : sequences[i]) part = builder.slice(part);
      if (!sequences[i].empty()) tangents_[loop.slice(i)] = unpacked(sequences[i]);
    }
    repeat(loop.body);
    for (size_t i = 0; i < loop.carries; ++i) builder.update(copy_of(loop.carry(i)), copy_of(loop.next(i)));
    for (size_t i = 0; i < carried.size(); ++i) {
      const Variables next = packed(loop.next(carried[i]));
      for (size_t part = 0; part < next.size(); ++part) builder.update(carries[i][part], next[part]);
    }
    for (size_t i = 0; i < loop.outputs; ++i) builder.output(copy_of(loop.output(i)));
    for (size_t i = 0; i < loop.outputs; ++i) {
      if (!activity_.contains(loop.stacked(i))) continue;
      stacked.push_back(loop.carries + i);
      for (const Variable& part : packed(loop.output(i))) builder.output(part);
    }
    const LoopValues values = builder.finish(loop.op.kind, length, loop.op.attributes);

    Results results{Variables(loop.op.outputs.size()), Tangents(loop.op.outputs.size())};
    unpack(values.carries, 0, loop.carries, carried, results);
    unpack(values.outputs, loop.carries, loop.outputs, stacked, results);
    makes_masks_ = made_masks;
    return results;
  }

  const Program& program_;
  const Activity& activity_;
  SpentRules spent_;
  Copier copier_;
  const bool needs_all_masks_;
  bool makes_masks_ = true;
  std::shared_ptr<const Source> caller_ = Site::current();
  // Both by the original value.
  std::unordered_map<const Value*, Tangent> tangents_;
  std::unordered_map<const Value*, Variable> repeated_;
};

}  // namespace

void require_tangents(const Graph& graph, const Values& targets, const Values& inputs, bool allow_unused) {
  require_gradients(graph, targets, inputs, allow_unused);
  if (const Op* op = find_nonlinear_gradient(Activity(graph, targets, inputs))) {
    refuse_gradient(
        fmt::format("a custom gradient on the way has no forward form, because {} is not linear in the gradients "
                    "of its outputs. Use reverse mode: `gradients`, `jacobian`, `grad` or `jacrev`.",
                    describe(*op->source)));
  }
  require_floats(targets);
}

ValuesAndTangents push_forward(const Program& program, const Values& targets, const Values& inputs,
                               const Tangents& tangents) {
  const Activity activity(*Access::graph(program), targets, inputs);
  ForwardSweep sweep(program, activity, targets);
  for (size_t i = 0; i < inputs.size(); ++i) sweep.add(inputs[i], tangents[i]);
  sweep.run();

  ValuesAndTangents pushed;
  Variables marked = {{}};
  for (Value* target : targets) marked.push_back(Access::variable(program, target));
  for (Value* target : targets) {
    const Variable& value = pushed.values.emplace_back(sweep.value_of(target));
    const Tangent tangent = sweep.tangent_of(target);
    marked[0] = tangent.present() ? tangent.value : zeros_like(value);
    if (marked[0].shape() != value.shape()) marked[0] = emit(program, kReshape, {marked[0]}, {}, value.sizes());
    pushed.tangents.push_back(emit(kGradient, marked));
  }
  return pushed;
}

Variables as_one_op(const Program& program, const std::function<Variables()>& function) {
  return call(program, "function", [&](const Variables& /*none*/) { return function(); }, {});
}

}  // namespace refluent::ir
