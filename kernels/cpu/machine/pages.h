#pragma once

#include <cstddef>

namespace refluent::kernels::cpu {

/// Memory for machine code. It is never writable and executable at once.
class Pages {
 public:
  /// Writable zeros. Those that are never touched cost nothing.
  explicit Pages(size_t bytes);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* begin() const { return begin_; }
  /// Gives back all but the pages from `first` up to `end`, and makes those executable. False if that is refused.
  bool seal(const std::byte* first, const std::byte* end);

 private:
  std::byte* begin_;
  size_t bytes_;
};

/// False where a policy, such as SELinux's or systemd's MemoryDenyWriteExecute, forbids it.
bool may_run_generated_code();

}  // namespace refluent::kernels::cpu
