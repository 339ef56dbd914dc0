#include "base/random.h"

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {
namespace {

template <typename T>
std::unique_ptr<Kernel> draw(int64_t count, const Pool& pool) {
  const int64_t tasks = pool->tasks_for(4 * static_cast<double>(count));
  return make_kernel([=](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      const int64_t key = *reinterpret_cast<const int64_t*>(pointers[0]);
      auto* const values = reinterpret_cast<T*>(pointers[1]);
      for (int64_t i = part_start(count, tasks, task), end = part_start(count, tasks, task + 1); i < end; ++i) {
        values[i] = ir::random_element<T>(key, i);
      }
    });
  });
}

}  // namespace

Compiled compile_random(const Request& request, const Pool& pool) {
  const int64_t count = element_count(request.output().shape);
  const DType dtype = request.output().dtype;
  if (dtype == DType::kInt64) return on_dense_arrays(request, draw<int64_t>(count, pool));
  return on_dense_arrays(request, ir::dispatch_float(dtype, [&]<typename T>(T) { return draw<T>(count, pool); }));
}

}  // namespace refluent::kernels::cpu
