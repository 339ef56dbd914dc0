#include "kernels/transfers.h"

#include <chrono>
#include <utility>

#include "base/messages.h"

namespace refluent::kernels {

void Transfers::prepare(int64_t slot, const Array& array) {
  Transfer& transfer = slots_[slot];
  wait_for(transfer);
  if (transfer.elements.dtype() != array.dtype() || transfer.elements.size() != array.size()) {
    transfer.elements = Array::uninitialized(array.dtype(), {array.size()});
  }
  std::copy_n(array.bytes(), array.byte_size(), transfer.elements.bytes());
}

void Transfers::begin(int64_t slot) {
  auto& [array, sum] = slots_.at(slot);
  sum = mpi_.begin_sum(array.bytes(), static_cast<int>(array.size()), is_float(array.dtype()),
                       static_cast<int>(size_of(array.dtype())));
  if (allows_thread_ && !std::exchange(is_moving_, true)) {
    mover_ = std::jthread([this](const std::stop_token& stop) { move_along(stop); });
  }
}

void Transfers::finish(int64_t slot, const Array& sum) {
  Transfer& transfer = slots_[slot];
  wait_for(transfer);
  if (transfer.elements.dtype() != sum.dtype() || transfer.elements.size() != sum.size()) {
    ir::fail("no such sum has begun");
  }
  std::copy_n(transfer.elements.bytes(), sum.byte_size(), sum.bytes());
}

void Transfers::wait_for_all() {
  for (auto& [slot, transfer] : slots_) wait_for(transfer);
}

bool Transfers::has_arrived(Transfer& transfer) const {
  if (transfer.sum != nullptr && mpi_.has_sum(transfer.sum)) transfer.sum = nullptr;
  return transfer.sum == nullptr;
}

void Transfers::wait_for(Transfer& transfer) const {
  while (!has_arrived(transfer)) std::this_thread::yield();
}

// MPI moves data only inside its calls. Between them this sleeps, and leaves the processors to the kernels.
void Transfers::move_along(const std::stop_token& stop) {
  constexpr std::chrono::microseconds kPause(200);
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(kPause);
    const std::unique_lock lock(calls_, std::try_to_lock);
    if (!lock) continue;
    is_moving_ = !std::ranges::all_of(slots_, [&](auto& entry) { return has_arrived(entry.second); });
    if (!is_moving_) return;
  }
}

}  // namespace refluent::kernels
