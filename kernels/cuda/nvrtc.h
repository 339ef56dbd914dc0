// From CUDA source to code that the driver loads.
#pragma once

#include <string>

namespace refluent::kernels::cuda {

class Compiler {
 public:
  /// For a GPU whose architecture is such as 90, for sm_90. One that is too old for NVRTC is an error.
  explicit Compiler(int architecture);

  /// A cubin, or PTX if the GPU is newer than NVRTC. It is kept on disk, and any thread may ask.
  std::string code_of(const std::string& source) const;

 private:
  bool gives_ptx_ = false;
  std::string target_;
};

}  // namespace refluent::kernels::cuda
