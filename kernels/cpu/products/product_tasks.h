#pragma once

#include "kernels/cpu/products/product.h"

namespace refluent::kernels::cpu {

struct Range {
  int64_t size() const { return end - begin; }

  int64_t begin = 0, end = 0;
};

/// A box of a product's terms, which one thread computes without waiting for any other.
struct ProductTask {
  Range batches, rows, columns, depth;
  /// Where the depth is cut, each part but the first sums into memory of its own.
  int64_t depth_part = 0;
};

struct ProductCosts {
  int64_t lanes, panel_width;
  double b_cycles;  // To bring an element of `b` into a panel.
};

/// Cuts a product along whichever axes make the threads repeat the least work. The last task has the last depth part.
std::vector<ProductTask> plan_tasks(const Product& product, const ProductCosts& costs, const ThreadPool& pool);

}  // namespace refluent::kernels::cpu
