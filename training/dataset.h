// The rows of a data file, and the order in which a job visits them.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "executor/executor.h"
#include "interop/arrays/elements.h"
#include "training/options.h"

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

/// An array of a dataset, as a program sees it. If its rows differ in length, that size is unknown.
struct Layout {
  Shape shape;
  bool is_float = false;
};

/// Arrays that have one row, along axis 0, for each example. They stay as their files store them.
///
/// An array NAME whose rows differ in length holds them end to end, and "NAME.lengths" or else "lengths" divides it.
class Dataset {
 public:
  /// `option`, such as "--data", is for errors.
  Dataset(formats::StoredArrays arrays, const std::string& option, const Padding& padding);

  /// The names of the arrays that may hold the lengths.
  static std::vector<std::string> names_of_lengths(const Padding& padding);

  const std::string& option() const { return option_; }
  int64_t rows() const { return rows_; }
  std::optional<Layout> find(const std::string& name) const;
  /// The shape of each array that has rows, if all were in one batch.
  std::map<std::string, Shape> shapes() const;
  /// Of the values, whatever their types. Of a large array it takes a sample.
  std::string checksum() const;

  /// Some rows of each array, padded to the longest in the `whole` batch. An array of no axes, such as a learning rate,
  /// is given as it is.
  Feed batch(const Order& order, RowRange places, RowRange whole) const;

 private:
  struct Ragged {
    int64_t length(int64_t row) const { return starts[row + 1] - starts[row]; }

    std::vector<int64_t> starts;  // Of each row, and then the end.
    Array fill;
    int64_t longest = 0;
  };

  Ragged divide(const std::string& name, double fill) const;
  static Array padded(const formats::StoredArray& array, const Ragged& ragged, std::span<const int64_t> rows,
                      int64_t length);

  formats::StoredArrays arrays_;
  std::map<std::string, Ragged> ragged_;
  std::string option_;
  int64_t rows_ = 0;
};

}  // namespace refluent::training
