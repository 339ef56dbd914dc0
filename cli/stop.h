// Ctrl-C and its like, which end a job after the step in progress.
#pragma once

namespace refluent::cli {

/// From now on SIGINT, SIGTERM and SIGHUP are only noted. One more, a second or longer after the first, ends the
/// process at once.
void catch_stop_signals();

/// The first that has come, or 0.
int caught_signal();

}  // namespace refluent::cli
