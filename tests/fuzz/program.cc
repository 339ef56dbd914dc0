// Program files, binary or text, through the loader, the verifier and the planner.
#include "program/program.h"
#include "tests/fuzz/exercise.h"
#include "tests/support/scratch.h"

namespace refluent::testing {

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::filesystem::path path = write_bytes("program.pb", {bytes, size});
  exercise([&](const Scope& /*scope*/) { return Program::load(path); });
  return 0;
}

}  // namespace refluent::testing
