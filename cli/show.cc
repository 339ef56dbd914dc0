#include "cli/commands.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "inspect/picture.h"

namespace refluent::cli {

void show(const ShowArguments& arguments) {
  const auto [program, scope, files] = open_program(arguments.program);
  if (!arguments.out) {
    print(to_string(program));
    return;
  }
  require_unused(*arguments.out, files);
  draw(program, *arguments.out, {.of = arguments.of});
}

}  // namespace refluent::cli
