#include "kernels/cuda/members.h"

#include <bit>

namespace refluent::kernels::cuda {
namespace {

using Place = LoopNest::Place;

/// All that a nest does with one of the arrays that it is given.
struct Uses {
  bool is_read = false;
  bool is_written = false;
  /// For each use, the bytes that are each member's own; or nothing, if it is not so divided.
  std::vector<std::optional<int64_t>> shares;
};

// If memory is dealt out to the members in turn, in shares of their stride: that stride, provided that each of them
// stays within its own shares.
std::optional<int64_t> share_of(const LoopNest& nest, const Place& place, const Layout& layout, int64_t offset) {
  const auto element = static_cast<int64_t>(size_of(layout.dtype));
  const int64_t share = layout.strides[0] * element;
  if (share <= 0) return std::nullopt;
  const int64_t round = share * layout.shape[0];
  int64_t low = place.bytes + offset;
  int64_t high = low + element;
  const auto extend = [&](int64_t size, int64_t stride) {
    if (size > 1 && stride % round != 0) (stride < 0 ? low : high) += (size - 1) * stride;
  };
  for (size_t axis = 1; axis < layout.shape.size(); ++axis) extend(layout.shape[axis], layout.strides[axis] * element);
  for (const Place::Move& move : place.moves) {
    extend(nest.loops[move.loop].length, move.for_each_index);
    // The second half of a carry is dealt out as the first is.
    low += std::min<int64_t>(move.if_count_is_odd, 0);
    high += std::min<int64_t>(move.if_count_is_odd, 0);
  }
  const int64_t start = ((low % round) + round) % round;
  return start + (high - low) <= share ? std::optional(share) : std::nullopt;
}

// The first axis of the largest region.
std::optional<Members> likely_members(const WorksOfCalls& calls) {
  constexpr int64_t kElementsOfBlock = int64_t{4} * kBlockThreads;
  std::pair<int64_t, int64_t> largest;  // Its elements, and that axis.
  for (const auto& [call, works] : calls) {
    for (const Work& work : works) {
      if (work.layouts.empty()) return std::nullopt;
      const Shape& shape = work.layouts[0].shape;
      if (!shape.empty()) largest = std::max(largest, {element_count(shape), shape[0]});
    }
  }
  const auto [elements, count] = largest;
  if (count == 0) return std::nullopt;
  const int64_t fitting = std::clamp<int64_t>(kElementsOfBlock / (elements / count), 1, kBlockThreads);
  const Members members{count, static_cast<int64_t>(std::bit_floor<uint64_t>(fitting))};
  return members.blocks() > 1 ? std::optional(members) : std::nullopt;
}

bool keeps_members_apart(const Uses& uses) {
  if (!uses.is_written) return true;
  const auto is_like_first = [&](const std::optional<int64_t>& share) { return share == uses.shares[0]; };
  // What is common may be stored by every block, since each ends by storing the same.
  return std::ranges::all_of(uses.shares, is_like_first) && (uses.shares[0] || !uses.is_read);
}

}  // namespace

std::optional<Members> independent_members(const LoopNest& nest, const WorksOfCalls& calls) {
  const std::optional<Members> members = likely_members(calls);
  if (!members) return std::nullopt;
  for (const LoopNest::Loop& loop : nest.loops) {
    if (loop.index && loop.index->root != Place::Root::kLocal) return std::nullopt;
  }
  std::vector<Uses> given(nest.pointers);
  for (const auto& [call, works] : calls) {
    for (const Work& work : works) {
      for (size_t i = 0; i < work.layouts.size(); ++i) {
        const Place& place = call->places[work.pointers[i].slot];
        const bool is_of_members = members->lie_along(work.layouts[i].shape);
        const bool writes = i >= work.inputs;
        const std::optional<int64_t> share =
            is_of_members ? share_of(nest, place, work.layouts[i], work.pointers[i].bytes) : std::nullopt;
        const bool is_local = place.root == Place::Root::kLocal;
        if (writes && is_of_members && (is_local || !share)) return std::nullopt;
        if (is_local) continue;
        (writes ? given[place.number].is_written : given[place.number].is_read) = true;
        given[place.number].shares.push_back(share);
      }
    }
  }
  return std::ranges::all_of(given, keeps_members_apart) ? members : std::nullopt;
}

}  // namespace refluent::kernels::cuda
