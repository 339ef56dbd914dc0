// The rows of a data file, and the order in which a job visits them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "executor/executor.h"
#include "interop/arrays/elements.h"

namespace refluent::training {

/// A shuffle of 0 to count - 1 that is computed place by place. It takes no memory, and a rank or a resumed job works
/// out only the places that it needs.
class Order {
 public:
  /// Without a key, nothing moves.
  Order(int64_t count, std::optional<int64_t> key);

  int64_t operator[](int64_t place) const;

 private:
  uint64_t count_;
  std::optional<int64_t> key_;
  unsigned half_bits_;
};

/// Places in an order.
struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

/// One rank's part of a batch, which may be empty. No part that has rows has fewer than `least`, unless the batch has.
RowRange part_of(RowRange batch, int rank, int ranks, int64_t least);

/// Arrays that have one row, along axis 0, for each example. They stay as their files store them.
class Dataset {
 public:
  /// `option`, such as "--data", is for errors.
  Dataset(formats::StoredArrays arrays, const std::string& option);

  const std::string& option() const { return option_; }
  int64_t rows() const { return rows_; }
  /// Null if there is no such array.
  const formats::StoredArray* find(const std::string& name) const;
  /// The shape of each array that has rows.
  std::map<std::string, Shape> shapes() const;

  /// Those rows of each array. One of no axes, such as a learning rate, is given whole.
  Feed batch(const Order& order, RowRange places) const;

 private:
  formats::StoredArrays arrays_;
  std::string option_;
  int64_t rows_ = 0;
};

}  // namespace refluent::training
