// For work that may take long, and so lets other threads and Ctrl-C in.
#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "executor/executor.h"

namespace refluent::python {

/// An executor, and the scope for runs that name none.
struct Runner {
  Executor executor;
  Scope scope;
  bool is_on_gpu = false;
};

/// Call it once, as the module loads.
void watch_interpreter();

void call_unlocked(const std::function<void()>& work);

/// Calls the function without the global interpreter lock. Signals' handlers run meanwhile, and an exception that one
/// raises ends it.
template <typename Function>
auto unlocked(const Function& function) {
  using Result = std::invoke_result_t<Function>;
  if constexpr (std::is_void_v<Result>) {
    call_unlocked(std::cref(function));
  } else {
    std::optional<Result> result;
    call_unlocked([&] { result.emplace(function()); });
    return *std::move(result);
  }
}

/// Holds the global interpreter lock, on a thread that may or may not have it already.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked();

 private:
  int state_;
};

/// The program as it is now, for use without the lock, while other threads may go on building the original. It is the
/// same copy until the program changes, so an executor finds its plans again.
Program snapshot_of(const Program& program);

}  // namespace refluent::python
