// From the source of a kernel to a function on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <span>
#include <string>

namespace refluent::kernels::cuda {

struct Function {
  std::string name;  // For profilers. Several may share it.
  int threads = 0;   // In a block.
  std::string text;  // The parameters and the body.
  cudaKernel_t handle = nullptr;
};

/// The process's one function like this, which stays loaded to the end. It may be launched once it has been loaded.
Function& declare(const Function& function);

/// Compiles and loads those that are not loaded yet.
void load(std::span<Function* const> functions, int architecture);

}  // namespace refluent::kernels::cuda
