#include "executor/plan_execution.h"

#include <numeric>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "lowering/fallback.h"
#include "lowering/native/compiled_loop.h"

namespace refluent::execution {
namespace {

using Clock = std::chrono::steady_clock;

// It would double the time of a small kernel.
Clock::duration time_to_read_clock() {
  static const Clock::duration kLeast = [] {
    Clock::duration least = Clock::duration::max();
    for (int trial = 0; trial < 100; ++trial) {
      const Clock::time_point start = Clock::now();
      least = std::min(least, Clock::now() - start);
    }
    return least;
  }();
  return kLeast;
}

class Execution final : LoopHost {
 public:
  Execution(Plan& plan, Context& context, size_t bytes)
      : plan_(plan),
        context_(context),
        stream_(context.stream),
        stacks_(plan.stacks.size()),
        buffers_(plan.buffers.data()),
        traced_(static_cast<bool>(context.options->trace)),
        bytes_(bytes) {}

  void run(Steps& steps) {
    for (Step& step : steps) {
      if (step.kernel) {
        traced_ ? call_traced(step) : call(step);
      } else if (step.loop) {
        run_loop(*step.loop, step.source);
      } else if (step.cond) {
        run(is_true(at(step.cond->flag)) ? step.cond->if_true : step.cond->if_false);
      } else {
        traced_ ? run(step.stretch->steps) : run_stretch(*step.stretch);
      }
    }
  }

  void commit() {
    commits_ = true;
    run(plan_.commit_steps);
  }

  // The steps that a stack holds, in memory that no other result shares.
  Array take_stack(int place) {
    Filled& stack = stacks_[place];
    Shape shape = stack.room.shape();
    shape[0] = stack.steps;
    Array steps(stack.room.dtype(), shape, stack.room.bytes(), std::make_shared<Array>(stack.room));
    if (!std::exchange(stack.is_taken, true)) return steps;
    Array copy = context_.pool.take(steps.dtype(), shape);
    context_.copy(copy.bytes(), steps);
    return copy;
  }

  struct Filled {
    Array room;
    int64_t steps = 0;
    bool is_taken = false;
  };
  const Filled& stack(int place) const { return stacks_[place]; }

 private:
  template <typename T>
  T read(std::byte* scalar) const {
    if (stream_ == nullptr) return *reinterpret_cast<const T*>(scalar);
    const Array remote(dtype_of<T>(), {}, scalar);
    return stream_->download({&remote, 1})[0].item<T>();
  }
  bool is_true(std::byte* flag) const { return read<bool>(flag); }

  std::byte* at(const Address& address) const { return buffers_[address.buffer] + address.bytes; }

  void call(const Step& step) {
    std::byte** pointer = plan_.pointers.data();
    for (const Address& address : step.addresses) *pointer++ = at(address);
    if (step.compiled_loop != nullptr) {
      running_ = &step;
      pointer[-1] = reinterpret_cast<std::byte*>(static_cast<LoopHost*>(this));
    }
    try {
      step.kernel->run(plan_.pointers.data());
    } catch (const Error& error) {
      throw error.at(step.source);
    }
  }

  void trace(const ir::Source& source, std::span<const ir::OpKind> ops, std::string_view call, Clock::time_point start,
             Clock::duration duration, std::string_view fallback = {}) const {
    KernelRun event{.source = describe(source), .start = start, .duration = duration, .plan_bytes = bytes_};
    event.fallback = fallback;
    for (const ir::OpKind kind : ops) (event.ops += event.ops.empty() ? "" : ", ") += info(kind).name;
    if (!call.empty()) event.ops.append(" ").append(call);
    if (event.ops.empty()) event.ops = "copy";
    context_.options->trace(event);
  }

  void call_traced(const Step& step) {
    if (stream_ != nullptr) stream_->wait();
    Clock::time_point start = Clock::now();
    call(step);
    if (stream_ != nullptr) stream_->wait();
    const Clock::duration duration = std::max(Clock::now() - start - time_to_read_clock(), Clock::duration(1));
    if (step.compiled_loop == nullptr || stream_ != nullptr)
      return trace(*step.source, step.ops, step.call, start, duration, step.fallback);

    // Its lines are interleaved instruction by instruction, so no clock can part them.
    std::vector<double> cycles;
    for (const CompiledLoop::Line& line : step.compiled_loop->lines)
      cycles.push_back(step.compiled_loop->cycles_of(line, plan_.pointers.data()));
    const double total = std::reduce(cycles.begin(), cycles.end());
    for (size_t i = 0; i < cycles.size(); ++i) {
      if (cycles[i] == 0) continue;
      const CompiledLoop::Line& line = step.compiled_loop->lines[i];
      const auto share = std::chrono::duration_cast<Clock::duration>(duration * (cycles[i] / total));
      trace(*line.source, line.ops, "", std::exchange(start, start + share), share);
    }
  }

  void poll() override {
    if (!recording_) context_.poll();
  }

  int64_t steps_in(int stack) override { return stacks_[running_->stacks[stack]].steps; }

  Room reserve(int stack, int64_t steps) override {
    const Array& room = grow(running_->stacks[stack], steps);
    return {room.bytes(), room.shape()[0]};
  }

  void finish(int stack, int64_t steps) override {
    grow(running_->stacks[stack], steps);
    finish_stack(running_->stacks[stack], steps);
  }

  // Recording costs more than launching, and libraries may set themselves up on their first call, which a recording
  // forbids. So it waits until the same addresses come up again.
  void run_stretch(Stretch& stretch) {
    addresses_.clear();
    for (const int buffer : stretch.buffers) addresses_.push_back(buffers_[buffer]);
    Stretch::Visit& visit = stretch.visits.get(addresses_, [] { return Stretch::Visit(); });
    if (!visit.has_run) {
      run(stretch.steps);
      visit.has_run = true;
      return;
    }
    if (!visit.recording) {
      std::string failure;
      recording_ = true;
      try {
        visit.recording = stream_->record([&] { run(stretch.steps); });
      } catch (const Error& error) {
        failure = error.message();
      }
      recording_ = false;
      if (!visit.recording) return run_unrecorded(stretch, failure);
    }
    visit.recording->replay();
    // Later steps find a loop's last carries where the loop would have left them.
    for (const Step& step : stretch.steps) {
      if (!step.loop) continue;
      for (const LoopStep::Carry& carry : step.loop->carries)
        buffers_[carry.current] = at(step.loop->length % 2 == 0 ? carry.one_half : carry.other_half);
    }
  }

  // Another thread spoils a recording by waiting for the whole device, so the next visit tries again. A fault of the
  // steps themselves comes up here once more.
  void run_unrecorded(Stretch& stretch, const std::string& failure) {
    run(stretch.steps);
    // A warning may be turned into an error, and a commit must not fail.
    if (!commits_) warn_of_fallback("its kernels could not be recorded, and are launched one by one (" + failure + ")");
  }

  int64_t checked_length(const LoopStep& loop, const std::shared_ptr<const ir::Source>& source) const {
    const int64_t length = loop.length_at ? read<int64_t>(at(*loop.length_at)) : loop.length;
    require_length(source, length, loop.sequence_length);
    for (const int stack : loop.stacks_read) require_length(source, length, stacks_[stack].steps);
    return length;
  }

  void run_loop(LoopStep& loop, const std::shared_ptr<const ir::Source>& source) {
    const int64_t length = loop.is_dynamic() ? checked_length(loop, source) : loop.length;
    for (const LoopStep::Carry& carry : loop.carries) {
      buffers_[carry.current] = at(carry.one_half);
      buffers_[carry.next] = at(carry.other_half);
    }
    for (const LoopStep::Growing& top : loop.growing) grow(top.stack, loop.is_while ? 1 : length);

    int64_t index = 0;
    if (stream_ == nullptr) buffers_[loop.index] = reinterpret_cast<std::byte*>(&index);
    const bool stores_index = stream_ != nullptr && loop.index >= 0;
    int64_t count = 0;
    for (; count < length && (!loop.is_while || is_true(buffers_[loop.carries[0].current])); ++count) {
      index = loop.reverse ? length - 1 - count : count;
      if (stores_index) stream_->store(buffers_[loop.index], index);
      for (const LoopStep::Cursor& cursor : loop.cursors)
        buffers_[cursor.buffer] = at(cursor.first) + (index * cursor.step_bytes);
      for (const LoopStep::Growing& top : loop.growing) buffers_[top.buffer] = step_of(top.stack, index);
      run(loop.body);
      for (const LoopStep::Carry& carry : loop.carries) std::swap(buffers_[carry.current], buffers_[carry.next]);
      poll();
    }
    if (stream_ == nullptr) buffers_[loop.index] = nullptr;

    for (const LoopStep::Growing& top : loop.growing) finish_stack(top.stack, count);
  }

  void finish_stack(int stack, int64_t steps) {
    stacks_[stack].steps = steps;
    buffers_[plan_.stacks[stack].buffer] = stacks_[stack].room.bytes();
  }

  // Room for so many steps, which keeps those that it held. An outer loop's next step finds what the last one left.
  const Array& grow(int stack, int64_t steps) {
    Array& room = stacks_[stack].room;
    if (room.valid() && room.shape()[0] >= steps) return room;
    const Array full = room;
    int64_t& remembered = plan_.stacks[stack].capacity;
    if (full.valid()) remembered = std::min(steps = std::max(steps, 2 * full.shape()[0]), kMaxRememberedSteps);
    ir::Type type = plan_.stacks[stack].step;
    type.shape.insert(type.shape.begin(), steps <= 1 ? remembered : steps);
    room = context_.pool.take(type.dtype, std::move(type.shape));
    if (full.valid()) context_.copy(room.bytes(), full);
    return room;
  }

  std::byte* step_of(int stack, int64_t index) {
    const Array& room = grow(stack, index + 1);
    return room.bytes() + (room.byte_size() / room.shape()[0] * index);
  }

  static constexpr int64_t kMaxRememberedSteps = 4096;

  Plan& plan_;
  Context& context_;
  kernels::Stream* stream_;
  std::vector<Filled> stacks_;
  std::byte** buffers_;
  bool traced_;
  size_t bytes_;
  bool recording_ = false;
  bool commits_ = false;
  const Step* running_ = nullptr;  // The compiled loop that calls back.
  std::vector<std::byte*> addresses_;
};

void bind_arena(Context& context, Plan& plan) {
  context.require_arena(plan.arena_bytes);
  if (plan.bound_arena == context.arena.bytes()) return;
  plan.bound_arena = context.arena.bytes();
  for (const auto& [buffer, offset] : plan.arena_offsets) plan.buffers[buffer] = context.arena.bytes() + offset;
}

}  // namespace

Arrays run_plan(Context& context, Plan& plan, const Arrays& arguments) {
  bind_arena(context, plan);
  size_t bytes = plan.arena_bytes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    plan.buffers[i] = arguments[i].bytes();
    bytes += arguments[i].byte_size();
  }
  Arrays arrays(plan.results.size());
  for (size_t i = 0; i < plan.results.size(); ++i) {
    if (plan.results[i].buffer < 0) continue;
    arrays[i] = context.pool.take(plan.results[i].type.dtype, plan.results[i].type.shape);
    plan.buffers[plan.results[i].buffer] = arrays[i].bytes();
    bytes += arrays[i].byte_size();
  }
  Execution execution(plan, context, bytes);
  execution.run(plan.steps);
  for (size_t i = 0; i < plan.results.size(); ++i) {
    if (plan.results[i].stack >= 0) arrays[i] = execution.take_stack(plan.results[i].stack);
  }
  return arrays;
}

void commit_plan(Context& context, Plan& plan) { Execution(plan, context, plan.arena_bytes).commit(); }

struct Repetition::State {
  State(Context& context, Plan& bound) : plan(bound), execution(bound, context, bound.arena_bytes) {}

  Plan& plan;
  Execution execution;
};

Repetition::Repetition(Context& context, Plan& plan, const Arrays& arguments, std::span<std::byte* const> results)
    : state_(std::make_unique<State>(context, plan)) {
  bind_arena(context, plan);
  for (size_t i = 0; i < arguments.size(); ++i) plan.buffers[i] = arguments[i].bytes();
  for (size_t i = 0; i < results.size(); ++i) {
    if (plan.results[i].buffer >= 0) plan.buffers[plan.results[i].buffer] = results[i];
  }
}

Repetition::~Repetition() = default;

void Repetition::run() { state_->execution.run(state_->plan.steps); }

void Repetition::commit() { state_->execution.run(state_->plan.commit_steps); }

int64_t Repetition::steps_in(int stack) const { return state_->execution.stack(stack).steps; }

std::span<const std::byte> Repetition::bytes_in(int stack) const {
  const ir::Type& step = state_->plan.stacks[stack].step;
  return {state_->execution.stack(stack).room.bytes(),
          steps_in(stack) * element_count(step.shape) * size_of(step.dtype)};
}

}  // namespace refluent::execution
