#include "executor/dynamic_loop.h"

#include "graph/messages.h"
#include "lowering/plan.h"
#include "passes/specialize.h"

namespace refluent::execution {
namespace {

using ir::Loop;

Array slice_of(const Array& sequence, int64_t index) {
  if (!sequence.valid()) return {};
  const Shape shape(sequence.shape().begin() + 1, sequence.shape().end());
  std::byte* elements = sequence.bytes() + (element_count(shape) * size_of(sequence.dtype()) * index);
  return {sequence.dtype(), shape, elements, std::make_shared<Array>(sequence)};
}

// What a step would output, as far as the shapes of its arguments tell. Any other size is taken as zero.
Array empty_stack(const Context& context, const ir::Graph& graph, const Loop& loop, size_t output, const Arrays& inputs,
                  const Arrays& captures) {
  passes::Fragment body = passes::fragment_of(graph, loop.body);
  body.results = {loop.output(output)};
  std::vector<passes::Fact> facts;
  for (const ir::Value* argument : body.arguments) facts.push_back({argument->type});
  for (size_t i = 0; i < loop.carries + loop.sequences; ++i) {
    if (inputs[i].valid())
      facts[1 + i].type.shape.assign(inputs[i].shape().begin() + (i < loop.carries ? 0 : 1), inputs[i].shape().end());
  }
  for (size_t i = 0; i < captures.size(); ++i) {
    if (captures[i].valid())
      facts[loop.body.arguments.size() + i] = {ir::type_of(captures[i]), context.on_host(captures[i])};
  }
  ir::Type type = loop.output(output)->type;
  try {
    type = passes::specialize(body, facts)->root()->results[0]->type;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a body that never runs may have sizes that do not fit.
  }
  std::ranges::replace(type.shape, kUnknown, 0);
  type.shape.insert(type.shape.begin(), 0);
  return Array::zeros(type.dtype, type.shape);
}

int64_t checked_length(const Context& context, const Loop& loop, const Arrays& inputs) {
  const int64_t length = loop.length == ir::kFromOperand ? context.on_host(inputs.back()).item<int64_t>() : loop.length;
  require_length(loop.op.source, length, kUnknown);
  for (size_t i = 0; i < loop.sequences; ++i) {
    if (const Array& sequence = inputs[loop.carries + i]; sequence.valid())
      require_length(loop.op.source, length, sequence.shape()[0]);
  }
  return length;
}

Array copy_of(Context& context, const Array& array) {
  if (!array.valid()) return {};
  Array copy = context.allocate_beside(array, array.shape());
  context.copy(copy.bytes(), array);
  return copy;
}

}  // namespace

Array stack(Context& context, const Arrays& steps) {
  Shape shape = steps[0].shape();
  shape.insert(shape.begin(), std::ssize(steps));
  Array all = context.allocate_beside(steps[0], shape);
  for (size_t i = 0; i < steps.size(); ++i) context.copy(all.bytes() + (i * steps[i].byte_size()), steps[i]);
  return all;
}

Arrays run_dynamic_loop(Context& context, const ir::Graph& graph, const ir::Op& op, const Arrays& inputs,
                        const Arrays& captures, const std::vector<bool>& wanted, const BodyRunner& body) {
  const Loop loop(op);
  const int64_t length = checked_length(context, loop, inputs);
  Arrays carries;
  // Copied, because a result must never share memory with an argument that a commit may overwrite.
  for (size_t i = 0; i < loop.carries; ++i) carries.push_back(copy_of(context, inputs[i]));
  std::vector<Arrays> outputs(loop.outputs);

  const auto goes_on = [&] { return op.kind != ir::OpKind::kWhile || context.on_host(carries[0]).item<bool>(); };
  for (int64_t count = 0; count < length && goes_on(); ++count) {
    const int64_t index = loop.reverse ? length - 1 - count : count;
    Arrays arguments = {Array::scalar(index)};
    arguments.insert(arguments.end(), carries.begin(), carries.end());
    for (size_t i = 0; i < loop.sequences; ++i) arguments.push_back(slice_of(inputs[loop.carries + i], index));
    Arrays results = body(std::move(arguments));

    for (size_t i = 0; i < loop.carries; ++i) {
      if (!carries[i].valid()) continue;
      if (carries[i].shape() != results[i].shape()) {
        ir::fail_at(op.source, "{}", passes::carry_changed(ir::type_of(carries[i]), ir::type_of(results[i])));
      }
      carries[i] = std::move(results[i]);
    }
    for (size_t i = 0; i < loop.outputs; ++i) {
      if (!wanted[loop.carries + i]) continue;
      const Shape& shape = outputs[i].emplace_back(std::move(results[loop.carries + i])).shape();
      if (shape != outputs[i][0].shape()) {
        ir::fail_at(op.source, "an output is {} at one step and {} at another, so it cannot be stacked",
                    to_string(outputs[i][0].shape()), to_string(shape));
      }
    }
    context.poll();
  }

  for (size_t i = 0; i < loop.outputs; ++i) {
    if (loop.reverse) std::ranges::reverse(outputs[i]);
    Array& result = carries.emplace_back();
    if (wanted[loop.carries + i])
      result = outputs[i].empty() ? empty_stack(context, graph, loop, i, inputs, captures) : stack(context, outputs[i]);
  }
  return carries;
}

}  // namespace refluent::execution
