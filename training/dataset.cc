#include "training/dataset.h"

#include <bit>
#include <numeric>
#include <utility>

#include "base/checksum.h"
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

Dataset::Dataset(formats::StoredArrays arrays, const std::string& option, const Padding& padding)
    : arrays_(std::move(arrays)), option_(option) {
  for (const auto& [name, fill] : padding) ragged_[name] = divide(name, fill);
  const std::map<std::string, Shape> all = shapes();
  if (all.empty()) ir::fail("{}: no array has an axis to split into batches. Fixed values go in --feed.", option);
  const auto& [first_name, first_shape] = *all.begin();
  rows_ = first_shape[0];
  for (const auto& [name, shape] : all) {
    if (shape[0] == rows_) continue;
    ir::fail(
        "{}: '{}' has {} rows, but '{}' has {}. Each array needs one row for each example, along axis 0. Give one that "
        "is the same at every step with --feed NAME=FILE, and one whose rows differ in length with --pad NAME=VALUE.",
        option, first_name, rows_, name, shape[0]);
  }
  if (rows_ == 0) ir::fail("{}: '{}' has no rows", option, first_name);
}

std::vector<std::string> Dataset::names_of_lengths(const Padding& padding) {
  std::vector<std::string> names;
  for (const auto& entry : padding) names.push_back(entry.first + ".lengths");
  if (!names.empty()) names.emplace_back("lengths");
  return names;
}

Dataset::Ragged Dataset::divide(const std::string& name, double fill) const {
  const auto array = arrays_.find(name);
  if (array == arrays_.end() || array->second.shape.empty())
    ir::fail("{}: there is no array '{}' to pad", option_, name);
  auto lengths = arrays_.find(name + ".lengths");
  if (lengths == arrays_.end()) lengths = arrays_.find("lengths");
  if (lengths == arrays_.end() || lengths->second.shape.size() != 1 || lengths->second.is_float()) {
    ir::fail("{0}: '{1}' is padded, so it needs a vector of integers, '{1}.lengths' or 'lengths'", option_, name);
  }
  const Array given = Array::scalar(fill);
  Ragged ragged{.starts = {0}, .fill = given.astype(array->second.rows({}).dtype())};
  if (!array->second.is_float() && ragged.fill.astype(DType::kFloat64) != given) {
    ir::fail("{}: '{}' is {}, so it cannot be padded with {}", option_, name, to_string(ragged.fill.dtype()), fill);
  }
  const int64_t total = array->second.shape[0];
  const Array counts = lengths->second.decode().astype(DType::kInt64);
  for (const int64_t length : counts.values<int64_t>()) {
    if (length < 0 || length > total - ragged.starts.back()) break;
    ragged.starts.push_back(ragged.starts.back() + length);
    ragged.longest = std::max(ragged.longest, length);
  }
  if (std::ssize(ragged.starts) <= counts.size() || ragged.starts.back() != total) {
    ir::fail("{}: '{}' must hold lengths that add up to {}, since '{}' {} has its rows end to end along axis 0",
             option_, lengths->first, total, name, to_string(array->second.shape));
  }
  return ragged;
}

std::optional<Layout> Dataset::find(const std::string& name) const {
  const auto found = arrays_.find(name);
  if (found == arrays_.end()) return std::nullopt;
  Layout layout{found->second.shape, found->second.is_float()};
  if (ragged_.contains(name)) {
    layout.shape[0] = kUnknown;
    layout.shape.insert(layout.shape.begin(), rows_);
  }
  return layout;
}

std::map<std::string, Shape> Dataset::shapes() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, array] : arrays_) {
    if (!array.shape.empty()) shapes[name] = array.shape;
  }
  for (const auto& [name, ragged] : ragged_) {
    Shape& shape = shapes.at(name);
    shape[0] = ragged.longest;
    shape.insert(shape.begin(), std::ssize(ragged.starts) - 1);
  }
  return shapes;
}

std::string Dataset::checksum() const {
  constexpr int64_t kMostSpans = 64;
  constexpr int64_t kSpanElements = int64_t{1} << 16U;
  ir::Checksum checksum;
  for (const auto& [name, array] : arrays_) {
    checksum.add(name).add(array.shape);
    if (array.shape.empty()) checksum.add(array.decode().astype(DType::kFloat64));
    if (array.shape.empty() || array.bytes.empty()) continue;
    const int64_t rows = array.shape[0];
    const int64_t span = std::max<int64_t>(1, kSpanElements / (element_count(array.shape) / rows));
    for (int64_t first = 0; first < rows; first += std::max(span, rows / kMostSpans)) {
      std::vector<int64_t> places(std::min(span, rows - first));
      std::iota(places.begin(), places.end(), first);
      try {
        checksum.add(array.rows(places).astype(DType::kFloat64));
      } catch (const Error& error) {
        ir::fail("{}: array '{}': {}", option_, name, error.what());
      }
    }
  }
  for (const auto& entry : ragged_) checksum.add(entry.second.fill.astype(DType::kFloat64));
  return checksum.text();
}

Array Dataset::padded(const formats::StoredArray& array, const Ragged& ragged, std::span<const int64_t> rows,
                      int64_t length) {
  Shape shape = array.shape;
  shape[0] = length;
  const int64_t row_size = element_count(shape);
  shape.insert(shape.begin(), std::ssize(rows));
  Array result = Array::uninitialized(ragged.fill.dtype(), shape);
  dispatch_any(result.dtype(), [&]<typename T>(T) {
    std::ranges::fill(result.values<T>(), ragged.fill.values<T>()[0]);
    for (size_t i = 0; i < rows.size(); ++i) {
      std::vector<int64_t> places(ragged.length(rows[i]));
      std::iota(places.begin(), places.end(), ragged.starts[rows[i]]);
      const Array items = array.rows(places);
      std::ranges::copy(items.values<T>(), result.values<T>().subspan(i * row_size).begin());
    }
  });
  return result;
}

Feed Dataset::batch(const Order& order, RowRange places, RowRange whole) const {
  const auto rows_at = [&](RowRange range) {
    std::vector<int64_t> rows(range.count);
    for (int64_t i = 0; i < range.count; ++i) rows[i] = order[range.first + i];
    return rows;
  };
  const std::vector<int64_t> rows = rows_at(places);
  Feed feed;
  for (const auto& [name, array] : arrays_) {
    try {
      if (const auto ragged = ragged_.find(name); ragged != ragged_.end()) {
        int64_t length = 0;
        for (const int64_t row : rows_at(whole)) length = std::max(length, ragged->second.length(row));
        feed[name] = padded(array, ragged->second, rows, length);
      } else {
        feed[name] = array.shape.empty() ? array.decode() : array.rows(rows);
      }
    } catch (const Error& error) {
      ir::fail("{}: array '{}': {}", option_, name, error.what());
    }
  }
  return feed;
}

}  // namespace refluent::training
