#include "cli/commands.h"
#include "cli/setup.h"
#include "graph/file.h"
#include "graph/messages.h"

namespace refluent::cli {

void convert(const ConvertArguments& arguments) {
  Opened model = open_program(arguments.program);
  if (!arguments.save_state && !model.scope.names().empty()) {
    ir::fail("a program file holds no weights, so those of '{}' would be lost. Add --save-state FILE.",
             arguments.program);
  }
  for (const std::optional<std::string>& path : {std::optional(arguments.out), arguments.save_state}) {
    if (!path) continue;
    ir::require_writable(*path);
    require_unused(*path, model.files);
    model.files.push_back(*path);
  }
  if (arguments.save_state) model.scope.save(*arguments.save_state);
  model.program.save(arguments.out);
}

}  // namespace refluent::cli
