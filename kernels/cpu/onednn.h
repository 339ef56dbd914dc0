// What the kernels that call oneDNN share.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu::onednn {

/// Lends oneDNN the device's threads.
class Threads final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit Threads(Pool pool) : pool_(std::move(pool)) {}

  int get_num_threads() const override { return pool_->threads(); }
  bool get_in_parallel() const override { return ThreadPool::in_task(); }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& function) override {
    pool_->run(count, [&](int64_t task, int /*thread*/) { function(static_cast<int>(task), count); });
  }

 private:
  Pool pool_;
};

/// oneDNN divides its work, and sizes its scratch memory, by a thread count that each calling thread keeps.
class Concurrency {
 public:
  explicit Concurrency(int threads) {
    dnnl_threadpool_interop_get_max_concurrency(&before_);
    dnnl_threadpool_interop_set_max_concurrency(threads);
  }
  ~Concurrency() { dnnl_threadpool_interop_set_max_concurrency(before_); }
  Concurrency(const Concurrency&) = delete;
  Concurrency& operator=(const Concurrency&) = delete;

 private:
  int before_ = 1;
};

inline const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

inline dnnl::primitive_attr with_own_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

}  // namespace refluent::kernels::cpu::onednn
