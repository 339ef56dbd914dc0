#pragma once

#include <cstdint>

#include "graph/float_functions.h"

namespace refluent::ir {

/// The primitives. Every public op is built from these, and the set is closed under differentiation.
///
/// Each comment gives (operands){attributes}. There is one result, unless it says otherwise. Operands of
/// arithmetic have one element type, and broadcast as in NumPy. Axes are never negative.
///
/// {sizes} is a list in which each `kFromOperand` stands for one more int64 scalar operand, after the others.
/// Before a kernel sees an op, those have all been replaced by their numbers.
///
/// The order means nothing. What an op is like is in the traits of graph/op_table.h.
enum class OpKind : uint8_t {
  // Leaves.
  kData,       // (){name, dtype, shape}
  kParameter,  // (){name, dtype, shape}: the value in the scope when the run starts.
  kRandomKey,  // (): an int64 scalar, from the program's seed and the scope's counter.
  kTraining,   // (): a bool scalar, true. A test clone has a constant false in its place.
  kConstant,   // (){value}
  kShapeOf,    // (x){axis}: an int64 scalar.
  kIota,       // (){sizes = [n]}: int64 0 to n - 1.
  kRandom,  // (keys){dtype, sizes}: for each key an array of floats uniform in [0, 1), or int64 uniform in [0, 2^63).

  // Ops whose value is their first operand.
  kIdentity,  // (x){refusal, spends}: why no derivative may pass, or which `once` of a kCall it has used up.
  kStopGradient,
  kAssign,    // (value, previous version){name, statistic}: a statistic of the batch, which ranks may average.
  kGradient,  // (gradient, targets...): marks a finished gradient. The targets are never computed for its sake.
  kBarrier,   // (x){tag}: keeps passes from merging a recomputation with what it repeats.
  kCheck,     // (x, condition){message}: an error at run time, unless every element of the condition is true.

  // Elementwise, on one operand.
  kAsType,   // (x){dtype}
  kBitcast,  // (x){dtype}: the same bits, as another type of their size.
  kNegative,
  kAbs,
  kSign,
  kRelu,  // NaN stays NaN.
  kFloor,
  kCeil,
  kRound,  // Halves go to the even neighbour.
  kTrunc,
  kSignBit,
  kInvert,  // Bitwise on integers, logical on bools; so are kAnd, kOr and kXor.
#define REFLUENT_KIND(kind, name, description) kind,
  REFLUENT_FLOAT_FUNCTIONS(REFLUENT_KIND) REFLUENT_SPECIAL_FUNCTIONS(REFLUENT_KIND)
#undef REFLUENT_KIND

  // Elementwise, on two or three. Integers wrap around, and an integer divided by zero is zero.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,  // Floats only.
  kFloorDivide,
  kRemainder,  // Has the sign of the divisor.
  kPow,        // An integer to a negative power is the true value, truncated.
  kMaximum,    // NaN wins, here and in kMinimum, kMax and kMin.
  kMinimum,
  kAtan2,
  kNextAfter,
  kPolygamma,  // (order, x): the order is a whole number, and has no gradient.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  // A count outside [0, bits) shifts every bit out.
  kShiftRight,
  kFoldKey,   // (key, number): another int64 key. See base/random.h.
  kThreefry,  // (key, counter): 64 bits from 64 and 64. See base/random.h.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kWhere,  // (condition, x, y)

  // Rearrangement.
  kReshape,      // (x){sizes}: one size may be -1, for whatever is left.
  kBroadcastTo,  // (x){sizes}
  kReduceTo,     // (x){sizes}: sums over the axes that broadcasting from `sizes` would have made.
  kPermute,      // (x){axes}
  kSlice,        // (x){axis, step, sizes = [start, count]}: x[start + i * step] for i < count, all within bounds.
  kUnslice,      // (x){axis, step, sizes = [start, size]}: zeros, with x[i] at start + i * step. Transposes kSlice.
  kConcat,       // (xs...){axis}

  // Along axes.
  kSum,             // (x){axes}: these three keep each axis, with size 1. Axes ascend.
  kMax,             // On bools, "any". It is an error to reduce an empty axis.
  kMin,             // On bools, "all".
  kArgMax,          // (x){axis}: int64; keeps the axis. The first of equals wins, and NaN beats everything.
  kArgMin,          // Likewise.
  kCumulativeSum,   // (x){axis}
  kCumulativeProd,  // (x){axis}
  kSort,            // (x){axis, descending}: the sorted values and their int64 places. Stable. NaN is the greatest.
  kSearchSorted,    // (sorted, values){right}: int64 places in a sorted vector, in the shape of `values`.

  // Indexing. Indices are int64; negative ones count from the end; one out of range is an error that gives it.
  kGather,      // (x, indices){axis, batch}: x[B..., A..., n, R...] and indices[B..., I...] give
                // [B..., A..., I..., R...], where B is the first `batch` axes and n is `axis`.
  kScatterAdd,  // (updates, indices){axis, batch, sizes = [n]}: adds into zeros. Transposes kGather.
  kAddAt,       // (base, updates, indices){axis, batch}: base + kScatterAdd(updates, indices).
  kSetAt,       // (base, updates, indices[m]): base, with row indices[i] set to updates[i]. The last duplicate wins.
  kWrapIndex,   // (indices, n): the indices, checked against the int64 scalar n and made non-negative.
  kLastOccurrence,  // (indices[m]){sizes = [n]}: for each of 0 to n - 1 its last position in `indices`, or -1.

  // Products, on [batch, channels, 1 to 3 spatial axes] images and [out, in / groups, spatial...] filters. A window
  // is {strides, dilations, padding}, where padding lists every axis' start and then every axis' end.
  kMatmul,              // (a, b): equal ranks of at least 2. Leading axes broadcast.
  kConv,                // (x, filter){window, groups}
  kConvInputGradient,   // (gradient, filter){window, groups, sizes = the spatial sizes of x}
  kConvFilterGradient,  // (x, gradient){window, groups, sizes = the spatial sizes of the filter}
  kWindowArgMax,        // (x){window, extent}: for each window, the int64 row-major place of its maximum among the
                        // spatial axes. Ties and NaN as in kArgMax. A window wholly in the padding is an error.

  // On each matrix in the last two axes. Operands agree in their other axes. k is the smaller of m and n.
  kCholesky,  // (a){lenient}: the lower factor of (a + a^T) / 2. It is an error unless that is positive definite, or
              // with `lenient` all NaN.
  kLu,        // (a[m, n]): both factors in one array, the int64 order of the rows, and that order's int64 sign.
              // a[order] = l u, where l has ones on its diagonal.
  kQr,        // (a[m, n]){complete}: q[m, k] and r[k, n], or with `complete` q[m, m] and r[m, n].
  kEigh,      // (a){values_only}: the ascending eigenvalues of (a + a^T) / 2, and its eigenvectors as columns.
  kSvd,  // (a[m, n]){values_only, complete}: the descending values, u[m, k] and vh[k, n], or with `complete` square
         // ones. An eigenvector, or a row of vh, has its first large element positive.
  kSolveTriangular,  // (a, b){upper, transpose, unit}: x in a x = b, or a^T x = b. It reads one triangle of a, and
                     // with `unit` takes the diagonal for ones. A zero on the diagonal is an error.
  kSolve,  // (a, factors, order, b){transpose}: likewise for any a, given its kLu. The result is computed from
           // the factors, but is a function of a and b, so that no derivative needs new factors.

  // Between the ranks of a job.
  kAllReduce,  // (x): the sum of every rank's x, which is x where there is one rank. It transposes itself.

  // In plans alone.
  kSize,   // (){sizes = [n]}: n as an int64 scalar, where n is a symbol of graph/symbols.h.
  kFused,  // (arguments...){name, ...}: a call of graph/calls.h that a device runs whole. It has the call's results.

  // Control flow. A block may read values from around it, which its op lists as captures.
  kScan,   // (carries..., sequences...){carries, reverse, recompute, chunks, sizes = [length]}, with one block:
           // (index, carries..., slices...) -> (carries..., outputs...). Gives the last carries and stacked outputs.
           // `chunks` marks the outer loop of a recomputation, each of whose steps runs several of the user's.
  kWhile,  // Like kScan, without sequences. It also stops when carry 0, a bool scalar, is false. Carry 1 is the
           // int64 count of steps so far.
  kCond,   // (flag), with two blocks of no arguments: for true, and for false.
  kCall,   // (arguments...){name, recompute, once, those of graph/calls.h}, with a body and perhaps a gradient block:
           // (arguments..., results..., results' gradients...) -> (arguments' gradients...). For `once`, see
           // backward/spent_rules.h.
};

inline constexpr int kOpKindCount = static_cast<int>(OpKind::kCall) + 1;

}  // namespace refluent::ir
