#include "cli/stop.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <initializer_list>

namespace refluent::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> caught = 0;
std::atomic<Clock::time_point> caught_at;
static_assert(decltype(caught_at)::is_always_lock_free, "a signal handler may not take a lock");

void note(int signal) {
  const Clock::time_point now = Clock::now();
  if (caught == 0) {
    caught_at = now;
    caught = signal;
  }
  // Launchers and `timeout` may deliver one request twice: to the process, and to its group.
  if (now - caught_at.load() < std::chrono::seconds(1)) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // `nohup` asks for a hang-up to be ignored.
    if (std::signal(signal, note) == SIG_IGN && signal == SIGHUP) std::signal(signal, SIG_IGN);
  }
  // Ctrl-C ends `tee` too. Writing to it must fail as an error does, which leaves time for the checkpoint.
  std::signal(SIGPIPE, SIG_IGN);
}

int caught_signal() { return caught; }

}  // namespace refluent::cli
