#include "lowering/lower.h"

#include <utility>

#include "graph/op_table.h"
#include "lowering/fusion.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

// What the blocks of one plan share.
struct Lowering {
  PlanBuilder builder;
  Views views;
  std::vector<int> uses;
  const Values& results;
  bool fuses;
};

class BlockLowering {
 public:
  BlockLowering(Lowering& whole, std::span<Op* const> ops, const Values& results, std::vector<Destination> destinations)
      : whole_(whole),
        builder_(whole.builder),
        results_(results),
        destinations_(std::move(destinations)),
        placement_(builder_, ops, results, destinations_),
        fusion_(builder_, whole.views, whole.uses, placement_, whole.fuses) {
    for (const Op* op : ops) lower(*op);
  }

  Fusion& fusion() { return fusion_; }

  void store_result(size_t i) {
    static const auto kResult = std::make_shared<const ir::Source>("a result");
    store(results_[i], destinations_[i], results_[i]->op != nullptr ? results_[i]->op->source : kResult);
  }

  void store_results() {
    for (size_t i = 0; i < results_.size(); ++i) store_result(i);
  }

 private:
  const View& view(const Value* value) {
    fusion_.finish(value);
    return whole_.views[value->id];
  }

  void store(const Value* value, const Destination& place, const std::shared_ptr<const ir::Source>& source) {
    const View& from = view(value);
    if (!std::exchange(*place.filled, true)) builder_.copy(from, place.view, {source});
  }

  void lower(const Op& op) {
    if (!op.blocks.empty()) {
      for (const Value* input : op.inputs) fusion_.finish(input);
      for (const Value* capture : op.captures) fusion_.finish(capture);
      op.kind == kCond ? lower_cond(op) : lower_loop(ir::Loop(op));
      return;
    }
    const ir::Type& type = op.output()->type;
    const bool is_empty = element_count(type.shape) == 0 && !has(op.kind, ir::Trait::kCanFail);
    const bool sums_nothing = (op.kind == kSum || op.kind == kReduceTo) && element_count(op.inputs[0]->type.shape) == 0;
    if (is_empty || sums_nothing) {
      for (const Value* output : op.outputs) whole_.views[output->id] = zeros(output->type);
    } else if (Fusion::takes(op.kind)) {
      fusion_.add(op);
    } else {
      View result = lower_array_op(op);
      whole_.views[op.output()->id] = std::move(result);
    }
  }

  View zeros(const ir::Type& type) { return builder_.constant(Array::zeros(type.dtype, {})).broadcast(type.shape); }

  View lower_array_op(const Op& op) {
    const ir::Type& type = op.output()->type;
    const ir::Attributes& attributes = op.attributes;
    switch (op.kind) {
      case kConstant:
        return builder_.constant(attributes.array("value"));
      case kBarrier:
        return view(op.inputs[0]);
      case kBroadcastTo:
        return view(op.inputs[0]).broadcast(type.shape);
      case kPermute:
        return view(op.inputs[0]).permuted(attributes.integers("axes"));
      case kSlice:
        return slice(view(op.inputs[0]), op, type.shape);
      case kReshape:
        if (const auto same_memory = view(op.inputs[0]).reshaped(type.shape)) return *same_memory;
        return *copied(op.inputs[0], kernels::dense_strides(op.inputs[0]->type.shape), op).reshaped(type.shape);
      case kUnslice: {
        const View x = view(op.inputs[0]);
        View whole = builder_.temporary(type);
        builder_.copy(zeros(type), whole, {op.source});
        builder_.copy(x, slice(whole, op, x.layout.shape), {op.source});
        return whole;
      }
      case kConcat: {
        for (size_t i = 0; i < op.inputs.size(); ++i) store(op.inputs[i], placement_.pieces(op)[i], op.source);
        const Destination& whole = placement_.of(op.output())[0];
        *whole.filled = true;
        return whole.view;
      }
      default:
        return call_kernel(op);
    }
  }

  static View slice(const View& whole, const Op& op, const Shape& part) {
    const int64_t axis = op.attributes.integer("axis");
    return whole.sliced(axis, op.attributes.integers("sizes")[0], part[axis], op.attributes.integer("step"));
  }

  bool is_invariant(const Value* value, const Op& user) const {
    return builder_.in_loop() && value->block != user.parent;
  }

  // The value in memory of its own, with the given strides.
  View copied(const Value* value, const kernels::Strides& strides, const Op& user) {
    const auto [entry, is_new] = copies_.try_emplace({value, strides});
    if (!is_new) return entry->second;
    const View from = view(value);
    const View& to = entry->second = builder_.temporary(value->type, strides);
    const auto copy = [&] { builder_.copy(from, to, {user.source}); };
    is_invariant(value, user) ? builder_.before_loop(copy) : copy();
    return to;
  }

  View call_kernel(const Op& op) {
    kernels::Request request{.kind = op.kind, .attributes = op.attributes, .source = op.source};
    std::vector<const Destination*> places;
    for (const Value* output : op.outputs) {
      const ir::Type& type = output->type;
      const std::span<const Destination> all = placement_.of(output);
      const Destination* place = places.emplace_back(all.empty() || *all[0].filled ? nullptr : all.data());
      request.outputs.push_back(place != nullptr
                                    ? place->view.layout
                                    : kernels::Layout{type.dtype, type.shape, kernels::dense_strides(type.shape)});
    }
    for (const Value* input : op.inputs) {
      request.inputs.push_back(view(input).layout);
      request.invariant.push_back(is_invariant(input, op));
    }
    kernels::Compiled compiled = builder_.device().compile(request);
    std::vector<View> operands;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const kernels::Layout& given = request.inputs[i];
      const bool fits = kernels::same_addressing(given.shape, given.strides, compiled.input_strides[i]);
      operands.push_back(fits ? view(op.inputs[i]) : copied(op.inputs[i], compiled.input_strides[i], op));
    }
    for (const Value* output : op.outputs) {
      const Destination* place = places[output->index];
      const kernels::Strides& strides = compiled.output_strides[output->index];
      const bool fits =
          place != nullptr && kernels::same_addressing(output->type.shape, place->view.layout.strides, strides);
      if (fits) *place->filled = true;
      operands.push_back(whole_.views[output->id] = fits ? place->view : builder_.temporary(output->type, strides));
    }
    if (has(op.kind, ir::Trait::kUpdate))
      builder_.copy(std::exchange(operands[0], operands.back()), operands.back(), {op.source});
    builder_.append(std::move(compiled), operands, {op.source, {op.kind}}, request.invariant);
    return whole_.views[op.output()->id];
  }

  // Dense memory for an output of a loop or a branch: where it is going anyway, if that is dense.
  View room_for(const Value* output) {
    View& room = whole_.views[output->id];
    for (const Destination& place : placement_.of(output)) {
      if (place.view.is_dense() && !std::exchange(*place.filled, true)) return room = place.view;
    }
    return room = builder_.temporary(output->type);
  }

  void lower_cond(const Op& op) {
    std::vector<View> outputs;
    for (const Value* output : op.outputs) builder_.use(outputs.emplace_back(room_for(output)));
    auto cond = std::make_unique<CondStep>(builder_.use(view(op.inputs[0])));
    for (size_t side = 0; side < 2; ++side) {
      std::vector<Destination> destinations;
      for (const View& output : outputs) destinations.push_back({output});
      builder_.enter(side == 0 ? cond->if_true : cond->if_false, false);
      BlockLowering(whole_, op.blocks[side]->ops, op.blocks[side]->results, std::move(destinations)).store_results();
      builder_.leave();
    }
    builder_.append({.cond = std::move(cond)});
  }

  View cursor(LoopStep& step, const View& all) {
    const kernels::Layout& layout = all.layout;
    View part = builder_.movable({layout.dtype, {layout.shape.begin() + 1, layout.shape.end()}}, all.buffer);
    part.layout.strides.assign(layout.strides.begin() + 1, layout.strides.end());
    step.cursors.push_back(
        {part.buffer, builder_.use(all), layout.strides[0] * static_cast<int64_t>(size_of(layout.dtype))});
    return part;
  }

  void lower_loop(const ir::Loop& loop) {
    Views& views = whole_.views;
    auto step = std::make_unique<LoopStep>(loop.length, loop.reverse, loop.op.kind == kWhile);
    View& index = views[loop.index()->id];
    if (builder_.device().stream() == nullptr) {
      step->index = (index = builder_.movable(loop.index()->type)).buffer;
    } else if (whole_.uses[loop.index()->id] > 0) {
      step->index = builder_.use(index = builder_.temporary(loop.index()->type)).buffer;
    }
    std::vector<Destination> destinations;
    for (size_t i = 0; i < loop.carries; ++i) {
      const ir::Type& type = loop.carry(i)->type;
      const int64_t count = element_count(type.shape);
      // The second half starts on a cache line too.
      const int64_t half = (count + 63) / 64 * 64;
      const View both = builder_.temporary({type.dtype, {2 * half}});
      builder_.copy(view(loop.initial(i)), *both.sliced(0, 0, count).reshaped(type.shape), {loop.op.source});
      const View current = views[loop.carry(i)->id] = views[loop.last(i)->id] = builder_.movable(type, both.buffer);
      const int next = destinations.emplace_back(builder_.movable(type, both.buffer)).view.buffer;
      step->carries.push_back({current.buffer, next, builder_.use(both), builder_.use(both.sliced(0, half, count))});
    }
    for (size_t i = 0; i < loop.sequences; ++i) views[loop.slice(i)->id] = cursor(*step, view(loop.sequence(i)));
    for (size_t i = 0; i < loop.outputs; ++i) {
      if (!step->is_while) {
        destinations.push_back({cursor(*step, room_for(loop.stacked(i)))});
        continue;
      }
      const auto result = std::ranges::find(whole_.results, loop.stacked(i)) - whole_.results.begin();
      const int buffer = destinations.emplace_back(builder_.movable(loop.output(i)->type)).view.buffer;
      step->growing.push_back({buffer, static_cast<size_t>(result)});
    }

    builder_.enter(step->body, true);
    // Each step stores it, even if no kernel turns out to read it.
    if (step->index >= 0) builder_.use(index);
    BlockLowering(whole_, loop.body.ops, loop.body.results, std::move(destinations)).store_results();
    builder_.leave();
    builder_.append({.loop = std::move(step)});
  }

  Lowering& whole_;
  PlanBuilder& builder_;
  const Values& results_;
  const std::vector<Destination> destinations_;
  const Placement placement_;
  Fusion fusion_;
  std::map<std::pair<const Value*, kernels::Strides>, View> copies_;
};

std::vector<int> count_uses(const passes::Fragment& fragment) {
  std::vector<int> uses(fragment.graph->values.size());
  const auto count = [&](const Op& op) {
    for (const Value* input : op.inputs) ++uses[input->id];
    for (const ir::Block* block : op.blocks) {
      for (const Value* result : block->results) ++uses[result->id];
    }
  };
  for (const Value* result : fragment.results) ++uses[result->id];
  for (const Op* op : fragment.ops) {
    count(*op);
    for (const ir::Block* block : op->blocks) ir::walk(*block, count);
  }
  return uses;
}

}  // namespace

bool is_plannable(const Op& op, bool may_grow) {
  const auto is_static = [](const Value* value) { return value->type.is_static(); };
  const auto has_static_contents = [&](const ir::Block* block) {
    return std::ranges::all_of(block->results, is_static) &&
           std::ranges::all_of(block->ops, [](const Op* inner) { return is_plannable(*inner); });
  };
  return op.size_operands().empty() && std::ranges::all_of(op.inputs, is_static) &&
         std::ranges::all_of(op.blocks, has_static_contents) &&
         ((may_grow && op.kind == kWhile) || std::ranges::all_of(op.outputs, is_static));
}

Plan lower(kernels::Device& device, bool fuses, const passes::Fragment& fragment, const Overwrites& overwrites) {
  Plan plan;
  Lowering whole{{device, plan}, Views(fragment.graph->values.size()), count_uses(fragment), fragment.results, fuses};
  for (const Value* argument : fragment.arguments) whole.views[argument->id] = whole.builder.movable(argument->type);
  std::vector<Destination> destinations;
  for (const Value* result : fragment.results) {
    const View view = result->type.is_static() ? whole.builder.movable(result->type) : View();
    plan.results.push_back({result->type, destinations.emplace_back(view).view.buffer});
  }
  BlockLowering root(whole, fragment.ops, fragment.results, destinations);

  std::unordered_map<const Value*, int> times_returned;
  for (const Value* result : fragment.results) ++times_returned[result];
  std::unordered_map<const Value*, View> candidates;
  for (const auto& [place, argument] : overwrites) {
    const Value* result = fragment.results[place];
    if (times_returned[result] == 1 && result->type == argument->type) candidates[result] = whole.views[argument->id];
  }
  // A value that goes over an argument is struck from the results that a run gives.
  for (const Value* value : root.fusion().finish_all_but(candidates)) times_returned[value] = 0;
  for (size_t i = 0; i < plan.results.size(); ++i) {
    if (times_returned[fragment.results[i]] == 0) plan.results[i].buffer = -1;
    if (plan.results[i].buffer >= 0) root.store_result(i);
  }
  whole.builder.enter(plan.commit_steps, false);
  root.fusion().finish_in_place(candidates);
  whole.builder.leave();
  whole.builder.finish();
  return plan;
}

}  // namespace refluent::execution
