#include "lowering/stretch.h"

#include <optional>
#include <set>

namespace refluent::execution {
namespace {

// A recording takes device memory for each launch, and cannot be interrupted. This bounds a loop that is recorded
// whole, and all the recordings of one stretch together.
constexpr int64_t kMostLaunches = int64_t{1} << 16U;
constexpr int64_t kFewestRecordings = 4;

// How many kernels a step runs; or nothing, if that depends on the data, is too many, or cannot be recorded.
std::optional<int64_t> launches(const Step& step) {
  // NCCL needs all ranks to record a collective together, but each rank's own addresses decide when it records.
  if (std::ranges::count(step.ops, ir::OpKind::kAllReduce) > 0) return std::nullopt;
  if (step.compiled_loop != nullptr) return std::nullopt;
  if (step.kernel) return 1;
  if (!step.loop || step.loop->is_dynamic()) return std::nullopt;
  int64_t each = step.loop->index >= 0 ? 1 : 0;
  for (const Step& inner : step.loop->body) {
    const std::optional<int64_t> count = launches(inner);
    if (!count) return std::nullopt;
    each += *count;
  }
  if (step.loop->length > kMostLaunches / std::max<int64_t>(each, 1)) return std::nullopt;
  return each * step.loop->length;
}

void list_buffers(const Steps& steps, std::set<int>& used, std::set<int>& moved) {
  for (const Step& step : steps) {
    for (const Address& address : step.addresses) used.insert(address.buffer);
    if (!step.loop) continue;
    if (step.loop->index >= 0) used.insert(step.loop->index);
    for (const LoopStep::Cursor& cursor : step.loop->cursors) {
      used.insert(cursor.first.buffer);
      moved.insert(cursor.buffer);
    }
    for (const LoopStep::Carry& carry : step.loop->carries) {
      used.insert(carry.one_half.buffer);
      moved.insert({carry.current, carry.next});
    }
    list_buffers(step.loop->body, used, moved);
  }
}

Step as_stretch(Steps steps, int64_t launch_count) {
  std::set<int> used;
  std::set<int> moved;
  list_buffers(steps, used, moved);
  std::vector<int> buffers;
  std::ranges::set_difference(used, moved, std::back_inserter(buffers));
  const size_t capacity = std::max(kFewestRecordings, kMostLaunches / launch_count);
  return {.stretch = std::make_unique<Stretch>(std::move(steps), std::move(buffers), Stretch::Visits(capacity))};
}

}  // namespace

void gather_stretches(Steps& steps) {
  Steps gathered;
  Steps open;
  int64_t open_launches = 0;
  const auto close = [&] {
    // Replaying one kernel is no quicker than launching it.
    if (open_launches > 1) {
      gathered.push_back(as_stretch(std::move(open), open_launches));
    } else {
      std::ranges::move(open, std::back_inserter(gathered));
    }
    open = Steps();
    open_launches = 0;
  };
  for (Step& step : steps) {
    if (const std::optional<int64_t> count = launches(step)) {
      open_launches += *count;
      open.push_back(std::move(step));
      continue;
    }
    close();
    if (step.loop) {
      gather_stretches(step.loop->body);
    } else if (step.cond) {
      gather_stretches(step.cond->if_true);
      gather_stretches(step.cond->if_false);
    }
    gathered.push_back(std::move(step));
  }
  close();
  steps = std::move(gathered);
}

}  // namespace refluent::execution
