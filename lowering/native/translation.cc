#include "lowering/native/translation.h"

#include <cmath>
#include <unordered_map>

#include "graph/op_table.h"
#include "kernels/native/order.h"
#include "kernels/reference/reference.h"
#include "lowering/plan.h"

namespace refluent::execution {
namespace {

using ir::Op;
using native::Address;
using native::Invocation;
using native::Relation;
using native::Value;
using native::Values;
using enum ir::OpKind;

LoopHost& host_of(const Invocation& run) { return *static_cast<LoopHost*>(run.host); }

template <typename T>
T& in_frame(const Invocation& run, int64_t offset) {
  return *reinterpret_cast<T*>(run.frame + offset);
}

kernels::Layout dense_layout(const ir::Type& type) {
  return {type.dtype, type.shape, kernels::dense_strides(type.shape)};
}

class Translation {
 public:
  Translation(KernelCache& kernels, const LoopRequest& request, int64_t most_scalars, size_t most_nodes)
      : kernels_(kernels),
        builder_(kernels.device().native_target()),
        unroller_(builder_, most_scalars, most_nodes),
        outermost_(*request.task.op) {
    builder_.poll_with({[](const Invocation& run, int64_t, int64_t) { host_of(run).poll(); }});
    lay_to(outermost_);
    builder_.store(builder_.word(1), counter_of(0));
    Tensors inputs;
    for (const LoopOperand& operand : request.operands) inputs.push_back(given(operand));
    for (size_t i = outermost_.captures.size(); i-- > 0; inputs.pop_back())
      tensors_[outermost_.captures[i]] = inputs.back();
    const auto is_double = [](const ir::Value* value) { return value->type.dtype == DType::kFloat64; };
    mask_bytes_ = std::ranges::any_of(outermost_.inputs, is_double) ? 8 : 4;
    for (const ir::Value* output : outermost_.outputs) {
      if (!output->type.is_static()) continue;
      outputs_[output] = Unroller::in_memory(next_pointer(), dense_layout(output->type), false);
    }
    const ir::Loop loop(outermost_);
    for (size_t i = 0; i < loop.carries; ++i) {
      if (stays(request.task, i)) inputs[i] = outputs_.at(loop.last(i));
    }
    translate_loop(request.task, inputs);
    for (size_t i = 0; i < loop.carries; ++i) settle(tensors_.at(loop.last(i)), outputs_.at(loop.last(i)));
  }

  Translated finish() && {
    const native::Target target = builder_.target();
    Translated done{std::move(builder_).finish(), std::move(loop_), 0, unroller_.least_packed()};
    put_in_order(done.routine, target);
    charge(done, 0, counters_.at(0), 1);
    return done;
  }

 private:
  /// A stack whose length only the run tells. The frame holds its `LoopHost::Room`.
  struct Growing {
    int stack;
    Address room;
  };

  /// Lays a block's cycles to its lines. It runs `times` for each count of the counter.
  void charge(Translated& done, int number, const Address& counter, double times) const {
    // How many steps a loop is taken to have.
    constexpr double kSteps = 32;
    const native::Routine& routine = done.routine;
    const native::Block& block = routine.blocks[number];
    const double cycles = static_cast<double>(block.cycles) * times;
    done.cycles += cycles * std::pow(kSteps, block.loops - (counters_.contains(number) ? 0 : 1));
    std::map<int, double> by_line;
    double total = 0;
    for (const int each : block.order) {
      const native::Node& node = routine.nodes[each];
      by_line[node.origin] += cycles_of(routine, node);
      total += cycles_of(routine, node);
      if (node.operation != native::Operation::kLoop && node.operation != native::Operation::kBranch) continue;
      const native::Block& first = routine.blocks[node.immediate];
      for (const int inner : {static_cast<int>(node.immediate), first.alternative}) {
        if (counters_.contains(inner)) charge(done, inner, counters_.at(inner), 1);
      }
      if (counters_.contains(static_cast<int>(node.immediate))) continue;
      // An op's own loop, whose limit and stride are constants.
      const auto constant = [&](int word) { return static_cast<double>(routine.nodes[word].immediate); };
      const double steps = constant(node.operands[0]) / constant(routine.nodes[first.results[0]].operands[1]);
      charge(done, static_cast<int>(node.immediate), counter, steps);
    }
    for (const auto& [line, share] : by_line) {
      if (share > 0) done.loop->lines[line].costs.emplace_back(counter.bytes, cycles * share / total);
    }
  }

  Value next_pointer() { return builder_.pointer(static_cast<int64_t>(loop_->operands++)); }

  Tensor given(const LoopOperand& operand) {
    Tensor tensor = Unroller::in_memory(next_pointer(), operand.layout, true);
    if (operand.known.valid()) return known(operand.known, operand.layout.shape);
    if (std::ranges::count(operand.layout.shape, kUnknown) == 0) return tensor;
    const Address steps = builder_.allocate(8);
    builder_.call({[stack = stacks_++, offset = steps.bytes](const Invocation& run, int64_t, int64_t) {
      in_frame<int64_t>(run, offset) = host_of(run).steps_in(stack);
    }});
    tensor.steps = builder_.load({}, steps);
    return tensor;
  }

  Tensor known(const Array& array, const Shape& shape) {
    constexpr int64_t kFewElements = 1024;
    const Array& kept = loop_->constants.emplace_back(array);
    Tensor tensor = Unroller::in_memory(builder_.word(reinterpret_cast<int64_t>(kept.bytes())),
                                        dense_layout(ir::type_of(kept)), true);
    if (kept.size() <= kFewElements) tensor.lanes = Unroller::tensor(unroller_.constant(kept), kept.shape()).lanes;
    return tensor.with(tensor.view.broadcast(shape));
  }

  void lay_to(const Op& op) {
    const auto [entry, is_new] = lines_.try_emplace(op.source.get(), loop_->lines.size());
    if (is_new) loop_->lines.push_back({op.source});
    std::vector<ir::OpKind>& kinds = loop_->lines[builder_.origin = entry->second].ops;
    if (!has(op.kind, ir::Trait::kView) && std::ranges::count(kinds, op.kind) == 0) kinds.push_back(op.kind);
  }

  Address counter_of(int block) {
    const Address counter = counters_[block] = builder_.allocate(8);
    builder_.at_start([&] { builder_.store(builder_.word(0), counter); });
    return counter;
  }

  void count(const Address& counter, Value runs) { builder_.store(builder_.load({}, counter) + runs, counter); }

  Tensors tensors_of(const ir::Values& values) const {
    Tensors tensors;
    tensors.reserve(values.size());
    for (const ir::Value* value : values) tensors.push_back(tensors_.at(value));
    return tensors;
  }

  Value word_of(const Tensor& scalar) { return unroller_.word(scalar.dtype(), unroller_.elements(scalar).lanes[0]); }

  Tensor scalar_of(Value word, DType dtype) {
    return Unroller::tensor({dtype, {{builder_.convert(word, native::Element::kInt64).node}}}, {});
  }

  /// Puts a value in `home`, unless it is there.
  void settle(const Tensor& value, const Tensor& home) {
    if (value.base.node != home.base.node || !value.view.same_as(home.view, ir::or_numbers(nullptr)))
      unroller_.store(unroller_.elements(value), home);
  }

  /// Dense memory that holds the value and may be written: its own, if `is_last_use`.
  Tensor writable(const Tensor& value, bool is_last_use) {
    if (is_last_use && value.in_memory() && !value.is_fixed && value.view.is_dense(ir::or_numbers(nullptr)))
      return value;
    Tensor copy = unroller_.local({value.dtype(), value.shape()});
    settle(value, copy);
    return copy;
  }

  void translate(const Schedule& block) {
    for (const Task& task : block.tasks) {
      if (task.kind != Task::Kind::kRegion) translate(task, *task.op);
      for (const Op* op : task.group.ops) translate(task, *op);
    }
  }

  void translate(const Task& task, const Op& op) {
    if (op.kind == kConstant || op.kind == kSize) {
      const ir::Attributes& given = op.attributes;
      const Array array = op.kind == kSize ? Array::scalar(given.integers("sizes")[0]) : given.array("value");
      tensors_[op.output()] = known(array, array.shape());
      return;
    }
    if (task.kind == Task::Kind::kZeros) {
      for (const ir::Value* output : op.outputs)
        tensors_[output] = known(Array::zeros(output->type.dtype, {}), output->type.shape);
      return;
    }
    lay_to(op);
    Tensors operands = tensors_of(op.inputs);
    if (ir::is_loop(op.kind)) return translate_loop(task, operands);
    if (op.kind == kCond) return translate_cond(task, word_of(operands[0]));
    if (has(op.kind, ir::Trait::kUpdate)) operands[0] = writable(operands[0], task.bases.contains(0));
    Tensors results = unroll({unroller_, kernels_, op, operands});
    for (const ir::Value* output : op.outputs) tensors_[output] = std::move(results[output->index]);
  }

  void translate_cond(const Task& task, Value flag) {
    const Op& op = *task.op;
    // A copy is made only on this path, so what comes after the branch must not see it.
    std::map<const ir::Value*, Tensor> originals;
    for (const auto& [place, base] : task.bases) {
      const Tensor& original = originals[base] = tensors_.at(base);
      tensors_[op.outputs[place]] = tensors_[base] = writable(original, true);
    }
    const Values packs = builder_.branch(flag, [&](bool is_true) {
      const Schedule& block = task.blocks[is_true ? 0 : 1];
      lay_to(op);
      count(counter_of(builder_.block()), builder_.word(1));
      translate(block);
      lay_to(op);
      Values results;
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        if (!task.bases.contains(i))
          unroller_.append_packs(unroller_.elements(tensors_.at(block.results[i])), mask_bytes_, results);
      }
      for (const auto& [place, base] : task.bases) settle(tensors_.at(block.results[place]), tensors_.at(base));
      return results;
    });
    for (const auto& [base, original] : originals) tensors_[base] = original;
    std::span<const Value> rest = packs;
    for (const ir::Value* output : op.outputs) {
      if (!task.bases.contains(output->index))
        tensors_[output] = Unroller::tensor(Unroller::take_packs(output->type, rest), output->type.shape);
    }
  }

  Value length_of(const ir::Loop& loop, const Tensors& inputs) {
    const bool is_given = inputs.size() > loop.carries + loop.sequences;
    const Value length = is_given ? word_of(inputs.back()) : builder_.word(loop.length);
    const native::Callback fail = {[source = loop.op.source](const Invocation&, int64_t steps, int64_t of_sequence) {
      require_length(source, steps, of_sequence);
    }};
    if (loop.length == ir::kFromOperand) builder_.escape(length, Relation::kLess, builder_.word(0), fail);
    for (const Tensor& sequence : std::span(inputs).subspan(loop.carries, loop.sequences)) {
      if (!sequence.steps.valid() && loop.length != ir::kFromOperand) continue;
      const Value steps = sequence.steps.valid() ? sequence.steps : builder_.word(sequence.shape()[0]);
      builder_.escape(length, Relation::kNotEqual, steps, fail);
    }
    return length;
  }

  Growing add_stack(const ir::Loop& loop, size_t output) {
    loop_->stacks.emplace_back(loop.output(output)->type, &loop.op == &outermost_ ? loop.stacked(output)->index : -1);
    const Address room = builder_.allocate(sizeof(LoopHost::Room));
    builder_.at_start([&] {
      builder_.store(builder_.word(0), room);
      builder_.store(builder_.word(0), room + offsetof(LoopHost::Room, steps));
    });
    return {stacks_++, room};
  }

  /// Makes room for the step `last`, and those before it.
  void reserve(const Growing& growing, Value last) {
    builder_.escape(
        builder_.load({}, growing.room + offsetof(LoopHost::Room, steps)), Relation::kLessEqual, last,
        {[stack = growing.stack, offset = growing.room.bytes](const Invocation& run, int64_t, int64_t step) {
          in_frame<LoopHost::Room>(run, offset) = host_of(run).reserve(stack, step + 1);
        }});
  }

  Tensor contents(const Growing& growing, const ir::Type& type) {
    return Unroller::in_memory(builder_.load({}, growing.room), dense_layout(type), false);
  }

  Tensor step_of(const Tensor& all, Value index) {
    const kernels::Layout& layout = all.view.layout;
    const Value bytes = builder_.word(layout.strides[0] * static_cast<int64_t>(size_of(layout.dtype)));
    const kernels::Layout each{layout.dtype,
                               {layout.shape.begin() + 1, layout.shape.end()},
                               {layout.strides.begin() + 1, layout.strides.end()}};
    return {.view = {0, all.view.offset, each}, .base = all.base + (index * bytes), .is_fixed = true};
  }

  /// The routine's carries are the count of steps, a while loop's flag, and the packs of all others that do not stay.
  Values carries_of(const Task& task, Value steps, const Tensors& values) {
    const ir::Loop loop(*task.op);
    Values carries = {steps};
    for (size_t i = 0; i < loop.carries; ++i) {
      if (i == 0 && loop.op.kind == kWhile) {
        carries.push_back(word_of(values[0]));
      } else if (!stays(task, i)) {
        unroller_.append_packs(unroller_.elements(values[i]), mask_bytes_, carries);
      }
    }
    return carries;
  }

  void define_carries(const Task& task, std::span<ir::Value* const> values, std::span<const Value> carries,
                      const Tensors& homes) {
    carries = carries.subspan(1);
    for (size_t i = 0; i < ir::Loop(*task.op).carries; ++i) {
      const ir::Type& type = values[i]->type;
      if (i == 0 && task.op->kind == kWhile) {
        tensors_[values[i]] = scalar_of(carries[0], DType::kBool);
        carries = carries.subspan(1);
      } else {
        tensors_[values[i]] =
            stays(task, i) ? homes[i] : Unroller::tensor(Unroller::take_packs(type, carries), type.shape);
      }
    }
  }

  void translate_loop(const Task& task, Tensors inputs) {
    const ir::Loop loop(*task.op);
    const bool is_while = loop.op.kind == kWhile;
    const bool is_outermost = &loop.op == &outermost_;
    const Value length = length_of(loop, inputs);
    const Value one = builder_.word(1);
    for (size_t i = 0; i < loop.carries; ++i) {
      if (stays(task, i)) inputs[i] = writable(inputs[i], is_outermost || task.bases.contains(i));
    }
    for (size_t i = loop.carries; i < loop.carries + loop.sequences; ++i) inputs[i] = unroller_.spilled(inputs[i]);
    std::map<size_t, Growing> growing;
    for (size_t i = 0; i < loop.outputs; ++i) {
      const ir::Value* stacked = loop.stacked(i);
      if (stacked->type.is_static()) {
        tensors_[stacked] = is_outermost ? outputs_.at(stacked) : unroller_.local(stacked->type);
      } else if (growing.emplace(i, add_stack(loop, i)); !is_while) {
        reserve(growing.at(i), length - one);
      }
    }

    Address counter;
    const Values last =
        builder_.loop(length, carries_of(task, builder_.word(0), inputs), is_while, [&](const Values& carries) {
          counter = counter_of(builder_.block());
          const Value index = loop.reverse ? length - one - carries[0] : carries[0];
          tensors_[loop.index()] = scalar_of(index, DType::kInt64);
          define_carries(task, std::span(loop.body.arguments).subspan(1), carries, inputs);
          for (size_t i = 0; i < loop.sequences; ++i)
            tensors_[loop.slice(i)] = step_of(inputs[loop.carries + i], index);
          translate(task.blocks[0]);
          lay_to(loop.op);
          const Tensors results = tensors_of(loop.body.results);
          for (size_t i = 0; i < loop.outputs; ++i) {
            const auto grown = growing.find(i);
            if (grown != growing.end() && is_while) reserve(grown->second, index);
            const Tensor all =
                grown != growing.end() ? contents(grown->second, loop.stacked(i)->type) : tensors_[loop.stacked(i)];
            unroller_.store(unroller_.elements(results[loop.carries + i]), step_of(all, index));
          }
          Values next = carries_of(task, carries[0] + one, results);
          for (size_t i = 0; i < loop.carries; ++i) {
            if (stays(task, i)) settle(results[i], inputs[i]);
          }
          return next;
        });
    count(counter, last[0]);
    define_carries(task, loop.op.outputs, last, inputs);
    for (const auto& [output, stack] : growing) {
      Tensor& all = tensors_[loop.stacked(output)] = contents(stack, loop.stacked(output)->type);
      all.steps = last[0];
      if (!is_outermost) continue;
      builder_.call({[stack = stack.stack, offset = counter.bytes](const Invocation& run, int64_t, int64_t) {
        host_of(run).finish(stack, in_frame<int64_t>(run, offset));
      }});
    }
  }

  KernelCache& kernels_;
  native::Builder builder_;
  Unroller unroller_;
  const Op& outermost_;
  std::unique_ptr<CompiledLoop> loop_ = std::make_unique<CompiledLoop>();
  std::unordered_map<const ir::Value*, Tensor> tensors_, outputs_;
  std::unordered_map<const ir::Source*, int> lines_;
  std::map<int, Address> counters_;  // Of each block's runs.
  int stacks_ = 0;
  int mask_bytes_ = 4;
};

}  // namespace

std::optional<Translated> translate(KernelCache& kernels, const LoopRequest& request, int64_t most_scalars,
                                    size_t most_nodes) {
  try {
    return Translation(kernels, request, most_scalars, most_nodes).finish();
  } catch (const TooLong&) {
    return std::nullopt;
  }
}

}  // namespace refluent::execution
