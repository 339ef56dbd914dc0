#include "base/file.h"
#include "cli/commands.h"
#include "cli/setup.h"
#include "graph/messages.h"

namespace refluent::cli {

void convert(const ConvertArguments& arguments) {
  Opened model = open_program(arguments, arguments.state);
  if (!is_onnx_file(arguments.out) && !arguments.save_state && !model.scope.names().empty()) {
    ir::fail("a program file holds no weights, so those of '{}' would be lost. Add --save-state FILE.",
             arguments.state.value_or(arguments.program));
  }
  model.files.insert(model.files.end(), model.state_files.begin(), model.state_files.end());
  claim_written_program(arguments, model.files);
  write_program(arguments, model);
  if (!model.report.empty()) ir::print(model.report + '\n');
}

}  // namespace refluent::cli
