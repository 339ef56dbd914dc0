#include "executor/plan_execution.h"

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::execution {
namespace {

class Execution {
 public:
  Execution(Plan& plan, Context& context, Arrays& results, size_t bytes)
      : plan_(plan),
        context_(context),
        stream_(context.stream),
        results_(results),
        buffers_(plan.buffers.data()),
        traced_(static_cast<bool>(context.options->trace)),
        bytes_(bytes) {}

  void run(Steps& steps) {
    for (Step& step : steps) {
      if (step.kernel) {
        traced_ ? call_traced(step) : call(step);
      } else if (step.loop) {
        run_loop(*step.loop);
      } else if (step.cond) {
        run(is_true(at(step.cond->flag)) ? step.cond->if_true : step.cond->if_false);
      } else {
        traced_ ? run(step.stretch->steps) : run_stretch(*step.stretch);
      }
    }
  }

 private:
  bool is_true(std::byte* flag) const { return stream_ == nullptr ? *flag != std::byte{0} : read_back(flag); }

  bool read_back(std::byte* flag) const {
    const Array remote(DType::kBool, {}, flag);
    return *stream_->download({&remote, 1})[0].bytes() != std::byte{0};
  }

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

  void run_loop(LoopStep& loop) {
    for (const LoopStep::Carry& carry : loop.carries) {
      buffers_[carry.current] = at(carry.one_half);
      buffers_[carry.next] = at(carry.other_half);
    }
    for (const LoopStep::Growing& stack : loop.growing) allocate(stack);

    int64_t index = 0;
    if (stream_ == nullptr) buffers_[loop.index] = reinterpret_cast<std::byte*>(&index);
    const bool stores_index = stream_ != nullptr && loop.index >= 0;
    int64_t count = 0;
    for (; count < loop.length && (!loop.is_while || is_true(buffers_[loop.carries[0].current])); ++count) {
      index = loop.reverse ? loop.length - 1 - count : count;
      if (stores_index) stream_->store(buffers_[loop.index], index);
      for (const LoopStep::Cursor& cursor : loop.cursors)
        buffers_[cursor.buffer] = at(cursor.first) + (index * cursor.step_bytes);
      for (LoopStep::Growing& stack : loop.growing) make_room(stack, count);
      run(loop.body);
      for (const LoopStep::Carry& carry : loop.carries) std::swap(buffers_[carry.current], buffers_[carry.next]);
      if (++steps_taken_ % kStepsBetweenPolls == 0 && !recording_) context_.poll();
    }
    if (stream_ == nullptr) buffers_[loop.index] = nullptr;

    for (const LoopStep::Growing& stack : loop.growing) {
      const auto whole = std::make_shared<Array>(results_[stack.result]);
      Shape shape = whole->shape();
      shape[0] = count;
      results_[stack.result] = Array(whole->dtype(), std::move(shape), whole->bytes(), whole);
    }
  }

  void allocate(const LoopStep::Growing& stack) {
    ir::Type type = plan_.results[stack.result].type;
    type.shape[0] = stack.capacity;
    results_[stack.result] = context_.pool.take(type.dtype, std::move(type.shape));
  }

  void make_room(LoopStep::Growing& stack, int64_t count) {
    Array& array = results_[stack.result];
    if (count == array.shape()[0]) {
      const Array full = array;
      allocate({.result = stack.result, .capacity = 2 * count});
      context_.copy(array.bytes(), full);
      stack.capacity = std::min(2 * count, kMaxRememberedSteps);
    }
    buffers_[stack.buffer] = array.bytes() + (array.byte_size() / array.shape()[0] * count);
  }

  // Reading the clock costs as much as a small step.
  static constexpr unsigned kStepsBetweenPolls = 8;
  static constexpr int64_t kMaxRememberedSteps = 4096;

  Plan& plan_;
  Context& context_;
  kernels::Stream* stream_;
  Arrays& results_;
  std::byte** buffers_;
  bool traced_;
  size_t bytes_;
  unsigned steps_taken_ = 0;
  bool recording_ = false;
  std::vector<std::byte*> addresses_;
};

}  // namespace

Arrays run_plan(Context& context, Plan& plan, const Arrays& arguments) {
  if (!context.arena.valid() || context.arena.byte_size() < plan.arena_bytes) {
    context.arena = {};
    context.arena = context.pool.allocate(DType::kBool, {static_cast<int64_t>(plan.arena_bytes)});
  }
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
  Execution(plan, context, arrays, bytes).run(plan.steps);
  return arrays;
}

void commit_plan(Context& context, Plan& plan) {
  Arrays none;
  Execution(plan, context, none, plan.arena_bytes).run(plan.commit_steps);
}

}  // namespace refluent::execution
