#include "kernels/cpu/products/product_tasks.h"

#include <limits>

#include "kernels/cpu/products/product_kernels.h"

namespace refluent::kernels::cpu {
namespace {

// Processor cycles for each element that is read from outside a core's cache, written, or summed across cores.
constexpr double kReadCycles = 0.12;
constexpr double kWriteCycles = 0.15;
constexpr double kMergeCycles = 1;
// More tasks than threads are worth this much, for they let one thread make up for another's delay.
constexpr double kSpareTaskGain = 0.015;
constexpr int64_t kMostPartialSums = 1 << 20;

struct Cut {
  int64_t batches = 1, rows = 1, columns = 1, depth = 1;

  int64_t tasks() const { return batches * rows * columns * depth; }
};

double task_cycles(const Product& product, const ProductCosts& costs, const Cut& cut) {
  const int64_t panels = ceil_divide(ceil_divide(product.columns, costs.panel_width), cut.columns);
  const auto n = static_cast<double>(std::min(panels * costs.panel_width, round_up(product.columns, costs.lanes)));
  const auto m = static_cast<double>(ceil_divide(product.rows(), cut.rows));
  const auto k = static_cast<double>(ceil_divide(product.depth(), cut.depth));
  const double arithmetic = m * n * k / (2 * static_cast<double>(costs.lanes));
  const double merge = cut.depth > 1 ? kMergeCycles * m * n : 0;
  const double one = arithmetic + (kReadCycles * m * k) + (costs.b_cycles * k * n) + (kWriteCycles * m * n) + merge;
  return static_cast<double>(ceil_divide(product.batches(), cut.batches)) * (one + 50);
}

Cut best_cut(const Product& product, const ProductCosts& costs, const ThreadPool& pool) {
  Cut best;
  double least = task_cycles(product, costs, best);
  const int64_t most = pool.tasks_for(least);
  const int64_t outputs = product.batches() * product.rows() * product.columns;
  const auto consider = [&](const Cut& cut) {
    if (cut.batches > product.batches() || cut.depth > product.depth()) return;
    if (cut.rows > ceil_divide(product.rows(), kStripRows)) return;
    if (cut.columns > ceil_divide(product.columns, costs.panel_width)) return;
    if ((cut.depth - 1) * outputs > kMostPartialSums) return;
    const auto rounds = static_cast<double>(ceil_divide(cut.tasks(), pool.threads()));
    const double cycles = rounds * task_cycles(product, costs, cut) * (1 - (kSpareTaskGain * (rounds - 1)));
    if (cycles < least) least = cycles, best = cut;
  };
  for (int64_t batches = most; batches >= 1; --batches) {
    for (int64_t rows = most / batches; rows >= 1; --rows) {
      for (int64_t columns = most / batches / rows; columns >= 1; --columns) {
        for (int64_t depth = 1; depth <= most / batches / rows / columns; ++depth)
          consider({batches, rows, columns, depth});
      }
    }
  }
  return best;
}

Range part(int64_t count, int64_t parts, int64_t index, int64_t unit = 1) {
  const int64_t units = ceil_divide(count, unit);
  return {part_start(units, parts, index) * unit, std::min(count, part_start(units, parts, index + 1) * unit)};
}

}  // namespace

std::vector<ProductTask> plan_tasks(const Product& product, const ProductCosts& costs, const ThreadPool& pool) {
  const Cut cut = best_cut(product, costs, pool);
  std::vector<ProductTask> tasks;
  for (int64_t task = 0; task < cut.tasks(); ++task) {
    const int64_t line = task / cut.columns;
    const int64_t sheet = line / cut.rows;
    tasks.push_back({.batches = part(product.batches(), cut.batches, sheet / cut.depth),
                     .rows = part(product.rows(), cut.rows, line % cut.rows),
                     .columns = part(product.columns, cut.columns, task % cut.columns, costs.panel_width),
                     .depth = part(product.depth(), cut.depth, sheet % cut.depth),
                     .depth_part = sheet % cut.depth});
  }
  return tasks;
}

}  // namespace refluent::kernels::cpu
