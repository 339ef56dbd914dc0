#include "kernels/native/order.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace refluent::kernels::native {
namespace {

using enum Operation;

// Such a node is there from the start of its block, or from the end of its loop or branch.
bool is_given(const Node& node) { return node.operation <= kJoined; }

double latency_of(const Node& node) {
  const bool is_double = node.type.element == Element::kFloat64;
  switch (node.operation) {
    case kDivide:
      return is_double ? 14 : 11;
    case kSquareRoot:
      return is_double ? 20 : 14;
    case kRead:
    case kLoad:
      return 7;
    case kCompare:
    case kConvert:
    case kAny:
      return 5;
    case kShuffle:
      return node.type.bytes() <= 16 ? 2 : 5;
    case kAnd:
    case kAndNot:
    case kOr:
    case kXor:
    case kSelect:
    case kShiftLeft:
    case kShiftRight:
      return 1;
    default:
      return is_float(node.type.element) ? 4 : 1;
  }
}

/// Global code motion: a node goes as deep into branches as its uses allow, and then out of as many loops as it can.
class Placement {
 public:
  explicit Placement(Routine& routine) : routine_(routine), uses_(routine.nodes.size(), kNone) {
    for (int block = 0; block < std::ssize(routine.blocks); ++block) {
      for (const int result : routine.blocks[block].results) use(result, block);
      for (const int initial : routine.blocks[block].initial) use(initial, routine.blocks[block].parent);
    }
    for (int number = static_cast<int>(routine.nodes.size()); number-- > 0;) {
      Node& node = routine.nodes[number];
      if (!is_needed(number) || is_given(node)) continue;
      if (!is_statement(node.operation)) node.block = best_block(node.block, uses_[number]);
      for (const int operand : node.operands) {
        if (operand != kNone) use(operand, node.block);
      }
    }
  }

  bool is_needed(int node) const { return uses_[node] != kNone || routine_.nodes[node].operation > kLoad; }

 private:
  void use(int node, int block) {
    int& common = uses_[node];
    if (common == kNone) common = block;
    while (common != block) {
      int& deeper = routine_.blocks[common].depth > routine_.blocks[block].depth ? common : block;
      deeper = routine_.blocks[deeper].parent;
    }
  }

  int best_block(int outermost, int innermost) const {
    int best = innermost;
    for (int block = innermost; block != outermost;) {
      block = routine_.blocks[block].parent;
      if (routine_.blocks[block].loops < routine_.blocks[best].loops) best = block;
    }
    return best;
  }

  Routine& routine_;
  std::vector<int> uses_;  // The innermost block that holds them all.
};

/// Computes each value just before its first use, which keeps few alive at a time.
class DepthFirst {
 public:
  DepthFirst(Routine& routine, const Placement& placement)
      : routine_(routine), placement_(placement), is_placed_(routine.nodes.size()) {}

  void order(int block) {
    for (const int statement : routine_.blocks[block].statements) {
      if (!placement_.is_needed(statement)) continue;
      const Node& node = routine_.nodes[statement];
      if (node.operation == kLoop || node.operation == kBranch) {
        const Block& inner = routine_.blocks[node.immediate];
        for (const int initial : inner.initial) require(initial);
        order(static_cast<int>(node.immediate));
        if (inner.alternative != kNone) order(inner.alternative);
      }
      require(statement);
    }
    for (const int result : routine_.blocks[block].results) require(result);
  }

 private:
  bool is_ready(int node) const { return node == kNone || is_placed_[node] || is_given(routine_.nodes[node]); }

  void require(int root) {
    if (!is_ready(root)) pending_.push_back(root);
    while (!pending_.empty()) {
      const Node& node = routine_.nodes[pending_.back()];
      // The operand that was built first is most often the end of the longest chain.
      int first = kNone;
      for (const int operand : node.operands) {
        if (!is_ready(operand) && (first == kNone || operand < first)) first = operand;
      }
      if (first != kNone) {
        pending_.push_back(first);
        continue;
      }
      is_placed_[pending_.back()] = true;
      routine_.blocks[node.block].order.push_back(pending_.back());
      pending_.pop_back();
    }
  }

  Routine& routine_;
  const Placement& placement_;
  std::vector<bool> is_placed_;
  std::vector<int> pending_;
};

/// List scheduling. A processor looks only some dozens of instructions ahead, which is less than one `tanh` after
/// another. So where the next node would wait, one from further on takes its place, while there are registers for it.
class Interleaving {
 public:
  Interleaving(Routine& routine, const Target& target)
      : routine_(routine), spare_registers_(target.vector_registers * 5 / 8), states_(routine.nodes.size()) {}

  void order(int number) {
    Block& block = routine_.blocks[number];
    for (const int node : block.order) {
      states_[node].done_at = kNever;
      for (const int operand : routine_.nodes[node].operands) {
        if (operand != kNone) ++states_[operand].uses;
      }
    }
    now_ = 0;
    ahead_ = 0;
    double busy = 0;
    for (auto next = block.order.begin(); next != block.order.end(); ++next) {
      const auto chosen = choose(next, block.order.end());
      std::rotate(next, chosen, chosen + 1);
      issue(*next, chosen != next);
      busy += cycles_of(routine_, routine_.nodes[*next]);
    }
    // Successive steps of a loop overlap too, by as much as their carries allow.
    block.cycles = static_cast<int64_t>((busy + now_) / 2) + 1;
    for (const int node : block.order) states_[node] = {};
  }

 private:
  using Place = std::vector<int>::iterator;
  static constexpr double kNever = 1e30;
  static constexpr int kWindow = 128;

  struct State {
    double done_at = 0;
    int uses = 0;
    bool is_early = false;
  };

  double ready_at(const Node& node) const {
    double time = 0;
    for (const int operand : node.operands) time = operand == kNone ? time : std::max(time, states_[operand].done_at);
    return time;
  }

  bool has_register_for(const Node& node) const {
    const auto frees = [&](int operand) {
      return operand != kNone && states_[operand].is_early && states_[operand].uses == 1;
    };
    return ahead_ < spare_registers_ || std::ranges::any_of(node.operands, frees);
  }

  Place choose(Place next, Place end) const {
    Place best = next;
    double soonest = kNever;
    bool passed_statement = false;
    for (Place place = next; place != end && place - next < kWindow && soonest > now_; ++place) {
      const Node& node = routine_.nodes[*place];
      // Nothing crosses what empties the registers, or gives values that no node computes.
      if (node.operation >= kCall) break;
      if (is_statement(node.operation) && std::exchange(passed_statement, true)) continue;
      if (const double time = ready_at(node); time < soonest && (place == next || has_register_for(node))) {
        soonest = time;
        best = place;
      }
    }
    return best;
  }

  void issue(int number, bool is_early) {
    const Node& node = routine_.nodes[number];
    const double start = std::max(now_, ready_at(node));
    now_ = start + cycles_of(routine_, node);
    for (const int operand : node.operands) {
      if (operand != kNone && --states_[operand].uses == 0 && std::exchange(states_[operand].is_early, false)) --ahead_;
    }
    State& state = states_[number];
    state.done_at = start + latency_of(node);
    state.is_early = is_early && state.uses > 0;
    ahead_ += state.is_early ? 1 : 0;
  }

  Routine& routine_;
  int spare_registers_;
  std::vector<State> states_;
  double now_ = 0;
  int ahead_ = 0;  // How many values are alive that were computed before their turn.
};

}  // namespace

double cycles_of(const Routine& routine, const Node& node) {
  const double width = node.type.bytes() > 32 ? 2 : 1;
  switch (node.operation) {
    case kDivide:
      return 4.5 * width;
    case kSquareRoot:
      return 8 * width;
    case kCall:
      return static_cast<double>(routine.callbacks[node.immediate].cycles);
    case kShuffle:
    case kStore:
    case kConvert:
    case kCompare:
      return 0.6 * width;
    case kPin:
      return 0;
    default:
      return 0.35 * width;
  }
}

void put_in_order(Routine& routine, const Target& target) {
  const Placement placement(routine);
  DepthFirst(routine, placement).order(0);
  Interleaving interleaving(routine, target);
  for (int block = 0; block < std::ssize(routine.blocks); ++block) interleaving.order(block);
}

}  // namespace refluent::kernels::native
