#include "lowering/arena.h"

#include <algorithm>
#include <numeric>
#include <queue>

#include "graph/messages.h"

namespace refluent::execution {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPage = 4096;
constexpr size_t kMaxArenaBytes = size_t{1} << 56U;
// Packing by size takes time in the square of the count.
constexpr size_t kWorthPacking = size_t{32} << 20U;
constexpr size_t kMostPacked = 1024;

// Buffers a whole number of pages apart would compete for the same cache sets when a kernel streams through several.
size_t padded(size_t bytes) {
  bytes = (std::max<size_t>(bytes, 1) + kCacheLine - 1) / kCacheLine * kCacheLine;
  return bytes % kPage == 0 ? bytes + kCacheLine : bytes;
}

// Best fit, with neighbouring gaps merged. There are few at any time, so sorted lists are quicker than trees.
class Gaps {
 public:
  size_t take(size_t bytes) {
    if (const auto fit = std::ranges::lower_bound(by_size_, Pair(bytes, 0)); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(at_or_after(offset));
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!by_offset_.empty() && by_offset_.back().first + by_offset_.back().second == end_) {
      offset -= remove(by_offset_.end() - 1);
    }
    end_ = offset + bytes;
    if (end_ > kMaxArenaBytes) ir::fail("out of memory: the run needs more than {} bytes", kMaxArenaBytes);
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    const ptrdiff_t place = at_or_after(offset) - by_offset_.begin();
    if (place < std::ssize(by_offset_) && by_offset_[place].first == offset + bytes)
      bytes += remove(by_offset_.begin() + place);
    if (place > 0 && by_offset_[place - 1].first + by_offset_[place - 1].second == offset) {
      offset = by_offset_[place - 1].first;
      bytes += remove(by_offset_.begin() + place - 1);
    }
    add(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  using Pair = std::pair<size_t, size_t>;
  using Place = std::vector<Pair>::iterator;

  Place at_or_after(size_t offset) { return std::ranges::lower_bound(by_offset_, offset, {}, &Pair::first); }

  void add(size_t offset, size_t bytes) {
    by_offset_.emplace(at_or_after(offset), offset, bytes);
    by_size_.emplace(std::ranges::lower_bound(by_size_, Pair(bytes, offset)), bytes, offset);
  }

  size_t remove(Place gap) {
    const auto [offset, bytes] = *gap;
    by_offset_.erase(gap);
    by_size_.erase(std::ranges::lower_bound(by_size_, Pair(bytes, offset)));
    return bytes;
  }

  std::vector<Pair> by_offset_;  // Offsets with sizes.
  std::vector<Pair> by_size_;    // Sizes with offsets.
  size_t end_ = 0;
};

// Places some of the buffers in the order in which they begin, after all that the layout has.
void add_in_turn(std::span<const Lifetime> buffers, std::span<size_t> order, ArenaLayout& layout) {
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(buffers[i].first, i); });
  Gaps gaps;
  using End = std::pair<int, size_t>;  // A step, and a buffer.
  std::priority_queue<End, std::vector<End>, std::greater<>> alive;
  for (const size_t i : order) {
    for (; !alive.empty() && alive.top().first < buffers[i].first; alive.pop()) {
      const size_t ended = alive.top().second;
      gaps.give_back(layout.offsets[ended] - layout.bytes, padded(buffers[ended].bytes));
    }
    layout.offsets[i] = layout.bytes + gaps.take(padded(buffers[i].bytes));
    alive.emplace(buffers[i].last, i);
  }
  layout.bytes += gaps.end();
}

// Each takes the lowest place that is free for all of its life.
void add_lowest(std::span<const Lifetime> buffers, std::span<const size_t> order, ArenaLayout& layout) {
  std::vector<size_t> placed;  // By offset.
  for (const size_t i : order) {
    const size_t bytes = padded(buffers[i].bytes);
    size_t& offset = layout.offsets[i];
    for (const size_t other : placed) {
      if (layout.offsets[other] >= offset + bytes) break;
      if (buffers[other].first <= buffers[i].last && buffers[i].first <= buffers[other].last)
        offset = std::max(offset, layout.offsets[other] + padded(buffers[other].bytes));
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](size_t j) { return layout.offsets[j]; }), i);
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
}

}  // namespace

ArenaLayout lay_out_arena(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  ArenaLayout in_turn{std::vector<size_t>(buffers.size())};
  add_in_turn(buffers, order, in_turn);
  if (in_turn.bytes < kWorthPacking) return in_turn;

  // A large gradient that comes last fits in none of the gaps that the activations leave, unless it is placed first.
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return buffers[i].bytes; });
  const size_t packed = std::min(order.size(), kMostPacked);
  ArenaLayout by_size{std::vector<size_t>(buffers.size())};
  add_lowest(buffers, std::span(order).first(packed), by_size);
  add_in_turn(buffers, std::span(order).subspan(packed), by_size);
  return by_size.bytes < in_turn.bytes ? by_size : in_turn;
}

}  // namespace refluent::execution
