#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {

using numerics::matrices;
using numerics::square_matrices;

Variable cholesky(const Input& a, bool upper) {
  const Site site("cholesky", a.location);
  const Variable lower = emit(OpKind::kCholesky, {square_matrices(to_float(a))});
  return upper ? transposed(lower) : lower;
}

Lu lu(const Input& a) {
  const Site site("lu", a.location);
  const Variables factors = ir::emit_all(OpKind::kLu, {matrices(to_float(a))}, {});
  const Size side = shorter_side(a);
  const Variable moves = as_column(iota(a.program(), a.size(-2))) == as_row(factors[1]);
  const Variable left = columns_of(factors[0], 0, side);
  return {.p = cast(a.program(), moves, promotion(a.program(), {left})),
          .l = where(on_diagonal(left), 1, tril(left)),
          .u = triu(rows_of(factors[0], 0, side))};
}

Qr qr(const Input& a, bool complete) {
  const Site site("qr", a.location);
  const Variables factors = ir::emit_all(OpKind::kQr, {matrices(to_float(a))}, {{"complete", int64_t{complete}}});
  return {factors[0], factors[1]};
}

Eigh eigh(const Input& a) {
  const Site site("eigh", a.location);
  const Variables factors = ir::emit_all(OpKind::kEigh, {square_matrices(to_float(a))}, {});
  return {factors[0], factors[1]};
}

Variable eigvalsh(const Input& a) {
  const Site site("eigvalsh", a.location);
  return emit(OpKind::kEigh, {square_matrices(to_float(a))}, {{"values_only", 1}});
}

Svd svd(const Input& a, bool full_matrices) {
  const Site site("svd", a.location);
  const Variables factors = ir::emit_all(OpKind::kSvd, {matrices(to_float(a))}, {{"complete", int64_t{full_matrices}}});
  return {.u = factors[1], .s = factors[0], .vh = factors[2]};
}

Variable svdvals(const Input& a) {
  const Site site("svdvals", a.location);
  return emit(OpKind::kSvd, {matrices(to_float(a))}, {{"values_only", 1}});
}

}  // namespace refluent::linalg
