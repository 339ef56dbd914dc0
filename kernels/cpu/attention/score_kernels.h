// The arithmetic on a tile of attention's scores. It has a row for each key and a column for each query, so that no sum
// or maximum runs across the lanes of a vector.
#pragma once

#include <cstdint>

namespace refluent::kernels::cpu {

/// The most columns of a tile, and the distance between its rows.
template <typename T>
inline constexpr int64_t kTileQueries = 256 / sizeof(T);

template <typename T>
struct ScoreTile {
  T* scores;
  int64_t keys, columns;  // The columns fill whole vectors.
};

/// What a part of a mask holds.
struct MaskSurvey {
  bool shows = false;    // Some score is not hidden.
  bool changes = false;  // Some score is hidden, or has something added.
};

/// Which weights a tile loses. That of key j and query i has the draw at `first + i * query_step + j`.
struct TileDropout {
  int64_t key, first, query_step;
  float rate;
  double scale;
};

template <typename T>
struct ScoreKernels {
  /// Each gives a line of a mask as what is added to the scores.
  void (*read_bools)(const bool* mask, int64_t count, T* terms, MaskSurvey& survey);
  void (*read_floats)(const T* mask, int64_t count, T* terms, MaskSurvey& survey);
  /// If the mask `selects`, even a NaN is hidden.
  void (*apply_mask)(const ScoreTile<T>& tile, const T* terms, bool selects);
  /// Turns the scores into exp(score - peak), and brings each query's peak and total up to date. The `rows` of `sums`,
  /// which were weighed against the old peaks, are scaled to the new.
  void (*weigh)(const ScoreTile<T>& tile, T* peaks, T* totals, T* sums, int64_t rows);
  /// Turns the scores into weights, and the weights' gradients in `slopes` into the scores'.
  void (*differentiate)(const ScoreTile<T>& tile, T* slopes, const T* shifts, const T* factors, const T* means);
  /// Fills a tile with 0 or the scale.
  void (*draw)(const ScoreTile<T>& tile, const TileDropout& dropout);
  /// Rows of factors are `pitch` apart.
  void (*scale)(const ScoreTile<T>& tile, const T* factors, int64_t pitch);
  T (*dot)(const T* a, const T* b, int64_t count);
};

template <typename T>
ScoreKernels<T> score_kernels();

}  // namespace refluent::kernels::cpu
