// For work that may take long, and so lets other threads and Ctrl-C in.
#pragma once

#include <nanobind/nanobind.h>

#include "executor/executor.h"

namespace refluent::python {

/// An executor, and the scope for runs that name none.
struct Runner {
  Executor executor;
  Scope scope;
};

/// Calls the function without the global interpreter lock.
template <typename Function>
auto unlocked(const Function& function) {
  const nanobind::gil_scoped_release release;
  return function();
}

/// Throws if a signal's handler raises an exception. It takes the lock itself.
inline void check_signals() {
  const nanobind::gil_scoped_acquire lock;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace refluent::python
