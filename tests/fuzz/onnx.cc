// ONNX models.
#include "interop/importers.h"
#include "tests/fuzz/exercise.h"
#include "tests/support/scratch.h"

namespace refluent::testing {

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::filesystem::path path = write_bytes("model.onnx", {bytes, size});
  exercise([&](const Scope& scope) { return load_onnx(path, scope); });
  return 0;
}

}  // namespace refluent::testing
