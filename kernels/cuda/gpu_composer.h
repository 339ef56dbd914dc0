#pragma once

#include "kernels/composer.h"

namespace refluent::kernels::cuda {

class GpuStream;

/// How many counters each of the kernels that run at once has.
inline constexpr int64_t kTickets = 512;

/// One stream's. The kernels on a stream never overlap, so they share the memory that this keeps.
class GpuComposer final : public Composer {
 public:
  explicit GpuComposer(GpuStream& stream);

  std::unique_ptr<WholeLoop> whole(const LoopNest& nest) override;

  std::optional<size_t> inputs_of(const Kernel& kernel) const override;
  size_t fitting(std::span<const Kernel* const> kernels) const override;
  std::unique_ptr<Kernel> side_by_side(std::span<const Kernel* const> kernels) override;

  /// Each is zero between kernels.
  std::byte* tickets() const { return tickets_.bytes(); }

 private:
  GpuStream& stream_;
  Array tickets_;
  Array frame_;  // Where a loop that stops leaves its state.
};

}  // namespace refluent::kernels::cuda
