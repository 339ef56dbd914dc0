#include "lowering/lower.h"

#include <list>
#include <numeric>
#include <optional>
#include <utility>

#include "base/messages.h"
#include "graph/calls.h"
#include "graph/op_table.h"
#include "lowering/layouts.h"
#include "lowering/placement.h"
#include "passes/small_loops.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

// A guard on the largest alone holds for more sizes than one on each.
bool has_large_products(const Schedule& schedule, ir::Symbols& sizes) {
  constexpr int64_t kManyTerms = 200'000;
  ir::Integers terms;
  for (const Task& task : schedule.tasks) {
    if (task.kind != Task::Kind::kOp || !has(task.op->kind, ir::Trait::kBilinear)) continue;
    if (task.op->kind != kMatmul) return true;
    const int64_t depth = task.op->inputs[0]->type.shape.back();
    terms.push_back(sizes.product(sizes.count(task.op->output()->type.shape), depth == 0 ? 1 : depth));
  }
  std::ranges::sort(terms, std::greater(), [&](int64_t count) { return sizes.example(count); });
  return std::ranges::any_of(terms, [&](int64_t count) { return sizes.less(kManyTerms, count); });
}

// What the blocks of one plan share.
struct Lowering {
  PlanBuilder builder;
  // By id: where each value that has been computed lies, and the elements of those that are known already.
  std::vector<View> views;
  std::vector<Constant> known;
  std::unordered_map<const Value*, int> stacks = {};  // Places in the plan's.
};

class BlockLowering {
 public:
  BlockLowering(Lowering& whole, const Schedule& schedule, std::vector<Destination> destinations)
      : whole_(whole),
        builder_(whole.builder),
        sizes_(builder_.sizes()),
        results_(schedule.results),
        destinations_(std::move(destinations)),
        placement_(builder_, schedule, destinations_),
        has_large_products_(has_large_products(schedule, sizes_)) {
    lower(schedule.tasks);
  }

  void lower(const std::vector<Task>& tasks) {
    for (const Task& task : tasks) lower(task);
  }

  void store_result(size_t i) {
    static const auto kResult = std::make_shared<const ir::Source>("a result");
    store(results_[i], destinations_[i], results_[i]->op != nullptr ? results_[i]->op->source : kResult);
  }

  void store_results() {
    for (size_t i = 0; i < results_.size(); ++i) store_result(i);
  }

 private:
  const View& view(const Value* value) {
    View& view = whole_.views[value->id];
    if (!view.valid()) view = builder_.constant(whole_.known[value->id]);
    return view;
  }

  void store(const Value* value, const Destination& place, const std::shared_ptr<const ir::Source>& source) {
    if (!std::exchange(*place.filled, true)) builder_.copy(view(value), place.view, {source});
  }

  void lower(const Task& task) {
    if (task.kind == Task::Kind::kRegion) return lower_group(task.group);
    const Op& op = *task.op;
    if (task.kind == Task::Kind::kKnown) {
      whole_.known[op.output()->id] = evaluate(op);
    } else if (task.kind == Task::Kind::kZeros) {
      for (const Value* output : op.outputs) whole_.views[output->id] = zeros(output->type);
    } else if (op.kind == kCond) {
      lower_cond(task);
    } else if (ir::is_loop(op.kind)) {
      if (!compile_whole(task)) lower_loop(task);
    } else if (is_in_pieces(op)) {
      leave_in_pieces(op);
    } else if (has(op.kind, ir::Trait::kRearrangement) || op.kind == kBarrier) {
      View result = rearrange(op);
      whole_.views[op.output()->id] = std::move(result);
    } else {
      call_kernel(task);
    }
  }

  Constant evaluate(const Op& op) const {
    if (op.kind == kConstant) return {op.attributes.array("value")};
    if (op.kind == kSize) return builder_.formulas().size(op.attributes.integers("sizes")[0], sizes_);
    std::vector<Constant> operands;
    for (const Value* input : op.inputs) operands.push_back(whole_.known[input->id]);
    return builder_.formulas().apply(op, std::move(operands));
  }

  bool is_in_pieces(const Op& op) const {
    if (op.kind == kConcat) return placement_.is_in_pieces(op);
    return !op.inputs.empty() && patchworks_.contains(op.inputs[0]);
  }

  void leave_in_pieces(const Op& op) {
    // Pieces of pieces could multiply without end, and a region tests each at every tile.
    constexpr size_t kMostPatches = 16;
    std::vector<Patchwork> operands;
    for (const Value* input : op.inputs) {
      const auto found = patchworks_.find(input);
      operands.push_back(found != patchworks_.end() ? found->second
                                                    : Patchwork{{Shape(input->type.rank()), view(input)}});
    }
    Patchwork patches = rearranged(op, operands, sizes_);
    const ir::Type& type = op.output()->type;
    View& whole = whole_.views[op.output()->id];
    if (patches.size() == 1) {
      whole = patches[0].view;
    } else if (patches.size() <= kMostPatches) {
      whole = {patches[0].view.buffer,
               patches[0].view.offset,
               {type.dtype, type.shape, strides_of_patchwork(patches, type.shape, sizes_)}};
      patchworks_[op.output()] = std::move(patches);
    } else {
      whole = builder_.temporary(type);
      for (const auto& [start, piece] : patches) {
        View place = whole;
        for (int axis = 0; axis < type.rank(); ++axis)
          place = place.sliced(axis, start[axis], piece.layout.shape[axis], 1, sizes_);
        builder_.copy(piece, place, {op.source});
      }
    }
  }

  void lower_group(const Group& group) {
    const Shape& shape = group.domain->type.shape;
    std::vector<const Constant*> constants;
    constants.reserve(group.immediates.size());
    for (const Value* value : group.immediates) constants.push_back(&whole_.known[value->id]);
    std::vector<const View*> operands;
    operands.reserve(group.inputs.size() + group.outputs.size());
    std::vector<std::pair<int, const Patchwork*>> in_pieces;
    for (const Value* value : group.inputs) {
      if (const auto found = patchworks_.find(value); found != patchworks_.end())
        in_pieces.emplace_back(operands.size(), &found->second);
      operands.push_back(&view(value));
      // It is gathered once, and not at each step.
      if (is_invariant(value, *group.ops[0]) && is_scattered(view(value), sizes_))
        operands.back() = &copied(value, row_major(value->type.shape, sizes_), *group.ops[0]);
    }

    const kernels::Strides strides = preferred_strides(shape, operands, sizes_);
    std::vector<const kernels::Region::Output*> writes;
    writes.reserve(group.outputs.size());
    for (size_t i = 0; i < group.outputs.size(); ++i) {
      const Value* value = group.outputs[i];
      const size_t first = operands.size();
      for (const Destination& place : placement_.of(value)) {
        if (!std::exchange(*place.filled, true)) operands.push_back(&place.view);
      }
      View& home = whole_.views[value->id];
      if (operands.size() > first) {
        home = *operands[first];
      } else {
        home = builder_.temporary(value->type, group.writes[i].reduction == kIdentity ? strides : kernels::Strides());
        operands.push_back(&home);
      }
      writes.resize(operands.size() - group.inputs.size(), &group.writes[i]);
    }
    // An input that has to be copied somewhere is copied while it is in the cache.
    std::list<kernels::Region::Output> copies;
    for (size_t i = 0; i < group.inputs.size(); ++i) {
      const Value* value = group.inputs[i];
      if (value->type.shape != shape || patchworks_.contains(value)) continue;
      for (const Destination& place : placement_.of(value)) {
        if (place.view.buffer == view(value).buffer || std::exchange(*place.filled, true)) continue;
        operands.push_back(&place.view);
        writes.push_back(&copies.emplace_back(static_cast<int>(i)));
      }
    }
    Origin origin{group.ops.back()->source};
    origin.ops.reserve(group.ops.size());
    for (const Op* op : group.ops) origin.ops.push_back(op->kind);
    builder_.append({shape, group.instructions, constants, writes, operands, in_pieces, has_large_products_},
                    std::move(origin));
  }

  View zeros(const ir::Type& type) { return builder_.constant({Array::zeros(type.dtype, {})}).broadcast(type.shape); }

  View rearrange(const Op& op) {
    const ir::Type& type = op.output()->type;
    switch (op.kind) {
      case kBarrier:
        return view(op.inputs[0]);
      case kBroadcastTo:
      case kPermute:
      case kSlice:
      case kReshape:
        if (const auto same_memory = view(op.inputs[0]).through(op, sizes_)) return *same_memory;
        return *copied(op.inputs[0], row_major(op.inputs[0]->type.shape, sizes_), op).reshaped(type.shape, sizes_);
      case kUnslice: {
        const View x = view(op.inputs[0]);
        View whole = builder_.temporary(type);
        builder_.copy(zeros(type), whole, {op.source});
        const int64_t axis = op.attributes.integer("axis");
        const int64_t start = op.attributes.integers("sizes")[0];
        builder_.copy(x, whole.sliced(axis, start, x.layout.shape[axis], op.attributes.integer("step"), sizes_),
                      {op.source});
        return whole;
      }
      case kConcat: {
        for (size_t i = 0; i < op.inputs.size(); ++i) store(op.inputs[i], placement_.pieces(op)[i], op.source);
        const Destination& whole = placement_.of(op.output())[0];
        *whole.filled = true;
        return whole.view;
      }
      default:
        ir::fail_at(op.source, "{} has no lowering", info(op.kind).name);
    }
  }

  bool is_invariant(const Value* value, const Op& user) const {
    return builder_.in_loop() && value->block != user.parent;
  }

  // The value in memory of its own, with the given strides.
  const View& copied(const Value* value, const kernels::Strides& strides, const Op& user) {
    const auto [entry, is_new] = copies_.try_emplace({value, strides});
    if (!is_new) return entry->second;
    const View from = view(value);
    const View& to = entry->second = builder_.temporary(value->type, strides);
    const auto copy = [&] { builder_.copy(from, to, {user.source}); };
    is_invariant(value, user) ? builder_.before_loop(copy) : copy();
    return to;
  }

  // A copy, made before the loop, in which each matrix lies in one piece. It serves the transpose too.
  View gathered_once(const View& matrices, const Op& user) {
    const kernels::Strides& strides = matrices.layout.strides;
    ir::Integers order(strides.size());
    std::iota(order.begin(), order.end(), 0);
    if (sizes_.less(strides.end()[-2], strides.back())) std::swap(order.end()[-2], order.back());
    const View from = matrices.permuted(order);
    auto found = std::ranges::find_if(gathered_, [&](const auto& entry) { return entry.first.same_as(from, sizes_); });
    if (found == gathered_.end()) {
      found = gathered_.emplace(found, from, builder_.temporary({from.layout.dtype, from.layout.shape}));
      builder_.before_loop([&] { builder_.copy(from, found->second, {user.source}); });
    }
    return found->second.permuted(order);
  }

  void call_kernel(const Task& task) {
    const Op& op = *task.op;
    kernels::Request request{.kind = op.kind, .attributes = op.attributes, .source = op.source};
    std::vector<const Destination*> places;
    for (const Value* output : op.outputs) {
      const ir::Type& type = output->type;
      const std::span<const Destination> all = placement_.of(output);
      const Destination* place = places.emplace_back(all.empty() || *all[0].filled ? nullptr : all.data());
      request.outputs.push_back(place != nullptr
                                    ? place->view.layout
                                    : kernels::Layout{type.dtype, type.shape, row_major(type.shape, sizes_)});
    }
    std::vector<View> inputs;
    for (const Value* input : op.inputs) {
      const bool gathers =
          op.kind == kMatmul && is_invariant(input, op) && has_interleaved_matrices(view(input), sizes_);
      request.inputs.push_back(inputs.emplace_back(gathers ? gathered_once(view(input), op) : view(input)).layout);
      request.invariant.push_back(is_invariant(input, op));
    }
    const int place_of_recipe = builder_.compile(request);
    const Recipe& recipe = builder_.recipe(place_of_recipe);
    const bool updates = has(op.kind, ir::Trait::kUpdate);
    std::vector<const View*> operands;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const kernels::Strides strides = recipe.strides_of(i, request.inputs[i], sizes_);
      const bool stays = (updates && i == 0) || inputs[i].has_strides(strides, sizes_);
      operands.push_back(stays ? &inputs[i] : &copied(op.inputs[i], strides, op));
    }
    for (const Value* output : op.outputs) {
      const Destination* place = places[output->index];
      const kernels::Strides strides =
          recipe.strides_of(inputs.size() + output->index, request.outputs[output->index], sizes_);
      View& room = whole_.views[output->id];
      if (task.bases.contains(output->index) && operands[0]->has_strides(strides, sizes_)) {
        room = *operands[0];
      } else if (place != nullptr && place->view.has_strides(strides, sizes_)) {
        *place->filled = true;
        room = place->view;
      } else {
        room = builder_.temporary(output->type, strides);
      }
      operands.push_back(&room);
    }
    if (updates) builder_.copy(*std::exchange(operands[0], operands.back()), *operands.back(), {op.source});
    const std::string_view call = op.kind == kFused ? ir::find_call(op.attributes.text("name"))->name : "";
    builder_.append(place_of_recipe, operands, {op.source, {op.kind}, call}, request.invariant);
  }

  // Dense memory for an output of a loop or a branch: where it is going anyway, if that is dense.
  View room_for(const Value* output) {
    View& room = whole_.views[output->id];
    for (const Destination& place : placement_.of(output)) {
      if (place.view.is_dense(sizes_) && !std::exchange(*place.filled, true)) return room = place.view;
    }
    return room = builder_.temporary(output->type);
  }

  void lower_cond(const Task& task) {
    const Op& op = *task.op;
    std::vector<View> outputs;
    for (const Value* output : op.outputs) {
      const auto base = task.bases.find(output->index);
      outputs.push_back(base == task.bases.end() ? room_for(output) : whole_.views[output->id] = view(base->second));
      builder_.use(outputs.back());
    }
    auto cond = std::make_unique<CondStep>(builder_.use(view(op.inputs[0])));
    for (size_t side = 0; side < 2; ++side) {
      std::vector<Destination> destinations;
      for (const View& output : outputs) destinations.push_back({output});
      builder_.enter(side == 0 ? cond->if_true : cond->if_false, false);
      BlockLowering(whole_, task.blocks[side], std::move(destinations)).store_results();
      builder_.leave();
    }
    builder_.append({.cond = std::move(cond)});
  }

  View cursor(LoopStep& step, const View& all) {
    const kernels::Layout& layout = all.layout;
    View part = builder_.movable({layout.dtype, {layout.shape.begin() + 1, layout.shape.end()}}, all.buffer);
    part.layout.strides.assign(layout.strides.begin() + 1, layout.strides.end());
    step.cursors.push_back({part.buffer, builder_.use(all),
                            sizes_.product(layout.strides[0], static_cast<int64_t>(size_of(layout.dtype)))});
    return part;
  }

  // The one buffer of a carry that stays.
  View home_of_carry(const Task& task, size_t i) {
    const ir::Loop loop(*task.op);
    const View initial = view(loop.initial(i));
    const View& home = whole_.views[loop.last(i)->id] =
        task.bases.contains(i) && initial.is_dense(sizes_) ? initial : builder_.temporary(loop.carry(i)->type);
    builder_.copy(initial, home, {loop.op.source});
    return home;
  }

  // Returns where the body puts the carry's next value.
  View begin_carry(const Task& task, size_t i, LoopStep& step) {
    const ir::Loop loop(*task.op);
    const ir::Type& type = loop.carry(i)->type;
    const View initial = view(loop.initial(i));
    View& current = whole_.views[loop.carry(i)->id];
    if (stays(task, i)) {
      builder_.use(current = home_of_carry(task, i));
      return current;
    }
    // The second half starts on a cache line too.
    const auto in_line = static_cast<int64_t>(64 / size_of(type.dtype));
    const int64_t lines = sizes_.quotient(sizes_.sum(sizes_.count(type.shape), in_line - 1), in_line);
    const int64_t half = sizes_.product(lines, in_line);
    const View both = builder_.temporary({type.dtype, {sizes_.product(2, half)}});
    const View first{both.buffer, 0, {type.dtype, type.shape, strides_of_carry(loop, type.shape, sizes_)}};
    builder_.copy(initial, first, {loop.op.source});
    current = whole_.views[loop.last(i)->id] = {builder_.movable(type, both.buffer).buffer, 0, first.layout};
    View next = {builder_.movable(type, both.buffer).buffer, 0, first.layout};
    step.carries.push_back(
        {current.buffer, next.buffer, builder_.use(both), builder_.use({both.buffer, half, first.layout})});
    return next;
  }

  // Returns where the body puts its step of the stack.
  View begin_stack(const Value* stacked, const ir::Type& each, LoopStep& step) {
    if (stacked->type.is_static()) return cursor(step, room_for(stacked));
    View top = builder_.movable(each);
    step.growing.push_back({top.buffer, add_stack(stacked, each)});
    return top;
  }

  // There is no value for one that only a compiled loop sees.
  int add_stack(const Value* stacked, const ir::Type& each) {
    const auto stack = static_cast<int>(builder_.draft().stacks.size());
    builder_.draft().stacks.push_back({each, -1});
    if (stacked == nullptr) return stack;
    builder_.draft().stacks.back().buffer = (whole_.views[stacked->id] = builder_.movable(stacked->type)).buffer;
    return whole_.stacks[stacked] = stack;
  }

  Array few_known_elements(const Value* value) const {
    constexpr int64_t kFew = 256;
    if (value->op != nullptr && value->op->kind == kBroadcastTo) value = value->op->inputs[0];
    const Array& known = whole_.known[value->id].value;
    // A scalar that follows from a size would need other code for each.
    const bool is_literal = known.valid() && value->op->kind == kConstant;
    return is_literal && known.size() <= kFew ? known : Array();
  }

  // As one kernel of machine code, if it can be.
  bool compile_whole(const Task& task) {
    const ir::Loop loop(*task.op);
    if (builder_.cache().device().native_target().vector_bytes == 0 || !passes::is_small_loop(loop.op, sizes_)) {
      return false;
    }
    LoopRequest request{task};
    std::vector<View> views;
    std::vector<int> stacks;
    const auto add = [&](const Value* value) {
      request.operands.push_back({views.emplace_back(view(value)).layout, few_known_elements(value)});
      if (!value->type.is_static()) stacks.push_back(whole_.stacks.at(value));
    };
    std::ranges::for_each(loop.op.inputs, add);
    // Code that serves every length cannot hold a sequence.
    for (size_t i = 0; i < loop.sequences; ++i) request.operands[loop.carries + i].known = {};
    if (loop.op.kind == kScan && loop.length != ir::kFromOperand)
      request.operands.push_back(
          {views.emplace_back(builder_.constant(builder_.formulas().size(loop.length, sizes_))).layout});
    std::ranges::for_each(loop.op.captures, add);
    const int recipe = builder_.compile(std::move(request));
    const auto* kernel = static_cast<const CompiledLoop*>(builder_.recipe(recipe).kernel()->kernel.get());
    if (kernel == nullptr) return false;

    for (const Value* output : loop.op.outputs) {
      const auto i = static_cast<size_t>(output->index);
      if (output->type.is_static())
        views.push_back(i < loop.carries && stays(task, i) ? home_of_carry(task, i) : room_for(output));
    }
    for (const auto& [each, output] : kernel->stacks)
      stacks.push_back(add_stack(output < 0 ? nullptr : loop.op.outputs[output], each));
    std::vector<const View*> operands;
    for (const View& operand : views) operands.push_back(&operand);
    Step& step = builder_.append(recipe, operands, {loop.op.source});
    step.compiled_loop = kernel;
    step.stacks = std::move(stacks);
    return true;
  }

  void lower_loop(const Task& task) {
    const ir::Loop loop(*task.op);
    auto step = std::make_unique<LoopStep>(LoopMoves{loop.length, loop.reverse, loop.op.kind == kWhile});
    View& index = whole_.views[loop.index()->id];
    if (!builder_.has_stream()) {
      step->index = (index = builder_.movable(loop.index()->type)).buffer;
    } else if (task.reads_index) {
      step->index = builder_.use(index = builder_.temporary(loop.index()->type)).buffer;
    }
    std::vector<Destination> destinations;
    for (size_t i = 0; i < loop.carries; ++i) destinations.push_back({begin_carry(task, i, *step)});
    for (size_t i = 0; i < loop.sequences; ++i) {
      const Value* sequence = loop.sequence(i);
      whole_.views[loop.slice(i)->id] = cursor(*step, view(sequence));
      if (!sequence->type.is_static()) step->stacks_read.push_back(whole_.stacks.at(sequence));
      if (sizes_.less(step->sequence_length, sequence->type.shape[0])) step->sequence_length = sequence->type.shape[0];
    }
    for (size_t i = 0; i < loop.outputs; ++i)
      destinations.push_back({begin_stack(loop.stacked(i), loop.output(i)->type, *step)});

    if (loop.length == ir::kFromOperand) step->length_at = builder_.use(view(loop.op.inputs.back()));
    builder_.enter(step->body, true);
    // Each step stores it, even if no kernel turns out to read it.
    if (step->index >= 0) builder_.use(index);
    BlockLowering(whole_, task.blocks[0], std::move(destinations)).store_results();
    builder_.leave();
    builder_.append({.loop = std::move(step), .source = loop.op.source});
  }

  Lowering& whole_;
  PlanBuilder& builder_;
  ir::Symbols& sizes_;
  const Values& results_;
  const std::vector<Destination> destinations_;
  const Placement placement_;
  const bool has_large_products_;
  std::map<std::pair<const Value*, kernels::Strides>, View> copies_;
  std::vector<std::pair<View, View>> gathered_;
  std::unordered_map<const Value*, Patchwork> patchworks_;
};

}  // namespace

void lower(KernelCache& kernels, const Schedule& schedule, Blueprint& blueprint) {
  Lowering whole{
      {kernels, blueprint}, std::vector<View>(schedule.value_count), std::vector<Constant>(schedule.value_count)};
  Plan& plan = whole.builder.draft();
  for (const Value* argument : schedule.arguments) whole.views[argument->id] = whole.builder.movable(argument->type);
  std::vector<Destination> destinations;
  for (const Value* result : schedule.results) {
    Plan::Result& given = plan.results.emplace_back(result->type);
    View& place = destinations.emplace_back().view;
    if (const auto found = schedule.overwritten.find(destinations.size() - 1); found != schedule.overwritten.end()) {
      place = whole.views[found->second->id];
    } else if (result->type.is_static()) {
      given.buffer = (place = whole.builder.movable(result->type)).buffer;
    }
  }

  BlockLowering root(whole, schedule, std::move(destinations));
  for (size_t i = 0; i < plan.results.size(); ++i) {
    if (plan.results[i].buffer >= 0) root.store_result(i);
    if (!plan.results[i].type.is_static()) plan.results[i].stack = whole.stacks.at(schedule.results[i]);
  }
  whole.builder.enter(plan.commit_steps, false);
  root.lower(schedule.commit);
  whole.builder.leave();
}

Plan lower(KernelCache& kernels, const Schedule& schedule) {
  Blueprint blueprint;
  lower(kernels, schedule, blueprint);
  return blueprint.bind(kernels, {}).value();
}

}  // namespace refluent::execution
