#include "executor/plan_execution.h"

#include "executor/dynamic_loop.h"
#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::execution {
namespace {

class Execution {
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

 private:
  struct Filled {
    Array room;
    int64_t steps = 0;
    bool is_taken = false;
  };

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
    try {
      step.kernel->run(plan_.pointers.data());
    } catch (const Error& error) {
      throw error.at(step.source);
    }
  }

  void call_traced(const Step& step) {
    KernelRun event{.source = describe(*step.source), .plan_bytes = bytes_};
    for (const ir::OpKind kind : step.ops) (event.ops += event.ops.empty() ? "" : ", ") += info(kind).name;
    if (!step.call.empty()) event.ops.append(" ").append(step.call);
    if (event.ops.empty()) event.ops = "copy";
    if (stream_ != nullptr) stream_->wait();
    event.start = std::chrono::steady_clock::now();
    call(step);
    if (stream_ != nullptr) stream_->wait();
    event.duration = std::chrono::steady_clock::now() - event.start;
    context_.options->trace(event);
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
      recording_ = true;
      visit.recording = stream_->record([&] { run(stretch.steps); });
      recording_ = false;
    }
    visit.recording->replay();
    // Later steps find a loop's last carries where the loop would have left them.
    for (const Step& step : stretch.steps) {
      if (!step.loop) continue;
      for (const LoopStep::Carry& carry : step.loop->carries)
        buffers_[carry.current] = at(step.loop->length % 2 == 0 ? carry.one_half : carry.other_half);
    }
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
    for (const LoopStep::Growing& top : loop.growing)
      reserve(top.stack, loop.is_while ? plan_.stacks[top.stack].capacity : length);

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
      if (++steps_taken_ % kStepsBetweenPolls == 0 && !recording_) context_.poll();
    }
    if (stream_ == nullptr) buffers_[loop.index] = nullptr;

    for (const LoopStep::Growing& top : loop.growing) {
      stacks_[top.stack].steps = count;
      buffers_[plan_.stacks[top.stack].buffer] = stacks_[top.stack].room.bytes();
    }
  }

  // An outer loop's next step finds the room that the last one left.
  void reserve(int stack, int64_t steps) {
    Array& room = stacks_[stack].room;
    if (room.valid() && room.shape()[0] >= steps) return;
    ir::Type type = plan_.stacks[stack].step;
    type.shape.insert(type.shape.begin(), steps);
    room = context_.pool.take(type.dtype, std::move(type.shape));
  }

  std::byte* step_of(int stack, int64_t index) {
    const Array& room = stacks_[stack].room;
    if (index == room.shape()[0]) {
      const Array full = room;
      reserve(stack, 2 * index);
      context_.copy(room.bytes(), full);
      plan_.stacks[stack].capacity = std::min(2 * index, kMaxRememberedSteps);
    }
    return room.bytes() + (room.byte_size() / room.shape()[0] * index);
  }

  // Reading the clock costs as much as a small step.
  static constexpr unsigned kStepsBetweenPolls = 8;
  static constexpr int64_t kMaxRememberedSteps = 4096;

  Plan& plan_;
  Context& context_;
  kernels::Stream* stream_;
  std::vector<Filled> stacks_;
  std::byte** buffers_;
  bool traced_;
  size_t bytes_;
  unsigned steps_taken_ = 0;
  bool recording_ = false;
  std::vector<std::byte*> addresses_;
};

}  // namespace

Arrays run_plan(Context& context, Plan& plan, const Arrays& arguments) {
  context.require_arena(plan.arena_bytes);
  if (plan.bound_arena != context.arena.bytes()) {
    plan.bound_arena = context.arena.bytes();
    for (const auto& [buffer, offset] : plan.arena_offsets) plan.buffers[buffer] = context.arena.bytes() + offset;
  }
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

void commit_plan(Context& context, Plan& plan) { Execution(plan, context, plan.arena_bytes).run(plan.commit_steps); }

}  // namespace refluent::execution
