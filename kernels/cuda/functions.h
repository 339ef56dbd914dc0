// From the source of a kernel to a function on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <span>
#include <string>

#include "kernels/cuda/nvrtc.h"

namespace refluent::kernels::cuda {

struct Function {
  std::string name;  // For profilers. Several may share it.
  int threads = 0;   // In a block.
  std::string text;  // The parameters and the body.
  cudaKernel_t handle = nullptr;
  std::shared_ptr<const void> program = nullptr;  // It is unloaded with the last of its functions.
};

/// The process's one function like this. It may be launched once it has been loaded, and must be kept until every
/// launch has ended.
std::shared_ptr<Function> declare(const Function& function);

/// Compiles and loads those that are not loaded yet.
void load(std::span<const std::shared_ptr<Function>> functions, const Compiler& compiler);

}  // namespace refluent::kernels::cuda
