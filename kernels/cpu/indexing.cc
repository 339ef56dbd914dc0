#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/cpu/compile.h"
#include "kernels/cpu/products/product_kernels.h"
#include "kernels/cpu/windows/channel_kernels.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels::cpu {
namespace {

int64_t place_in(int64_t size, int64_t index) {
  return index >= 0 && index < size ? index : reference::wrap_index(index, size);
}

/// A table as [slabs, size, inner] and its picked rows as [slabs, picks, inner]. Slabs of a batch share their indices.
struct Picking {
  Picking(const Request& request, const Shape& table) {
    const auto batch_end = table.begin() + request.attributes.integer("batch");
    const auto axis = table.begin() + request.attributes.integer("axis");
    batch_slabs = element_count(Shape(batch_end, axis));
    slabs = element_count(Shape(table.begin(), axis));
    size = *axis;
    inner = element_count(Shape(axis + 1, table.end()));
    picks = element_count(request.inputs.back().shape) / (slabs / batch_slabs);
  }

  int64_t place(int64_t index) const { return place_in(size, index); }
  const int64_t* indices_of(int64_t slab, const std::byte* all) const {
    return reinterpret_cast<const int64_t*>(all) + (slab / batch_slabs * picks);
  }

  /// Calls `visit(table row, picked row)` for a range of the picked rows.
  template <typename Visit>
  void for_each(const std::byte* index_bytes, int64_t begin, int64_t end, Visit visit) const {
    for (int64_t slab = begin / picks; slab * picks < end; ++slab) {
      const int64_t* const indices = indices_of(slab, index_bytes);
      const int64_t first = slab * picks;
      for (int64_t pick = std::max<int64_t>(0, begin - first), last = std::min(picks, end - first); pick < last;
           ++pick) {
        visit((slab * size) + place(indices[pick]), first + pick);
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
    pool->run_parts(rows, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      picking.for_each(pointers[1], begin, end,
                       [bytes, table = pointers[0], picked = pointers[2]](int64_t from, int64_t to) {
                         std::memcpy(picked + (to * bytes), table + (from * bytes), bytes);
                       });
    });
  });
}

/// What sums of `T` are kept in. Unsigned integers wrap around, which signed ones need not.
template <typename T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// Calls `function` with a zero of the type that adds as `dtype` does.
template <typename Function>
Compiled dispatch_addable(DType dtype, Function function) {
  return dispatch(dtype, [&]<typename T>(T) -> Compiled {
    if constexpr (std::is_floating_point_v<T>) {
      return function(T{});
    } else if constexpr (std::is_same_v<T, bool>) {
      ir::refuse_dtype(dtype);
    } else {
      return function(std::make_unsigned_t<T>{});
    }
  });
}

// Shorter rows do not repay a call of vector code.
constexpr int64_t kLongRow = 8;

/// Adds each row of updates to its row of a table, at a cost that does not depend on the table's size. The duplicates
/// of an index are added up first, in their order and in `Total`, so no result depends on the threads.
template <typename T>
class RowAdder {
 public:
  RowAdder(const Picking& picking, Pool pool)
      : picking_(picking),
        pool_(std::move(pool)),
        batches_(picking.slabs / picking.batch_slabs),
        slots_(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(picking.size, 2 * picking.picks)))),
        linking_tasks_(std::min(batches_, pool_->tasks_for(8 * static_cast<double>(batches_ * picking.picks)))),
        adding_tasks_(std::min(picking.slabs * picking.picks, pool_->tasks_for(picking.cycles()))) {
    if constexpr (std::is_floating_point_v<T>) {
      if (picking.inner >= kLongRow) vectors_ = product_kernels<T>(1);
    }
  }

  size_t scratch_bytes() const {
    if (picking_.picks == 1) return 0;
    return (batches_ * picking_.picks * sizeof(Link)) + (linking_tasks_ * slots_ * sizeof(int64_t));
  }

  /// `pointers` are the updates, the indices, the table and the scratch memory.
  void run(std::byte* const* pointers) const {
    const auto* const updates = reinterpret_cast<const T*>(pointers[0]);
    const auto* const indices = reinterpret_cast<const int64_t*>(pointers[1]);
    auto* const table = reinterpret_cast<T*>(pointers[2]);
    const int64_t picks = picking_.picks;
    const int64_t inner = picking_.inner;
    const int64_t rows = picking_.slabs * picks;
    if (rows == 1) return add(table + (picking_.place(*indices) * inner), updates, inner);
    if (picks == 1) {
      return pool_->run_parts(rows, adding_tasks_, [&](int64_t begin, int64_t end, int64_t /*task*/) {
        picking_.for_each(pointers[1], begin, end, [&](int64_t to, int64_t from) {
          add(table + (to * inner), updates + (from * inner), inner);
        });
      });
    }
    auto* const links = reinterpret_cast<Link*>(pointers[3]);
    pool_->run_parts(batches_, linking_tasks_, [&](int64_t begin, int64_t end, int64_t task) {
      int64_t* const slots = reinterpret_cast<int64_t*>(links + (batches_ * picks)) + (task * slots_);
      for (int64_t batch = begin; batch < end; ++batch) link(indices + (batch * picks), links + (batch * picks), slots);
    });
    pool_->run_parts(rows, adding_tasks_, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      for (int64_t slab = begin / picks, first = slab * picks; first < end; ++slab, first += picks) {
        const Link* const own = links + (slab / picking_.batch_slabs * picks);
        for (int64_t pick = std::max<int64_t>(0, begin - first); pick < std::min(picks, end - first); ++pick) {
          if (!own[pick].is_first) continue;
          add_chain(table + (((slab * picking_.size) + own[pick].place) * inner), updates + (first * inner), own, pick);
        }
      }
    });
  }

 private:
  static constexpr int64_t kNone = -1;

  /// The picks of one place form a chain.
  struct Link {
    int64_t place, next;
    bool is_first;
  };

  // `slots` is a hash table, with open addressing, of the latest pick of each place.
  void link(const int64_t* indices, Link* links, int64_t* slots) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const bool has_slot_for_each = picking_.size <= slots_;
    const int shift = std::countl_zero<uint64_t>(slots_) + 1;
    std::fill_n(slots, slots_, kNone);
    for (int64_t pick = 0; pick < picking_.picks; ++pick) {
      const int64_t place = picking_.place(indices[pick]);
      int64_t slot = has_slot_for_each ? place : static_cast<int64_t>(place * kGoldenRatio >> shift);
      while (slots[slot] != kNone && links[slots[slot]].place != place) slot = (slot + 1) & (slots_ - 1);
      const int64_t latest = std::exchange(slots[slot], pick);
      links[pick] = {place, kNone, latest == kNone};
      if (latest != kNone) links[latest].next = pick;
    }
  }

  void add_chain(T* row, const T* updates, const Link* links, int64_t first) const {
    constexpr int64_t kColumns = 256;
    const int64_t inner = picking_.inner;
    if (links[first].next == kNone) return add(row, updates + (first * inner), inner);
    std::array<Total<T>, kColumns> totals;
    for (int64_t column = 0; column < inner; column += kColumns) {
      const int64_t count = std::min(kColumns, inner - column);
      std::copy_n(updates + (first * inner) + column, count, totals.data());
      for (int64_t pick = links[first].next; pick != kNone; pick = links[pick].next) {
        add(totals.data(), updates + (pick * inner) + column, count);
      }
      for (int64_t i = 0; i < count; ++i) row[column + i] += static_cast<T>(totals[i]);
    }
  }

  template <typename Sum>
  void add(Sum* sums, const T* terms, int64_t count) const {
    if constexpr (std::is_same_v<Sum, double>) {
      if (vectors_) return vectors_->add_to_doubles(sums, terms, count);
    } else {
      if (vectors_) return vectors_->add(sums, terms, count);
    }
    for (int64_t i = 0; i < count; ++i) sums[i] += terms[i];
  }

  Picking picking_;
  Pool pool_;
  int64_t batches_, slots_, linking_tasks_, adding_tasks_;
  std::optional<ProductKernels<T>> vectors_;
};

template <typename T>
Compiled add_into_zeros(const Picking& picking, const Pool& pool) {
  const RowAdder<T> adder(picking, pool);
  const int64_t count = picking.slabs * picking.size * picking.inner;
  const int64_t tasks = pool->tasks_for(0.1 * static_cast<double>(count));
  return {make_kernel([=](std::byte* const* pointers) {
            pool->run_parts(count, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
              std::memset(pointers[2] + (begin * sizeof(T)), 0, (end - begin) * sizeof(T));
            });
            adder.run(pointers);
          }),
          adder.scratch_bytes()};
}

// Where a slab is hardly larger than its updates, a total for each element costs less than finding the duplicates.
template <typename T>
Compiled add_up_slabs(const Picking& picking, const Pool& pool) {
  const int64_t inner = picking.inner;
  const int64_t count = picking.size * inner;
  const int64_t tasks = std::min(picking.slabs, pool->tasks_for(2 * picking.cycles()));
  return {make_kernel([=](std::byte* const* pointers) {
            pool->run_parts(picking.slabs, tasks, [&](int64_t begin, int64_t end, int64_t task) {
              Total<T>* const totals = reinterpret_cast<Total<T>*>(pointers[3]) + (task * count);
              for (int64_t slab = begin; slab < end; ++slab) {
                const T* updates = reinterpret_cast<const T*>(pointers[0]) + (slab * picking.picks * inner);
                const int64_t* const indices = picking.indices_of(slab, pointers[1]);
                std::fill_n(totals, count, 0);
                for (int64_t pick = 0; pick < picking.picks; ++pick, updates += inner) {
                  Total<T>* const row = totals + (picking.place(indices[pick]) * inner);
                  for (int64_t i = 0; i < inner; ++i) row[i] += updates[i];
                }
                std::copy_n(totals, count, reinterpret_cast<T*>(pointers[2]) + (slab * count));
              }
            });
          }),
          tasks * count * sizeof(Total<T>)};
}

}  // namespace

Compiled compile_gather(const Request& request, const Pool& pool) {
  if (auto compiled = compile_picks_across_channels(request, pool)) return std::move(*compiled);
  const Picking picking(request, request.inputs[0].shape);
  const size_t bytes = picking.inner * size_of(request.output().dtype);
  if (bytes == 4) return on_dense_arrays(request, gather(picking, std::integral_constant<size_t, 4>(), pool));
  return on_dense_arrays(request, gather(picking, bytes, pool));
}

Compiled compile_scatter_add(const Request& request, const Pool& pool) {
  if (auto compiled = compile_picks_across_channels(request, pool)) return std::move(*compiled);
  const Picking picking(request, request.output().shape);
  const bool is_crowded = picking.inner < kLongRow && picking.picks > 1 && picking.size <= 8 * picking.picks;
  return on_dense_arrays(request, dispatch_addable(request.output().dtype, [&]<typename T>(T) {
                           return is_crowded ? add_up_slabs<T>(picking, pool) : add_into_zeros<T>(picking, pool);
                         }));
}

Compiled compile_add_at(const Request& request, const Pool& pool) {
  return on_dense_arrays(request, dispatch_addable(request.output().dtype, [&]<typename T>(T) {
                           const RowAdder<T> adder({request, request.output().shape}, pool);
                           return Compiled{
                               make_kernel([adder](std::byte* const* pointers) { adder.run(pointers + 1); }),
                               adder.scratch_bytes()};
                         }));
}

Compiled compile_set_at(const Request& request, const Pool& /*pool*/) {
  const Layout& table = request.output();
  const int64_t size = table.shape[0];
  const size_t bytes = element_count(table.shape) / size * size_of(table.dtype);
  return on_dense_arrays(request, make_kernel([=, picks = request.inputs[2].shape[0]](std::byte* const* pointers) {
                           const auto* const indices = reinterpret_cast<const int64_t*>(pointers[2]);
                           for (int64_t pick = 0; pick < picks; ++pick) {
                             std::memmove(pointers[3] + (place_in(size, indices[pick]) * bytes),
                                          pointers[1] + (pick * bytes), bytes);
                           }
                         }));
}

}  // namespace refluent::kernels::cpu
