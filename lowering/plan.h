#pragma once

#include <optional>
#include "base/recent.h"
#include "kernels/device.h"
#include "kernels/stream.h"

namespace refluent::execution {

using Arrays = std::vector<Array>;

/// A place in memory, as a distance from one of a plan's buffers.
struct Address {
  int buffer = 0;
  int64_t bytes = 0;
};

class CompiledLoop;
struct LoopStep;
struct CondStep;
struct Stretch;

/// A call of a kernel, a loop, a choice of branches, or a stretch of steps.
struct Step {
  std::shared_ptr<kernels::Kernel> kernel;
  std::vector<Address> addresses;
  std::unique_ptr<LoopStep> loop;
  std::unique_ptr<CondStep> cond;
  std::unique_ptr<Stretch> stretch;
  std::shared_ptr<const ir::Source> source;
  // What it computes, for a trace.
  std::vector<ir::OpKind> ops;
  std::string_view call;  // For a kFused.
  // In a blueprint, in place of the kernel: its recipe, and whether it is the one that prepares.
  int recipe = -1;
  bool prepares = false;
  /// If the kernel is a whole loop: the same again, and the plan's stacks that it reads and fills.
  const CompiledLoop* compiled_loop = nullptr;
  std::vector<int> stacks;
  std::string_view fallback;  // The kernel's.
};

using Steps = std::vector<Step>;

/// A loop moves buffers rather than elements: to the step's slice, to its place in a stack, to the other half of a
/// carry.
struct LoopMoves {
  struct Cursor {
    int buffer;
    Address first;
    int64_t step_bytes;
  };
  struct Carry {
    int current;
    int next;
    Address one_half;
    Address other_half;
  };
  /// Where a step writes its part of one of the plan's stacks.
  struct Growing {
    int buffer;
    int stack;
  };

  /// Whether only a run tells how many steps it takes, or whether its sequences have as many.
  bool is_dynamic() const { return is_while || length_at || !stacks_read.empty(); }

  int64_t length = 0;  // For a while loop, its limit.
  bool reverse = false;
  bool is_while = false;               // Then carry 0 is the flag.
  int index = -1;                      // The buffer of the index. A stream has none unless the body reads it.
  std::optional<Address> length_at;    // In place of `length`.
  int64_t sequence_length = kUnknown;  // Of the sequences that are not stacks.
  std::vector<int> stacks_read;
  std::vector<Cursor> cursors;
  std::vector<Carry> carries;
  std::vector<Growing> growing;
};

struct LoopStep : LoopMoves {
  Steps body;
};

/// Refuses a negative length, or one that differs from a sequence's, if that is known.
void require_length(const std::shared_ptr<const ir::Source>& loop, int64_t length, int64_t of_sequence);

struct CondStep {
  Address flag;
  Steps if_true;
  Steps if_false;
};

/// Kernels and scans that a stream can replay as one. A recording holds for the addresses that it was made with.
struct Stretch {
  struct Visit {
    bool has_run = false;
    std::unique_ptr<kernels::Recording> recording;
  };
  using Visits = Recent<std::vector<std::byte*>, Visit>;

  Steps steps;
  std::vector<int> buffers;  // Those from which all of its addresses follow.
  Visits visits;
};

/// Kernels that are bound to their memory, for arguments of fixed shapes. The arguments are its first buffers.
struct Plan {
  struct Result {
    ir::Type type;
    // With neither, the commit writes it over an argument.
    int buffer = -1;
    int stack = -1;
  };
  /// The stacked output of a loop whose length only a run tells. It lies outside the arena.
  struct Stack {
    ir::Type step;
    int buffer;
    int64_t capacity = 16;  // Steps. It remembers what earlier runs needed.
  };

  std::vector<std::byte*> buffers;
  std::vector<std::pair<int, size_t>> arena_offsets;
  size_t arena_bytes = 0;
  const std::byte* bound_arena = nullptr;
  Arrays constants;
  std::vector<Result> results;
  std::vector<Stack> stacks;
  Steps steps;
  Steps commit_steps;
  std::vector<std::byte*> pointers;  // Room for any step's.
};

/// Those that it gives to its device's stream, at any depth.
std::vector<const kernels::Kernel*> kernels_of(const Plan& plan);

}  // namespace refluent::execution
