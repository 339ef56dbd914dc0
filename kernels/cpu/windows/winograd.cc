// Winograd's F(2 x 2, 3 x 3): a tile of 2 x 2 outputs takes 16 products of each pair of channels, where it would
// take 36. Larger tiles save more, but lose digits. With d the tile's 4 x 4 inputs and g the filter,
//
//     y = A' [(G g G') * (B' d B)] A,  and so  g's gradient = G' [the sum over tiles of (A y A') * (B' d B)] G.
//
// A 4 x 4 filter that steps by 2 is a 2 x 2 one on each of the input's four phases, and takes 9 products for 16.
//
// Tiles are transformed a block at a time, so that the matrix products find them in the cache. The transforms
// subtract, and so would make NaN of an infinity: a result that is not finite is computed again directly.
#include <atomic>
#include <cstring>
#include <utility>

#include "kernels/cpu/machine/machine.h"
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/windows/convolution.h"
#include "kernels/native/elementwise.h"
#include "kernels/native/order.h"

namespace refluent::kernels::cpu {
namespace {

using native::Value;
using native::Values;
using Flag = std::atomic<bool>;
using Matrix = std::vector<std::vector<double>>;

/// B', A' and G.
struct Method {
  int64_t taps() const { return std::ssize(for_filters[0]); }
  int64_t planes() const { return std::ssize(for_inputs) * std::ssize(for_inputs); }

  Matrix for_inputs, for_outputs, for_filters;
};

Method method_for(int64_t taps) {
  if (taps == 2) return {{{1, -1, 0}, {0, 1, 0}, {0, -1, 1}}, {{1, 1, 0}, {0, 1, 1}}, {{1, 0}, {1, 1}, {0, 1}}};
  return {{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}},
          {{1, 1, 1, 0}, {0, 1, -1, -1}},
          {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
}

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix[0].size());
  for (const std::vector<double>& row : matrix) {
    for (size_t j = 0; j < row.size(); ++j) result[j].push_back(row[j]);
  }
  return result;
}

/// m x m', on squares whose entries are each a row of channels.
class Transform {
 public:
  Transform(const Matrix& m, bool is_last, DType dtype, int64_t channels, const native::Target& target) {
    native::Builder builder(target);
    const native::Type type{native::element_of(dtype), target.vector_bytes / static_cast<int>(size_of(dtype))};
    const int64_t reads = std::ssize(m[0]) * std::ssize(m[0]);
    const int64_t entries = reads + (std::ssize(m) * std::ssize(m));
    builder.loop(builder.pointer(1), {builder.pointer(0)}, false, [&](const Values& table) {
      const auto transform = [&](Value channel, Value count) {
        const auto row_at = [&](int64_t entry) {
          return native::Address{builder.read({}, {table[0], 8 * entry}), 0, channel};
        };
        Values square;
        for (int64_t entry = 0; entry < reads; ++entry) square.push_back(builder.read(type, row_at(entry), count));
        int64_t entry = reads;
        Value sum = builder.number(type, -0.0);
        for (const Value result : times_transpose(m, times_transpose(m, square))) {
          builder.store(result, row_at(entry++), count);
          sum = sum + result;
        }
        if (!is_last) return;
        builder.escape(builder.any(is_nan(sum * like(sum, 0))), native::Relation::kNotEqual, builder.word(0),
                       {[](const native::Invocation& run, int64_t, int64_t) { *static_cast<Flag*>(run.host) = true; }});
      };
      const Value whole = builder.word(channels / type.lanes * type.lanes);
      builder.loop(whole, {builder.word(0)}, false, [&](const Values& channel) {
        transform(channel[0], {});
        return Values{channel[0] + builder.word(type.lanes)};
      });
      if (channels % type.lanes != 0) transform(whole, builder.word(channels % type.lanes));
      return Values{table[0] + builder.word(8 * entries)};
    });
    native::Routine routine = std::move(builder).finish();
    put_in_order(routine, target);
    code_ = assemble(routine, target);
  }

  /// For each square, the table has the addresses of its entries and then those of the result's. The last transform
  /// raises the flag if a result is not finite.
  void run(std::span<const std::byte*> table, std::byte* frame, Flag& flag) const {
    const std::array bounds = {reinterpret_cast<std::byte*>(table.data()),
                               reinterpret_cast<std::byte*>(table.data() + table.size())};
    code_->run({bounds.data(), frame, &flag});
  }

  int64_t frame_bytes() const { return static_cast<int64_t>(code_->frame_bytes()); }

 private:
  /// m x', row by row.
  static Values times_transpose(const Matrix& m, const Values& x) {
    Values result;
    for (const std::vector<double>& weights : m) {
      for (size_t row = 0; row < x.size(); row += weights.size()) {
        Value sum;
        // Those that are added come first, which spares a negation.
        for (const bool adds : {true, false}) {
          for (size_t k = 0; k < weights.size(); ++k) {
            if (weights[k] == 0 || (weights[k] > 0) != adds) continue;
            const Value term = x[row + k] * like(x[0], std::abs(weights[k]));
            sum = sum.valid() ? (adds ? sum + term : sum - term) : (adds ? term : negated(term));
          }
        }
        result.push_back(sum);
      }
    }
    return result;
  }

  std::unique_ptr<native::Code> code_;
};

/// Images with their channels innermost, and where tiles lie in them.
struct Images {
  int64_t channels() const { return layout.shape[1]; }
  int64_t phases() const { return step * step; }
  /// The phases count as further channels.
  int64_t row() const { return phases() * channels(); }
  int64_t tiles_along(size_t axis) const { return ceil_divide(layout.shape[2 + axis] - corner.at(axis), 2 * step); }

  Layout layout;
  int64_t side;                   // Of a tile.
  int64_t step;                   // Between the pixels of one phase.
  std::array<int64_t, 2> corner;  // Of the first tile, which the padding puts outside.
};

/// Rows of channels, in planes that each take one entry of every square.
struct Planes {
  Planes(int64_t& used, int64_t planes, int64_t rows, int64_t row_bytes)
      // The extra line keeps the planes from falling on the same sets of the cache.
      : count(planes), start(used), pitch(round_up(rows * row_bytes, kLineBytes) + kLineBytes), row_pitch(row_bytes) {
    used += count * pitch;
  }

  const std::byte** list(const std::byte* memory, int64_t row, const std::byte** table) const {
    for (int64_t plane = 0; plane < count; ++plane) *table++ = memory + start + (plane * pitch) + (row * row_pitch);
    return table;
  }

  int64_t count, start, pitch, row_pitch;
};

/// Any of the three. An input's gradient is the convolution of the output's with the filter turned round.
class Winograd {
 public:
  Winograd(const Convolution& c, Images from, Images to, Pool pool, const native::Target& target)
      : gives_filter_(c.kind == ir::OpKind::kConvFilterGradient),
        is_turned_(c.kind == ir::OpKind::kConvInputGradient),
        method_(method_for(from.side - 1)),
        pool_(std::move(pool)),
        from_(std::move(from)),
        to_(std::move(to)),
        width_(static_cast<int64_t>(size_of(c.x.dtype))),
        across_(to_.tiles_along(1)),
        tiles_in_image_(across_ * to_.tiles_along(0)),
        tiles_(tiles_in_image_ * c.images()),
        shares_block_(gives_filter_ && tiles_ * (from_.row() + to_.row()) <= 2 * from_.row() * to_.row()),
        block_(shares_block_ ? tiles_ : tiles_in_block()),
        blocks_(ceil_divide(tiles_, block_)),
        of_inputs_(method_.for_inputs, false, c.x.dtype, from_.channels(), target),
        of_outputs_(gives_filter_ ? transposed(method_.for_outputs) : method_.for_outputs, !gives_filter_, c.x.dtype,
                    to_.channels(), target),
        of_filter_(gives_filter_ ? transposed(method_.for_filters) : method_.for_filters, gives_filter_, c.x.dtype,
                   to_.channels(), target),
        inputs_(shares_block_ ? shared_bytes_ : thread_bytes_, method_.planes(), block_, from_.row() * width_),
        outputs_(shares_block_ ? shared_bytes_ : thread_bytes_, method_.planes(), block_, to_.row() * width_),
        filter_(filter_bytes_, method_.planes(), from_.row(), to_.row() * width_),
        product_(
            compile_product(describe_product(c.x.dtype), shares_block_ ? pool_ : std::make_shared<ThreadPool>(1))) {
    // Each task sums a filter's gradient of its own, over so few blocks that float32 keeps its digits.
    constexpr int64_t kMostBlocksOfSum = 256;
    const double cycles = static_cast<double>(tiles_) * static_cast<double>(filter_bytes_) / 64;
    tasks_ = std::min(blocks_, pool_->tasks_for(cycles));
    if (gives_filter_)
      tasks_ = std::max(std::min<int64_t>(tasks_, pool_->threads()), ceil_divide(blocks_, kMostBlocksOfSum));
    const auto take = [&](int64_t bytes) {
      return std::exchange(thread_bytes_, thread_bytes_ + round_up(bytes, kLineBytes));
    };
    zeros_ = take(std::max(from_.channels(), to_.channels()) * width_);
    discarded_ = take(to_.channels() * width_);
    table_ = take(block_ * from_.phases() * to_.phases() * 2 * method_.planes() * 8);
    frame_ = take(std::max({of_inputs_.frame_bytes(), of_outputs_.frame_bytes(), of_filter_.frame_bytes(),
                            static_cast<int64_t>(product_.scratch_bytes)}));
    if (!gives_filter_ || shares_block_ || tasks_ == 1) return;
    const Shape shape = {tasks_, method_.planes(), from_.row() * to_.row()};
    const int64_t pitch = filter_.pitch / width_;
    sum_ = compile_region({.shape = shape,
                           .inputs = {{c.x.dtype, shape, {filter_bytes_ / width_, pitch, 1}}},
                           .outputs = {{0, ir::OpKind::kSum, {c.x.dtype, shape, {0, pitch, 1}}}}},
                          pool_);
  }

  /// Each thread's memory, then the transformed filter or the sum of its gradients, and then its packed form, those
  /// gradients or the shared block.
  size_t scratch_bytes() const {
    int64_t rest = gives_filter_ ? (tasks_ * filter_bytes_) + sum_.scratch_bytes : product_.prepared_bytes;
    if (shares_block_) rest = shared_bytes_;
    return (pool_->threads() * thread_bytes_) + filter_bytes_ + rest;
  }

  /// False if the result is not all finite.
  bool run(std::byte* const* pointers) const {
    Flag failed = false;
    std::byte* const filter = pointers[3] + (pool_->threads() * thread_bytes_);
    std::byte* const rest = filter + filter_bytes_;
    if (shares_block_) {
      sum_shared_block(pointers, rest, filter, failed);
      transform_filter(pointers[2], filter, pointers[3], failed);
      return !failed;
    }
    if (!gives_filter_) {
      transform_filter(pointers[1], filter, pointers[3], failed);
      if (product_.prepare) product_.prepare->run(std::array{rest, filter, rest, rest, rest}.data());
    }
    pool_->run(tasks_, [&](int64_t task, int thread) {
      std::byte* const own = pointers[3] + (thread * thread_bytes_);
      std::byte* const sum = gives_filter_ ? rest + (task * filter_bytes_) : nullptr;
      std::memset(own + zeros_, 0, discarded_ - zeros_);
      if (gives_filter_) std::memset(sum, 0, filter_bytes_);
      for (int64_t block = part_start(blocks_, tasks_, task); block < part_start(blocks_, tasks_, task + 1); ++block) {
        std::byte* const inputs = own + inputs_.start;
        std::byte* const outputs = own + outputs_.start;
        const Tiles tiles{own, block * block_, 0, block_};
        transform_tiles(of_inputs_, from_, pointers[0], inputs_, tiles, own, true, failed);
        if (gives_filter_) {
          transform_tiles(of_outputs_, to_, pointers[1], outputs_, tiles, own, true, failed);
          product_.kernel->run(std::array{inputs, outputs, sum, own + frame_}.data());
        } else {
          product_.kernel->run(std::array{inputs, filter, outputs, own + frame_, rest}.data());
          transform_tiles(of_outputs_, to_, pointers[2], outputs_, tiles, own, false, failed);
        }
      }
    });
    if (sum_.kernel) sum_.kernel->run(std::array{rest, filter, rest + (tasks_ * filter_bytes_)}.data());
    if (gives_filter_) transform_filter(pointers[2], sum_.kernel ? filter : rest, pointers[3], failed);
    return !failed;
  }

 private:
  /// Some rows of a block.
  struct Tiles {
    const std::byte* planes;
    int64_t first_of_block, begin, end;
  };

  // Where the tiles are less than the filter, all threads work on one block of them, and none needs a sum of its own.
  void sum_shared_block(std::byte* const* pointers, std::byte* planes, std::byte* sum, Flag& failed) const {
    const int64_t tasks = std::min(tiles_, pool_->tasks_for(static_cast<double>(shared_bytes_) / 16));
    pool_->run(tasks, [&](int64_t task, int thread) {
      std::byte* const own = pointers[3] + (thread * thread_bytes_);
      const Tiles tiles{planes, 0, part_start(tiles_, tasks, task), part_start(tiles_, tasks, task + 1)};
      std::memset(own + zeros_, 0, discarded_ - zeros_);
      transform_tiles(of_inputs_, from_, pointers[0], inputs_, tiles, own, true, failed);
      transform_tiles(of_outputs_, to_, pointers[1], outputs_, tiles, own, true, failed);
    });
    product_.kernel->run(std::array{planes + inputs_.start, planes + outputs_.start, sum, pointers[3] + frame_}.data());
  }

  // As many as fit in the cache, but enough to repay a pass over a filter that does not.
  int64_t tiles_in_block() const {
    constexpr int64_t kCachedBytes = 256 * 1024;
    const int64_t filter_bytes = method_.planes() * from_.row() * to_.row() * width_;
    const int64_t least = (filter_bytes > 2 * kCachedBytes ? 48 : 24) * (gives_filter_ ? 2 : 1);
    const int64_t most =
        std::max(least, kCachedBytes / (method_.planes() * (from_.row() + to_.row()) * width_) / 6 * 6);
    return ceil_divide(tiles_, round_up(ceil_divide(tiles_, most), pool_->threads()));
  }

  Product describe_product(DType dtype) const {
    const auto batch = [&](const Planes& planes) { return Offsets(method_.planes(), planes.pitch / width_); };
    Product product{.dtype = dtype,
                    .a_batch = batch(inputs_),
                    .b_batch = batch(filter_),
                    .c_batch = batch(outputs_),
                    .a_rows = {block_, from_.row()},
                    .c_rows = {block_, to_.row()},
                    .a_depth = {from_.row(), 1},
                    .b_depth = {from_.row(), to_.row()},
                    .columns = to_.row(),
                    .b_is_invariant = !gives_filter_,
                    .adds_to_c = gives_filter_ && !shares_block_};
    if (gives_filter_) {
      std::swap(product.a_rows, product.a_depth);
      std::swap(product.c_rows, product.b_depth);
      std::swap(product.c_batch, product.b_batch);
    }
    return product;
  }

  const std::byte** list_pixels(const Images& images, const std::byte* first, int64_t tile, int64_t phase,
                                const std::byte* outside, const std::byte** table) const {
    const auto& [dtype, shape, strides] = images.layout;
    const int64_t step = images.step;
    const int64_t image = tile / tiles_in_image_;
    const int64_t top = images.corner[0] + (2 * step * (tile % tiles_in_image_ / across_)) + (phase / 2);
    const int64_t left = images.corner[1] + (2 * step * (tile % across_)) + (phase % 2);
    for (int64_t y = top; y < top + (images.side * step); y += step) {
      for (int64_t x = left; x < left + (images.side * step); x += step) {
        const bool is_inside = image < shape[0] && y >= 0 && y < shape[2] && x >= 0 && x < shape[3];
        *table++ =
            is_inside ? first + (((image * strides[0]) + (y * strides[2]) + (x * strides[3])) * width_) : outside;
      }
    }
    return table;
  }

  void transform_tiles(const Transform& transform, const Images& images, const std::byte* first, const Planes& planes,
                       const Tiles& tiles, std::byte* own, bool reads_images, Flag& failed) const {
    auto** const table = reinterpret_cast<const std::byte**>(own + table_);
    const std::byte** end = table;
    for (int64_t i = tiles.begin; i < tiles.end; ++i) {
      for (int64_t phase = 0; phase < images.phases(); ++phase) {
        const std::byte* const channels = tiles.planes + (phase * images.channels() * width_);
        if (!reads_images) end = planes.list(channels, i, end);
        end = list_pixels(images, first, tiles.first_of_block + i, phase, own + (reads_images ? zeros_ : discarded_),
                          end);
        if (reads_images) end = planes.list(channels, i, end);
      }
    }
    transform.run({table, end}, own + frame_, failed);
  }

  /// The filter lies as [from channel, height, width, to channel].
  void transform_filter(const std::byte* filter, const std::byte* planes, std::byte* scratch, Flag& failed) const {
    const int64_t side = method_.taps();
    const int64_t taps = side * side;
    const int64_t step = from_.step * to_.step;
    const int64_t rows = from_.channels();
    const int64_t row_bytes = to_.channels() * width_;
    const int64_t tasks = std::min(rows, pool_->tasks_for(static_cast<double>(filter_bytes_) / 16));
    pool_->run(tasks, [&](int64_t task, int thread) {
      std::byte* const own = scratch + (thread * thread_bytes_);
      const std::span table(reinterpret_cast<const std::byte**>(own + table_), taps + method_.planes());
      for (int64_t row = part_start(rows, tasks, task); row < part_start(rows, tasks, task + 1); ++row) {
        for (int64_t phase = 0; phase < step * step; ++phase) {
          filter_.list(planes + (is_turned_ ? phase * row_bytes : 0), row + (is_turned_ ? 0 : phase * rows),
                       table.data() + (gives_filter_ ? 0 : taps));
          for (int64_t tap = 0; tap < taps; ++tap) {
            const int64_t place = ((((tap / side * step) + (phase / 2)) * side + (tap % side)) * step) + (phase % 2);
            table[(gives_filter_ ? method_.planes() : 0) + (is_turned_ ? taps - 1 - tap : tap)] =
                filter + (((row * taps * step * step) + place) * row_bytes);
          }
          of_filter_.run(table, own + frame_, failed);
        }
      }
    });
  }

  const bool gives_filter_, is_turned_;
  const Method method_;
  const Pool pool_;
  const Images from_, to_;
  const int64_t width_, across_, tiles_in_image_, tiles_;
  const bool shares_block_;
  const int64_t block_, blocks_;
  const Transform of_inputs_, of_outputs_, of_filter_;
  int64_t thread_bytes_ = 0, shared_bytes_ = 0, filter_bytes_ = 0;
  const Planes inputs_, outputs_, filter_;
  const Compiled product_;
  Compiled sum_;
  int64_t tasks_ = 1;
  int64_t zeros_ = 0, discarded_ = 0, table_ = 0, frame_ = 0;  // In a thread's memory.
};

bool suits_winograd(const Convolution& c) {
  // With fewer, the transforms cost what the products save.
  constexpr int64_t kLeastChannels = 16;
  constexpr int64_t kLeastPairs = 1024;
  constexpr int64_t kLeastTiles = 64;
  const int64_t stride = c.window.axes[2].stride;
  const auto is_plain = [&](const WindowGeometry::Axis& axis) {
    return stride <= 2 && axis.stride == stride && axis.extent == 2 + stride && axis.dilation == 1 &&
           axis.output >= 4 && axis.input >= 4;
  };
  return c.x.shape.size() == 4 && c.groups == 1 && is_plain(c.window.axes[1]) && is_plain(c.window.axes[2]) &&
         std::min(c.group_inputs(), c.group_outputs()) >= kLeastChannels &&
         c.group_inputs() * c.group_outputs() >= kLeastPairs && c.images() * c.window.outputs() >= 4 * kLeastTiles;
}

}  // namespace

std::optional<Compiled> compile_winograd(Convolution& c, const Pool& pool, const native::Target& target) {
  if (target.vector_bytes == 0 || !suits_winograd(c)) return std::nullopt;
  for (Layout* images : {&c.x, &c.y}) {
    if (images->strides[1] != 1) make_channels_last(*images);
  }
  const bool is_turned = c.kind == ir::OpKind::kConvInputGradient;
  const auto& [depth, height, width] = c.window.axes;
  const int64_t row = is_turned ? c.group_inputs() : c.group_outputs();
  const int64_t channel = c.window.taps() * row;
  c.filter.strides = {is_turned ? channel : 1, is_turned ? 1 : channel, width.extent * row, row};
  const int64_t step = width.stride;
  const int64_t taps = width.extent / step;
  Images x{c.x, taps + 1, step, {-height.before, -width.before}};
  Images y{c.y, 2, 1, {0, 0}};
  if (is_turned) {
    x = {c.x, 2, step, {-(height.before % step), -(width.before % step)}};
    y = {c.y, taps + 1, 1, {(height.before / step) + 1 - taps, (width.before / step) + 1 - taps}};
  }
  const auto winograd = std::make_shared<const Winograd>(c, is_turned ? y : x, is_turned ? x : y, pool, target);
  // It takes these layouts as they are.
  c.filter_is_invariant = false;
  std::optional<Compiled> direct = compile_windowed_products(c, pool);
  if (!direct) return std::nullopt;
  const auto run = [winograd, again = std::shared_ptr(std::move(direct->kernel))](std::byte* const* pointers) {
    if (!winograd->run(pointers)) again->run(pointers);
  };
  return Compiled{make_kernel(run), std::max(winograd->scratch_bytes(), direct->scratch_bytes)};
}

}  // namespace refluent::kernels::cpu
