#include "inspect/profile.h"

#include "cli/commands.h"
#include "cli/feeds.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "graph/messages.h"

namespace refluent::cli {

void profile(const ProfileArguments& arguments) {
  const auto [program, scope, files, state_files, report] = open_program(arguments, arguments.state);
  Feeds feeds = read_feeds(program, arguments.feeds);
  if (arguments.out) {
    feeds.files.insert(feeds.files.end(), files.begin(), files.end());
    feeds.files.insert(feeds.files.end(), state_files.begin(), state_files.end());
    claim_destinations({arguments.out}, feeds.files);
  }
  const Profile result = refluent::profile(program, feeds.arrays, choose_fetches(program, arguments.fetches).fetches,
                                           {.steps = arguments.steps, .scope = scope, .executor = arguments.executor});
  if (result.kernels.empty()) {
    ir::fail("a run of '{}' computes nothing, so there is nothing to time. Add --fetch NAME.", arguments.program);
  }
  print(to_string(result));
  if (!arguments.out) return;
  result.save_trace(*arguments.out);
  if (result.events.size() == Profile::kMaxEvents) {
    ir::warn(fmt::format("'{}' holds only the first {} calls of kernels", *arguments.out, Profile::kMaxEvents));
  }
}

}  // namespace refluent::cli
