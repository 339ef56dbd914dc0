#include "base/interruption.h"

#include <ctime>
#include <utility>

namespace refluent::ir {
namespace {

thread_local Interruption* current = nullptr;

// The exact clock costs as much as a small step of a loop.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interruption::Interruption(const std::function<void()>& poll)
    : poll_(poll), outer_(std::exchange(current, this)), due_(coarse_now() + kPollInterval) {}

Interruption::~Interruption() { current = outer_; }

bool Interruption::poll_if_due() {
  if (current == nullptr || coarse_now() < current->due_) return false;
  poll_now();
  return true;
}

void Interruption::poll_now() {
  if (current == nullptr || std::uncaught_exceptions() > current->exceptions_) return;
  // Whatever the poll does with the library is work of its own, which this poll must not interrupt.
  Interruption* const self = std::exchange(current, nullptr);
  try {
    self->poll_();
  } catch (...) {
    current = self;
    throw Raised{std::current_exception()};
  }
  current = self;
  self->due_ = coarse_now() + kPollInterval;
}

}  // namespace refluent::ir
