#include "inspect/explain.h"

#include "cli/commands.h"
#include "cli/feeds.h"
#include "cli/results.h"
#include "cli/setup.h"

namespace refluent::cli {

void explain(const ExplainArguments& arguments) {
  const auto [program, scope, files, state_files, report] = open_program(arguments, arguments.state);
  ExplainOptions options{.scope = scope, .executor = arguments.executor};
  if (!arguments.feeds.empty() || arguments.state) options.feed = read_feeds(program, arguments.feeds).arrays;
  print(to_string(refluent::explain(program, arguments.of, options)));
}

}  // namespace refluent::cli
