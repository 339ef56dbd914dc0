// Shares the rows of a softmax or a norm among the threads, in blocks that stay in the cache.
#include <algorithm>

#include "kernels/cpu/compile.h"
#include "kernels/cpu/products/product_kernels.h"
#include "kernels/cpu/rows/row_kernels.h"
#include "kernels/row_calls.h"

namespace refluent::kernels::cpu {
namespace {

constexpr int64_t kBlockBytes = 8 * 1024;
// The weights' gradients add up in their own type for about so many rows, and such runs add up in float64.
constexpr int64_t kRunRows = 32;

template <typename T>
class RowsKernel final : public Kernel {
 public:
  RowsKernel(const Request& request, Pool pool)
      : call_(request),
        kernel_(*find_row_kernel<T>(request.attributes.text("name"))),
        pool_(std::move(pool)),
        inputs_(std::ssize(request.inputs)),
        gradients_(std::ssize(request.outputs) - 1),
        block_rows_(std::min(round_up(ceil_divide(kBlockBytes / sizeof(T), call_.length), kRowGroup), kMostBlockRows)),
        pitch_(round_up(gradients_ * call_.length, kLineBytes)) {
    constexpr double kRowCycles = 30;
    const double cycles = kRowCycles + (kernel_.cycles * static_cast<double>(call_.length * sizeof(T)) / sizeof(float));
    tasks_ = std::min(call_.rows, pool_->tasks_for(cycles * static_cast<double>(call_.rows)));
  }

  /// Each task's totals of the weights' gradients, and then each task's sums for its current run.
  size_t scratch_bytes() const { return tasks_ * pitch_ * (sizeof(double) + sizeof(T)); }

  void run(std::byte* const* pointers) override {
    pool_->run_parts(call_.rows, tasks_, [&](int64_t begin, int64_t end, int64_t task) {
      if (gradients_ == 0) return run_rows(pointers, begin, end, nullptr);
      double* const totals = totals_of(pointers, task);
      T* const sums = reinterpret_cast<T*>(totals_of(pointers, tasks_)) + (task * pitch_);
      std::fill_n(totals, pitch_, 0);
      for (const int64_t step = round_up(kRunRows, block_rows_); begin < end; begin += step) {
        std::fill_n(sums, pitch_, 0);
        run_rows(pointers, begin, std::min(end, begin + step), sums);
        add_run_(totals, sums, pitch_);
      }
    });
    if (gradients_ == 0) return;
    double* const totals = totals_of(pointers, 0);
    for (int64_t task = 1; task < tasks_; ++task) add_totals_(totals, totals_of(pointers, task), pitch_);
    for (int64_t i = 0; i < gradients_; ++i) {
      std::copy_n(totals + (i * call_.length), call_.length, reinterpret_cast<T*>(pointers[inputs_ + 1 + i]));
    }
  }

 private:
  double* totals_of(std::byte* const* pointers, int64_t task) const {
    return reinterpret_cast<double*>(pointers[inputs_ + 1 + gradients_]) + (task * pitch_);
  }

  void run_rows(std::byte* const* pointers, int64_t begin, int64_t end, T* weight_gradients) const {
    const auto array = [&](int64_t place) { return reinterpret_cast<T*>(pointers[place]); };
    const int64_t weight = kernel_.takes_gradient ? 2 : 1;
    RowBlock<T> block{.length = call_.length,
                      .eps = call_.eps,
                      .weight = weight < inputs_ ? array(weight) : nullptr,
                      .bias = weight + 1 < inputs_ ? array(weight + 1) : nullptr,
                      .weight_gradients = weight_gradients};
    for (int64_t row = begin; row < end; row += block_rows_) {
      block.rows = std::min(block_rows_, end - row);
      block.x = array(0) + (row * call_.length);
      if (kernel_.takes_gradient) block.gradient = array(1) + (row * call_.length);
      block.result = array(inputs_) + (row * call_.length);
      kernel_.run(block);
    }
  }

  RowCall call_;
  RowKernel<T> kernel_;
  Pool pool_;
  int64_t inputs_, gradients_, block_rows_, pitch_, tasks_ = 1;
  void (*add_run_)(double*, const T*, int64_t) = product_kernels<T>(1).add_to_doubles;
  void (*add_totals_)(double*, const double*, int64_t) = product_kernels<double>(1).add;
};

}  // namespace

bool has_row_kernel(const ir::Signature& call) {
  return find_row_kernel<float>(call.attributes.text("name")) != nullptr && is_along_rows(call);
}

Compiled compile_rows(const Request& request, const Pool& pool) {
  return ir::dispatch_float(request.output().dtype, [&]<typename T>(T) {
    auto kernel = std::make_unique<RowsKernel<T>>(request, pool);
    const size_t scratch_bytes = kernel->scratch_bytes();
    return on_dense_arrays(request, Compiled{std::move(kernel), scratch_bytes});
  });
}

}  // namespace refluent::kernels::cpu
