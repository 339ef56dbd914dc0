// Gathers and scatters. Each checks every index that it uses, since it may run after another kernel has failed.

/// The place in an axis of `size` that `indices[i]` stands for; or -1, with a failure, if there is none.
inline int64_t wrapped(const int64_t* indices, int64_t i, int64_t size, Failure failure) {
  const auto fits = [size](int64_t index) { return size > 0 && index >= -size && index < size; };
  if (fits(indices[i])) return indices[i] < 0 ? indices[i] + size : indices[i];
  if (failure.claim()) {
    // The error gives the first such index, whichever thread came first.
    while (fits(*indices)) ++indices;
    failure.describe(*indices, size);
  }
  return -1;
}

inline void check_index(int64_t i, const int64_t* indices, int64_t size, Failure failure) {
  wrapped(indices, i, size, failure);
}

inline void wrap_index(int64_t i, const int64_t* indices, int64_t* places, int64_t size, Failure failure) {
  places[i] = wrapped(indices, i, size, failure);
}

inline void wrap_index(int64_t i, const int64_t* indices, const int64_t* size, int64_t* places, Failure failure) {
  wrap_index(i, indices, places, *size, failure);
}

/// `last` starts as -1.
inline void last_occurrence(int64_t i, const int64_t* indices, int64_t* last, int64_t size, Failure failure) {
  const int64_t place = wrapped(indices, i, size, failure);
  if (place >= 0) atomicMax(last + place, i);
}

/// A table as [slabs, size, inner], and its picked rows as [slabs, picks, inner]. A batch's slabs share their indices.
struct Picking {
  int64_t first_index(int64_t slab) const { return slab / batch_slabs * picks; }

  Size batch_slabs, size, inner, picks;
};

template <typename T>
inline void gather(int64_t i, const T* table, const int64_t* indices, T* picked, Picking picking, Failure failure) {
  const int64_t slab = i / picking.inner / picking.picks;
  const int64_t pick = i / picking.inner % picking.picks;
  const int64_t row = wrapped(indices, picking.first_index(slab) + pick, picking.size, failure);
  picked[i] = row < 0 ? T{} : table[(((slab * picking.size) + row) * picking.inner) + (i % picking.inner)];
}

// Atomic additions would round differently at each run. Instead each element of the table adds up its own updates, in
// the order of the indices.

/// An element of a table, and the updates that may be meant for it.
template <typename T>
struct Target {
  Target(int64_t i, const T* all, Picking picking)
      : slab(i / picking.inner / picking.size),
        row(i / picking.inner % picking.size),
        updates(all + (slab * picking.picks * picking.inner) + (i % picking.inner)) {}

  int64_t slab, row;
  const T* updates;
};

template <typename T>
inline void scatter_few(int64_t i, const T* updates, const int64_t* indices, T* table, Picking picking,
                        Failure failure) {
  const Target<T> target(i, updates, picking);
  Wide<T> total = 0;
  for (int64_t pick = 0; pick < picking.picks; ++pick) {
    if (wrapped(indices, picking.first_index(target.slab) + pick, picking.size, failure) == target.row) {
      total += target.updates[pick * picking.inner];
    }
  }
  table[i] = static_cast<T>(total);
}

/// The sorted picks of a slab in chunks of `width`, less any that are left over. A chunk that is all for one row is
/// added up beforehand, so that no thread has to go through all of a row's duplicates.
struct Chunks {
  Size count, width;
};

/// `order` sorts each batch's `places`.
template <typename T>
inline void sum_chunk(int64_t i, const T* updates, const int64_t* places, const int64_t* order, int64_t* sums,
                      Picking picking, Chunks chunks) {
  const int64_t slab = i / picking.inner / chunks.count;
  places += picking.first_index(slab);
  order += picking.first_index(slab) + (i / picking.inner % chunks.count * chunks.width);
  if (places[order[0]] != places[order[chunks.width.value - 1]]) return;
  updates += (slab * picking.picks * picking.inner) + (i % picking.inner);
  Wide<T> total = updates[order[0] * picking.inner];
  for (int64_t entry = 1; entry < chunks.width; ++entry) total += updates[order[entry] * picking.inner];
  reinterpret_cast<Wide<T>*>(sums)[i] = total;
}

/// A slab's picks, in the order of their rows.
struct SortedPicks {
  SortedPicks(int64_t slab, const int64_t* all_places, const int64_t* all_orders, Picking picking)
      : places(all_places + picking.first_index(slab)),
        order(all_orders + picking.first_index(slab)),
        count(picking.picks) {}

  int64_t row_of(int64_t entry) const { return places[order[entry]]; }
  /// The first entry for this row or a later one.
  int64_t first_for(int64_t row) const {
    return partition_point(count, [&](int64_t entry) { return row_of(entry) < row; });
  }

  /// Adds to `total` the updates of a row, from an entry on. Both arrays have a `step` between their elements.
  template <typename T>
  T sum(Wide<T> total, int64_t row, int64_t entry, const T* updates, const int64_t* sums, int64_t step,
        Size width) const {
    while (entry < count && row_of(entry) == row) {
      const bool is_chunk = entry % width == 0 && entry + width <= count && row_of(entry + width - 1) == row;
      total += is_chunk ? reinterpret_cast<const Wide<T>*>(sums)[entry / width * step] : updates[order[entry] * step];
      entry += is_chunk ? width.value : 1;
    }
    return static_cast<T>(total);
  }

  const int64_t *places, *order;
  int64_t count;
};

template <typename T>
inline void scatter_sorted(int64_t i, const T* updates, const int64_t* places, const int64_t* order,
                           const int64_t* sums, T* table, Picking picking, Chunks chunks) {
  const Target<T> target(i, updates, picking);
  const SortedPicks picks(target.slab, places, order, picking);
  sums += (target.slab * chunks.count * picking.inner) + (i % picking.inner);
  table[i] =
      picks.sum<T>(0, target.row, picks.first_for(target.row), target.updates, sums, picking.inner, chunks.width);
}

// An update has a thread for each element of the updates, so that its cost does not depend on the table. Of the
// duplicates of an index, the first acts for all.

/// One element of each update of a slab, and of each of the slab's rows.
template <typename T>
struct Column {
  Column(int64_t i, const T* all_updates, T* table, Picking picking)
      : slab(i / picking.inner / picking.picks),
        number(i / picking.inner % picking.picks),
        updates(all_updates + (slab * picking.picks * picking.inner) + (i % picking.inner)),
        rows(table + (slab * picking.size * picking.inner) + (i % picking.inner)) {}

  int64_t slab, number;
  const T* updates;
  T* rows;
};

template <bool kAdds, typename T>
inline void update_few(int64_t i, const T* updates, const int64_t* indices, T* table, Picking picking,
                       Failure failure) {
  const Column<T> column(i, updates, table, picking);
  const int64_t first_index = picking.first_index(column.slab);
  const auto row_of = [&](int64_t pick) { return wrapped(indices, first_index + pick, picking.size, failure); };
  const int64_t row = row_of(column.number);
  if (row < 0) return;
  for (int64_t earlier = 0; earlier < column.number; ++earlier) {
    if (row_of(earlier) == row) return;
  }
  T& element = column.rows[row * picking.inner];
  if constexpr (kAdds) {
    Wide<T> total = column.updates[column.number * picking.inner];
    for (int64_t later = column.number + 1; later < picking.picks; ++later) {
      if (row_of(later) == row) total += column.updates[later * picking.inner];
    }
    element = op_add(element, static_cast<T>(total));
  } else {
    int64_t last = picking.picks.value - 1;
    while (row_of(last) != row) --last;
    element = column.updates[last * picking.inner];
  }
}

template <typename T>
inline void add_sorted(int64_t i, const T* updates, const int64_t* places, const int64_t* order, const int64_t* sums,
                       T* table, Picking picking, Chunks chunks) {
  const Column<T> column(i, updates, table, picking);
  const SortedPicks picks(column.slab, places, order, picking);
  const int64_t row = picks.row_of(column.number);
  if (row < 0 || (column.number > 0 && picks.row_of(column.number - 1) == row)) return;
  sums += (column.slab * chunks.count * picking.inner) + (i % picking.inner);
  const Wide<T> first = column.updates[picks.order[column.number] * picking.inner];
  T& element = column.rows[row * picking.inner];
  element =
      op_add(element, picks.sum<T>(first, row, column.number + 1, column.updates, sums, picking.inner, chunks.width));
}

/// Here the last of the duplicates acts.
template <typename T>
inline void set_sorted(int64_t i, const T* updates, const int64_t* places, const int64_t* order, T* table,
                       Picking picking) {
  const Column<T> column(i, updates, table, picking);
  const SortedPicks picks(column.slab, places, order, picking);
  const int64_t row = picks.row_of(column.number);
  if (row < 0 || (column.number + 1 < picks.count && picks.row_of(column.number + 1) == row)) return;
  column.rows[row * picking.inner] = column.updates[picks.order[column.number] * picking.inner];
}
