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

  int64_t batch_slabs, size, inner, picks;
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
  Target(int64_t i, const T* all, Picking picking) : row(i / picking.inner % picking.size) {
    const int64_t slab = i / picking.inner / picking.size;
    first_index = picking.first_index(slab);
    updates = all + (slab * picking.picks * picking.inner) + (i % picking.inner);
  }

  int64_t row, first_index;
  const T* updates;
};

template <typename T>
inline void scatter_few(int64_t i, const T* updates, const int64_t* indices, T* table, Picking picking,
                        Failure failure) {
  const Target<T> target(i, updates, picking);
  Wide<T> total = 0;
  for (int64_t pick = 0; pick < picking.picks; ++pick) {
    if (wrapped(indices, target.first_index + pick, picking.size, failure) == target.row) {
      total += target.updates[pick * picking.inner];
    }
  }
  table[i] = static_cast<T>(total);
}

/// `order` sorts each batch's `places`.
template <typename T>
inline void scatter_sorted(int64_t i, const T* updates, const int64_t* places, const int64_t* order, T* table,
                           Picking picking) {
  const Target<T> target(i, updates, picking);
  places += target.first_index;
  order += target.first_index;
  Wide<T> total = 0;
  int64_t entry = partition_point(picking.picks, [&](int64_t at) { return places[order[at]] < target.row; });
  for (; entry < picking.picks && places[order[entry]] == target.row; ++entry) {
    total += target.updates[order[entry] * picking.inner];
  }
  table[i] = static_cast<T>(total);
}

// An update has a thread for each element of the updates, so that its cost does not depend on the table. Of the
// duplicates of an index, the first acts for all.

/// One element of each update of a slab, and of each of the slab's rows.
template <typename T>
struct Column {
  Column(int64_t i, const T* all_updates, T* table, Picking picking)
      : number(i / picking.inner % picking.picks), step(picking.inner) {
    const int64_t slab = i / step / picking.picks;
    first_index = picking.first_index(slab);
    updates = all_updates + (slab * picking.picks * step) + (i % step);
    rows = table + (slab * picking.size * step) + (i % step);
  }

  /// `for_each_later` calls its argument with each duplicate that follows `pick`.
  template <bool kAdds, typename ForEachLater>
  void update(int64_t row, int64_t pick, ForEachLater for_each_later) const {
    T& element = rows[row * step];
    if constexpr (kAdds) {
      Wide<T> total = updates[pick * step];
      for_each_later([&](int64_t later) { total += updates[later * step]; });
      element = op_add(element, static_cast<T>(total));
    } else {
      for_each_later([&](int64_t later) { pick = later; });
      element = updates[pick * step];
    }
  }

  int64_t number, step, first_index;
  const T* updates;
  T* rows;
};

template <bool kAdds, typename T>
inline void update_few(int64_t i, const T* updates, const int64_t* indices, T* table, Picking picking,
                       Failure failure) {
  const Column<T> column(i, updates, table, picking);
  const auto row_of = [&](int64_t pick) { return wrapped(indices, column.first_index + pick, picking.size, failure); };
  const int64_t row = row_of(column.number);
  if (row < 0) return;
  for (int64_t earlier = 0; earlier < column.number; ++earlier) {
    if (row_of(earlier) == row) return;
  }
  column.template update<kAdds>(row, column.number, [&](auto visit) {
    for (int64_t later = column.number + 1; later < picking.picks; ++later) {
      if (row_of(later) == row) visit(later);
    }
  });
}

template <bool kAdds, typename T>
inline void update_sorted(int64_t i, const T* updates, const int64_t* places, const int64_t* order, T* table,
                          Picking picking) {
  const Column<T> column(i, updates, table, picking);
  places += column.first_index;
  order += column.first_index;
  const int64_t row = places[order[column.number]];
  if (row < 0 || (column.number > 0 && places[order[column.number - 1]] == row)) return;
  column.template update<kAdds>(row, order[column.number], [&](auto visit) {
    for (int64_t entry = column.number + 1; entry < picking.picks && places[order[entry]] == row; ++entry) {
      visit(order[entry]);
    }
  });
}
