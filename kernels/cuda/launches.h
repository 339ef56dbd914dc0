#pragma once

#include <optional>

#include "kernels/cuda/gpu_stream.h"
#include "kernels/device.h"

namespace refluent::kernels::cuda {

/// An array in the memory that a kernel is given: one of its operands, or a part of its scratch memory.
struct Pointer {
  std::byte* in(std::byte* const* pointers) const;
  Pointer operator+(int64_t elements) const;

  size_t slot = 0;
  DType dtype = DType::kFloat32;
  bool is_scratch = false;
  int64_t bytes = 0;
};

/// The name of an element type in generated source.
const char* type_name(DType dtype);

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;

/// Builds one `Kernel` out of launches of generated source and calls of libraries.
class Launches {
 public:
  Launches(std::shared_ptr<GpuStream> stream, const std::vector<Layout>& operands,
           std::shared_ptr<const ir::Source> source = nullptr);

  GpuStream& stream() const { return *stream_; }
  const std::vector<Pointer>& operands() const { return operands_; }
  /// Aligned to `kAlignment`.
  Pointer scratch(DType dtype, int64_t count);

  /// A function of the prelude. It takes the thread's number, the pointers, the arguments, and a `Failure` if it fails.
  struct Call {
    std::string function;
    std::vector<Pointer> pointers;
    std::string arguments = {};
    bool checks_indices = false;
    std::optional<Error> error = {};  // If it can fail in some other way.
  };
  /// Calls it on so many threads, in blocks of `kBlockThreads` or, if there are fewer, in one.
  void for_each(int64_t count, const Call& call);

  /// Launches `body`, to which the pointers are p0, p1 and so on.
  void generated(const std::string& name, int64_t blocks, int threads, const std::vector<Pointer>& pointers,
                 const std::string& body, std::optional<GpuStream::Failure> failure = {});

  /// It is given the kernel's pointers, and must only add work to the stream.
  void library(std::function<void(std::byte* const*)> call) { steps_.push_back(std::move(call)); }

  /// Says why the launches are much slower than the usual ones.
  void fall_back(std::string reason) { fallback_ = std::move(reason); }

  Compiled finish();

 private:
  std::shared_ptr<GpuStream> stream_;
  std::shared_ptr<const ir::Source> source_;
  std::vector<Pointer> operands_;
  int64_t scratch_bytes_ = 0;
  std::string fallback_;
  std::vector<std::function<void(std::byte* const*)>> steps_;
};

}  // namespace refluent::kernels::cuda
