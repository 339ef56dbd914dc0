#pragma once

#include <algorithm>
#include <array>
#include <unordered_map>
#include <vector>

#include "graph/ir.h"

namespace refluent::ir {

/// A map from values to `T`, in pages of neighbouring ids. A walk over the graph reads it in order, as it would a
/// vector, yet a table of a few values is small however large the graph is. Entries never move.
template <typename T>
class ValueTable {
 public:
  T& operator[](const Value* value) {
    Entry& entry = pages_[value->id / kPageSize][value->id % kPageSize];
    entry.value = value;
    return entry.content;
  }

  /// Null if the value has no entry.
  const T* find(const Value* value) const {
    const auto page = pages_.find(value->id / kPageSize);
    if (page == pages_.end()) return nullptr;
    const Entry& entry = page->second[value->id % kPageSize];
    return entry.value != nullptr ? &entry.content : nullptr;
  }

  bool contains(const Value* value) const { return find(value) != nullptr; }

  /// The values that have entries, by id.
  std::vector<const Value*> keys() const {
    std::vector<int> numbers;
    for (const auto& page : pages_) numbers.push_back(page.first);
    std::ranges::sort(numbers);
    std::vector<const Value*> values;
    for (const int number : numbers) {
      for (const Entry& entry : pages_.at(number)) {
        if (entry.value != nullptr) values.push_back(entry.value);
      }
    }
    return values;
  }

 private:
  static constexpr int kPageSize = 32;
  struct Entry {
    const Value* value = nullptr;
    T content = {};
  };

  std::unordered_map<int, std::array<Entry, kPageSize>> pages_;
};

}  // namespace refluent::ir
