#include "base/random.h"

#include <algorithm>

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {
namespace {

template <typename T>
std::unique_ptr<Kernel> draw(const Request& request, const Pool& pool) {
  const int64_t count = element_count(request.output().shape);
  const int64_t each = count / element_count(request.inputs[0].shape);
  const int64_t tasks = pool->tasks_for(4 * static_cast<double>(count));
  return make_kernel([=](std::byte* const* pointers) {
    pool->run_parts(count, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      const auto* const keys = reinterpret_cast<const int64_t*>(pointers[0]);
      for (int64_t row = begin / each; row * each < end; ++row) {
        const int64_t key = keys[row];
        auto* const values = reinterpret_cast<T*>(pointers[1]) + (row * each);
        const int64_t last = std::min(end - (row * each), each);
        for (int64_t i = std::max<int64_t>(begin - (row * each), 0); i < last; ++i)
          values[i] = ir::random_element<T>(key, i);
      }
    });
  });
}

}  // namespace

Compiled compile_random(const Request& request, const Pool& pool) {
  const DType dtype = request.output().dtype;
  if (dtype == DType::kInt64) return on_dense_arrays(request, draw<int64_t>(request, pool));
  return on_dense_arrays(request, ir::dispatch_float(dtype, [&]<typename T>(T) { return draw<T>(request, pool); }));
}

}  // namespace refluent::kernels::cpu
