#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "executor/executor.h"
#include "graph/ir.h"

namespace refluent::execution {

/// A buffer of the caller's has another shape or capacity than the program needs.
struct SizeError : Error {
  using Error::Error;
};

/// Runs of a program on the caller's own buffers, for one thread at a time.
///
/// Where one plan on the CPU does all of a run, that plan is bound to the buffers and to the scope's arrays. Until one
/// of those moves, a run then looks nothing up and allocates nothing. Any other run is an ordinary one, and a copy.
class BoundRun {
 public:
  /// Later changes to the program do not reach it.
  BoundRun(const Program& program, const Scope& scope, const ExecutorOptions& options);
  BoundRun(const BoundRun&) = delete;
  BoundRun& operator=(const BoundRun&) = delete;
  ~BoundRun();

  // Each replaces the buffer that the name had or, if it fails, changes nothing.
  void feed(const std::string& name, DType dtype, const Shape& shape, const void* elements);
  void fetch(const std::string& name, DType dtype, int64_t capacity, void* elements);

  void run();

  /// That of a fetch in the last run which got as far as to know it.
  ir::Type result_type(const std::string& name) const;

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace refluent::execution
