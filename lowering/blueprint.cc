#include "lowering/blueprint.h"

#include "lowering/compose.h"
#include "lowering/fallback.h"
#include "lowering/stretch.h"

namespace refluent::execution {
namespace {

// Copies a draft's steps into a plan, which has its stacks.
class StepBinder {
 public:
  StepBinder(Plan& plan, const std::deque<Recipe>& recipes, std::span<const BufferUse> buffers,
             const ir::Symbols::Binding& numbers)
      : plan_(plan), recipes_(recipes), buffers_(buffers), numbers_(numbers) {}

  Steps bind(const Steps& drafts) {
    Steps steps;
    steps.reserve(drafts.size());
    for (const Step& draft : drafts) {
      Step& step = steps.emplace_back();
      step.source = draft.source;
      if (draft.loop) {
        step.loop = std::make_unique<LoopStep>(bind(*draft.loop), bind(draft.loop->body));
      } else if (draft.cond) {
        step.cond =
            std::make_unique<CondStep>(bind(draft.cond->flag), bind(draft.cond->if_true), bind(draft.cond->if_false));
      } else {
        bind_call(draft, step);
      }
    }
    return steps;
  }

 private:
  Address bind(Address address) const { return {address.buffer, numbers_(address.bytes)}; }

  LoopMoves bind(LoopMoves loop) const {
    if (loop.length_at) {
      loop.length_at = bind(*loop.length_at);
    } else {
      loop.length = numbers_(loop.length);
    }
    loop.sequence_length = numbers_(loop.sequence_length);
    for (LoopStep::Cursor& cursor : loop.cursors)
      cursor = {cursor.buffer, bind(cursor.first), numbers_(cursor.step_bytes)};
    for (LoopStep::Carry& carry : loop.carries)
      carry = {carry.current, carry.next, bind(carry.one_half), bind(carry.other_half)};
    return loop;
  }

  void bind_call(const Step& draft, Step& step) {
    const KernelCache::Shared& compiled = recipes_[draft.recipe].kernel();
    step.kernel = {compiled, (draft.prepares ? compiled->prepare : compiled->kernel).get()};
    if (!draft.prepares && !compiled->fallback.empty()) {
      step.fallback = compiled->fallback;
      warn_of_fallback(compiled->fallback, step.source.get());
    }
    step.addresses.reserve(draft.addresses.size());
    for (const Address& address : draft.addresses) {
      const BufferUse& buffer = buffers_[address.buffer];
      step.addresses.push_back(buffer.in_arena && !buffer.used ? step.addresses.back() : bind(address));
    }
    step.ops = draft.ops;
    step.call = draft.call;
    if (draft.compiled_loop == nullptr) return;
    step.compiled_loop = static_cast<const CompiledLoop*>(step.kernel.get());
    step.stacks = draft.stacks;
    auto stack = step.stacks.end() - std::ssize(step.compiled_loop->stacks);
    for (const auto& [type, output] : step.compiled_loop->stacks) plan_.stacks[*stack++].step = type;
  }

  Plan& plan_;
  const std::deque<Recipe>& recipes_;
  std::span<const BufferUse> buffers_;
  const ir::Symbols::Binding& numbers_;
};

void place_temporaries(Plan& plan, std::span<const BufferUse> buffers) {
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(buffers.size());
  for (const BufferUse& buffer : buffers) {
    if (buffer.in_arena && buffer.used) lifetimes.push_back(buffer.lifetime);
  }
  const ArenaLayout layout = lay_out_arena(lifetimes);
  plan.arena_offsets.reserve(lifetimes.size());
  for (const BufferUse& buffer : buffers) {
    if (buffer.in_arena && buffer.used)
      plan.arena_offsets.emplace_back(buffer.home, layout.offsets[plan.arena_offsets.size()]);
  }
  plan.arena_bytes = layout.bytes;
}

}  // namespace

std::optional<Plan> Blueprint::bind(KernelCache& kernels, std::span<const int64_t> inputs) {
  const std::optional<ir::Symbols::Binding> numbers = sizes_.bind(inputs);
  if (!numbers || !compile(kernels, std::cref(*numbers))) return std::nullopt;

  Plan plan{.buffers = draft_.buffers, .results = draft_.results, .stacks = draft_.stacks, .pointers = draft_.pointers};
  const auto fill_in = [&](Shape& shape) { std::ranges::transform(shape, shape.begin(), std::cref(*numbers)); };
  for (Plan::Result& result : plan.results) fill_in(result.type.shape);
  for (Plan::Stack& stack : plan.stacks) fill_in(stack.step.shape);
  std::vector<BufferUse> buffers = measure_buffers(*numbers);
  StepBinder binder(plan, recipes_, buffers, *numbers);
  plan.steps = binder.bind(draft_.steps);
  plan.commit_steps = binder.bind(draft_.commit_steps);
  if (kernels::Composer* composer = kernels.composer()) {
    join_small_loops(*composer, plan, buffers);
    join_neighbours(*composer, plan, buffers);
  }
  place_temporaries(plan, buffers);

  kernels::Stream* stream = kernels.device().stream();
  place_constants(plan, stream);
  if (stream != nullptr) {
    gather_stretches(plan.steps);
    gather_stretches(plan.commit_steps);
    stream->load_kernels(kernels_of(plan));
  }
  return plan;
}

bool Blueprint::compile(KernelCache& kernels, const Numbers& numbers) {
  formulas_.evaluate(numbers);
  std::optional<WithNumbers> function;
  return std::ranges::all_of(recipes_, [&](Recipe& recipe) {
    if (!function && function_ != nullptr && recipe.reads_function()) function.emplace(*function_, numbers);
    return recipe.compile(kernels, numbers, formulas_);
  });
}

std::vector<BufferUse> Blueprint::measure_buffers(const ir::Symbols::Binding& numbers) const {
  std::vector<BufferUse> buffers = buffers_;
  for (const auto& [place, bytes, recipe, need] : temporaries_) {
    BufferUse& buffer = buffers[place];
    buffer.lifetime.bytes = recipe < 0 ? static_cast<size_t>(numbers(bytes)) : (*recipes_[recipe].kernel()).*need;
    if (recipe >= 0 && buffer.lifetime.bytes == 0) buffer.used = false;
  }
  return buffers;
}

void Blueprint::place_constants(Plan& plan, kernels::Stream* stream) const {
  plan.constants.reserve(constants_.size());
  for (const auto& [buffer, constant] : constants_) {
    plan.constants.push_back(constant.formula < 0 ? constant.value : formulas_.value_of(constant.formula));
    plan.buffers[buffer] = plan.constants.back().bytes();
  }
  if (stream == nullptr || constants_.empty()) return;
  // All in one array, since each allocation and each transfer costs far more than a typical constant's bytes.
  std::vector<Lifetime> always;
  for (const Array& constant : plan.constants) always.push_back({constant.byte_size()});
  const ArenaLayout layout = lay_out_arena(always);
  const Array packed = Array::zeros(DType::kBool, {static_cast<int64_t>(layout.bytes)});
  for (size_t i = 0; i < always.size(); ++i)
    std::copy_n(plan.constants[i].bytes(), always[i].bytes, packed.bytes() + layout.offsets[i]);
  plan.constants = {stream->memory().upload(packed)};
  for (size_t i = 0; i < always.size(); ++i)
    plan.buffers[constants_[i].buffer] = plan.constants[0].bytes() + layout.offsets[i];
}

}  // namespace refluent::execution
