// Preloaded in front of NVIDIA's libraries, or of the emulator, it counts some calls that succeed and changes nothing.
// That is how a test on a real GPU learns what did the work.
#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>

namespace {

template <typename Function, typename... Arguments>
auto pass_on(int& count, const char* library, const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_NEXT, name);
  if (function == nullptr) function = dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), name);
  const auto status = reinterpret_cast<Function*>(function)(arguments...);
  if (static_cast<int>(status) == 0) ++count;
  return status;
}

}  // namespace

#define PASS_ON(count, library, function, ...) pass_on<decltype(function)>(count, library, #function, __VA_ARGS__)

extern "C" {

int counted_graphs = 0;
int counted_products = 0;
int counted_convolutions = 0;

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return PASS_ON(counted_graphs, "libcudart.so.13", cudaGraphLaunch, executable, stream);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* left, cublasLtMatrixLayout_t left_layout, const void* right,
                              cublasLtMatrixLayout_t right_layout, const void* beta, const void* addend,
                              cublasLtMatrixLayout_t addend_layout, void* output, cublasLtMatrixLayout_t output_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return PASS_ON(counted_products, "libcublasLt.so.13", cublasLtMatmul, handle, operation, alpha, left, left_layout,
                 right, right_layout, beta, addend, addend_layout, output, output_layout, algorithm, workspace,
                 workspace_bytes, stream);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  return PASS_ON(counted_convolutions, "libcudnn.so.9", cudnnBackendExecute, handle, plan, pack);
}

}  // extern "C"
