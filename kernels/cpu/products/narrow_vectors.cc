// A large narrow matrix times a few vectors. Reading the matrix is all the cost, so it is widened only in registers.
#include "base/narrow.h"
#include "kernels/cpu/products/narrow_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/narrow_vectors.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

#ifndef REFLUENT_NARROW_VECTORS_TYPES
#define REFLUENT_NARROW_VECTORS_TYPES
namespace refluent::kernels::cpu {

/// Some lines of a matrix, each of which is contiguous.
struct NarrowLines {
  const std::byte* first;
  int64_t pitch, count, length;  // In elements.
};

/// Adds to the totals: for each line its dot product with the factors, or else each line times its own factor.
using NarrowLinesKernel = void (*)(const NarrowLines& lines, const float* factors, float* totals);

}  // namespace refluent::kernels::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::Vec<Tag<float>>;
constexpr int64_t kWidth = kLanes<float>;
constexpr int64_t kTogether = 4;

template <typename T>
HWY_INLINE Floats widened(const T* from, int64_t count) {
  const hn::Rebind<uint16_t, Tag<float>> halves;
  const auto* const bits = reinterpret_cast<const uint16_t*>(from);
  const auto loaded = count >= kWidth ? hn::LoadU(halves, bits) : load_some(halves, bits, count);
  return hn::PromoteTo(Tag<float>(), hn::BitCast(hn::Rebind<T, Tag<float>>(), loaded));
}

HWY_INLINE Floats read(const float* from, int64_t count) {
  return count >= kWidth ? hn::LoadU(Tag<float>(), from) : load_some(Tag<float>(), from, count);
}

template <typename T, int64_t kLines>
HWY_INLINE void add_dots(const T* lines, int64_t pitch, int64_t length, const float* factors, float* totals) {
  Floats sums[kLines];
  for (Floats& sum : sums) sum = hn::Zero(Tag<float>());
  const auto add = [&](int64_t at, int64_t count) HWY_ATTR __attribute__((always_inline)) {
    const Floats factor = read(factors + at, count);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kLines; ++i)
      sums[i] = hn::MulAdd(widened(lines + (i * pitch) + at, count), factor, sums[i]);
  };
  int64_t at = 0;
  for (; at + kWidth <= length; at += kWidth) add(at, kWidth);
  if (at < length) add(at, length - at);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kLines; ++i) totals[i] += hn::ReduceSum(Tag<float>(), sums[i]);
}

// The totals have room for whole vectors.
template <typename T, int64_t kLines>
HWY_INLINE void add_multiples(const T* lines, int64_t pitch, int64_t length, const float* factors, float* totals) {
  const Tag<float> d;
  Floats each[kLines];
  for (int64_t i = 0; i < kLines; ++i) each[i] = hn::Set(d, factors[i]);
  const auto add = [&](int64_t at, int64_t count) HWY_ATTR __attribute__((always_inline)) {
    Floats sum = hn::LoadU(d, totals + at);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kLines; ++i) sum = hn::MulAdd(widened(lines + (i * pitch) + at, count), each[i], sum);
    hn::StoreU(sum, d, totals + at);
  };
  int64_t at = 0;
  for (; at + kWidth <= length; at += kWidth) add(at, kWidth);
  if (at < length) add(at, length - at);
}

template <typename T, bool kTakesDots, int64_t kLines>
HWY_INLINE void add_from(const NarrowLines& lines, int64_t line, const float* factors, float* totals) {
  const T* const first = reinterpret_cast<const T*>(lines.first) + (line * lines.pitch);
  if constexpr (kTakesDots) {
    add_dots<T, kLines>(first, lines.pitch, lines.length, factors, totals + line);
  } else {
    add_multiples<T, kLines>(first, lines.pitch, lines.length, factors + line, totals);
  }
}

template <typename T, bool kTakesDots>
void add_lines(const NarrowLines& lines, const float* factors, float* totals) {
  int64_t line = 0;
  for (; line + kTogether <= lines.count; line += kTogether)
    add_from<T, kTakesDots, kTogether>(lines, line, factors, totals);
  for (; line < lines.count; ++line) add_from<T, kTakesDots, 1>(lines, line, factors, totals);
}

}  // namespace

NarrowLinesKernel find_narrow_lines_kernel(DType dtype, bool takes_dots) {
  if (dtype == DType::kBFloat16)
    return takes_dots ? add_lines<hwy::bfloat16_t, true> : add_lines<hwy::bfloat16_t, false>;
  return takes_dots ? add_lines<hwy::float16_t, true> : add_lines<hwy::float16_t, false>;
}

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {
namespace {

HWY_EXPORT(find_narrow_lines_kernel);

/// results[vectors, columns] = vectors[vectors, depth] matrix[depth, columns], of which the first two are dense.
struct Geometry {
  int matrix_pointer;
  int64_t vectors, depth, columns;
  bool takes_dots;  // The matrix' columns are contiguous. Otherwise its rows are.
  int64_t pitch;
};

template <typename T>
Compiled compile_as(const Geometry& g, const Pool& pool) {
  // So many lines stay in the cache while each vector passes over them.
  constexpr int64_t kLines = 8;
  constexpr int64_t kLine = kLineBytes / sizeof(float);
  constexpr double kCyclesPerTerm = 0.15;
  const NarrowLinesKernel add = HWY_DYNAMIC_DISPATCH(find_narrow_lines_kernel)(dtype_of<T>(), g.takes_dots);
  const int64_t factor_count = round_up(g.vectors * g.depth, kLine);
  const int64_t blocks = ceil_divide(g.columns, kLine);
  // A thread's part of a row should be long, for the processor to prefetch it.
  const int64_t tasks = std::min({blocks, g.takes_dots ? blocks : int64_t{pool->threads()},
                                  pool->tasks_for(kCyclesPerTerm * static_cast<double>(g.depth * g.columns))});
  const auto run = [=](std::byte* const* pointers) {
    auto* const factors = reinterpret_cast<float*>(pointers[3]);
    ir::convert_all(reinterpret_cast<const T*>(pointers[1 - g.matrix_pointer]), factors, g.vectors * g.depth);
    pool->run_parts(blocks, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      const int64_t first = begin * kLine;
      const int64_t columns = std::min(end * kLine, g.columns) - first;
      const auto totals = [&](int64_t vector) { return factors + factor_count + (vector * blocks * kLine) + first; };
      for (int64_t vector = 0; vector < g.vectors; ++vector) std::fill_n(totals(vector), (end - begin) * kLine, 0);
      const int64_t count = g.takes_dots ? columns : g.depth;
      for (int64_t line = 0; line < count; line += kLines) {
        const int64_t offset = g.takes_dots ? (first + line) * g.pitch : (line * g.pitch) + first;
        const NarrowLines lines{pointers[g.matrix_pointer] + (offset * sizeof(T)), g.pitch,
                                std::min(kLines, count - line), g.takes_dots ? g.depth : columns};
        for (int64_t vector = 0; vector < g.vectors; ++vector) {
          add(lines, factors + (vector * g.depth) + (g.takes_dots ? 0 : line),
              totals(vector) + (g.takes_dots ? line : 0));
        }
      }
      for (int64_t vector = 0; vector < g.vectors; ++vector)
        ir::convert_all(totals(vector), reinterpret_cast<T*>(pointers[2]) + (vector * g.columns) + first, columns);
    });
  };
  return {make_kernel(run), (factor_count + (g.vectors * blocks * kLine)) * sizeof(float)};
}

}  // namespace

Compiled compile_narrow_vectors(const Request& request, const Pool& pool) {
  // With few columns, it is the transposed product that has few rows.
  const Shape& shape = request.output().shape;
  const bool is_transposed = shape[1] < shape[0];
  const auto ordered = [&](Strides pair) { return is_transposed ? Strides{pair[1], pair[0]} : pair; };
  Geometry geometry{is_transposed ? 0 : 1, ordered(shape)[0], request.inputs[0].shape[1], ordered(shape)[1]};
  Strides matrix = ordered(request.inputs[geometry.matrix_pointer].strides);
  if (matrix[0] != 1 && matrix[1] != 1) matrix = {1, geometry.depth};
  geometry.takes_dots = matrix[0] == 1;
  geometry.pitch = matrix[geometry.takes_dots ? 1 : 0];

  Compiled compiled = request.output().dtype == DType::kBFloat16 ? compile_as<BFloat16>(geometry, pool)
                                                                 : compile_as<Float16>(geometry, pool);
  compiled.input_strides = {ordered({geometry.depth, 1}), ordered(matrix)};
  if (is_transposed) std::swap(compiled.input_strides[0], compiled.input_strides[1]);
  compiled.output_strides = {ordered({geometry.columns, 1})};
  return compiled;
}

}  // namespace refluent::kernels::cpu
#endif
