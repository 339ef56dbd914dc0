#include "kernels/plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "graph/messages.h"

namespace refluent::kernels {

std::unique_ptr<Device> make_cuda_device(bool allow_tf32) {
  const char* chosen = std::getenv("REFLUENT_CUDA_PLUGIN");
  // By default, the linker looks along the search path of the module or the binary.
  const std::string file = chosen != nullptr ? chosen : "librefluent_cuda.so";
  // Never closed, since scopes may hold its memory until the process ends.
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "refluent_make_device") : nullptr;
  if (entry == nullptr) {
    const std::string reason = dlerror();
    if (reason.starts_with(file)) {
      ir::fail(
          "the device 'cuda' needs a plug-in, which cannot be loaded: {}\n  Only a build with the CUDA 13 toolkit has "
          "it. See docs/gpu.md.",
          reason);
    }
    ir::fail(
        "the device 'cuda' needs CUDA 13's runtime, NVRTC, cuBLASLt and cuDNN 9: {}\n  Install them, or add their "
        "folder to LD_LIBRARY_PATH.",
        reason);
  }
  return std::unique_ptr<Device>(
      reinterpret_cast<decltype(&refluent_make_device)>(entry)({&communicator(), allow_tf32}));
}

}  // namespace refluent::kernels
