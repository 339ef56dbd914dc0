// How a device on which each launch costs time makes one kernel out of several of its own.
#pragma once

#include <optional>
#include <span>

#include "kernels/device.h"

namespace refluent::kernels {

/// A loop with all that is nested in it, in terms of kernels and their addresses.
struct LoopNest {
  /// An address, which may move with the steps of loops.
  struct Place {
    enum class Root : uint8_t {
      kGiven,  // One of the pointers that a run is given.
      kLocal,  // Memory of `local_bytes`, which nothing outside the nest sees.
      kStack,  // The room of a stack that the nest fills.
    };
    struct Move {
      size_t loop = 0;
      int64_t for_each_index = 0;
      int64_t if_count_is_odd = 0;
    };

    Root root = Root::kGiven;
    size_t number = 0;  // Of the pointer or the stack.
    int64_t bytes = 0;
    std::vector<Move> moves = {};
  };

  /// A call of a kernel, a loop, or else a choice of branches.
  struct Statement {
    const Kernel* kernel = nullptr;
    std::vector<Place> places = {};  // The kernel's pointers, or the branches' flag.
    std::optional<size_t> loop = {};
    std::vector<Statement> body = {}, otherwise = {};
  };

  struct Loop {
    bool is_dynamic() const { return flag || length_at || !stacks_read.empty(); }

    int64_t length = 0;  // For a while loop, its limit.
    bool reverse = false;
    std::optional<Place> length_at = {};  // In place of `length`.
    std::optional<Place> flag = {};       // Of a while loop.
    std::optional<Place> index = {};      // Where each step finds it.
    int64_t sequence_length = kUnknown;   // What the length must equal, as it must the steps of `stacks_read`.
    std::vector<size_t> stacks_read = {}, stacks_filled = {};
    /// The slices of its sequences and of its stacks of known length. Their last move is by its index.
    std::vector<Place> slices = {};
  };

  /// Of whole words of eight bytes.
  struct Copy {
    Place from, to;
    int64_t bytes = 0;
  };

  Statement outermost;
  std::vector<Loop> loops;  // Each comes directly before those that are nested in it.
  size_t pointers = 0, stacks = 0;
  int64_t local_bytes = 0;
  std::vector<Copy> before, after;
  /// Whether the device is asked to share out the members of a batch, if they never meet, so that some may be many
  /// steps ahead of others. Then the nest's lengths are known, and no two of the arrays that it is given overlap.
  bool is_shared_out = false;
};

/// A `LoopNest` as one kernel. `run` is only for one that `is_brief`, and does not wait.
class WholeLoop : public Kernel {
 public:
  /// The room of a stack that the nest fills, or the steps of one that it only reads.
  struct Stack {
    std::byte* room = nullptr;
    int64_t steps = 0;
  };
  /// Where the kernel stopped: before a step of a loop, or after the last step of the outermost.
  struct Stop {
    enum class Cause : uint8_t {
      kEnd,
      kPause,        // A stack lacks room, or it has run for long.
      kWrongLength,  // The length is negative, or is not `expected`.
    };

    Cause cause = Cause::kEnd;
    size_t loop = 0;
    int64_t count = 0, length = 0, expected = kUnknown;
  };

  /// Whether its lengths are all known, and it is sure to end soon.
  virtual bool is_brief() const = 0;
  /// Starts it, or goes on from a pause, and waits for it to stop.
  virtual Stop advance(std::byte* const* pointers, std::span<const Stack> stacks, std::optional<Stop> pause) = 0;
};

/// What it makes keeps none of the kernels that it was given.
class Composer {
 public:
  /// The most that a nest's `local_bytes` may be.
  static constexpr int64_t kMostLocalBytes = int64_t{32} << 10U;

  /// Null if the loop's own kernels are likely to be quicker, or if one of them cannot be part of another.
  virtual std::unique_ptr<WholeLoop> whole(const LoopNest& nest) = 0;

  /// If the kernel can run beside others: how many of its first pointers it only reads.
  virtual std::optional<size_t> inputs_of(const Kernel& kernel) const = 0;
  /// How many of the first of such kernels fit in one. It is at least 1.
  virtual size_t fitting(std::span<const Kernel* const> kernels) const = 0;
  /// Runs them at once, so none may touch what another writes. It takes all the pointers of each in turn.
  virtual std::unique_ptr<Kernel> side_by_side(std::span<const Kernel* const> kernels) = 0;

 protected:
  ~Composer() = default;
};

}  // namespace refluent::kernels
