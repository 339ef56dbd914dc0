#include <algorithm>
#include <cstring>

#include "kernels/cpu/compile.h"
#include "kernels/cpu/products/product_kernels.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels::cpu {
namespace {

/// A table as [slabs, size, inner] and its picked rows as [slabs, picks, inner]. Slabs of a batch share their indices.
struct Picking {
  Picking(const Request& request, const Shape& table) {
    const auto batch_end = table.begin() + request.attributes.integer("batch");
    const auto axis = table.begin() + request.attributes.integer("axis");
    batch_slabs = element_count(Shape(batch_end, axis));
    slabs = element_count(Shape(table.begin(), axis));
    size = *axis;
    inner = element_count(Shape(axis + 1, table.end()));
    picks = element_count(request.inputs[1].shape) / (slabs / batch_slabs);
  }

  /// Calls `visit(table row, picked row)` for a range of the picked rows.
  template <typename Visit>
  void for_each(const std::byte* index_bytes, int64_t begin, int64_t end, Visit visit) const {
    for (int64_t slab = begin / picks; slab * picks < end; ++slab) {
      const int64_t* const indices = reinterpret_cast<const int64_t*>(index_bytes) + (slab / batch_slabs * picks);
      const int64_t first = slab * picks;
      for (int64_t pick = std::max<int64_t>(0, begin - first), last = std::min(picks, end - first); pick < last;
           ++pick) {
        const int64_t index = indices[pick];
        visit((slab * size) + (index >= 0 && index < size ? index : reference::wrap_index(index, size)), first + pick);
      }
    }
  }

  double cycles() const { return static_cast<double>(slabs * picks) * (3 + (0.2 * static_cast<double>(inner))); }

  int64_t batch_slabs, slabs, size, inner, picks;
};

/// `bytes` is a row's size. For single elements it is a constant, so that they need no call.
template <typename Bytes>
std::unique_ptr<Kernel> gather(const Picking& picking, Bytes bytes, const Pool& pool) {
  const int64_t rows = picking.slabs * picking.picks;
  const int64_t tasks = std::min(rows, pool->tasks_for(picking.cycles()));
  return make_kernel([=](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      picking.for_each(pointers[1], part_start(rows, tasks, task), part_start(rows, tasks, task + 1),
                       [bytes, table = pointers[0], picked = pointers[2]](int64_t from, int64_t to) {
                         std::memcpy(picked + (to * bytes), table + (from * bytes), bytes);
                       });
    });
  });
}

// Each task owns some of the table's rows and adds to them in the order of the indices, whatever the number of tasks.
template <typename T>
std::unique_ptr<Kernel> scatter_add(const Picking& picking, const Pool& pool) {
  const int64_t rows = picking.slabs * picking.size;
  const int64_t inner = picking.inner;
  // Tasks that share a slab all read its indices, which only long rows repay.
  const int64_t units = inner < 16 ? picking.slabs : rows;
  const int64_t unit_rows = rows / units;
  const int64_t tasks = std::min(units, pool->tasks_for(picking.cycles() + (0.1 * static_cast<double>(rows * inner))));
  const auto add = product_kernels<T>(1).add;
  return make_kernel([=](std::byte* const* pointers) {
    const auto* const updates = reinterpret_cast<const T*>(pointers[0]);
    auto* const table = reinterpret_cast<T*>(pointers[2]);
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      const int64_t begin = part_start(units, tasks, task) * unit_rows;
      const int64_t end = part_start(units, tasks, task + 1) * unit_rows;
      std::memset(table + (begin * inner), 0, (end - begin) * inner * sizeof(T));
      picking.for_each(pointers[1], begin / picking.size * picking.picks,
                       ceil_divide(end, picking.size) * picking.picks, [&](int64_t to, int64_t from) {
                         if (inner == 1) {
                           table[to] += updates[from];
                         } else if (to >= begin && to < end) {
                           add(table + (to * inner), updates + (from * inner), inner);
                         }
                       });
    });
  });
}

}  // namespace

Compiled compile_gather(const Request& request, const Pool& pool) {
  const Picking picking(request, request.inputs[0].shape);
  const size_t bytes = picking.inner * size_of(request.output().dtype);
  if (bytes == 4) return on_dense_arrays(request, gather(picking, std::integral_constant<size_t, 4>(), pool));
  return on_dense_arrays(request, gather(picking, bytes, pool));
}

Compiled compile_scatter_add(const Request& request, const Pool& pool) {
  const Picking picking(request, request.output().shape);
  const bool is_single = request.output().dtype == DType::kFloat32;
  return on_dense_arrays(request, is_single ? scatter_add<float>(picking, pool) : scatter_add<double>(picking, pool));
}

}  // namespace refluent::kernels::cpu
