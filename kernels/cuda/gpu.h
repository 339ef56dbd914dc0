#pragma once

#include <array>
#include <map>
#include <mutex>

#include "kernels/cuda/nvrtc.h"
#include "kernels/stream.h"

namespace refluent::kernels::cuda {

/// The process's GPU, and its memory.
class Gpu final : public Memory {
 public:
  /// The first call chooses the GPU: ranks on one machine take those that they can see in turn. If there is none, the
  /// error says what is missing.
  static Gpu& open(int local_rank);

  /// CUDA's calls go to the GPU that their thread last chose.
  void make_current() const;
  int number() const { return number_; }
  const Compiler& compiler() const { return compiler_; }
  /// No other GPU has the same, on any machine.
  std::array<int64_t, 2> identity() const;

  Array allocate(DType dtype, Shape shape) override;
  /// Also what another library has allocated on this GPU.
  bool holds(const Array& array) const override;
  size_t capacity() const override { return capacity_; }
  Array upload(const Array& array) override;
  Array download(const Array& array) override;

 private:
  explicit Gpu(int local_rank);

  void release(std::byte* start);

  int number_ = 0;
  Compiler compiler_;
  size_t capacity_ = 0;
  mutable std::mutex mutex_;
  std::map<const std::byte*, const std::byte*> starts_by_end_;
};

}  // namespace refluent::kernels::cuda
