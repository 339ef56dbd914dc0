#include <algorithm>
#include <limits>
#include <map>

#include "lowering/compose.h"
#include "lowering/native/compiled_loop.h"

namespace refluent::execution {
namespace {

using kernels::LoopNest;
using kernels::WholeLoop;
using Place = LoopNest::Place;
using Sources = std::vector<std::shared_ptr<const ir::Source>>;
/// For each buffer that no loop moves any more, where it would have come to point.
using LastCarries = std::map<int, Address>;

template <typename Visit>
void for_each_address(Step& step, const Visit& visit) {
  for (Address& address : step.addresses) visit(address);
  if (step.cond) {
    visit(step.cond->flag);
    for (Step& inner : step.cond->if_true) for_each_address(inner, visit);
    for (Step& inner : step.cond->if_false) for_each_address(inner, visit);
  }
  if (!step.loop) return;
  if (step.loop->length_at) visit(*step.loop->length_at);
  for (LoopStep::Cursor& cursor : step.loop->cursors) visit(cursor.first);
  for (LoopStep::Carry& carry : step.loop->carries) {
    visit(carry.one_half);
    visit(carry.other_half);
  }
  for (Step& inner : step.loop->body) for_each_address(inner, visit);
}

/// Runs a nest that may stop to have a stack grown, or to let the caller interrupt it.
class Driver final : public kernels::native::Code {
 public:
  Driver(std::unique_ptr<WholeLoop> kernel, const LoopNest& nest, Sources sources)
      : kernel_(std::move(kernel)), loops_(nest.loops), sources_(std::move(sources)), is_filled_(nest.stacks) {
    for (const LoopNest::Loop& loop : loops_) {
      for (const size_t stack : loop.stacks_filled) is_filled_[stack] = true;
    }
  }

  void run(const kernels::native::Invocation& invocation) const override {
    LoopHost& host = *static_cast<LoopHost*>(invocation.host);
    std::vector<WholeLoop::Stack> stacks(is_filled_.size());
    const auto reserve = [&](size_t stack, int64_t steps) {
      const LoopHost::Room room = host.reserve(static_cast<int>(stack), steps);
      stacks[stack] = {room.bytes, room.steps};
    };
    for (size_t stack = 0; stack < stacks.size(); ++stack) {
      if (is_filled_[stack]) reserve(stack, 1);
      if (!is_filled_[stack]) stacks[stack].steps = host.steps_in(static_cast<int>(stack));
    }

    WholeLoop::Stop stop = kernel_->advance(invocation.pointers, stacks, std::nullopt);
    while (stop.cause == WholeLoop::Stop::Cause::kPause) {
      const LoopNest::Loop& loop = loops_[stop.loop];
      for (const size_t stack : loop.stacks_filled) reserve(stack, loop.flag ? stop.count + 1 : stop.length);
      host.poll();
      stop = kernel_->advance(invocation.pointers, stacks, stop);
    }
    if (stop.cause == WholeLoop::Stop::Cause::kWrongLength)
      require_length(sources_[stop.loop], stop.length, stop.expected);
    for (const size_t stack : loops_[0].stacks_filled) host.finish(static_cast<int>(stack), stop.count);
  }

  size_t frame_bytes() const override { return 0; }

 private:
  std::unique_ptr<WholeLoop> kernel_;
  std::vector<LoopNest::Loop> loops_;
  Sources sources_;
  std::vector<bool> is_filled_;
};

/// A loop's step as a `LoopNest`. Each buffer that its loops move becomes a function of their counts.
class Description {
 public:
  /// `locals` gives the offset of each buffer that lies in the nest's own memory.
  Description(const Plan& plan, const Step& outermost, const std::map<int, int64_t>& locals, int64_t local_bytes)
      : plan_(plan) {
    for (const auto& [buffer, offset] : locals) places_[buffer] = {Place::Root::kLocal, 0, offset};
    nest.local_bytes = local_bytes;
    nest.outermost = describe(outermost);
    // The first half of a carry brings its first value. It takes away the last, unless the other is known to have it.
    for (const LoopStep::Carry& carry : outermost.loop->carries) {
      const Place outside = given(carry.one_half);
      const int64_t bytes = carry.other_half.bytes - carry.one_half.bytes;
      const bool is_local = locals.contains(carry.one_half.buffer);
      const bool is_copied = is_local || outermost.loop->is_dynamic();
      if (is_local) nest.before.push_back({outside, place(carry.one_half), bytes});
      if (is_copied) nest.after.push_back({places_.at(carry.current), outside, bytes});
      last_carries[carry.current] = is_copied || outermost.loop->length % 2 == 0 ? carry.one_half : carry.other_half;
    }
    nest.pointers = addresses.size();
    nest.stacks = stacks.size();
  }

  LoopNest nest;
  std::vector<Address> addresses;
  std::vector<int> stacks;  // The plan's.
  Sources sources;          // Of each loop.
  LastCarries last_carries;

 private:
  Place given(const Address& address) {
    const auto [entry, is_new] = pointers_.try_emplace(address.buffer, addresses.size());
    if (is_new) addresses.push_back({address.buffer});
    return {Place::Root::kGiven, entry->second, address.bytes};
  }

  Place place(const Address& address) {
    const auto found = places_.find(address.buffer);
    if (found == places_.end()) return given(address);
    Place result = found->second;
    result.bytes += address.bytes;
    return result;
  }

  const Place& move(int buffer, Place start, const Place::Move& by) {
    start.moves.push_back(by);
    return places_[buffer] = std::move(start);
  }

  size_t number_of(int stack) {
    const auto number = static_cast<size_t>(std::ranges::find(stacks, stack) - stacks.begin());
    if (number == stacks.size()) stacks.push_back(stack);
    return number;
  }

  std::vector<LoopNest::Statement> describe(const Steps& steps) {
    std::vector<LoopNest::Statement> statements;
    for (const Step& step : steps) statements.push_back(describe(step));
    return statements;
  }

  LoopNest::Statement describe(const Step& step) {
    if (step.cond) {
      return {.places = {place(step.cond->flag)},
              .body = describe(step.cond->if_true),
              .otherwise = describe(step.cond->if_false)};
    }
    if (step.loop) {
      sources.push_back(step.source);
      nest.loops.push_back(describe(*step.loop, nest.loops.size()));
      return {.loop = nest.loops.size() - 1, .body = describe(step.loop->body)};
    }
    LoopNest::Statement call{.kernel = step.kernel.get()};
    for (const Address& address : step.addresses) call.places.push_back(place(address));
    return call;
  }

  LoopNest::Loop describe(const LoopStep& step, size_t number) {
    LoopNest::Loop loop{.length = step.length, .reverse = step.reverse, .sequence_length = step.sequence_length};
    if (step.length_at) loop.length_at = place(*step.length_at);
    if (step.index >= 0) loop.index = place({step.index});
    for (const int stack : step.stacks_read) loop.stacks_read.push_back(number_of(stack));
    for (const LoopStep::Cursor& cursor : step.cursors)
      loop.slices.push_back(move(cursor.buffer, place(cursor.first), {number, cursor.step_bytes}));
    for (const LoopStep::Carry& carry : step.carries) {
      const int64_t half = carry.other_half.bytes - carry.one_half.bytes;
      move(carry.current, place(carry.one_half), {number, 0, half});
      move(carry.next, place(carry.other_half), {number, 0, -half});
    }
    for (const LoopStep::Growing& top : step.growing) {
      const Plan::Stack& stack = plan_.stacks[top.stack];
      const Place room{Place::Root::kStack, loop.stacks_filled.emplace_back(number_of(top.stack))};
      places_[stack.buffer] = room;
      move(top.buffer, room,
           {number, element_count(stack.step.shape) * static_cast<int64_t>(size_of(stack.step.dtype))});
    }
    if (step.is_while) loop.flag = places_.at(step.carries[0].current);
    return loop;
  }

  const Plan& plan_;
  std::map<int, Place> places_;  // By buffer.
  std::map<int, size_t> pointers_;
};

class Joiner {
 public:
  Joiner(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers)
      : composer_(composer), plan_(plan), buffers_(buffers), mentions_(buffers.size()) {}

  void run() {
    for_all_addresses([&](const Address& address) { ++mentions_[buffers_[address.buffer].home]; });
    join(plan_.steps);
    for_all_addresses([&](Address& address) {
      const auto found = last_carries_.find(address.buffer);
      if (found != last_carries_.end()) address = {found->second.buffer, found->second.bytes + address.bytes};
    });
  }

 private:
  template <typename Visit>
  void for_all_addresses(const Visit& visit) {
    for (Step& step : plan_.steps) for_each_address(step, visit);
    for (Step& step : plan_.commit_steps) for_each_address(step, visit);
  }

  void join(Steps& steps) {
    for (Step& step : steps) {
      if (step.loop && !join_loop(step)) join(step.loop->body);
      if (step.cond) join(step.cond->if_true);
      if (step.cond) join(step.cond->if_false);
    }
  }

  // The loop's carries, and the buffers of the arena that nothing outside it uses.
  std::map<int, Lifetime> own_buffers(Step& step) const {
    std::map<int, int> inside;
    for_each_address(step, [&](const Address& address) { ++inside[buffers_[address.buffer].home]; });
    std::map<int, Lifetime> own;
    for (const auto& [home, count] : inside) {
      if (buffers_[home].in_arena && count == mentions_[home]) own[home] = buffers_[home].lifetime;
    }
    for (const LoopStep::Carry& carry : step.loop->carries) {
      const int home = carry.one_half.buffer;
      own[home] = {buffers_[home].lifetime.bytes, 0, std::numeric_limits<int>::max()};
    }
    return own;
  }

  // The largest buffers stay in the arena, until the others fit.
  Description describe(Step& step, size_t most) const {
    std::map<int, Lifetime> own = own_buffers(step);
    for (;; most /= 2) {
      std::erase_if(own, [&](const auto& entry) { return entry.second.bytes >= most; });
      std::vector<Lifetime> lifetimes;
      for (const auto& [buffer, lifetime] : own) lifetimes.push_back(lifetime);
      const ArenaLayout layout = lay_out_arena(lifetimes);
      if (layout.bytes > kernels::Composer::kMostLocalBytes) continue;
      std::map<int, int64_t> locals;
      for (const auto& [buffer, lifetime] : own) locals.emplace(buffer, layout.offsets[locals.size()]);
      return {plan_, step, locals, static_cast<int64_t>(layout.bytes)};
    }
  }

  bool join_loop(Step& step) {
    // Where members are shared out, only what is common to all may be local, and that is usually a few numbers.
    constexpr size_t kMostCommonBytes = 256;
    Description shared_out = describe(step, kMostCommonBytes);
    shared_out.nest.is_shared_out = true;
    if (std::ranges::none_of(shared_out.nest.loops, &LoopNest::Loop::is_dynamic) &&
        replace(step, std::move(shared_out)))
      return true;
    return replace(step, describe(step, kernels::Composer::kMostLocalBytes));
  }

  bool replace(Step& step, Description description) {
    std::unique_ptr<WholeLoop> kernel = composer_.whole(description.nest);
    if (!kernel) return false;
    last_carries_.merge(description.last_carries);

    Step whole{.addresses = std::move(description.addresses),
               .source = step.source,
               .ops = {step.loop->is_while ? ir::OpKind::kWhile : ir::OpKind::kScan}};
    if (description.nest.is_shared_out) let_live_together(whole, buffers_);
    if (kernel->is_brief()) {
      whole.kernel = std::move(kernel);
    } else {
      const auto loop = std::make_shared<CompiledLoop>();
      loop->driven = kernel.get();
      loop->code = std::make_unique<Driver>(std::move(kernel), description.nest, std::move(description.sources));
      loop->operands = whole.addresses.size();
      // Room for a frame, which it does not use, and for the host.
      whole.addresses.resize(loop->operands + 2);
      whole.kernel = loop;
      whole.compiled_loop = loop.get();
      whole.stacks = std::move(description.stacks);
    }
    plan_.pointers.resize(std::max(plan_.pointers.size(), whole.addresses.size()));
    step = std::move(whole);
    return true;
  }

  kernels::Composer& composer_;
  Plan& plan_;
  std::span<BufferUse> buffers_;
  std::vector<int> mentions_;  // By home.
  LastCarries last_carries_;
};

}  // namespace

void join_small_loops(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers) {
  Joiner(composer, plan, buffers).run();
}

}  // namespace refluent::execution
