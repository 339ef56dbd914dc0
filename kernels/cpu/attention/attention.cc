// Attention and its gradient, a tile of scores at a time. A block of queries is transposed once, and the keys and
// values are read where they lie. The gradient computes each tile again. A tile that is wholly hidden is skipped.
#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/attention_call.h"
#include "kernels/cpu/attention/score_kernels.h"
#include "kernels/cpu/compile.h"
#include "kernels/cpu/products/product_kernels.h"
#include "kernels/cpu/regions/tile.h"

namespace refluent::kernels::cpu {
namespace {

// The tiles of one step stay in the first-level cache.
constexpr int64_t kForwardKeys = 72;
constexpr int64_t kBackwardKeys = 48;

/// The matrices of an operand, for each member of the batch.
struct Matrices {
  Matrices(const Shape& shape, const Strides& strides, const Shape& members) {
    if (shape.empty()) return;
    const auto stride = [&](int64_t back) {
      return back > std::ssize(shape) || shape.end()[-back] == 1 ? 0 : strides.end()[-back];
    };
    std::vector<Offsets::Axis> axes;
    for (int64_t i = 0; i < std::ssize(members); ++i) axes.push_back({members[i], stride(std::ssize(members) + 2 - i)});
    batch = Offsets(axes);
    pitch = {stride(2), stride(1)};
  }

  Offsets batch;
  Pitch pitch;
};

bool has_contiguous_rows(const Layout& layout) { return layout.shape.back() == 1 || layout.strides.back() == 1; }

/// Dense strides with the rows contiguous, and the other axes in the order that `like` has them. Heads that were
/// split from one array can then be joined again with no copy.
Strides ordered_like(const Shape& shape, const Layout& like) {
  if (like.shape.size() != shape.size()) return dense_strides(shape);
  std::vector<size_t> order(shape.size() - 1);
  std::iota(order.rbegin(), order.rend(), 0);
  const auto distance = [&](size_t axis) {
    return like.strides[axis] == 0 ? std::numeric_limits<int64_t>::max() : std::abs(like.strides[axis]);
  };
  std::ranges::stable_sort(order, {}, distance);
  Strides strides(shape.size(), 1);
  int64_t stride = shape.back();
  for (const size_t axis : order) strides[axis] = std::exchange(stride, stride * shape[axis]);
  return strides;
}

template <typename T>
class Attention final : public Kernel {
 public:
  Attention(const Request& request, const Compiled& layouts, Pool pool)
      : call_(request),
        pool_(std::move(pool)),
        outputs_(static_cast<int>(request.inputs.size())),
        selects_(call_.mask >= 0 && request.inputs[call_.mask].dtype == DType::kBool),
        members_(element_count(call_.batch)),
        blocks_(ceil_divide(call_.queries, kPitch)),
        tile_keys_(is_backward() ? kBackwardKeys : kForwardKeys),
        widest_(round_up(std::max(call_.width, call_.value_width), kLine)) {
    for (size_t i = 0; i < request.inputs.size(); ++i)
      arrays_.emplace_back(request.inputs[i].shape, layouts.input_strides[i], call_.batch);
    for (size_t i = 0; i < request.outputs.size(); ++i)
      arrays_.emplace_back(request.outputs[i].shape, layouts.output_strides[i], call_.batch);
    const auto steps = [](int64_t count, int64_t step) {
      std::vector<int64_t> offsets(count);
      for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
      return offsets;
    };
    along_rows_ = steps(std::max(widest_, kPitch), 1);
    down_columns_ = steps(tile_keys_, arrays_[is_backward() ? kKey : kValue].pitch.row);

    const double scores = static_cast<double>(members_ * call_.queries) * static_cast<double>(call_.keys);
    const double cycles = scores * (1 + (static_cast<double>(widest_ * sizeof(T)) / (is_backward() ? 20 : 50)));
    tasks_ = std::min(members_ * blocks_, pool_->tasks_for(cycles));
    if (!is_backward()) return;
    // The keys' gradients add up over the queries, so a member is shared only if a thread would otherwise be idle.
    const int64_t threads = std::min<int64_t>(tasks_, pool_->threads());
    if (members_ < 4 * threads) parts_ = std::min(blocks_, threads / std::gcd(threads, members_));
    tasks_ = std::min(tasks_, members_ * parts_);
  }

  /// Each thread's room, and then the keys' and values' gradients from each part of a member but the first.
  size_t scratch_bytes() const {
    return ((pool_->threads_for(tasks_) * room_elements()) + (members_ * (parts_ - 1) * part_elements())) * sizeof(T);
  }

  void run(std::byte* const* pointers) override {
    const int64_t units = members_ * (is_backward() ? parts_ : blocks_);
    // Tasks take units in turn, since causal ones grow.
    pool_->run(tasks_, [&](int64_t task, int thread) {
      for (int64_t unit = task; unit < units; unit += tasks_) {
        Work work = work_for(pointers, unit % members_, thread);
        is_backward() ? backward(work, unit / members_) : forward(work, unit / members_);
      }
    });
    if (parts_ > 1) pool_->run(members_, [&](int64_t member, int /*thread*/) { add_parts(pointers, member); });
  }

 private:
  static constexpr int kQuery = 0, kKey = 1, kValue = 2;
  static constexpr int64_t kPitch = kTileQueries<T>;
  static constexpr int64_t kLine = kLineBytes / sizeof(T);
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  struct Rows {
    Rows from(int64_t row) const { return {first + (row * pitch), pitch}; }

    T* first;
    int64_t pitch;
  };

  /// One member of the batch, with a thread's room and the block of queries that it is at.
  struct Work {
    std::byte* const* pointers;
    int64_t member;
    // A row for each key, and a column for each query.
    T *scores, *slopes, *terms;
    T* mask_lines;
    // A column for each query.
    T *shifts, *factors, *means, *queries, *gradients, *sums;
    // A row for each query.
    T *query_rows, *gradient_rows;
    int64_t first = 0, count = 0, columns = 0;
  };

  bool is_backward() const { return call_.gradient >= 0; }
  int64_t room_elements() const { return ((4 * tile_keys_) + 3 + (5 * widest_)) * kPitch; }
  int64_t part_elements() const { return call_.keys * (call_.width + call_.value_width); }

  Work work_for(std::byte* const* pointers, int64_t member, int thread) const {
    T* next = reinterpret_cast<T*>(pointers[arrays_.size()]) + (thread * room_elements());
    const auto take = [&](int64_t rows) { return std::exchange(next, next + (rows * kPitch)); };
    return {pointers, member,  take(tile_keys_), take(tile_keys_), take(tile_keys_), take(tile_keys_), take(1),
            take(1),  take(1), take(widest_),    take(widest_),    take(widest_),    take(widest_),    take(widest_)};
  }

  Rows rows_of(const Work& work, int array) const {
    return {reinterpret_cast<T*>(work.pointers[array]) + arrays_[array].batch[work.member], arrays_[array].pitch.row};
  }

  static void copy(T* to, Pitch to_pitch, const T* from, Pitch from_pitch, int64_t rows, int64_t columns) {
    block_copy(sizeof(T), to_pitch, from_pitch)(to, to_pitch, from, from_pitch, rows, columns);
  }

  void begin_block(Work& work, int64_t block) const {
    work.first = block * kPitch;
    work.count = std::min(kPitch, call_.queries - work.first);
    work.columns = round_up(work.count, products_.lanes);
    to_columns(work, kQuery, call_.width, work.queries);
  }

  void to_columns(const Work& work, int array, int64_t width, T* columns) const {
    if (work.count < work.columns) std::fill_n(columns, width * kPitch, 0);
    const Rows rows = rows_of(work, array).from(work.first);
    copy(columns, {kPitch, 1}, rows.first, {1, rows.pitch}, width, work.count);
  }

  void to_rows(const Work& work, int array, int64_t width, T* own) const {
    if (width < widest_) std::fill_n(own, work.count * widest_, 0);
    const Rows rows = rows_of(work, array).from(work.first);
    copy(own, {widest_, 1}, rows.first, {rows.pitch, 1}, work.count, width);
  }

  void store_sums(const Work& work, int64_t width) const {
    const Rows rows = rows_of(work, outputs_).from(work.first);
    copy(rows.first, {rows.pitch, 1}, work.sums, {1, kPitch}, work.count, width);
  }

  /// c = a b, or c + a b. `depth` has the offsets along a row of `a`.
  void multiply(Rows a, std::span<const int64_t> depth, Rows b, Rows c, int64_t rows, int64_t columns,
                bool adds) const {
    multiply_rows<T>(products_, rows, a.first, a.pitch, c.first, c.pitch,
                     {.a_depth = depth.data(),
                      .b = b.first,
                      .b_row_pitch = b.pitch,
                      .panel_pitch = products_.panel_width,
                      .depth = std::ssize(depth),
                      .columns = columns,
                      .accumulates = adds});
  }

  std::span<const int64_t> along_row(int64_t count) const { return std::span(along_rows_).first(count); }

  /// Adds to the block's sums the transpose of some keys or values, times a tile.
  void add_to_sums(const Work& work, Rows rows, int64_t keys, int64_t width, T* tile) const {
    multiply({rows.first, 1}, std::span(down_columns_).first(keys), {tile, kPitch}, {work.sums, kPitch}, width,
             work.columns, true);
  }

  MaskSurvey read_mask(const Work& work, int64_t key, int64_t keys) const {
    const auto& [batch, pitch] = arrays_[call_.mask];
    const int64_t first = batch[work.member] + (work.first * pitch.row) + (key * pitch.column);
    const int64_t count = pitch.column == 0 ? 1 : keys;
    MaskSurvey survey;
    for (int64_t line = 0; line < (pitch.row == 0 ? 1 : work.count); ++line) {
      const std::byte* const mask = work.pointers[call_.mask];
      const int64_t start = first + (line * pitch.row);
      T* const terms = work.mask_lines + (line * tile_keys_);
      selects_ ? kernels_.read_bools(reinterpret_cast<const bool*>(mask) + start, count, terms, survey)
               : kernels_.read_floats(reinterpret_cast<const T*>(mask) + start, count, terms, survey);
    }
    if (survey.shows && survey.changes) {
      if (work.count < work.columns) std::fill_n(work.terms, keys * kPitch, 0);
      copy(work.terms, {kPitch, 1}, work.mask_lines, {pitch.column, pitch.row == 0 ? 0 : tile_keys_}, keys, work.count);
    }
    return survey;
  }

  /// Calls `visit(first key, tile)` for each tile of the block's scores that is not wholly hidden.
  template <typename Visit>
  void for_each_tile(const Work& work, const Visit& visit) const {
    const int64_t end = call_.is_causal ? std::min(call_.keys, work.first + work.count) : call_.keys;
    for (int64_t key = 0; key < end; key += tile_keys_) {
      const ScoreTile<T> tile{work.scores, std::min(tile_keys_, end - key), work.columns};
      const MaskSurvey survey = call_.mask >= 0 ? read_mask(work, key, tile.keys) : MaskSurvey{.shows = true};
      if (!survey.shows) continue;
      multiply(rows_of(work, kKey).from(key), along_row(call_.width), {work.queries, kPitch}, {work.scores, kPitch},
               tile.keys, work.columns, false);
      if (survey.changes) kernels_.apply_mask(tile, work.terms, selects_);
      for (int64_t row = std::max<int64_t>(0, work.first - key); call_.is_causal && row < tile.keys; ++row) {
        std::fill_n(work.scores + (row * kPitch), key + row - work.first, kHidden);
      }
      if (call_.random_key >= 0) {
        const int64_t first = (((work.member * call_.queries) + work.first) * call_.keys) + key;
        kernels_.draw({work.terms, tile.keys, tile.columns},
                      {*reinterpret_cast<const int64_t*>(work.pointers[call_.random_key]), first, call_.keys,
                       call_.dropout, call_.kept_scale});
      }
      visit(key, tile);
    }
  }

  void drop(const Work& work, const ScoreTile<T>& tile) const {
    if (call_.random_key >= 0) kernels_.scale(tile, work.terms, kPitch);
  }

  void forward(Work& work, int64_t block) const {
    begin_block(work, block);
    T* const peaks = work.shifts;
    T* const totals = work.factors;
    std::fill_n(peaks, kPitch, kHidden);
    std::fill_n(totals, kPitch, 0);
    std::fill_n(work.sums, call_.value_width * kPitch, 0);
    for_each_tile(work, [&](int64_t key, const ScoreTile<T>& tile) {
      kernels_.weigh(tile, peaks, totals, work.sums, call_.value_width);
      drop(work, tile);
      add_to_sums(work, rows_of(work, kValue).from(key), tile.keys, call_.value_width, work.scores);
    });
    const Rows statistics = rows_of(work, outputs_ + 1).from(work.first);
    for (int64_t i = 0; i < work.count; ++i) {
      const bool sees_nothing = call_.mask >= 0 && totals[i] == 0;
      statistics.from(i).first[0] = sees_nothing ? 0 : peaks[i];
      statistics.from(i).first[1] = work.factors[i] = sees_nothing ? 0 : 1 / totals[i];
    }
    kernels_.scale({work.sums, call_.value_width, work.columns}, work.factors, 0);
    store_sums(work, call_.value_width);
  }

  /// Where a part adds up the gradients of the keys, and of the values.
  std::array<Rows, 2> totals_of(const Work& work, int64_t part) const {
    if (part == 0) return {rows_of(work, outputs_ + kKey), rows_of(work, outputs_ + kValue)};
    T* const first = reinterpret_cast<T*>(work.pointers[arrays_.size()]) +
                     (pool_->threads_for(tasks_) * room_elements()) +
                     (((work.member * (parts_ - 1)) + part - 1) * part_elements());
    return {Rows{first, call_.width}, Rows{first + (call_.keys * call_.width), call_.value_width}};
  }

  void read_statistics(const Work& work) const {
    std::fill_n(work.shifts, 3 * kPitch, 0);
    for (int64_t i = 0; i < work.count; ++i) {
      const auto row = [&](int array) { return rows_of(work, array).from(work.first + i).first; };
      work.shifts[i] = row(call_.statistics)[0];
      work.factors[i] = row(call_.statistics)[1];
      // The mean of the weights' gradients under the weights.
      work.means[i] = kernels_.dot(row(call_.gradient), row(call_.result), call_.value_width);
    }
  }

  void backward(Work& work, int64_t part) const {
    const std::array<Rows, 2> totals = totals_of(work, part);
    for (int64_t key = 0; key < call_.keys; ++key) {
      std::fill_n(totals[0].from(key).first, call_.width, 0);
      std::fill_n(totals[1].from(key).first, call_.value_width, 0);
    }
    for (int64_t block = part; block < blocks_; block += parts_) {
      begin_block(work, block);
      to_columns(work, call_.gradient, call_.value_width, work.gradients);
      to_rows(work, kQuery, call_.width, work.query_rows);
      to_rows(work, call_.gradient, call_.value_width, work.gradient_rows);
      read_statistics(work);
      std::fill_n(work.sums, call_.width * kPitch, 0);
      for_each_tile(work, [&](int64_t key, const ScoreTile<T>& tile) {
        multiply(rows_of(work, kValue).from(key), along_row(call_.value_width), {work.gradients, kPitch},
                 {work.slopes, kPitch}, tile.keys, work.columns, false);
        drop(work, {work.slopes, tile.keys, tile.columns});
        kernels_.differentiate(tile, work.slopes, work.shifts, work.factors, work.means);
        drop(work, tile);
        multiply({work.scores, kPitch}, along_row(work.count), {work.gradient_rows, widest_}, totals[1].from(key),
                 tile.keys, call_.value_width, true);
        multiply({work.slopes, kPitch}, along_row(work.count), {work.query_rows, widest_}, totals[0].from(key),
                 tile.keys, call_.width, true);
        add_to_sums(work, rows_of(work, kKey).from(key), tile.keys, call_.width, work.slopes);
      });
      store_sums(work, call_.width);
    }
  }

  void add_parts(std::byte* const* pointers, int64_t member) const {
    const Work work = work_for(pointers, member, 0);
    const std::array<Rows, 2> totals = totals_of(work, 0);
    for (int64_t part = 1; part < parts_; ++part) {
      const std::array<Rows, 2> own = totals_of(work, part);
      for (int64_t key = 0; key < call_.keys; ++key) {
        products_.add(totals[0].from(key).first, own[0].from(key).first, call_.width);
        products_.add(totals[1].from(key).first, own[1].from(key).first, call_.value_width);
      }
    }
  }

  const AttentionCall call_;
  const Pool pool_;
  const ProductKernels<T> products_ = product_kernels<T>(kStripRows);
  const ScoreKernels<T> kernels_ = score_kernels<T>();
  const int outputs_;  // The place of the first among the arrays.
  const bool selects_;
  const int64_t members_, blocks_, tile_keys_, widest_;
  std::vector<Matrices> arrays_;
  std::vector<int64_t> along_rows_, down_columns_;
  int64_t tasks_ = 1, parts_ = 1;
};

}  // namespace

Compiled compile_attention(const Request& request, const Pool& pool) {
  Compiled compiled;
  for (const Layout& input : request.inputs) {
    const bool stays = input.shape.empty() || has_contiguous_rows(input);
    compiled.input_strides.push_back(stays ? input.strides : dense_strides(input.shape));
  }
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const Layout& output = request.outputs[i];
    const bool has_place = has_contiguous_rows(output) && output.strides != dense_strides(output.shape);
    compiled.output_strides.push_back(has_place ? output.strides : ordered_like(output.shape, request.inputs[i]));
  }
  ir::dispatch_float(request.output().dtype, [&]<typename T>(T) {
    auto kernel = std::make_unique<Attention<T>>(request, compiled, pool);
    compiled.scratch_bytes = kernel->scratch_bytes();
    compiled.kernel = std::move(kernel);
  });
  return compiled;
}

}  // namespace refluent::kernels::cpu
