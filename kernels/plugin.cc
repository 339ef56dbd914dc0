#include "kernels/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "graph/messages.h"
#include "kernels/exchange.h"

namespace refluent::kernels {
namespace {

// By default, the linker looks along the search path of the module or the binary.
std::string file_of(const char* variable, const char* usual) {
  const char* chosen = std::getenv(variable);
  return chosen != nullptr ? chosen : usual;
}

// The library is never closed, since scopes and plans may hold its memory and its code until the process ends.
void* entry_of(const std::string& file, const char* name) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

void* entry_of_cuda(const char* name) {
  const std::string file = file_of("REFLUENT_CUDA_PLUGIN", "librefluent_cuda.so");
  void* entry = entry_of(file, name);
  if (entry == nullptr) {
    const std::string reason = dlerror();
    if (reason.starts_with(file)) {
      ir::fail(
          "the device 'cuda' needs a plug-in, which cannot be loaded: {}\n  Only a build with the CUDA 13 toolkit has "
          "it. See docs/gpu.md.",
          reason);
    }
    ir::fail(
        "the device 'cuda' needs CUDA 13's runtime, NVRTC and cuBLASLt: {}\n  Install refluent[cuda], or add their "
        "folder to LD_LIBRARY_PATH.",
        reason);
  }
  return entry;
}

}  // namespace

Compiled compile_with_lapack(const Request& request, int threads) {
  static const auto kCompile = [] {
    void* entry = entry_of(file_of("REFLUENT_LAPACK_PLUGIN", "librefluent_lapack.so"), "refluent_compile_with_lapack");
    if (entry == nullptr) ir::fail("linear algebra needs a plug-in, which cannot be loaded: {}", dlerror());
    return reinterpret_cast<decltype(&refluent_compile_with_lapack)>(entry);
  }();
  Compiled compiled;
  kCompile(request, threads, compiled);
  return compiled;
}

std::unique_ptr<Device> make_cuda_device(bool allow_tf32) {
  void* entry = entry_of_cuda("refluent_make_device");
  return std::unique_ptr<Device>(
      reinterpret_cast<decltype(&refluent_make_device)>(entry)({&communicator(), allow_tf32}));
}

Exchange& cuda_exchange() {
  using Open = Exchange*(int local_rank);
  static Exchange* const kExchange =
      reinterpret_cast<Open*>(entry_of_cuda("refluent_open_exchange"))(communicator().local_rank());
  return *kExchange;
}

}  // namespace refluent::kernels
