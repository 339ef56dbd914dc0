// Lets a caller stop long work, such as a compilation, a loop or a wait, wherever in the library it has got to.
#pragma once

#include <chrono>
#include <exception>
#include <functional>

namespace refluent::ir {

/// How long work goes on between two polls.
inline constexpr std::chrono::milliseconds kPollInterval(20);

/// While it lives, this thread's work calls `poll` every so often.
class Interruption {
 public:
  /// What a poll threw, on its way out. It is no `Error`, so that nothing takes it for a fault of the program.
  struct Raised {
    std::exception_ptr cause;
  };

  explicit Interruption(const std::function<void()>& poll);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// Polls if it is time to, and says whether it did. It takes a few nanoseconds, so each step of a loop may ask.
  static bool poll_if_due();
  static void poll_now();

 private:
  const std::function<void()>& poll_;
  Interruption* outer_;
  int exceptions_ = std::uncaught_exceptions();
  std::chrono::nanoseconds due_;
};

/// Calls `work`. If `poll` throws meanwhile, so does this. Without one, an outer call's poll goes on.
template <typename Work>
auto interruptibly(const std::function<void()>& poll, const Work& work) {
  if (!poll) return work();
  try {
    const Interruption interruption(poll);
    return work();
  } catch (const Interruption::Raised& raised) {
    std::rethrow_exception(raised.cause);
  }
}

}  // namespace refluent::ir
