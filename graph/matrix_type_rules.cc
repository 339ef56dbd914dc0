// The type rules of factorisations and solves, which work on each matrix in the last two axes.
#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir::rules {
namespace {

struct Matrices {
  Matrices(const Signature& op, const Type& type) : dtype(type.dtype), symbols(op.symbols) {
    require(type, Accepts::kFloats);
    require_wide(type);
    if (type.rank() < 2) fail("it needs a matrix or a stack of them, not {}", to_string(type));
    batch.assign(type.shape.begin(), type.shape.end() - 2);
    rows = type.shape.end()[-2];
    columns = type.shape.back();
  }

  /// The same stack, of other arrays.
  Type of(const Shape& shape) const { return of(shape, dtype); }
  Type of(const Shape& shape, DType element) const {
    Type type{element, batch};
    type.shape.insert(type.shape.end(), shape.begin(), shape.end());
    return type;
  }

  int64_t side() const { return unify(symbols, rows, columns, "the rows and columns of a square matrix"); }
  int64_t shorter_side() const {
    if (rows == kUnknown || columns == kUnknown) return kUnknown;
    return or_numbers(symbols).less(columns, rows) ? columns : rows;
  }

  DType dtype;
  Symbols* symbols;
  Shape batch;
  int64_t rows, columns;
};

// The type that both stand for.
Type agreed(const Signature& op, Type given, const Type& needed, std::string_view what) {
  if (given.dtype != needed.dtype || !symbols_of(op).compatible(given, needed)) {
    fail("{} must be {}, not {}", what, to_string(needed), to_string(given));
  }
  for (int i = 0; i < given.rank(); ++i) given.shape[i] = unify(op.symbols, given.shape[i], needed.shape[i], what);
  return given;
}

Type solution(const Signature& op) {
  op.attributes.flag("transpose");
  const Matrices a(op, op.operands[0]);
  const Type& b = op.operands.back();
  return agreed(op, b, a.of({a.side(), Matrices(op, b).columns}), "the right-hand sides");
}

}  // namespace

Type cholesky(const Signature& op) {
  op.attributes.flag("lenient");
  const Matrices a(op, op.operands[0]);
  return a.of({a.side(), a.side()});
}

Types lu(const Signature& op) {
  const Matrices a(op, op.operands[0]);
  return {op.operands[0], a.of({a.rows}, DType::kInt64), a.of({}, DType::kInt64)};
}

Types qr(const Signature& op) {
  const Matrices a(op, op.operands[0]);
  const int64_t inner = op.attributes.flag("complete") ? a.rows : a.shorter_side();
  return {a.of({a.rows, inner}), a.of({inner, a.columns})};
}

Types eigh(const Signature& op) {
  const Matrices a(op, op.operands[0]);
  if (op.attributes.flag("values_only")) return {a.of({a.side()})};
  return {a.of({a.side()}), a.of({a.side(), a.side()})};
}

Types svd(const Signature& op) {
  const Matrices a(op, op.operands[0]);
  const int64_t count = a.shorter_side();
  const bool complete = op.attributes.flag("complete");
  if (op.attributes.flag("values_only")) return {a.of({count})};
  return {a.of({count}), a.of({a.rows, complete ? a.rows : count}), a.of({complete ? a.columns : count, a.columns})};
}

Type solve_triangular(const Signature& op) {
  op.attributes.flag("upper");
  op.attributes.flag("unit");
  return solution(op);
}

Type solve(const Signature& op) {
  const Matrices a(op, op.operands[0]);
  agreed(op, op.operands[1], op.operands[0], "the factors");
  agreed(op, op.operands[2], a.of({a.side()}, DType::kInt64), "the order of the rows");
  return solution(op);
}

}  // namespace refluent::ir::rules
