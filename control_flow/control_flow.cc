#include "control_flow/control_flow.h"

#include "control_flow/block_builder.h"
#include "control_flow/call.h"
#include "control_flow/either.h"
#include "graph/messages.h"
#include "ops/elementwise.h"
#include "program/retype.h"
#include "program/weak_types.h"

namespace refluent {
namespace {

using ir::Access;
using ir::OpKind;

Variable as_flag(const Variable& flag) {
  const bool may_be_one = std::ranges::all_of(flag.shape(), [](int64_t size) { return size == 1 || size == kUnknown; });
  if (flag.dtype() != DType::kBool || !may_be_one) {
    const ir::Value* value = Access::value(flag);
    ir::refuse(fmt::format("the condition must be one bool, but {} is {}", describe(value), to_string(value->type)));
  }
  return flag.rank() == 0 ? flag : ir::emit(flag.program(), OpKind::kReshape, {flag}, {}, {});
}

Variables begin_carries(ir::LoopBuilder& loop, const Variables& initial) {
  Variables carries;
  for (const Variable& value : initial) carries.push_back(loop.carry(value));
  return carries;
}

/// The carries that began with no type, and that the step has made float64.
struct WiderCarries : std::exception {
  std::vector<size_t> places;
};

// Layers and gradients choose constants by the type that they see, so a step is built again once its types are known.
LoopValues with_settled_types(Variables initial, const std::function<LoopValues(const Variables&)>& build) {
  const std::shared_ptr<const ir::Source> source = ir::Site::current();
  while (true) {
    try {
      const ir::Site none(nullptr);
      const ir::Site attempt(source->function, source->file, source->line);
      const ir::Site same(source);
      return build(initial);
    } catch (const WiderCarries& wider) {
      for (const size_t place : wider.places) initial[place] = ir::convert(initial[place], ir::kWidest);
    }
  }
}

void end_step(ir::LoopBuilder& loop, const Variables& carries, const LoopValues& step) {
  if (step.carries.size() != carries.size()) {
    ir::refuse(fmt::format("the loop has {} carries, but its body gives {}", carries.size(), step.carries.size()));
  }
  WiderCarries wider;
  for (size_t i = 0; i < carries.size(); ++i) {
    const bool is_wide = step.carries[i].dtype() == ir::kWidest && !ir::is_weak(step.carries[i]);
    if (is_wide && ir::is_narrow_and_weak(Access::value(carries[i]))) wider.places.push_back(i);
  }
  if (!wider.places.empty()) throw std::move(wider);
  for (size_t i = 0; i < carries.size(); ++i) loop.update(carries[i], step.carries[i]);
  for (const Variable& output : step.outputs) loop.output(output);
}

ir::Attributes flags(bool reverse, bool recompute) {
  ir::Attributes attributes;
  if (reverse) attributes.set("reverse", 1);
  if (recompute) attributes.set("recompute", 1);
  return attributes;
}

// A length is read before the body, which may assign the parameter that gives it.
std::optional<Size> pinned(const Program& program, const std::optional<Size>& size) {
  if (!size || size->known()) return size;
  return Access::variable(program, ir::read(program, size->scalar()));
}

}  // namespace

LoopValues scan(const Program& program, const ScanBody& body, const Variables& initial, const Variables& sequences,
                const ScanOptions& options, Location location) {
  const ir::Site site("scan", location);
  const std::optional<Size> length = pinned(program, options.length);
  return with_settled_types(initial, [&](const Variables& start) {
    ir::LoopBuilder loop(program);
    const Variables carries = begin_carries(loop, start);
    Variables slices;
    for (const Variable& sequence : sequences) slices.push_back(loop.slice(sequence));
    end_step(loop, carries, ir::call_user(body, carries, slices));
    return loop.finish(OpKind::kScan, length, flags(options.reverse, options.recompute));
  });
}

LoopValues while_loop(const Program& program, const WhileCondition& condition, const WhileBody& body,
                      const Variables& initial, const WhileOptions& options, Location location) {
  const ir::Site site("while_loop", location);
  const Size most_steps = pinned(program, options.max_iterations).value_or(std::numeric_limits<int64_t>::max());
  Variables given;
  for (const Variable& value : initial) given.push_back(Access::variable(program, ir::read(program, value)));
  // In a block of its own, the carries are leaves for any gradient that the condition takes, as they are in the body.
  const auto test = [&](const Variables& values) {
    const auto block = [&](const Variables& inside) { return Variables{as_flag(ir::call_user(condition, inside))}; };
    return ir::call(program, "condition", block, values)[0];
  };
  // The check is on the flag, which a run of the loop needs whichever of its results are wanted.
  const auto within_limit = [&](const Variable& goes_on, const Operand& steps) {
    if (!options.strict || !options.max_iterations) return goes_on;
    const std::string limit = most_steps.known() ? fmt::format(", which is {},", *most_steps.known()) : "";
    return check(goes_on, (!goes_on) | (steps < most_steps.in(program)),
                 fmt::format("it reached max_iterations{} and its condition still holds", limit));
  };
  return with_settled_types(given, [&](const Variables& start) {
    const Variable first_flag = within_limit(test(start), 0);

    ir::LoopBuilder loop(program);
    const Variable flag = loop.carry(first_flag);
    const Variable count = loop.carry(ir::scalar(program, 0, DType::kInt64));
    const Variables carries = begin_carries(loop, start);
    const LoopValues step = ir::call_user(body, carries);
    end_step(loop, carries, step);
    const Variable goes_on = test(step.carries);
    const Variable steps = count + 1;
    loop.update(flag, within_limit(goes_on, steps));
    loop.update(count, steps);
    LoopValues values = loop.finish(OpKind::kWhile, most_steps, flags(false, options.recompute));
    values.carries.erase(values.carries.begin(), values.carries.begin() + 2);
    return values;
  });
}

Variables cond(const Input& flag, const Branch& if_true, const Branch& if_false) {
  const ir::Site site("cond", flag.location);
  const Program program = flag.program();
  ir::Value* selector = ir::read(program, as_flag(flag));

  std::vector<ir::Block*> blocks;
  std::vector<std::map<size_t, ir::Assigned>> assigned;
  for (const Branch* branch : {&if_true, &if_false}) {
    ir::BlockBuilder builder(program);
    assigned.push_back(builder.close(ir::call_user(*branch)));
    blocks.push_back(builder.block());
  }
  if (blocks[0]->results.size() != blocks[1]->results.size()) {
    ir::refuse(fmt::format("the true branch gives {} values, and the false branch {}", blocks[0]->results.size(),
                           blocks[1]->results.size()));
  }

  std::map<size_t, ir::Assigned> by_either = assigned[0];
  by_either.insert(assigned[1].begin(), assigned[1].end());
  for (size_t side = 0; side < 2; ++side) {
    for (const auto& [parameter, versions] : by_either) {
      const auto own = assigned[side].find(parameter);
      blocks[side]->results.push_back(own == assigned[side].end() ? versions.before : own->second.after);
    }
  }
  return ir::append_owner(program, OpKind::kCond, {selector}, {}, blocks, by_either);
}

Variable ops::either(const Variable& flag, const std::function<Variable()>& if_true,
                     const std::function<Variable()>& if_false) {
  const auto branch = [source = ir::Site::current()](const std::function<Variable()>& build) {
    return [&build, source] {
      const ir::Site site(source);
      return Variables{build()};
    };
  };
  return cond(flag, branch(if_true), branch(if_false)).front();
}

Variables recompute(const Program& program, const Function& function, const Variables& arguments, Location location) {
  const ir::Site site("recompute", location);
  // The arguments are captured, so that a gradient taken inside reaches back through them.
  const auto body = [&](const Variables& /*none*/) {
    Variables inside;
    for (const Variable& argument : arguments) inside.push_back(ir::emit(program, OpKind::kIdentity, {argument}, {}));
    return ir::call_user(function, inside);
  };
  return ir::call(program, "recompute", body, {}, {.recompute = true});
}

Variables custom_gradient(const Program& program, const Function& forward, const GradientFunction& backward,
                          const Variables& arguments, Location location) {
  return custom_gradient(program, forward, backward, arguments, CustomGradientOptions(), location);
}

Variables custom_gradient(const Program& program, const Function& forward, const GradientFunction& backward,
                          const Variables& arguments, const CustomGradientOptions& options, Location location) {
  const ir::Site site("custom_gradient", location);
  const auto body = [&](const Variables& inside) { return ir::call_user(forward, inside); };
  const auto gradient = [&](const Variables& inside, const Variables& outputs, const Variables& output_gradients) {
    return ir::call_user(backward, inside, outputs, output_gradients);
  };
  ir::CallOptions call{.gradient = gradient};
  // The body has arguments, so no other call is begun with so many values.
  if (options.once) call.attributes.set("once", std::ssize(ir::Access::graph(program)->values));
  return ir::call(program, "custom_gradient", body, arguments, call);
}

}  // namespace refluent
