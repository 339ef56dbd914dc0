#include "kernels/cpu/machine/lifetimes.h"

#include <algorithm>
#include <numeric>

namespace refluent::kernels::cpu {

using native::Block;
using native::kNone;
using native::Node;
using enum native::Operation;

// Calls `visit(value, block, position)` in the order of the positions.
template <typename Visit>
void Lifetimes::for_each_use(int block, const Visit& visit) const {
  for (const int number : routine_.blocks[block].order) {
    const Node& node = routine_.nodes[number];
    for (const int operand : node.operands) {
      if (operand != kNone) visit(operand, block, positions_[number]);
    }
    if (node.operation != kLoop && node.operation != kBranch) continue;
    const auto body = static_cast<int>(node.immediate);
    const Block& inner = routine_.blocks[body];
    for (const int initial : inner.initial) visit(initial, block, positions_[number]);
    for_each_use(body, visit);
    if (node.operation == kLoop) visit(node.operands[0], body, ends_[body]);
    if (node.operation == kBranch) for_each_use(inner.alternative, visit);
  }
  for (const int result : routine_.blocks[block].results) visit(result, block, ends_[block]);
}

Lifetimes::Lifetimes(const native::Routine& routine)
    : routine_(routine),
      positions_(routine.nodes.size()),
      ends_(routine.blocks.size()),
      last_uses_(routine.nodes.size(), -1),
      starts_(routine.nodes.size() + 2),
      outlasting_(routine.blocks.size()) {
  int position = 0;
  number(0, position);
  for_each_use(0, [&](int value, int /*block*/, int /*at*/) { ++starts_[value + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  uses_.resize(starts_.back());
  for_each_use(0, [&](int value, int block, int at) {
    uses_[starts_[value + 1]++] = at;
    int outermost = kNone;
    for (; block != routine.nodes[value].block; block = routine.blocks[block].parent) {
      if (!routine.blocks[block].carries.empty()) outermost = block;
    }
    if (outermost != kNone && last_uses_[value] < ends_[outermost]) outlasting_[outermost].push_back(value);
    last_uses_[value] = std::max(last_uses_[value], outermost == kNone ? at : ends_[outermost]);
  });
}

void Lifetimes::number(int block, int& position) {
  for (const int each : routine_.blocks[block].order) {
    positions_[each] = position++;
    const Node& node = routine_.nodes[each];
    if (node.operation == kLoop || node.operation == kBranch) number(static_cast<int>(node.immediate), position);
    if (node.operation == kBranch) number(routine_.blocks[node.immediate].alternative, position);
  }
  ends_[block] = position++;
}

int Lifetimes::next_use(int node, int after) const {
  const auto last = uses_.begin() + starts_[node + 1];
  const auto found = std::upper_bound(uses_.begin() + starts_[node], last, after);
  return found != last ? *found : ends_[0] + last_uses_[node];
}

}  // namespace refluent::kernels::cpu
