// Blocked matrix products. A block of `b` stays in the second-level cache while strips of `a` pass through the first.
#include "kernels/cpu/products/product.h"

#include <unistd.h>

#include "kernels/cpu/products/product_kernels.h"
#include "kernels/cpu/products/product_tasks.h"
#include "kernels/cpu/regions/tile.h"

namespace refluent::kernels::cpu {
namespace {

constexpr int64_t kFirstCacheBytes = 32 * 1024;
constexpr int64_t kLeastBlockDepth = 256;
constexpr int64_t kMostBlockDepth = 768;
// Rows of `b` that are read in place are as many streams, and the processor prefetches only so many.
constexpr int64_t kStreamedDepth = 32;
constexpr int64_t kGatheredRows = 8 * kStripRows;
// A smaller `b` is likely to be in a cache, and more lines at once would only wait for each other.
constexpr int64_t kLeastLookaheadBytes = 512 * 1024;
constexpr int64_t kMostLookaheadPace = 12;
// So many blocks of the depth add up in float32. Such runs add up in float64, so the error does not grow with the
// depth.
constexpr int64_t kRunBlocks = 128;

/// The second-level cache holds a block, and what the next is packed from.
int64_t block_bytes() {
  static const int64_t kBytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 8 * 3, 192 * 1024, 384 * 1024);
  return kBytes;
}

template <typename T>
class Multiplier {
 public:
  Multiplier(Product product, Pool pool)
      : product_(std::move(product)), pool_(std::move(pool)), kernels_(product_kernels<T>(product_.rows())) {
    choose_source();
    const double b_cycles = source_ != Source::kPacked ? 0.15 : product_.b_column_stride == 1 ? 0.3 : 0.5;
    tasks_ = plan_tasks(product_, {kernels_.lanes, kernels_.panel_width, b_cycles}, *pool_);
    choose_blocks();
  }

  size_t scratch_bytes() const { return totals_start(pool_->threads_for(std::ssize(tasks_))); }

  size_t prepared_bytes() const {
    return source_ == Source::kPrepared ? prepared_matrices() * prepared_matrix_pitch() * sizeof(T) : 0;
  }

  void prepare(std::byte* const* pointers) const {
    const int64_t panels = ceil_divide(product_.columns, kernels_.panel_width);
    const int64_t count = prepared_matrices() * panels;
    const int64_t tasks = std::min(count, pool_->tasks_for(static_cast<double>(prepared_bytes()) / 8));
    pool_->run(tasks, [&](int64_t task, int /*thread*/) {
      for (int64_t i = part_start(count, tasks, task); i < part_start(count, tasks, task + 1); ++i) {
        const int64_t column = i % panels * kernels_.panel_width;
        pack(reinterpret_cast<const T*>(pointers[1]) + product_.b_batch[i / panels], {0, product_.depth()},
             {column, std::min(product_.columns, column + kernels_.panel_width)},
             reinterpret_cast<T*>(pointers[4]) + (i * panel_pitch_));
      }
    });
  }

  void run(std::byte* const* pointers) const {
    pool_->run(std::ssize(tasks_), [&](int64_t task, int thread) { run_task(tasks_[task], pointers, thread); });
    if (depth_parts() > 1) merge(reinterpret_cast<T*>(pointers[2]), reinterpret_cast<const T*>(pointers[3]));
  }

 private:
  /// Where the strips read `b`.
  enum class Source : uint8_t { kInPlace, kPacked, kPrepared };
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kLine = kLineBytes / kSize;

  bool b_is_compact() const {
    const int64_t pitch = std::abs(product_.b_depth.stride());
    return pitch <= 2 * kernels_.panel_width || pitch * product_.depth() * kSize <= kFirstCacheBytes / 2;
  }

  void choose_source() {
    const Product& p = product_;
    const bool is_readable = p.b_column_stride == 1 && p.b_depth.is_even() && p.columns % kernels_.lanes == 0;
    const bool is_read_once = p.rows() <= kStripRows;
    if (is_readable && (b_is_compact() || (is_read_once && (!p.b_is_invariant || p.rows() == 1)))) {
      source_ = Source::kInPlace;
    } else {
      source_ = p.b_is_invariant && p.b_batch.is_even() ? Source::kPrepared : Source::kPacked;
    }
  }

  void choose_blocks() {
    const Product& p = product_;
    const int64_t width = kernels_.panel_width;
    Range columns;
    Range depth;
    int64_t rows = 0;
    for (const ProductTask& task : tasks_) {
      rows = std::max(rows, task.rows.size());
      columns.end = std::max(columns.end, round_up(task.columns.size(), width));
      depth.end = std::max(depth.end, task.depth.size());
    }
    const auto even_blocks = [](int64_t size, int64_t most) { return ceil_divide(size, ceil_divide(size, most)); };
    const bool is_transposed = p.a_rows.is_contiguous() && p.rows() > 1 && p.a_depth.is_even();
    // Lines a large power of two apart evict each other, so a strip of such an `a` would not stay in the cache.
    gathers_a_ = is_transposed && p.a_depth.stride() * kSize > 256 && columns.size() > 2 * width && depth.size() > 64;
    int64_t most_depth = std::clamp(block_bytes() / kSize / columns.size(), kLeastBlockDepth, kMostBlockDepth);
    if (p.a_depth.size() > 1 && p.a_depth[1] != 1) most_depth = kLeastBlockDepth;
    const bool is_streamed = source_ == Source::kInPlace && !b_is_compact() && columns.size() > 2 * width;
    if (is_streamed) most_depth = kStreamedDepth;
    block_depth_ = even_blocks(depth.size(), most_depth);
    block_columns_ =
        width * even_blocks(columns.size() / width, std::max<int64_t>(1, block_bytes() / kSize / block_depth_ / width));
    // The extra line keeps the panels from falling on the same sets of the cache.
    panel_pitch_ = round_up((source_ == Source::kPrepared ? p.depth() : block_depth_) * width, kLine) + kLine;
    if (p.a_depth.is_even()) {
      for (int64_t k = 0; k < block_depth_; ++k) even_depth_.push_back(gathers_a_ ? k * kGatheredRows : p.a_depth[k]);
    }
    if (std::is_same_v<T, float> && depth.size() > kRunBlocks * block_depth_) total_count_ = rows * block_columns_;
    looks_ahead_ = source_ == Source::kPacked && p.b_depth.is_even() &&
                   (p.b_column_stride == 1 || p.b_depth.stride() == 1) &&
                   p.depth() * p.columns * kSize >= kLeastLookaheadBytes;
    if (gathers_a_) copy_a_ = block_copy(kSize, {kGatheredRows, 1}, {p.a_depth.stride(), 1});
  }

  int64_t depth_parts() const { return tasks_.back().depth_part + 1; }
  int64_t output_elements() const { return product_.batches() * product_.rows() * product_.columns; }
  int64_t partial_elements() const { return round_up((depth_parts() - 1) * output_elements(), kLine); }
  int64_t gathered_elements() const { return gathers_a_ ? block_depth_ * kGatheredRows : 0; }
  int64_t thread_elements() const {
    return gathered_elements() +
           (source_ == Source::kPacked ? block_columns_ / kernels_.panel_width * panel_pitch_ : 0);
  }
  /// The scratch memory holds the partial sums, each thread's elements, and then each thread's totals.
  size_t totals_start(int thread) const {
    const int64_t elements = partial_elements() + (pool_->threads_for(std::ssize(tasks_)) * thread_elements());
    return (elements * sizeof(T)) + (thread * total_count_ * sizeof(double));
  }
  int64_t prepared_matrices() const { return product_.b_batch.stride() == 0 ? 1 : product_.batches(); }
  int64_t prepared_matrix_pitch() const { return ceil_divide(product_.columns, kernels_.panel_width) * panel_pitch_; }

  void pack(const T* b, Range depth, Range columns, T* panels) const {
    kernels_.pack({b + (columns.begin * product_.b_column_stride), product_.b_depth, depth.begin, depth.size(),
                   columns.size(), product_.b_column_stride, panels, kernels_.panel_width, panel_pitch_});
  }

  void run_task(const ProductTask& task, std::byte* const* pointers, int thread) const {
    T* own = nullptr;
    if (gathers_a_ || source_ == Source::kPacked) {
      own = reinterpret_cast<T*>(pointers[3]) + partial_elements() + (thread * thread_elements());
    }
    Strip<T> strip;
    for (int64_t batch = task.batches.begin; batch < task.batches.end; ++batch) {
      for (int64_t column = task.columns.begin; column < task.columns.end; column += block_columns_) {
        strip.columns = std::min(block_columns_, task.columns.end - column);
        const bool has_runs = total_count_ > 0;
        for (int64_t k = task.depth.begin, block = 0; k < task.depth.end; k += block_depth_, ++block) {
          strip.depth = std::min(block_depth_, task.depth.end - k);
          strip.accumulates = product_.adds_to_c || (has_runs ? block % kRunBlocks : block) > 0;
          find_b(strip, pointers, own, batch, k, column);
          Lookahead next = looks_ahead_ ? block_after(strip, task, pointers, batch, k, column) : Lookahead();
          strip.lookahead = next.runs > 0 ? &next : nullptr;
          run_strips(strip, task, pointers, own, batch, k, column);
          const bool is_last = k + strip.depth == task.depth.end;
          if (!has_runs || (!is_last && (block + 1) % kRunBlocks != 0)) continue;
          auto* const totals = reinterpret_cast<double*>(pointers[3] + totals_start(thread));
          if (block < kRunBlocks) std::fill_n(totals, total_count_, 0);
          end_run(task, sums_of(task, pointers, batch) + column, strip.columns, totals, is_last);
        }
      }
    }
  }

  /// The part of `b` that is packed after this one, spread over this one's arithmetic.
  Lookahead block_after(const Strip<T>& strip, const ProductTask& task, std::byte* const* pointers, int64_t batch,
                        int64_t k, int64_t column) const {
    const Product& p = product_;
    k += block_depth_;
    if (k >= task.depth.end) k = task.depth.begin, column += block_columns_;
    if (column >= task.columns.end) return {};
    Offsets::Axis along{std::min(block_columns_, task.columns.end - column), p.b_column_stride};
    Offsets::Axis across{std::min(block_depth_, task.depth.end - k), p.b_depth.stride()};
    if (along.stride != 1) std::swap(along, across);
    const int64_t steps = task.rows.size() / kStripRows * ceil_divide(strip.columns, kernels_.panel_width) *
                          (strip.depth / kLookaheadDepth);
    return {.run = pointers[1] + ((p.b_batch[batch] + p.b_depth[k] + (column * p.b_column_stride)) * kSize),
            .runs = steps > 0 ? across.size : 0,
            .run_bytes = along.size * kSize,
            .run_pitch = across.stride * kSize,
            .pace = std::min(kMostLookaheadPace, ceil_divide(across.size * ceil_divide(along.size, kLine), steps + 1))};
  }

  /// Adds the sums of a run to the totals. After the last, those take their place.
  void end_run(const ProductTask& task, T* sums, int64_t columns, double* totals, bool is_last) const {
    for (int64_t row = task.rows.begin; row < task.rows.end; ++row, totals += columns) {
      T* const own = sums + rows_of(task)[row];
      kernels_.add_to_doubles(totals, own, columns);
      if (is_last) std::copy_n(totals, columns, own);
    }
  }

  /// The matrix that a task adds its terms to, and the offsets of its rows.
  T* sums_of(const ProductTask& task, std::byte* const* pointers, int64_t batch) const {
    const Product& p = product_;
    if (task.depth_part == 0) return reinterpret_cast<T*>(pointers[2]) + p.c_batch[batch];
    const int64_t matrix = ((task.depth_part - 1) * p.batches()) + batch;
    return reinterpret_cast<T*>(pointers[3]) + (matrix * p.rows() * p.columns);
  }
  const Offsets& rows_of(const ProductTask& task) const {
    return task.depth_part > 0 ? partial_rows_ : product_.c_rows;
  }

  void find_b(Strip<T>& strip, std::byte* const* pointers, T* own, int64_t batch, int64_t k, int64_t column) const {
    const int64_t width = kernels_.panel_width;
    strip.b_row_pitch = width;
    strip.panel_pitch = panel_pitch_;
    if (source_ == Source::kPrepared) {
      strip.b = reinterpret_cast<const T*>(pointers[4]) + (k * width);
      if (column > 0) strip.b += column / width * panel_pitch_;
      if (batch > 0 && prepared_matrices() > 1) strip.b += batch * prepared_matrix_pitch();
      return;
    }
    const T* const b = reinterpret_cast<const T*>(pointers[1]) + product_.b_batch[batch];
    if (source_ == Source::kPacked) {
      strip.b = own + gathered_elements();
      return pack(b, {k, k + strip.depth}, {column, column + strip.columns}, own + gathered_elements());
    }
    strip.b = b + product_.b_depth[k] + column;
    strip.b_row_pitch = product_.b_depth.stride();
    strip.panel_pitch = width;
  }

  void run_strips(Strip<T>& strip, const ProductTask& task, std::byte* const* pointers, T* own, int64_t batch,
                  int64_t k, int64_t column) const {
    const Product& p = product_;
    const T* a = reinterpret_cast<const T*>(pointers[0]) + p.a_batch[batch];
    if (p.a_depth.is_even()) a += p.a_depth[k];
    strip.a_depth = p.a_depth.is_even() ? even_depth_.data() : p.a_depth.table() + k;

    T* const c = sums_of(task, pointers, batch) + column;
    const Offsets& c_rows = rows_of(task);

    const bool is_even = !gathers_a_ && p.a_rows.is_even() && c_rows.is_even();
    Range gathered;
    for (int64_t row = task.rows.begin; row < task.rows.end;) {
      const int64_t rows = strip_rows(task.rows.end - row);
      if (gathers_a_ && row + rows > gathered.end) {
        gathered = {row, std::min(task.rows.end, row + kGatheredRows)};
        copy_a_(own, {kGatheredRows, 1}, a + row, {p.a_depth.stride(), 1}, strip.depth, gathered.size());
      }
      for (int64_t i = 0; i < rows; ++i) {
        strip.a[i] = gathers_a_ ? own + (row + i - gathered.begin) : a + p.a_rows[row + i];
        strip.c[i] = c + c_rows[row + i];
      }
      strip.count = is_even ? std::max<int64_t>(1, (task.rows.end - row - kLeastStripRows) / kStripRows) : 1;
      strip.a_step = !gathers_a_ && row + rows < p.rows() ? p.a_rows[row + rows] - p.a_rows[row] : 0;
      strip.c_step = rows * c_rows.stride();
      kernels_.strips[rows](strip);
      row += rows * strip.count;
    }
  }

  /// Adds the later parts of the depth to the first, in order.
  void merge(T* c, const T* partial) const {
    const Product& p = product_;
    const int64_t rows = p.batches() * p.rows();
    const int64_t tasks = std::min(rows, pool_->tasks_for(kMergeCycles * static_cast<double>(partial_elements())));
    pool_->run(tasks, [&](int64_t task, int /*thread*/) {
      for (int64_t row = part_start(rows, tasks, task), end = part_start(rows, tasks, task + 1); row < end; ++row) {
        T* const total = c + p.c_batch[row / p.rows()] + p.c_rows[row % p.rows()];
        for (int64_t part = 0; part + 1 < depth_parts(); ++part) {
          kernels_.add(total, partial + (((part * rows) + row) * p.columns), p.columns);
        }
      }
    });
  }

  static constexpr double kMergeCycles = 0.5;

  const Product product_;
  const Pool pool_;
  const ProductKernels<T> kernels_;
  const Offsets partial_rows_{product_.rows(), product_.columns};
  Source source_ = Source::kPacked;
  std::vector<ProductTask> tasks_;
  int64_t block_depth_ = 0, block_columns_ = 0, panel_pitch_ = 0;
  int64_t total_count_ = 0;  // For each thread, if the depth has several runs.
  bool gathers_a_ = false, looks_ahead_ = false;
  BlockCopy copy_a_ = nullptr;
  std::vector<int64_t> even_depth_;  // The offsets in `a` within any one block.
};

template <typename T>
Compiled compile_as(Product product, const Pool& pool) {
  const auto multiplier = std::make_shared<const Multiplier<T>>(std::move(product), pool);
  Compiled compiled{.kernel = make_kernel([multiplier](std::byte* const* pointers) { multiplier->run(pointers); }),
                    .scratch_bytes = multiplier->scratch_bytes(),
                    .prepared_bytes = multiplier->prepared_bytes()};
  if (compiled.prepared_bytes > 0) {
    compiled.prepare = make_kernel([multiplier](std::byte* const* pointers) { multiplier->prepare(pointers); });
  }
  return compiled;
}

}  // namespace

Compiled compile_product(Product product, const Pool& pool) {
  return ir::dispatch_float(product.dtype, [&]<typename T>(T) { return compile_as<T>(std::move(product), pool); });
}

}  // namespace refluent::kernels::cpu
