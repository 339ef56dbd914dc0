#include "cli/commands.h"
#include "cli/results.h"

namespace refluent::cli {

void show(const ShowArguments& arguments) { print(to_string(Program::load(arguments.program))); }

}  // namespace refluent::cli
