#pragma once

#include <dlfcn.h>

#include "graph/messages.h"

namespace refluent::kernels::cuda {

/// One of NVIDIA's libraries that is loaded on its first use, so that programs which have none do not need it.
struct OptionalLibrary {
  void* find(const char* name) const {
    void* library = dlopen(file, RTLD_NOW);
    // Looked up first as a linked symbol would be, so that a profiler or another build can be preloaded.
    void* symbol = library != nullptr ? dlsym(RTLD_DEFAULT, name) : nullptr;
    if (library != nullptr && symbol == nullptr) symbol = dlsym(library, name);
    if (symbol == nullptr)
      ir::fail("{}: {}\n  Install refluent[cuda], or add its folder to LD_LIBRARY_PATH.", need, dlerror());
    return symbol;
  }

  const char* file;
  const char* need;  // Such as "a convolution needs cuDNN 9".
};

/// The function, which is looked up once.
#define REFLUENT_FIND(library, function)                                                         \
  ([] {                                                                                          \
    static const auto kFound = reinterpret_cast<decltype(&function)>((library).find(#function)); \
    return kFound;                                                                               \
  }())

}  // namespace refluent::kernels::cuda
