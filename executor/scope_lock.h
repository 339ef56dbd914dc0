#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "executor/scope_transaction.h"

namespace refluent {

/// A lock for many readers or one writer. They are served in the order in which they came, so none starves.
///
/// A signal's handler runs on a thread that may be holding the lock, or waiting for it, so a thread never waits for
/// itself. It may read beside its own holds. To write, it overtakes them: they lose the lock, and must begin again.
class ScopeLock {
 public:
  /// The wait can be interrupted.
  void acquire(ScopeHold& hold);
  void release(const ScopeHold& hold) noexcept;

  /// Takes the lock from this thread's other holds, if they write.
  void overtake_own_writers(const ScopeHold& hold);

 private:
  bool must_wait(const ScopeHold& hold) const;
  void overtake(const ScopeHold& hold, bool readers_too);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<ScopeHold*> queue_;
};

}  // namespace refluent
