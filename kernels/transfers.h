#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "base/array.h"
#include "kernels/mpi_plugin.h"

namespace refluent::kernels {

/// Sums that travel while their run goes on. Each is a copy, since that run may fail and let go of its memory. Every
/// rank begins a sum straight after a meeting, so it ends whatever happens next.
class Transfers {
 public:
  /// `calls` guards MPI, and is held around all but `stop`.
  Transfers(const RefluentMpi& mpi, bool allows_thread, std::recursive_mutex& calls)
      : mpi_(mpi), allows_thread_(allows_thread), calls_(calls) {}

  /// Copies the array, which may fail, and so comes before the meeting.
  void prepare(int64_t slot, const Array& array);
  void begin(int64_t slot);
  void finish(int64_t slot, const Array& sum);

  /// Ends the thread that moves them along.
  void stop() { mover_ = {}; }
  void wait_for_all();

 private:
  struct Transfer {
    Array elements;
    void* sum = nullptr;  // While it travels.
  };

  bool has_arrived(Transfer& transfer) const;
  void wait_for(Transfer& transfer) const;
  void move_along(const std::stop_token& stop);

  const RefluentMpi& mpi_;
  bool allows_thread_;
  std::recursive_mutex& calls_;
  std::map<int64_t, Transfer> slots_;
  bool is_moving_ = false;
  std::jthread mover_;
};

}  // namespace refluent::kernels
