// Runs a solver on each matrix of a stack.
#include "kernels/plugin.h"

#include <limits>
#include <mutex>
#include <optional>

#include "graph/messages.h"
#include "kernels/lapack/problem.h"
#include "kernels/lapack/routines.h"
#include "kernels/matrix_errors.h"

namespace refluent::kernels::lapack {
namespace {

/// OpenBLAS has one count of threads for the whole process, and rounds differently with another.
class Threads {
 public:
  explicit Threads(int count) : lock_(mutex()), before_(openblas_get_num_threads()), count_(count) {
    if (count_ != before_) openblas_set_num_threads(count_);
  }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() {
    if (count_ != before_) openblas_set_num_threads(before_);
  }

 private:
  static std::mutex& mutex() {
    static std::mutex one;
    return one;
  }

  std::scoped_lock<std::mutex> lock_;
  int before_, count_;
};

class StackKernel final : public Kernel {
 public:
  StackKernel(const Request& request, Solver solver, int threads) : solver_(std::move(solver)) {
    // OpenBLAS never shares out less work than this, so small problems need not take turns.
    constexpr int64_t kFewElements = 256;
    const Shape& first = request.inputs[0].shape;
    const auto axes = std::ssize(first) - 2;
    members_ = element_count({first.begin(), first.begin() + axes});
    for (const std::vector<Layout>* arrays : {&request.inputs, &request.outputs}) {
      for (const Layout& array : *arrays) {
        const int64_t elements = element_count({array.shape.begin() + axes, array.shape.end()});
        steps_.push_back(elements * size_of(array.dtype));
        if (elements > kFewElements) threads_ = solver_.is_faster_alone ? 1 : threads;
      }
    }
    steps_.push_back(0);
  }

  void run(std::byte* const* pointers) override {
    std::optional<Threads> threads;
    if (threads_) threads.emplace(*threads_);
    constexpr size_t kMostArrays = 6;
    std::array<std::byte*, kMostArrays> own{};
    for (int64_t member = 0; member < members_; ++member) {
      for (size_t i = 0; i < steps_.size(); ++i) own.at(i) = pointers[i] + (member * steps_[i]);
      try {
        solver_.run(std::span(own).first(steps_.size()));
      } catch (const Error& error) {
        throw in_stack(error, member, members_);
      }
    }
  }

 private:
  Solver solver_;
  int64_t members_ = 0;
  std::vector<size_t> steps_;  // From one member to the next, in bytes.
  std::optional<int> threads_;
};

// LAPACK counts in 32 bits, and its workspace is a few times the matrix.
void require_countable(const Request& request) {
  constexpr int64_t kMostElements = std::numeric_limits<int>::max() / 8;
  const auto axes = std::ssize(request.inputs[0].shape) - 2;
  for (const std::vector<Layout>* arrays : {&request.inputs, &request.outputs}) {
    for (const Layout& array : *arrays) {
      Shape own(array.shape.begin() + axes, array.shape.end());
      std::ranges::replace(own, 0, 1);
      if (element_count(own) > kMostElements) {
        ir::fail_at(request.source, "a matrix can have at most {} elements, and one is {}", kMostElements,
                    to_string(Shape(array.shape.begin() + axes, array.shape.end())));
      }
    }
  }
}

}  // namespace
}  // namespace refluent::kernels::lapack

void refluent_compile_with_lapack(const refluent::kernels::Request& request, int threads,
                                  refluent::kernels::Compiled& compiled) {
  namespace lapack = refluent::kernels::lapack;
  lapack::require_countable(request);
  const refluent::Shape& shape = request.inputs[0].shape;
  const lapack::Problem problem{request, static_cast<int>(shape.end()[-2]), static_cast<int>(shape.back())};
  lapack::Solver solver = request.inputs.size() == 1 ? factorisation(problem) : substitution(problem);
  compiled.scratch_bytes = solver.scratch_bytes;
  compiled.kernel = std::make_unique<lapack::StackKernel>(request, std::move(solver), threads);
}
