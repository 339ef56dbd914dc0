#include "kernels/cpu/offsets.h"

#include <ranges>

namespace refluent::kernels::cpu {

Offsets::Offsets(const std::vector<Axis>& axes) {
  bool even = true;
  for (const Axis& axis : axes | std::views::reverse) {
    if (size_ == 1) stride_ = axis.stride;
    even = even && (axis.size == 1 || axis.stride == stride_ * size_);
    size_ *= axis.size;
  }
  if (even || size_ == 0) return;
  table_.reserve(size_);
  table_.push_back(0);
  for (const Axis& axis : axes | std::views::reverse) {
    const size_t inner = table_.size();
    for (int64_t i = 1; i < axis.size; ++i) {
      for (size_t j = 0; j < inner; ++j) table_.push_back(table_[j] + (i * axis.stride));
    }
  }
}

}  // namespace refluent::kernels::cpu
