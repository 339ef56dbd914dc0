// Runs a region's tile program over all of its tiles.
#include <cstring>

#include "kernels/cpu/compile.h"
#include "kernels/cpu/offsets.h"
#include "kernels/cpu/regions/programs.h"

namespace refluent::kernels::cpu {
namespace {

// Moving a byte between caches, which is what bounds a region with little arithmetic.
constexpr double kCyclesPerByte = 0.02;
// If a small array's costly regions were shared out and its cheap ones were not, it would move between the cores'
// caches at each. That can take five times as long as all the work, unless there is a great deal.
constexpr int64_t kFewElements = 12'000;
constexpr double kLongRegionCycles = 1e5;
// Each axis has two elements or more, and their product fits in 63 bits.
constexpr size_t kMaxAxes = 64;

void run_steps(const std::vector<TileStep>& steps, const Tile& tile) {
  for (const TileStep& step : steps) step.run(step, tile);
}

/// A region that is a single tile, as most in a loop's step are.
Compiled compile_one_tile(const Region& region, const Tiling& tiling, const native::Target& target) {
  static constexpr std::array<int64_t, kMaxAxes> kFirst{};
  Programs programs(region, tiling, target);
  Tile tile{.index = kFirst.data()};
  tile.resize(tiling.rows().size, tiling.columns().size);
  const auto scratch_bytes = static_cast<size_t>(programs.register_bytes());
  const size_t given = region.inputs.size() + region.outputs.size() + (scratch_bytes > 0 ? 1 : 0);
  std::vector<std::byte*> bases(region.inputs.size() + region.outputs.size() + 2);
  auto run = [programs = std::move(programs), tile, bases = std::move(bases),
              given](std::byte* const* pointers) mutable {
    const TileProgram& program = programs.choose(pointers);
    // One by one: a wide copy would wait for the caller's narrow stores to reach the cache.
    std::byte* volatile* const copies = bases.data();
    for (size_t i = 0; i < given; ++i) copies[i] = pointers[i];
    bases.back() = program.constants.bytes();
    tile.bases = bases.data();
    tile.pointers = pointers;
    run_steps(program.steps, tile);
  };
  return {make_kernel(std::move(run)), scratch_bytes};
}

/// Where the tiles of one task add up a reduction that spans several tiles.
struct Totals {
  size_t array;
  Reducer reducer;
  int64_t element_bytes;
  int64_t offset;  // Within a task's totals.
  int64_t count;
  // The output, as rows in the order of the totals.
  Offsets rows;
  Offsets::Axis row;
};

class TiledKernel final : public Kernel {
 public:
  TiledKernel(const Region& region, Tiling tiling, Pool pool, const native::Target& target)
      : pool_(std::move(pool)),
        arrays_(region.inputs.size() + region.outputs.size()),
        tiling_(std::move(tiling)),
        totals_(plan_totals(region)),
        programs_(region, tiling_, target),
        tiles_(tiling_.tiles()) {
    std::vector<int64_t> widths;
    widths.reserve(arrays_);
    for (const Layout& input : region.inputs) widths.push_back(static_cast<int64_t>(size_of(input.dtype)));
    for (const auto& output : region.outputs) widths.push_back(static_cast<int64_t>(size_of(output.layout.dtype)));
    double cycles = programs_.cycles();
    for (size_t array = 0; array < arrays_; ++array) {
      if (!tiling_.is_shared(array)) cycles += kCyclesPerByte * static_cast<double>(widths[array]);
    }
    const int64_t elements = element_count(region.shape);
    cycles *= static_cast<double>(elements);
    if (elements > kFewElements || region.is_among_products || cycles > kLongRegionCycles)
      tasks_ = std::min(tiles_, pool_->tasks_for(cycles));
    for (const Totals& totals : totals_) {
      widths[totals.array] = static_cast<int64_t>(totals.reducer.total_bytes);
      // Each task has totals of its own, which one thread then combines.
      tasks_ = std::clamp<int64_t>(elements / totals.count / 4, 1, tasks_);
      totals_bytes_ = totals.offset + round_up(totals.count * widths[totals.array], kLineBytes);
    }
    counts_.reserve(tiling_.axes.size());
    steps_.reserve(tiling_.axes.size() * arrays_);
    for (const Tiling::Axis& axis : tiling_.axes) {
      counts_.push_back(axis.tiles());
      for (size_t array = 0; array < arrays_; ++array)
        steps_.push_back(axis.strides[array] * axis.tile * widths[array]);
    }
    bases_bytes_ = round_up(static_cast<int64_t>((arrays_ + 2) * sizeof(std::byte*)), kLineBytes);
    thread_bytes_ = bases_bytes_ + programs_.register_bytes();
  }

  size_t scratch_bytes() const { return (tasks_ * totals_bytes_) + (pool_->threads_for(tasks_) * thread_bytes_); }

  void run(std::byte* const* pointers) override {
    const TileProgram& program = programs_.choose(pointers);
    pool_->run(tasks_, [&](int64_t task, int thread) { run_task(program, pointers, task, thread); });
    for (const Totals& totals : totals_) {
      const int64_t row_bytes = totals.row.size * static_cast<int64_t>(totals.reducer.total_bytes);
      for (int64_t row = 0; row < totals.rows.size(); ++row) {
        totals.reducer.finish(pointers[totals.array] + (totals.rows[row] * totals.element_bytes), totals.row.stride,
                              pointers[arrays_] + totals.offset + (row * row_bytes), totals.row.size, tasks_,
                              totals_bytes_);
      }
    }
  }

 private:
  /// Also gives the tiling the strides of the totals in place of their outputs'.
  std::vector<Totals> plan_totals(const Region& region) {
    std::vector<Totals> plans;
    int64_t offset = 0;
    for (size_t array = region.inputs.size(); array < arrays_; ++array) {
      const Region::Output& output = region.outputs[array - region.inputs.size()];
      if (output.reduction == ir::OpKind::kIdentity || !tiling_.is_shared(array)) continue;
      std::vector<Offsets::Axis> kept;
      int64_t count = 1;
      for (auto axis = tiling_.axes.rbegin(); axis != tiling_.axes.rend(); ++axis) {
        if (axis->strides[array] == 0) continue;
        kept.insert(kept.begin(), {axis->size, std::exchange(axis->strides[array], count)});
        count *= axis->size;
      }
      const Offsets::Axis row = kept.empty() ? Offsets::Axis{1, 1} : kept.back();
      if (!kept.empty()) kept.pop_back();
      const Reducer parts = reducer(output.reduction, output.layout.dtype);
      plans.push_back(
          {array, parts, static_cast<int64_t>(size_of(output.layout.dtype)), offset, count, Offsets(kept), row});
      offset += round_up(count * static_cast<int64_t>(parts.total_bytes), kLineBytes);
    }
    return plans;
  }

  void run_task(const TileProgram& program, std::byte* const* pointers, int64_t task, int thread) const {
    std::byte* const own = pointers[arrays_] + (tasks_ * totals_bytes_) + (thread * thread_bytes_);
    auto** const bases = reinterpret_cast<std::byte**>(own);
    std::copy_n(pointers, arrays_, bases);
    bases[arrays_] = own + bases_bytes_;
    bases[arrays_ + 1] = program.constants.bytes();
    for (const Totals& totals : totals_) {
      bases[totals.array] = pointers[arrays_] + (task * totals_bytes_) + totals.offset;
      totals.reducer.clear(bases[totals.array], totals.count);
    }
    const auto move = [&](size_t axis, int64_t tiles) {
      const int64_t* const steps = &steps_[axis * arrays_];
      for (size_t array = 0, end = arrays_; array < end; ++array) bases[array] += steps[array] * tiles;
    };

    const Tiling::Axis& rows = tiling_.rows();
    const Tiling::Axis& columns = tiling_.columns();
    std::array<int64_t, kMaxAxes> index{};
    Tile tile{.bases = bases, .pointers = pointers, .index = index.data()};
    tile.resize(rows.tile, columns.tile);
    run_steps(program.prologue, tile);

    const size_t last = counts_.size() - 1;
    int64_t rest = part_start(tiles_, tasks_, task);
    int64_t remaining = part_start(tiles_, tasks_, task + 1) - rest;
    for (size_t axis = last; rest > 0; rest /= counts_[axis--]) move(axis, index[axis] = rest % counts_[axis]);
    while (true) {
      tile.resize(std::min(rows.tile, rows.size - (index[last - 1] * rows.tile)),
                  std::min(columns.tile, columns.size - (index[last] * columns.tile)));
      run_steps(program.steps, tile);
      if (--remaining == 0) return;
      size_t axis = last;
      for (; index[axis] + 1 == counts_[axis]; --axis) {
        if (index[axis] > 0) move(axis, -std::exchange(index[axis], 0));
      }
      ++index[axis];
      move(axis, 1);
    }
  }

  Pool pool_;
  size_t arrays_;
  Tiling tiling_;
  std::vector<Totals> totals_;
  Programs programs_;
  int64_t tiles_, tasks_ = 1;
  std::vector<int64_t> counts_;  // Of tiles, by axis.
  std::vector<int64_t> steps_;   // From tile to tile in bytes, by axis and then by array.
  int64_t totals_bytes_ = 0, bases_bytes_ = 0, thread_bytes_ = 0;
};

bool is_plain_copy(const Region& region, const Tiling& tiling) {
  return region.instructions.empty() && region.pieces.empty() && region.inputs.size() == 1 &&
         region.outputs.size() == 1 && region.outputs[0].reduction == ir::OpKind::kIdentity &&
         tiling.rows().size == 1 && (tiling.columns().size == 1 || tiling.columns().strides == Strides{1, 1});
}

Compiled compile_plain_copy(const Region& region, const Pool& pool) {
  const int64_t bytes = element_count(region.shape) * static_cast<int64_t>(size_of(region.inputs[0].dtype));
  const int64_t tasks = pool->tasks_for(2 * kCyclesPerByte * static_cast<double>(bytes));
  if (tasks == 1)
    return {make_kernel([bytes](std::byte* const* pointers) { std::memmove(pointers[1], pointers[0], bytes); })};
  return {make_kernel([=](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      const int64_t start = part_start(bytes, tasks, task);
      std::memmove(pointers[1] + start, pointers[0] + start, part_start(bytes, tasks, task + 1) - start);
    });
  })};
}

}  // namespace

Compiled compile_region(const Region& region, const Pool& pool, const native::Target& target) {
  if (region.outputs.empty()) return {make_kernel([](std::byte* const* /*pointers*/) {})};
  Tiling tiling(region);
  if (is_plain_copy(region, tiling)) return compile_plain_copy(region, pool);
  if (tiling.tiles() == 1) return compile_one_tile(region, tiling, target);
  auto kernel = std::make_unique<TiledKernel>(region, std::move(tiling), pool, target);
  const size_t scratch_bytes = kernel->scratch_bytes();
  return {std::move(kernel), scratch_bytes};
}

}  // namespace refluent::kernels::cpu
