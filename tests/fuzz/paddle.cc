// Paddle models. An input is the program and then, after a mark, its parameters.
#include "interop/importers.h"
#include "tests/fuzz/exercise.h"
#include "tests/support/scratch.h"

namespace refluent::testing {

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  constexpr std::string_view kMark = "<parameters>";
  const std::string input(bytes, size);
  const size_t mark = input.find(kMark);
  const std::filesystem::path path = write_bytes("model.pdmodel", input.substr(0, mark));
  std::filesystem::remove(scratch("model.pdiparams"));
  if (mark != std::string::npos) write_bytes("model.pdiparams", input.substr(mark + kMark.size()));
  exercise([&](const Scope& scope) { return load_paddle(path, scope); });
  return 0;
}

}  // namespace refluent::testing
