#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {

using numerics::matrices;
using numerics::square_matrices;

Variable cholesky(const Input& a, bool upper, bool check) {
  const Site site("cholesky", a.location);
  const Variable lower = emit(OpKind::kCholesky, {square_matrices(to_float(a))},
                              check ? ir::Attributes() : ir::Attributes{{"lenient", 1}});
  return upper ? transposed(lower) : lower;
}

Lu lu(const Input& a) {
  const Site site("lu", a.location);
  const Variables factors = ir::emit_all(OpKind::kLu, {matrices(to_float(a))}, {});
  const Size side = shorter_side(a);
  // Comparing places as floats keeps each mask in the vector code of its factor.
  const Promotion type = promotion(a.program(), {factors[0]});
  const auto places = [&](const Size& count) { return cast(a.program(), iota(a.program(), count), type); };
  const Variable rows = as_column(places(a.size(-2)));
  const Variable steps = places(side);
  const Variable one = cast(a.program(), 1, type);
  return {.p = where(rows == as_row(cast(a.program(), factors[1], type)), one, 0),
          .l = where(rows > steps, columns_of(factors[0], 0, side), where(rows == steps, one, 0)),
          .u = where(as_column(steps) <= places(a.size(-1)), rows_of(factors[0], 0, side), 0)};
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
