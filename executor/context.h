#pragma once

#include <set>

#include "executor/array_pool.h"
#include "executor/executor.h"
#include "executor/scope_transaction.h"
#include "kernels/device.h"
#include "lowering/kernel_cache.h"

namespace refluent::execution {

using Arrays = std::vector<Array>;

/// What all of an executor's plans share.
struct Context {
  std::unique_ptr<kernels::Device> device;  // Null for the reference interpreter.
  kernels::Stream* stream = nullptr;        // Null unless the device has memory of its own.
  std::unique_ptr<KernelCache> compiled;
  std::set<std::string> disabled_passes;
  /// No plan runs inside another, so one arena, as large as the largest needs, serves them all.
  Array arena;
  ArrayPool pool;

  const RunOptions* options = nullptr;  // Of the run in progress.
  const ScopeTransaction* transaction = nullptr;

  /// The most that any plan has needed of the arena in the last few runs, and how many those are.
  size_t arena_needed = 0;
  int runs_counted = 0;

  /// Makes the device, and checks the names of the passes.
  void configure(const ExecutorOptions& chosen);
  bool fuses() const { return !disabled_passes.contains("fuse"); }
  void require_arena(size_t bytes);
  /// Comes between runs. It gives the arena back if recent runs have all needed far less.
  void count_run();
  /// Gives back all the memory that is kept for later runs.
  void release();

  // With a stream, an array of a run may lie on either side. Only through these may its elements be touched.
  bool is_remote(const Array& array) const { return stream != nullptr && stream->memory().holds(array); }
  Array on_host(const Array& array) const;
  Array on_device(const Array& array);
  /// Of the other's type, and on its side.
  Array allocate_beside(const Array& other, Shape shape);
  /// Within one side.
  void copy(std::byte* to, const Array& from) const;

  /// Gives the caller a chance to stop the run. Loops call it at each step.
  void poll() const;
};

}  // namespace refluent::execution
