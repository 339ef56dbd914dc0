// .npy, .npz and safetensors files, and the command line's literals.
#include "interop/arrays/literal.h"
#include "interop/arrays/npy.h"
#include "interop/arrays/npz.h"
#include "interop/arrays/safetensors.h"
#include "tests/support/scratch.h"

namespace refluent::testing {

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  const std::string_view input(bytes, size);
  refusal([&] { formats::parse_npy(input).copy(); });
  refusal([&] { formats::parse_npz(input); });
  refusal([&] { formats::parse_safetensors(input); });
  refusal([&] { formats::parse_metadata(input); });
  refusal([&] { formats::parse_literal(input); });
  return 0;
}

}  // namespace refluent::testing
