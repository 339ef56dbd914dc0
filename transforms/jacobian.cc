#include "transforms/jacobian.h"

#include <algorithm>

#include "backward/backward.h"
#include "backward/request.h"
#include "control_flow/block_builder.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/support.h"
#include "transforms/linearity.h"
#include "transforms/members.h"
#include "transforms/tangents.h"

namespace refluent {
namespace {

using ir::Access;
using ir::Values;

/// The elements of some values, numbered one after another.
struct Elements {
  Elements(const Program& program, const Values& given) {
    for (ir::Value* value : given) {
      values.push_back(Access::variable(program, value));
      starts.push_back(count);
      count = count + product(values.back().sizes());
    }
  }

  Size count_of(size_t i) const { return product(values[i].sizes()); }

  /// True at the element of value `i` that has this number, if any.
  Variable is_at(size_t i, const Variable& number) const {
    return reshaped(iota(number.program(), count_of(i)), values[i].sizes()) == number - to_operand(starts[i]);
  }

  Variables values;
  Sizes starts;
  Size count = 0;
};

void for_each_op(const ir::Activity& activity, const std::function<void(const ir::Op&)>& note) {
  for (const ir::Op* op : activity.ops()) {
    note(*op);
    for (const ir::Block* block : op->blocks) ir::walk(*block, note);
  }
}

/// How many sweeps to batch, so that no value of theirs is huge, unless the Jacobian itself is as large.
int64_t most_at_once(const ir::Activity& activity, const Size& rows, const Size& columns) {
  const double whole = static_cast<double>(rows.known().value_or(0)) * static_cast<double>(columns.known().value_or(0));
  const double most_elements = std::clamp(whole, 0x1p21, 0x1p56);
  constexpr double kUsualUnknownSize = 32;
  double largest = 1;
  const auto note = [&](const ir::Op& op) {
    for (const ir::Value* output : op.outputs) {
      double elements = 1;
      for (const int64_t size : output->type.shape) elements *= size == kUnknown ? kUsualUnknownSize : size;
      if (activity.contains(output)) largest = std::max(largest, elements);
    }
  };
  for_each_op(activity, note);
  return static_cast<int64_t>(std::max(most_elements / largest, 1.0));
}

/// The results of `sweep` for each number below `count`, stacked. They have the shapes of `like`.
Variables for_each_number(const Size& count, int64_t most, const Variables& like,
                          const std::function<Variables(const Variable&)>& sweep) {
  const Program program = like[0].program();
  const auto batch = [&](const Size& width, const Operand& first) {
    ir::Members members(program);
    return members.finish(sweep(members.index() + first), width).stacks;
  };
  if (count.known().value_or(most + 1) <= most) return batch(count, 0);
  const Size chunks = (count + (most - 1)) / most;
  const Size width = (count + chunks - 1) / Size::max(chunks, 1);
  const Size filled = Size::max(width, 0);
  ir::LoopBuilder loop(program);
  for (const Variable& stack : batch(filled, loop.index() * to_operand(filled))) loop.output(stack);
  Variables stacks = loop.finish(ir::OpKind::kScan, chunks, {}).outputs;
  for (size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] = sliced(reshaped(stacks[i], joined({chunks * filled}, like[i].sizes())), 0, 0, count);
  }
  return stacks;
}

// At equal eigenvalues, forward mode is refused where reverse mode need not be.
bool suits_forward_mode(const ir::Activity& activity) {
  bool has_spectrum = false;
  for_each_op(activity, [&](const ir::Op& op) {
    const bool is_active = std::ranges::any_of(op.outputs, [&](const ir::Value* x) { return activity.contains(x); });
    has_spectrum |= is_active && (op.kind == ir::OpKind::kEigh || op.kind == ir::OpKind::kSvd);
  });
  return !has_spectrum && ir::find_nonlinear_gradient(activity) == nullptr;
}

Variables row(const Elements& targets, const Values& inputs, const Variable& number) {
  // Selecting with `where` keeps one element's infinite slope out of the other rows.
  Variables selected;
  for (size_t i = 0; i < targets.values.size(); ++i) {
    selected.push_back(where(targets.is_at(i, number), targets.values[i], 0));
    if (targets.values.size() == 1) continue;
    const Variable offset = number - to_operand(targets.starts[i]);
    selected[i] = where((offset >= 0) & (offset < to_operand(targets.count_of(i))), selected[i], 0);
  }
  return ir::differentiate(number.program(), ir::read_targets(selected), {}, inputs);
}

Variables column(const Values& targets, const Elements& inputs, const Variable& number) {
  ir::Tangents seeds;
  for (size_t i = 0; i < inputs.values.size(); ++i) {
    const Variable moves = inputs.is_at(i, number);
    seeds.push_back({astype(moves, inputs.values[i].dtype()), moves});
  }
  return ir::push_forward(number.program(), targets, ir::read_targets(inputs.values), seeds).tangents;
}

}  // namespace

std::vector<Variables> jacobians(const Variables& targets, const Variables& inputs, const JacobianOptions& options,
                                 Location location) {
  const ir::Site site("jacobian", location);
  const Values of = ir::read_targets(targets);
  const Program program = targets[0].program();
  const ir::Graph& graph = *Access::graph(program);
  const Values with_respect_to = ir::read_inputs(program, inputs);
  if (options.mode == Mode::kForward) {
    ir::require_tangents(graph, of, with_respect_to, options.allow_unused);
  } else {
    ir::require_gradients(graph, of, with_respect_to, options.allow_unused);
    ir::require_floats(of);
  }
  const Elements rows(program, of);
  const Elements columns(program, with_respect_to);
  const ir::Activity activity(graph, of, with_respect_to);
  const bool has_few_columns = columns.count.known() && rows.count.known() >= columns.count.known();
  const bool is_forward =
      options.mode == Mode::kCheaper ? has_few_columns && suits_forward_mode(activity) : options.mode == Mode::kForward;

  const Elements& swept = is_forward ? columns : rows;
  const auto sweep = [&](const Variable& number) {
    return is_forward ? column(of, columns, number) : row(rows, with_respect_to, number);
  };
  const int64_t most = most_at_once(activity, rows.count, columns.count);
  const Variables stacks = for_each_number(swept.count, most, (is_forward ? rows : columns).values, sweep);

  std::vector<Variables> blocks(of.size());
  for (size_t i = 0; i < of.size(); ++i) {
    for (size_t j = 0; j < inputs.size(); ++j) {
      const size_t part = is_forward ? j : i;
      Variable block = sliced(stacks[is_forward ? i : j], 0, swept.starts[part], swept.count_of(part));
      if (is_forward) block = moved(block, 0, block.rank() - 1);
      // A gradient has the type of its input.
      block = cast(block, columns.values[j].dtype());
      blocks[i].push_back(reshaped(block, joined(rows.values[i].sizes(), columns.values[j].sizes())));
    }
  }
  return blocks;
}

Variable jacobian(const Input& y, const Input& x) { return jacobians({y}, {x}, {}, y.location)[0][0]; }

std::vector<Variables> hessians(const Input& y, const Variables& inputs) {
  const ir::Site site("hessian", y.location);
  return jacobians(y.rank() == 0 ? gradients({y}, inputs) : jacobians({y}, inputs)[0], inputs);
}

Variable hessian(const Input& y, const Input& x) { return hessians(y, {x})[0][0]; }

}  // namespace refluent
