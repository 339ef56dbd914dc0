// Turns kMatmul, on operands with any strides, into the product that suits them.
#include "kernels/cpu/products/product.h"
#include "kernels/cpu/products/product_kernels.h"

namespace refluent::kernels::cpu {
namespace {

using Axes = std::vector<Offsets::Axis>;

/// One operand or the result. An axis that it is broadcast along has stride zero.
struct Matrices {
  Matrices(const Shape& shape, const Strides& strides, const Shape& result) {
    const size_t rank = shape.size();
    for (size_t axis = 0; axis + 2 < rank; ++axis)
      batch.push_back({result[axis], shape[axis] == 1 ? 0 : strides[axis]});
    // Any stride will do for an axis of one element, and this one rules nothing out.
    rows = {shape[rank - 2], shape[rank - 2] == 1 ? 1 : strides[rank - 2]};
    columns = {shape[rank - 1], shape[rank - 1] == 1 ? 1 : strides[rank - 1]};
  }

  void transpose() { std::swap(rows, columns); }

  Axes batch;
  Offsets::Axis rows{}, columns{};
};

struct Matmul {
  /// The same work, as the transpose of c from the transposes of b and a.
  void transpose() {
    std::swap(a, b);
    a.transpose();
    b.transpose();
    c.transpose();
    is_transposed = !is_transposed;
  }

  Matrices a, b, c;
  bool is_transposed = false;
};

/// Dot products of the rows of `a` with each of the few columns of `b`.
template <typename T>
Compiled compile_dots(const Matmul& matmul, const Pool& pool) {
  const auto& [a, b, c, is_transposed] = matmul;
  const Offsets a_batch(a.batch);
  const Offsets b_batch(b.batch);
  const Offsets c_batch(c.batch);
  const int64_t rows = c.rows.size;
  const int64_t depth = a.columns.size;
  // A chunk of `a` stays in the cache while each column reads it.
  const int64_t chunk_rows = round_up(ceil_divide(8192, depth), 8);
  const int64_t chunks = ceil_divide(rows, chunk_rows);
  const int64_t count = chunks * c_batch.size();
  const double dots = static_cast<double>(c_batch.size() * rows * c.columns.size);
  const int64_t tasks = std::min(count, pool->tasks_for(dots * (4 + (0.12 * static_cast<double>(depth)))));
  const auto multiply = product_kernels<T>(rows).dots;
  return {make_kernel([=](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      for (int64_t i = part_start(count, tasks, task), end = part_start(count, tasks, task + 1); i < end; ++i) {
        const int64_t batch = i / chunks;
        const int64_t row = i % chunks * chunk_rows;
        const T* const matrix = reinterpret_cast<T*>(pointers[is_transposed ? 1 : 0]) + a_batch[batch];
        const T* const vectors = reinterpret_cast<T*>(pointers[is_transposed ? 0 : 1]) + b_batch[batch];
        T* const results = reinterpret_cast<T*>(pointers[2]) + c_batch[batch] + (row * c.rows.stride);
        for (int64_t column = 0; column < c.columns.size; ++column) {
          multiply({matrix + (row * a.rows.stride), vectors + (column * b.columns.stride),
                    results + (column * c.columns.stride), a.rows.stride, c.rows.stride,
                    std::min(chunk_rows, rows - row), depth});
        }
      }
    });
  })};
}

bool suits_dots(const Matmul& matmul, const Request& request) {
  const auto& [a, b, c, is_transposed] = matmul;
  if (a.columns.stride != 1 || b.rows.stride != 1 || a.columns.size < 8) return false;
  // For a few rows, the other way is to transpose the whole of the second operand, which pays if it is done once.
  if (c.columns.size < c.rows.size) return c.columns.size <= 2;
  return c.rows.size <= (request.invariant.size() > 1 && request.invariant[1] ? 1 : 4);
}

/// A few rows times transposed weights. In the transposed product the weights are read where they lie, and only the
/// rows are packed.
bool is_better_transposed(const Matmul& matmul, const Request& request) {
  const auto& [a, b, c, is_transposed] = matmul;
  const int64_t rows = c.rows.size;
  const bool is_packed_once = request.invariant.size() > 1 && request.invariant[1];
  return c.batch.empty() && b.rows.stride == 1 && b.columns.stride != 1 && !is_packed_once && rows % 32 == 0 &&
         rows <= 64 && std::min(c.columns.size, b.rows.size) >= 4 * rows;
}

/// Makes the batch axes that `b` is broadcast along into more rows, so that they share its panels.
Product to_product(const Matmul& matmul, DType dtype) {
  const auto& [a, b, c, is_transposed] = matmul;
  std::array<Axes, 3> batch;
  std::array<Axes, 2> rows;
  for (size_t axis = 0; axis < c.batch.size(); ++axis) {
    if (b.batch[axis].stride == 0) {
      rows[0].push_back(a.batch[axis]);
      rows[1].push_back(c.batch[axis]);
    } else {
      batch[0].push_back(a.batch[axis]);
      batch[1].push_back(b.batch[axis]);
      batch[2].push_back(c.batch[axis]);
    }
  }
  rows[0].push_back(a.rows);
  rows[1].push_back(c.rows);
  return {.dtype = dtype,
          .a_batch = Offsets(batch[0]),
          .b_batch = Offsets(batch[1]),
          .c_batch = Offsets(batch[2]),
          .a_rows = Offsets(rows[0]),
          .c_rows = Offsets(rows[1]),
          .a_depth = {a.columns.size, a.columns.stride},
          .b_depth = {b.rows.size, b.rows.stride},
          .columns = b.columns.size,
          .b_column_stride = b.columns.stride};
}

std::unique_ptr<Kernel> with_operands_swapped(std::unique_ptr<Kernel> kernel, const Compiled& memory) {
  return make_kernel([kernel = std::move(kernel), has_scratch = memory.scratch_bytes > 0,
                      has_prepared = memory.prepared_bytes > 0](std::byte* const* pointers) {
    const std::array<std::byte*, 5> swapped = {pointers[1], pointers[0], pointers[2],
                                               has_scratch ? pointers[3] : nullptr,
                                               has_prepared ? pointers[4] : nullptr};
    kernel->run(swapped.data());
  });
}

Compiled compile_strips(Matmul matmul, const Request& request, const Pool& pool) {
  // Vectors run along the rows of the result, so a lone column had better be a row.
  const bool is_column = matmul.c.columns.size == 1 && matmul.c.rows.size > 1 && matmul.a.rows.stride == 1;
  if (matmul.c.rows.stride == 1 && (matmul.c.columns.stride != 1 || is_column)) matmul.transpose();
  Product product = to_product(matmul, request.output().dtype);
  product.b_is_invariant = request.invariant.size() > 1 && request.invariant[matmul.is_transposed ? 0 : 1];
  Compiled compiled = compile_product(std::move(product), pool);
  if (matmul.is_transposed) {
    compiled.kernel = with_operands_swapped(std::move(compiled.kernel), compiled);
    if (compiled.prepare) compiled.prepare = with_operands_swapped(std::move(compiled.prepare), compiled);
  }
  return compiled;
}

}  // namespace

Compiled compile_matmul(const Request& request, const Pool& pool) {
  const Layout& left = request.inputs[0];
  const Layout& right = request.inputs[1];
  const Shape& shape = request.output().shape;
  Matmul matmul{
      {left.shape, left.strides, shape}, {right.shape, right.strides, shape}, {shape, request.output().strides, shape}};
  Strides output_strides = request.output().strides;
  Compiled compiled;
  if (suits_dots(matmul, request)) {
    if (matmul.c.rows.size < matmul.c.columns.size) matmul.transpose();
    compiled = ir::dispatch_float(request.output().dtype, [&]<typename T>(T) { return compile_dots<T>(matmul, pool); });
  } else {
    const bool has_contiguous_columns = matmul.c.rows.stride == 1 && matmul.c.rows.size > 1;
    if (is_better_transposed(matmul, request)) {
      output_strides = {1, shape[0]};
      matmul.c = {shape, output_strides, shape};
    } else if (matmul.c.columns.stride != 1 && !has_contiguous_columns) {
      output_strides = dense_strides(shape);
      matmul.c = {shape, output_strides, shape};
    }
    compiled = compile_strips(matmul, request, pool);
  }
  compiled.input_strides = {left.strides, right.strides};
  compiled.output_strides = {output_strides};
  return compiled;
}

}  // namespace refluent::kernels::cpu
