// The type rule of each primitive. The op table says which op has which.
#pragma once

#include "graph/op_table.h"
#include "graph/symbols.h"

namespace refluent::ir::rules {

/// Sets of element types.
enum class Accepts : uint8_t { kAny, kFloats, kNumbers, kIntegers, kBits };

inline Symbols& symbols_of(const Signature& op) { return or_numbers(op.symbols); }

void require(const Type& type, Accepts accepted);
/// For an op that is not its float32 form, rounded, or whose result would then be of no use.
void require_wide(const Type& type);
void require_same_dtype(const Type& a, const Type& b);
/// The size that both stand for. `what` is for the error if they differ.
int64_t unify(Symbols* symbols, int64_t a, int64_t b, std::string_view what);
/// The "sizes" attribute as a shape, with `kUnknown` for those from operands.
Shape sizes_of(const Signature& op);

Type elementwise(const Signature& op, Accepts accepted);
template <Accepts kAccepted>
Type arithmetic(const Signature& op) {
  return elementwise(op, kAccepted);
}
template <Accepts kAccepted>
Type predicate(const Signature& op) {
  return {DType::kBool, elementwise(op, kAccepted).shape};
}

Type declared(const Signature& op);
Type parameter(const Signature& op);
Type random_key(const Signature& op);
Type training(const Signature& op);
Type constant(const Signature& op);
Type shape_of(const Signature& op);
Type iota(const Signature& op);
Type random(const Signature& op);
Type first_operand(const Signature& op);
Type identity(const Signature& op);
Type assign(const Signature& op);
Type barrier(const Signature& op);
Type check(const Signature& op);
Type astype(const Signature& op);
Type bitcast(const Signature& op);
Type fold_key(const Signature& op);
Type next_after(const Signature& op);
Type threefry(const Signature& op);
Type where(const Signature& op);
Type reshape(const Signature& op);
Type broadcast_to(const Signature& op);
Type reduce_to(const Signature& op);
Type permute(const Signature& op);
Type slice(const Signature& op);
Type unslice(const Signature& op);
Type concat(const Signature& op);
Type sum(const Signature& op);
Type extremum(const Signature& op);
Type arg_extremum(const Signature& op);
Type cumulative(const Signature& op);
Types sort(const Signature& op);
Type search_sorted(const Signature& op);
Type gather(const Signature& op);
Type scatter_add(const Signature& op);
Type add_at(const Signature& op);
Type set_at(const Signature& op);
Type wrap_index(const Signature& op);
Type last_occurrence(const Signature& op);

Type matmul(const Signature& op);
Type conv(const Signature& op);
Type conv_input_gradient(const Signature& op);
Type conv_filter_gradient(const Signature& op);
Type window_argmax(const Signature& op);

Type cholesky(const Signature& op);
Types lu(const Signature& op);
Types qr(const Signature& op);
Types eigh(const Signature& op);
Types svd(const Signature& op);
Type solve_triangular(const Signature& op);
Type solve(const Signature& op);

Type size(const Signature& op);
Types fused(const Signature& op);
Types control_flow(const Op& op, Symbols* symbols);

}  // namespace refluent::ir::rules
