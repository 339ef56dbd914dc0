#include "executor/plan.h"

#include <cstring>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::execution {
namespace {

class Execution {
 public:
  Execution(Plan& plan, Context& context, Arrays& results, size_t bytes)
      : plan_(plan),
        context_(context),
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
      } else {
        run(is_true(at(step.cond->flag)) ? step.cond->if_true : step.cond->if_false);
      }
    }
  }

 private:
  static bool is_true(const std::byte* flag) { return *flag != std::byte{0}; }

  std::byte* at(const Address& address) const { return buffers_[address.buffer] + address.bytes; }

  void call(const Step& step) {
    std::byte** pointer = plan_.pointers.data();
    for (const Address& address : step.addresses) *pointer++ = at(address);
    try {
      step.kernel->run(plan_.pointers.data());
    } catch (const Error& error) {
      ir::fail("{}: {}", describe(*step.source), error.what());
    }
  }

  void call_traced(const Step& step) {
    KernelRun event{.source = describe(*step.source), .plan_bytes = bytes_};
    for (const ir::OpKind kind : step.ops) (event.ops += event.ops.empty() ? "" : ", ") += info(kind).name;
    if (event.ops.empty()) event.ops = "copy";
    event.start = std::chrono::steady_clock::now();
    call(step);
    event.duration = std::chrono::steady_clock::now() - event.start;
    context_.options->trace(event);
  }

  void run_loop(LoopStep& loop) {
    for (const LoopStep::Carry& carry : loop.carries) {
      buffers_[carry.current] = at(carry.one_half);
      buffers_[carry.next] = at(carry.other_half);
    }
    for (const LoopStep::Growing& stack : loop.growing) allocate(stack);

    int64_t index = 0;
    buffers_[loop.index] = reinterpret_cast<std::byte*>(&index);
    int64_t count = 0;
    for (; count < loop.length && (!loop.is_while || is_true(buffers_[loop.carries[0].current])); ++count) {
      index = loop.reverse ? loop.length - 1 - count : count;
      for (const LoopStep::Cursor& cursor : loop.cursors)
        buffers_[cursor.buffer] = at(cursor.first) + (index * cursor.step_bytes);
      for (LoopStep::Growing& stack : loop.growing) make_room(stack, count);
      run(loop.body);
      for (const LoopStep::Carry& carry : loop.carries) std::swap(buffers_[carry.current], buffers_[carry.next]);
      if (++steps_taken_ % kStepsBetweenPolls == 0) context_.poll();
    }
    buffers_[loop.index] = nullptr;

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
      std::memcpy(array.bytes(), full.bytes(), full.byte_size());
      stack.capacity = std::min(2 * count, kMaxRememberedSteps);
    }
    buffers_[stack.buffer] = array.bytes() + (array.byte_size() / array.shape()[0] * count);
  }

  // Reading the clock costs as much as a small step.
  static constexpr unsigned kStepsBetweenPolls = 8;
  static constexpr int64_t kMaxRememberedSteps = 4096;

  Plan& plan_;
  Context& context_;
  Arrays& results_;
  std::byte** buffers_;
  bool traced_;
  size_t bytes_;
  unsigned steps_taken_ = 0;
};

}  // namespace

Arrays Plan::run(Context& context, const Arrays& arguments) {
  if (!context.arena.valid() || context.arena.byte_size() < arena_bytes) {
    context.arena = {};
    context.arena = Array::uninitialized(DType::kBool, {static_cast<int64_t>(arena_bytes)});
  }
  if (bound_arena != context.arena.bytes()) {
    bound_arena = context.arena.bytes();
    for (const auto& [buffer, offset] : arena_offsets) buffers[buffer] = context.arena.bytes() + offset;
  }
  size_t bytes = arena_bytes;
  for (size_t i = 0; i < arguments.size(); ++i) {
    buffers[i] = arguments[i].bytes();
    bytes += arguments[i].byte_size();
  }
  Arrays arrays(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].buffer < 0) continue;
    arrays[i] = context.pool.take(results[i].type.dtype, results[i].type.shape);
    buffers[results[i].buffer] = arrays[i].bytes();
    bytes += arrays[i].byte_size();
  }
  Execution(*this, context, arrays, bytes).run(steps);
  return arrays;
}

void Plan::commit(Context& context) {
  Arrays none;
  Execution(*this, context, none, arena_bytes).run(commit_steps);
}

}  // namespace refluent::execution
