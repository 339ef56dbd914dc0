#include <map>

#include "base/error.h"
#include "kernels/reference/families.h"

namespace refluent::kernels::reference {
namespace {

/// Calls `visit(in_table, in_picked)` with the offsets of each element that kGather takes from a table.
template <typename Visit>
void for_each_pick(const Call& call, const Array& table, const Array& picked, Visit visit) {
  const Shape& shape = table.shape();
  const int64_t size = shape[call.axis()];
  std::vector<int64_t> places;
  for (const int64_t index : call.inputs.back().values<int64_t>()) places.push_back(wrap_index(index, size));
  if (picked.size() == 0) return;

  const auto batch_axes = static_cast<size_t>(call.attributes.integer("batch"));
  const int64_t batches = extent(shape, 0, batch_axes);
  const int64_t outer = extent(shape, batch_axes, call.axis());
  const int64_t inner = extent(shape, call.axis() + 1, shape.size());
  const int64_t picks = call.inputs.back().size() / batches;
  int64_t next = 0;
  for (int64_t slab = 0; slab < batches * outer; ++slab) {
    for (int64_t pick = 0; pick < picks; ++pick) {
      const int64_t row = (slab * size) + places[(slab / outer * picks) + pick];
      for (int64_t i = 0; i < inner; ++i) visit((row * inner) + i, next++);
    }
  }
}

}  // namespace

int64_t wrap_index(int64_t index, int64_t size) {
  if (size <= 0 || index < -size || index >= size) throw Error(ErrorKind::kIndex, index_out_of_range(index, size));
  return index < 0 ? index + size : index;
}

void gather(const Call& call) {
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    const auto table = call.inputs[0].values<T>();
    const auto picked = call.output.values<T>();
    for_each_pick(call, call.inputs[0], call.output, [&](int64_t from, int64_t to) { picked[to] = table[from]; });
  });
}

void scatter_add(const Call& call) {
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    const auto updates = call.inputs[0].values<T>();
    std::vector<Wide<T>> totals(call.output.size());
    for_each_pick(call, call.output, call.inputs[0],
                  [&](int64_t to, int64_t from) { totals[to] += static_cast<Wide<T>>(updates[from]); });
    narrow<T>(totals, call.output);
  });
}

void add_at(const Call& call) {
  dispatch(call.output.dtype(), [&]<typename T>(T) {
    const auto updates = call.inputs[1].values<T>();
    const auto base = call.output.values<T>();
    std::map<int64_t, Wide<T>> totals;
    for_each_pick(call, call.output, call.inputs[1], [&](int64_t to, int64_t from) {
      const auto [entry, is_new] = totals.try_emplace(to, updates[from]);
      if (!is_new) entry->second += static_cast<Wide<T>>(updates[from]);
    });
    for (const auto& [place, total] : totals) {
      base[place] = static_cast<T>(static_cast<Wide<T>>(base[place]) + static_cast<Wide<T>>(static_cast<T>(total)));
    }
  });
}

void set_at(const Call& call) {
  const int64_t rows = call.output.shape()[0];
  const size_t bytes = extent(call.output.shape(), 1, call.output.rank()) * size_of(call.output.dtype());
  const std::byte* update = call.inputs[1].bytes();
  for (const int64_t index : call.inputs[2].values<int64_t>()) {
    std::copy_n(update, bytes, call.output.bytes() + (wrap_index(index, rows) * bytes));
    update += bytes;
  }
}

void wrap_indices(const Call& call) {
  const int64_t size = call.inputs[1].values<int64_t>()[0];
  std::ranges::transform(call.inputs[0].values<int64_t>(), call.output.values<int64_t>().begin(),
                         [&](int64_t index) { return wrap_index(index, size); });
}

void last_occurrence(const Call& call) {
  const auto last = call.output.values<int64_t>();
  std::ranges::fill(last, -1);
  int64_t position = 0;
  for (const int64_t index : call.inputs[0].values<int64_t>()) last[wrap_index(index, call.output.size())] = position++;
}

}  // namespace refluent::kernels::reference
