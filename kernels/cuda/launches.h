#pragma once

#include <optional>

#include "kernels/cuda/gpu_stream.h"
#include "kernels/cuda/source.h"
#include "kernels/device.h"

namespace refluent::kernels::cuda {

class Launches;
/// Adds a kernel's launches once more, for a loop that runs in one block.
using Recipe = std::function<void(Launches&)>;

/// Each of the GPU's own kernels.
class LaunchSequence final : public Kernel, public OnStream {
 public:
  ~LaunchSequence() override { wait(); }

  void run(std::byte* const* pointers) override {
    for (const auto& step : steps) step(pointers);
  }

  std::vector<std::function<void(std::byte* const*)>> steps;

  // The rest is for making it part of another.
  std::vector<Layout> operands;
  size_t inputs = 0;
  int64_t scratch_bytes = 0;
  std::shared_ptr<const ir::Source> source;
  std::optional<Work> sole;  // If that is all that it does, and it cannot fail.
  Recipe recipe;             // If it has one.
};

/// Builds one `Kernel` out of launches of generated source and calls of libraries.
class Launches {
 public:
  Launches(std::shared_ptr<GpuStream> stream, const std::vector<Layout>& operands,
           std::shared_ptr<const ir::Source> source = nullptr);

  /// What the kernel does as a step of a loop that runs in one block; or nothing, if it cannot.
  static std::optional<std::vector<Work>> in_loop(const LaunchSequence& kernel, std::optional<Members> members);
  bool is_in_loop() const { return is_in_loop_; }
  /// If the loop's blocks take some each.
  const std::optional<Members>& members() const { return members_; }

  GpuStream& stream() const { return *kernel_->stream; }
  const std::vector<Pointer>& operands() const { return operands_; }
  /// Aligned to `kAlignment`.
  Pointer scratch(DType dtype, int64_t count);
  /// `kTickets` counters for the prelude's `is_last_block`.
  Pointer tickets() const;

  /// A size, in source. It is an argument, so that another size needs no other kernel; but not in a loop's step, whose
  /// time goes on just such arithmetic.
  std::string number(int64_t value) const { return is_in_loop_ ? integer_literal(value) : argument(value); }
  /// Likewise, as the prelude's `Size`, by which it is quick to divide.
  std::string size(int64_t value) const;

  /// A function of the prelude. It takes the thread's number, the pointers, the arguments, and a `Failure` if it fails.
  struct Call {
    std::string function;
    std::vector<Pointer> pointers;
    std::string arguments = {};
    bool checks_indices = false;
    std::optional<Error> error = {};  // If it can fail in some other way.
    int64_t steps = 1;                // About how many elements each thread goes through.
    GpuStream::Describe describe = nullptr;
  };
  /// Calls it on so many threads, in blocks of `kBlockThreads`.
  void for_each(int64_t count, const Call& call);

  void add(Work work);
  /// Launches `body`, to which the pointers are p0, p1 and so on. It is never made part of another kernel.
  void generated(const std::string& name, int64_t blocks, int threads, const std::vector<Pointer>& pointers,
                 const std::string& body, std::optional<GpuStream::Failure> failure = {});

  /// It is given the kernel's pointers, and must only add work to the stream.
  void library(std::function<void(std::byte* const*)> call);

  /// Says why the launches are much slower than the usual ones.
  void fall_back(std::string reason) { fallback_ = std::move(reason); }

  /// Whether it holds only `Work`.
  bool is_all_work() const { return is_all_work_; }
  /// The first `inputs` of the operands are only read.
  Compiled finish(size_t inputs, Recipe recipe);

 private:
  void launch(const Work& work, int threads);

  std::unique_ptr<LaunchSequence> kernel_ = std::make_unique<LaunchSequence>();
  std::vector<Pointer> operands_;
  std::vector<Work> works_;
  std::string fallback_;
  std::optional<Members> members_;
  bool is_in_loop_ = false;
  bool is_all_work_ = true;
};

}  // namespace refluent::kernels::cuda
