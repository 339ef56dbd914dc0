#include "cli/commands.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "inspect/picture.h"

namespace refluent::cli {

void show(const ShowArguments& arguments) {
  const Opened model = open_program(arguments);
  if (!arguments.out) {
    print(to_string(model.program));
    return;
  }
  require_unused(*arguments.out, model.files);
  draw(model.program, *arguments.out, {.of = arguments.of});
}

}  // namespace refluent::cli
