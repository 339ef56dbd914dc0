#include "executor/scope_lock.h"

#include <algorithm>

#include "base/interruption.h"

namespace refluent {

void ScopeLock::acquire(ScopeHold& hold) {
  std::unique_lock lock(mutex_);
  // Behind the others, it would wait for those who wait for this thread.
  queue_.insert(std::ranges::find(queue_, hold.thread, &ScopeHold::thread), &hold);
  if (hold.writes) overtake(hold, /*readers_too=*/true);
  while (must_wait(hold)) {
    changed_.wait_for(lock, ir::kPollInterval);
    lock.unlock();
    try {
      ir::Interruption::poll_if_due();
    } catch (...) {
      release(hold);
      throw;
    }
    lock.lock();
  }
  hold.is_granted = true;
}

void ScopeLock::release(const ScopeHold& hold) noexcept {
  const std::scoped_lock lock(mutex_);
  std::erase(queue_, &hold);
  if (!queue_.empty()) changed_.notify_all();
}

void ScopeLock::overtake_own_writers(const ScopeHold& hold) {
  const std::scoped_lock lock(mutex_);
  overtake(hold, /*readers_too=*/false);
}

bool ScopeLock::must_wait(const ScopeHold& hold) const {
  bool is_ahead = true;
  for (const ScopeHold* other : queue_) {
    is_ahead &= other != &hold;
    if (other->thread != hold.thread && (hold.writes || other->writes) && (is_ahead || other->is_granted)) return true;
  }
  return false;
}

void ScopeLock::overtake(const ScopeHold& hold, bool readers_too) {
  for (ScopeHold* other : queue_) {
    const bool is_own = other != &hold && other->thread == hold.thread;
    if (is_own && other->is_granted && (readers_too || other->writes)) other->is_overtaken = true;
  }
  if (std::erase_if(queue_, [](const ScopeHold* other) { return other->is_overtaken; }) > 0) changed_.notify_all();
}

}  // namespace refluent
