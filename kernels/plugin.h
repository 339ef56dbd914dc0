// The boundary between the executor and a back end that is a shared library. Both sides come from one build.
#pragma once

#include "kernels/communicator.h"
#include "kernels/device.h"

namespace refluent::kernels {

struct PluginOptions {
  Communicator* ranks = nullptr;
  bool allow_tf32 = false;
};

/// Loads the CUDA plug-in, on first use, and opens a GPU. Its errors say what is missing.
std::unique_ptr<Device> make_cuda_device(bool allow_tf32 = false);

/// A kernel on dense arrays for a primitive of the trait kMatrix. It loads the LAPACK plug-in, on first use.
Compiled compile_with_lapack(const Request& request, int threads);

}  // namespace refluent::kernels

// The one symbol that each plug-in exports.

extern "C" void refluent_compile_with_lapack(const refluent::kernels::Request& request, int threads,
                                             refluent::kernels::Compiled& compiled);
/// The caller owns the device.
extern "C" refluent::kernels::Device* refluent_make_device(const refluent::kernels::PluginOptions& options);
