#pragma once

#include <cstdint>
#include <vector>

namespace refluent::kernels::cpu {

/// Where each element of some axes lies, counting them row-major as one axis.
class Offsets {
 public:
  struct Axis {
    int64_t size, stride;
  };

  /// One element, at offset zero.
  Offsets() = default;
  explicit Offsets(const std::vector<Axis>& axes);
  Offsets(int64_t size, int64_t stride) : size_(size), stride_(stride) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t i) const { return table_.empty() ? i * stride_ : table_[i]; }

  /// True if they are evenly spaced. Then there is a stride, and otherwise a table.
  bool is_even() const { return table_.empty(); }
  int64_t stride() const { return stride_; }
  const int64_t* table() const { return table_.data(); }
  bool is_contiguous() const { return is_even() && (stride_ == 1 || size_ == 1); }

 private:
  int64_t size_ = 1, stride_ = 0;
  std::vector<int64_t> table_;
};

}  // namespace refluent::kernels::cpu
