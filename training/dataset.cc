#include "training/dataset.h"

#include <bit>
#include <utility>

#include "base/random.h"
#include "graph/messages.h"

namespace refluent::training {

// Halves of a few bits would mix poorly.
Order::Order(int64_t count, std::optional<int64_t> key)
    : count_(count), key_(key), half_bits_(std::max(4U, (static_cast<unsigned>(std::bit_width(count_)) + 1) / 2)) {}

// A Feistel network permutes the numbers of twice `half_bits_` bits. Applying it until the number is in range leaves a
// permutation of that range.
int64_t Order::operator[](int64_t place) const {
  constexpr int kRounds = 6;
  if (!key_) return place;
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  auto number = static_cast<uint64_t>(place);
  do {
    uint64_t left = number >> half_bits_;
    uint64_t right = number & mask;
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t noise = ir::random_bits(*key_, static_cast<int64_t>(right * kRounds) + round);
      left = std::exchange(right, left ^ (noise & mask));
    }
    number = (left << half_bits_) | right;
  } while (number >= count_);
  return static_cast<int64_t>(number);
}

RowRange part_of(RowRange batch, int rank, int ranks, int64_t least) {
  const int64_t busy = std::clamp<int64_t>(batch.count / least, 1, ranks);
  if (rank >= busy) return {batch.first, 0};
  const int64_t first = batch.count * rank / busy;
  return {batch.first + first, (batch.count * (rank + 1) / busy) - first};
}

Dataset::Dataset(formats::StoredArrays arrays, const std::string& option)
    : arrays_(std::move(arrays)), option_(option) {
  const std::map<std::string, Shape> all = shapes();
  if (all.empty()) ir::fail("{}: no array has an axis to split into batches. Fixed values go in --feed.", option);
  const auto& [first_name, first_shape] = *all.begin();
  rows_ = first_shape[0];
  for (const auto& [name, shape] : all) {
    if (shape[0] == rows_) continue;
    ir::fail(
        "{}: '{}' has {} rows, but '{}' has {}. Each array needs one row for each example, along axis 0. Give one that "
        "is the same at every step with --feed NAME=FILE.",
        option, first_name, rows_, name, shape[0]);
  }
  if (rows_ == 0) ir::fail("{}: '{}' has no rows", option, first_name);
}

const formats::StoredArray* Dataset::find(const std::string& name) const {
  const auto found = arrays_.find(name);
  return found == arrays_.end() ? nullptr : &found->second;
}

std::map<std::string, Shape> Dataset::shapes() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, array] : arrays_) {
    if (!array.shape.empty()) shapes[name] = array.shape;
  }
  return shapes;
}

Feed Dataset::batch(const Order& order, RowRange places) const {
  std::vector<int64_t> rows(places.count);
  for (int64_t i = 0; i < places.count; ++i) rows[i] = order[places.first + i];
  Feed feed;
  for (const auto& [name, array] : arrays_) {
    try {
      feed[name] = array.shape.empty() ? array.decode() : array.rows(rows);
    } catch (const Error& error) {
      ir::fail("{}: array '{}': {}", option_, name, error.what());
    }
  }
  return feed;
}

}  // namespace refluent::training
