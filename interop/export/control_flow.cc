// Both kinds of loop become Loop, since ONNX Runtime's Scan cannot take no steps.
#include "graph/messages.h"
#include "interop/export/translation.h"

namespace refluent::exporters {
namespace {

using ir::Loop;

ir::Types types_of(std::span<ir::Value* const> values) {
  ir::Types types;
  for (const ir::Value* value : values) types.push_back(value->type);
  return types;
}

Tensors tensors_of(const Translation& values, std::span<ir::Value* const> wanted) {
  Tensors tensors;
  for (const ir::Value* value : wanted) tensors.push_back(values[value]);
  return tensors;
}

Tensors with_length(const Tensor& length, Tensors sizes) {
  sizes.insert(sizes.begin(), length);
  return sizes;
}

// With no index and no carries, it defines their sizes alone.
void begin_step(Translation& values, const Loop& loop, const Tensor& index, std::span<const Tensor> carries) {
  values.define(loop.index(), index);
  for (size_t i = 0; i < loop.carries; ++i) {
    values.define(loop.carry(i), carries.empty() ? Tensor() : carries[i], values[loop.initial(i)].sizes);
  }
  for (size_t i = 0; i < loop.sequences; ++i) {
    const Shaped& sequence = values[loop.sequence(i)];
    values.define(loop.slice(i), take(sequence, index, 0), {sequence.sizes.begin() + 1, sequence.sizes.end()});
  }
}

// The sizes of each step's outputs, as far as they can be told from outside.
std::vector<Tensors> foreseen_steps(Translation& values, const Loop& loop) {
  const auto outputs = std::span(loop.body.results).subspan(loop.carries);
  std::vector<Tensors> sizes(outputs.size());
  if (std::ranges::all_of(outputs, [](const ir::Value* output) { return output->type.is_static(); })) return sizes;
  begin_step(values, loop, {}, {});
  values.foresee(loop.body);
  for (size_t i = 0; i < outputs.size(); ++i) sizes[i] = values[outputs[i]].sizes;
  return sizes;
}

// A longer sequence would otherwise be cut short in silence.
Tensor checked_length(const Translation& values, const Loop& loop, const Tensor& length) {
  Tensor agree;
  for (size_t i = 0; i < loop.sequences; ++i) {
    const Tensor& size = values[loop.sequence(i)].sizes[0];
    if (!size.is(length)) agree = agree.valid() ? agree & equal(size, length) : equal(size, length);
  }
  if (!agree.valid()) return length;
  return checked(length, agree, describe(*loop.op.source) + ": a sequence has another length than the loop");
}

// After no steps, a runtime gives 0 for each size of a stack that its type leaves open.
void define_stack(Translation& values, const Loop& loop, size_t i, Tensor stack, const Tensor& steps, Tensors sizes) {
  const Shaped& step = values[loop.output(i)];
  if (!loop.output(i)->type.is_static()) {
    for (int axis = 0; axis < step.rank(); ++axis) {
      if (sizes[axis].is(step.sizes[axis])) continue;
      const Tensor measured = measured_size(stack, 1 + axis);
      sizes[axis] = sizes[axis].valid() ? where(equal(steps, 0), maximum(sizes[axis], 0), measured) : measured;
    }
    if (!(steps.number > 0)) stack = reshape(stack, with_length(steps, sizes));
  }
  if (loop.reverse) stack = slice(stack, 0, steps - 1, steps, -1);
  values.define(loop.stacked(i), stack, with_length(steps, sizes));
}

void write_loop(Translation& values, const Loop& loop) {
  Writer& writer = values.writer;
  const bool is_while = loop.op.kind == ir::OpKind::kWhile;
  const Tensor length = values.given_sizes(loop.op)[0];
  const Tensor last_index = length - 1;
  const std::vector<Tensors> foreseen = foreseen_steps(values, loop);
  const Writer::Loop form{
      .trips = checked_length(values, loop, length),
      .flag = is_while ? Tensor(values[loop.initial(0)]) : writer.omitted(),
      .initial = tensors_of(values, loop.op.operands().first(loop.carries)),
      .carries = types_of(std::span(loop.body.arguments).subspan(1, loop.carries)),
      .outputs = types_of(std::span(loop.body.results).subspan(loop.carries)),
  };
  const Tensors results = writer.loop(form, [&](const Tensors& given) {
    begin_step(values, loop, loop.reverse ? last_index - given[0] : given[0], std::span(given).subspan(2));
    values.translate(loop.body);
    Tensors next = tensors_of(values, loop.body.results);
    next.insert(next.begin(), is_while ? Tensor(next[0]) : given[1]);
    return next;
  });
  for (size_t i = 0; i < loop.carries; ++i) values.define(loop.last(i), results[i], values[loop.initial(i)].sizes);
  for (size_t i = 0; i < loop.outputs; ++i) {
    const Tensor steps = is_while ? measured_size(results[loop.carries], 0) : length;
    define_stack(values, loop, i, results[loop.carries + i], steps, foreseen[i]);
  }
}

// For each size of a result, `choose` decides between the branches where they may differ.
template <typename Choose>
void define_results(Translation& values, const ir::Op& cond, const Tensors& results, const Choose& choose) {
  for (const ir::Value* output : cond.outputs) {
    Tensors sizes = values[cond.blocks[0]->results[output->index]].sizes;
    const Tensors& others = values[cond.blocks[1]->results[output->index]].sizes;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (!sizes[axis].is(others[axis])) sizes[axis] = choose(sizes[axis], others[axis]);
    }
    values.define(output, results[output->index], sizes);
  }
}

void write_cond(Translation& values, const ir::Op& cond) {
  const auto branch = [&](const ir::Block& block) {
    return values.writer.inner_graph({}, types_of(block.results), [&](const Tensors& /*arguments*/) {
      values.translate(block);
      return tensors_of(values, block.results);
    });
  };
  Node node{"If", {values[cond.inputs[0]].name}, {}};
  node.attributes["then_branch"] = branch(*cond.blocks[0]);
  node.attributes["else_branch"] = branch(*cond.blocks[1]);
  std::vector<DType> dtypes;
  for (const ir::Value* output : cond.outputs) dtypes.push_back(output->type.dtype);
  define_results(values, cond, values.writer.append(std::move(node), dtypes),
                 [](const Tensor& /*if_true*/, const Tensor& /*if_false*/) { return Tensor(); });
}

}  // namespace

void write_control_flow(Translation& values, const ir::Op& op) {
  ir::is_loop(op.kind) ? write_loop(values, Loop(op)) : write_cond(values, op);
}

void foresee_control_flow(Translation& values, const ir::Op& op) {
  if (!ir::is_loop(op.kind)) {
    for (const ir::Block* block : op.blocks) values.foresee(*block);
    const Tensor& flag = values[op.inputs[0]];
    return define_results(values, op, Tensors(op.outputs.size()), [&](const Tensor& if_true, const Tensor& if_false) {
      // Two expressions may well come to the same size.
      return flag.valid() ? where(flag, if_true, if_false) : where(equal(if_true, if_false), if_true, 0);
    });
  }
  const Loop loop(op);
  const std::vector<Tensors> steps = foreseen_steps(values, loop);
  const Tensor length = op.kind == ir::OpKind::kScan ? values.given_sizes(op)[0] : Tensor();
  for (size_t i = 0; i < loop.carries; ++i) values.define(loop.last(i), {}, values[loop.initial(i)].sizes);
  for (size_t i = 0; i < loop.outputs; ++i) values.define(loop.stacked(i), {}, with_length(length, steps[i]));
}

}  // namespace refluent::exporters
