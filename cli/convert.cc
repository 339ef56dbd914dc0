#include "base/file.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "graph/messages.h"

namespace refluent::cli {

void convert(const ConvertArguments& arguments) {
  const Opened model = open_program(arguments);
  if (!arguments.save_state && !model.scope.names().empty()) {
    ir::fail("a program file holds no weights, so those of '{}' would be lost. Add --save-state FILE.",
             arguments.program);
  }
  claim_destinations({arguments.out, arguments.save_state}, model.files);
  if (arguments.save_state) model.scope.save(*arguments.save_state);
  model.program.save(arguments.out);
  if (!model.report.empty()) ir::print(model.report + '\n');
}

}  // namespace refluent::cli
