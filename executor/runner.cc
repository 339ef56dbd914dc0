#include "executor/runner.h"

#include <ranges>

#include "executor/dynamic_loop.h"
#include "passes/pipeline.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;
using ValueSet = std::unordered_set<const Value*>;

constexpr size_t kCachedShapes = 128;

Values everything_read(const Op& op) {
  Values values = op.inputs;
  values.insert(values.end(), op.captures.begin(), op.captures.end());
  return values;
}

// Costs nothing to repeat, and the later stage simplifies better if it sees it.
bool is_literal(const Op& op) {
  return op.kind == ir::OpKind::kConstant ||
         (op.kind == ir::OpKind::kBroadcastTo && is_plannable(op) && constant_of(op.inputs[0]) != nullptr);
}

// A function's ops, as: a plan of as little as decides the first unknown sizes; the branches and loops that are then
// ready but cannot be planned whole; and the rest.
struct Split {
  explicit Split(const ir::Graph& function) {
    const ir::Block& root = *function.root();
    const ValueSet deciders = passes::size_deciders(passes::fragment_of(function, root));
    ValueSet ready(root.arguments.begin(), root.arguments.end());
    ValueSet needed;
    std::unordered_set<const Op*> is_driven;
    for (Op* op : root.ops) {
      const Values read = everything_read(*op);
      if (!std::ranges::all_of(read, [&](const Value* value) { return ready.contains(value); })) continue;
      if (is_plannable(*op)) {
        ready.insert(op->outputs.begin(), op->outputs.end());
        continue;
      }
      Values sizes(op->size_operands().begin(), op->size_operands().end());
      std::ranges::copy_if(op->captures, std::back_inserter(sizes), [&](const Value* value) {
        return deciders.contains(value) && constant_of(value) == nullptr && value->op != nullptr;
      });
      if (!sizes.empty()) {
        needed.insert(sizes.begin(), sizes.end());
      } else if (is_plannable(*op, true)) {
        needed.insert(op->outputs.begin(), op->outputs.end());
      } else {
        needed.insert(read.begin(), read.end());
        is_driven.insert(driven.emplace_back(op));
      }
    }

    for (Op* op : std::views::reverse(root.ops)) {
      const bool is_needed =
          std::ranges::any_of(op->outputs, [&](const Value* value) { return needed.contains(value); });
      if (is_needed) {
        planned.push_back(op);
        for (const Value* value : everything_read(*op)) needed.insert(value);
      }
      if (is_literal(*op) || (!is_needed && !is_driven.contains(op))) rest.push_back(op);
    }
    std::ranges::reverse(planned);
    std::ranges::reverse(rest);
  }

  std::vector<Op*> planned;
  std::vector<Op*> driven;
  std::vector<Op*> rest;
};

// What `ops` and `results` use and `ops` do not define, each once.
Values inputs_of(const std::vector<Op*>& ops, const Values& results) {
  Values inputs;
  ValueSet known;
  const auto note = [&](const Values& values) {
    std::ranges::copy_if(values, std::back_inserter(inputs),
                         [&](const Value* value) { return known.insert(value).second; });
  };
  for (const Op* op : ops) {
    note(everything_read(*op));
    known.insert(op->outputs.begin(), op->outputs.end());
  }
  note(results);
  return inputs;
}

}  // namespace

struct Runner::Stage {
  struct Driven {
    const Op* op;
    std::vector<std::unique_ptr<Runner>> blocks;
  };

  // Runs the branches and loops, and gives the arguments of the rest.
  Arrays continue_from(Context& context, const Arrays& arguments, const Arrays& planned) const {
    std::unordered_map<const Value*, Array> arrays;
    const auto define = [&](const Values& values, const Arrays& contents) {
      for (size_t i = 0; i < values.size(); ++i) arrays[values[i]] = contents[i];
    };
    const auto look_up = [&](const Values& values) {
      Arrays found;
      for (const Value* value : values) found.push_back(arrays.at(value));
      return found;
    };
    define(function->root()->arguments, arguments);
    define(plan_results, planned);
    for (const Driven& control : driven) {
      const Op& op = *control.op;
      const Arrays inputs = look_up(op.inputs);
      const Arrays captures = look_up(op.captures);
      const auto body = [&](Arrays given) {
        given.insert(given.end(), captures.begin(), captures.end());
        return control.blocks[0]->run(std::move(given)).results;
      };
      define(op.outputs, op.kind == ir::OpKind::kCond
                             ? control.blocks[context.on_host(inputs[0]).item<bool>() ? 0 : 1]->run(captures).results
                             : run_dynamic_loop(context, *function, op, inputs, captures,
                                                std::vector(op.outputs.size(), true), body));
    }
    return look_up(rest->fragment_.arguments);
  }

  passes::Function function;  // Kept only if there is a rest, whose ops it owns.
  Plan plan;
  Values plan_results;
  std::vector<Driven> driven;
  std::unique_ptr<Runner> rest;
};

Runner::Runner(Context& context, passes::Fragment fragment, Overwrites overwrites)
    : context_(context), fragment_(std::move(fragment)), overwrites_(std::move(overwrites)), stages_(kCachedShapes) {
  const ValueSet deciders = passes::size_deciders(fragment_);
  for (const Value* argument : fragment_.arguments) decides_sizes_.push_back(deciders.contains(argument));
}

Runner::~Runner() = default;

Runner::Outcome Runner::run(Arrays arguments) {
  for (Runner* runner = this;;) {
    Stage& stage = runner->stage_for(arguments);
    if (context_.stream != nullptr) {
      for (Array& argument : arguments) argument = context_.on_device(argument);
    }
    Arrays results = run_plan(context_, stage.plan, arguments);
    if (!stage.rest) return {std::move(results), &stage.plan, std::move(arguments)};
    arguments = stage.continue_from(context_, arguments, results);
    runner = stage.rest.get();
  }
}

Runner::Stage& Runner::stage_for(const Arrays& arguments) {
  key_.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    key_.insert(key_.end(), arguments[i].shape().begin(), arguments[i].shape().end());
    if (!decides_sizes_[i]) continue;
    const Array numbers = context_.on_host(arguments[i]).astype(DType::kInt64);
    std::ranges::copy(numbers.values<int64_t>(), std::back_inserter(key_));
  }
  return *stages_.get(key_, [&] { return compile(arguments); });
}

std::unique_ptr<Runner::Stage> Runner::compile(const Arrays& arguments) const {
  std::vector<passes::Fact> facts;
  std::unordered_map<const Value*, size_t> places;
  for (size_t i = 0; i < arguments.size(); ++i) {
    facts.push_back({ir::type_of(arguments[i]), decides_sizes_[i] ? context_.on_host(arguments[i]).copy() : Array()});
    places[fragment_.arguments[i]] = i;
  }
  passes::Function function = passes::optimize(fragment_, facts, context_.disabled_passes, context_.device.get());
  const ir::Block& root = *function->root();
  Overwrites overwrites;
  for (const auto& [result, argument] : overwrites_) {
    if (places.contains(argument)) overwrites[result] = root.arguments[places[argument]];
  }

  auto stage = std::make_unique<Stage>();
  if (std::ranges::all_of(root.ops, [](const Op* op) { return is_plannable(*op); })) {
    stage->plan = lower(*context_.device, !context_.disabled_passes.contains("fuse"),
                        passes::fragment_of(*function, root), overwrites);
    return stage;
  }

  const Split split(*function);
  Values later = inputs_of(split.rest, root.results);
  stage->rest =
      std::make_unique<Runner>(context_, passes::Fragment{function.get(), split.rest, later, root.results}, overwrites);
  for (const Op* op : split.driven) {
    Stage::Driven& control = stage->driven.emplace_back(op);
    for (const ir::Block* block : op->blocks) {
      control.blocks.push_back(std::make_unique<Runner>(context_, passes::fragment_of(*function, *block)));
    }
  }
  for (const Op* op : split.planned) {
    // A while loop's stacks have nowhere to go but the results.
    if (!is_plannable(*op)) later.insert(later.end(), op->outputs.begin(), op->outputs.end());
  }
  stage->plan_results = inputs_of(split.driven, later);
  std::erase_if(stage->plan_results, [](const Value* value) { return value->op == nullptr; });
  stage->plan = lower(*context_.device, !context_.disabled_passes.contains("fuse"),
                      {function.get(), split.planned, root.arguments, stage->plan_results}, {});
  stage->function = std::move(function);
  return stage;
}

}  // namespace refluent::execution
