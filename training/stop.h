// Ctrl-C and its like, which end a job after the step in progress.
#pragma once

#include <array>
#include <csignal>

namespace refluent::training {

inline constexpr std::array kStopSignals = {SIGINT, SIGTERM, SIGHUP};

/// From now on these signals are only noted. One more, a second or longer after the first, ends the process at once.
void catch_stop_signals();

/// The first that has come, or 0.
int caught_signal();

}  // namespace refluent::training
