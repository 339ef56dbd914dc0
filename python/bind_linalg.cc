#include "numerics/linalg.h"
#include "ops/linear_algebra.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

void bind_products(nb::module_& module) {
  define_op(module, "matmul", "x1, x2", "x1 @ x2: the products of the matrices in the last two axes.",
            [](const Variable& x1, const Variable& x2) { return matmul(x1, x2); });
  define_op(module, "matrix_transpose", "x", "Swaps the last two axes.",
            [](const Variable& x) { return matrix_transpose(x); });
  define_op(module, "tensordot",
            "x1, x2, axes: int | collections.abc.Sequence[int | collections.abc.Sequence[int]] = 2",
            "Sums products over the last and first `axes` axes, or over a pair of lists of axes.",
            [](const Variable& x1, const Variable& x2, const Argument& axes) {
              if (!axes.is_sequence()) return tensordot(x1, x2, Converter<int>::from(axes));
              const auto lists = Converter<std::vector<std::vector<int64_t>>>::from(axes);
              if (lists.size() != 2) axes.refuse("a count, or a pair of lists of axes");
              return tensordot(x1, x2, lists[0], lists[1]);
            });
  define_op(module, "vecdot", "x1, x2, axis=-1",
            "The dot products of the vectors along an axis. The other axes broadcast.",
            [](const Variable& x1, const Variable& x2, int axis) { return vecdot(x1, x2, axis); });
  define_op(module, "einsum", "equation, *operands: refluent.typing.Operand",
            "A sum of products in Einstein's notation, as in NumPy.",
            [](const std::string& equation, const Variables& operands) { return einsum(equation, operands); });
}

void bind_solves(const nb::module_& module) {
  define_op(module, "solve", "x1, x2",
            "x in `x1 @ x = x2`. An `x2` of one axis is a vector, and any other holds matrices.",
            [](const Variable& a, const Variable& b) { return linalg::solve(a, b); });
  define_op(module, "solve_triangular", "x1, x2, *, upper, transpose=False, unit_diagonal=False",
            "`solve`, reading only the upper or the lower triangle of `x1`.\n\n"
            "`transpose` solves with the triangle's transpose, and `unit_diagonal` takes its diagonal for ones.",
            [](const Variable& a, const Variable& b, bool upper, bool transpose, bool unit) {
              return linalg::solve_triangular(a, b, {.upper = upper, .transpose = transpose, .unit_diagonal = unit});
            });
  define_op(module, "inv", "x", "The inverse of each matrix.", [](const Variable& a) { return linalg::inv(a); });
  define_op(module, "det", "x", "The determinant, which has every derivative at a singular matrix too.",
            [](const Variable& a) { return linalg::det(a); });
  define_op(module, "slogdet", "x -> refluent.typing.SlogdetResult",
            "The determinant's sign, and the logarithm of its magnitude.", [](const Variable& a) {
              const auto [sign, logarithm] = linalg::slogdet(a);
              return named_tuple("SlogdetResult", {sign, logarithm});
            });
}

void bind_factorisations(const nb::module_& module) {
  define_op(module, "cholesky", "x, *, upper=False, check=True",
            "The lower triangle L with `L @ L.mT = (x + x.mT) / 2`, or with `upper` its transpose.\n\n"
            "Without `check`, a matrix that is not positive definite gives NaN instead of an error.",
            [](const Variable& a, bool upper, bool check) { return linalg::cholesky(a, upper, check); });
  define_op(module, "lu", "x -> refluent.typing.LUResult",
            "`x = P @ L @ U`: a permutation, a lower triangle with ones on its diagonal, and an upper triangle.",
            [](const Variable& a) {
              const auto [p, l, u] = linalg::lu(a);
              return named_tuple("LUResult", {p, l, u});
            });
  define_op(module, "qr", "x, *, mode: typing.Literal['reduced', 'complete'] = 'reduced' -> refluent.typing.QRResult",
            "`x = Q @ R`: orthonormal columns and an upper triangle. With 'complete', Q is square.",
            [](const Variable& a, const Argument& mode) {
              const auto [q, r] = linalg::qr(a, choose(mode, {"reduced", "complete"}) == 1);
              return named_tuple("QRResult", {q, r});
            });
  define_op(module, "eigh", "x -> refluent.typing.EighResult",
            "The ascending eigenvalues of `(x + x.mT) / 2`, and its eigenvectors as columns.", [](const Variable& a) {
              const auto [values, vectors] = linalg::eigh(a);
              return named_tuple("EighResult", {values, vectors});
            });
  define_op(module, "eigvalsh", "x", "The ascending eigenvalues of `(x + x.mT) / 2`.",
            [](const Variable& a) { return linalg::eigvalsh(a); });
  define_op(module, "svd", "x, *, full_matrices=True -> refluent.typing.SVDResult",
            "`x = U @ diag(S) @ Vh`, with descending S. With `full_matrices`, U and Vh are square.",
            [](const Variable& a, bool full_matrices) {
              const auto [u, s, vh] = linalg::svd(a, full_matrices);
              return named_tuple("SVDResult", {u, s, vh});
            });
  define_op(module, "svdvals", "x", "The descending singular values.",
            [](const Variable& a) { return linalg::svdvals(a); });
}

void bind_matrix_functions(const nb::module_& module) {
  using Tolerance = std::optional<Operand>;
  define_op(module, "pinv", "x, *, rtol=None",
            "The pseudo-inverse. Singular values up to `rtol` times the greatest count as zero.\n\n"
            "By default `rtol` is the longer side times the type's epsilon.",
            [](const Variable& a, const Tolerance& rtol) { return linalg::pinv(a, rtol); });
  define_op(module, "matrix_rank", "x, *, rtol=None", "How many singular values `pinv` would count.",
            [](const Variable& a, const Tolerance& rtol) { return linalg::matrix_rank(a, rtol); });
  define_op(module, "matrix_power", "x, n", "The product of `n` copies of each matrix, or of its inverse.",
            [](const Variable& a, int64_t n) { return linalg::matrix_power(a, n); });
  define_op(module, "matrix_exp", "x", "The exponential of each matrix.",
            [](const Variable& a) { return linalg::matrix_exp(a); });
  define_op(module, "matrix_norm", "x, *, keepdims=False, ord: float | typing.Literal['fro', 'nuc'] = 'fro'",
            "A norm of each matrix: 'fro', 'nuc', or 1, 2 or infinity with either sign, as in NumPy.",
            [](const Variable& a, bool keepdims, const Argument& ord) {
              if (!nb::isinstance<nb::str>(ord.value))
                return linalg::matrix_norm(a, {keepdims, Converter<double>::from(ord)});
              return linalg::matrix_norm(a, {keepdims, static_cast<linalg::MatrixNorm>(choose(ord, {"fro", "nuc"}))});
            });
  define_op(module, "vector_norm", "x, *, axis=None, keepdims=False, ord=2",
            "sum(abs(x)**ord)**(1 / ord), with gradient 0 where it is 0.",
            [](const Variable& x, const Axes& axis, bool keepdims, double ord) {
              return linalg::vector_norm(x, {.axis = axis, .keepdims = keepdims, .ord = ord});
            });
  define_op(module, "diagonal", "x, *, offset=0", "A diagonal of each matrix. Those above the main one are positive.",
            [](const Variable& a, int64_t offset) { return linalg::diagonal(a, offset); });
  define_op(
      module, "trace", "x, *, offset=0, dtype=None", "The sum of a diagonal of each matrix.",
      [](const Variable& a, int64_t offset, std::optional<DType> dtype) { return linalg::trace(a, offset, dtype); });
  define_op(module, "outer", "x1, x2", "The matrix of the products of two vectors' elements.",
            [](const Variable& x1, const Variable& x2) { return linalg::outer(x1, x2); });
  define_op(module, "cross", "x1, x2, *, axis=-1", "The cross products of the vectors of three elements along an axis.",
            [](const Variable& x1, const Variable& x2, int axis) { return linalg::cross(x1, x2, axis); });
}

}  // namespace

void bind_linalg(nb::module_& module) {
  bind_products(module);
  const nb::module_ submodule = module.def_submodule("linalg", "Linear algebra on each matrix in the last two axes.");
  bind_solves(submodule);
  bind_factorisations(submodule);
  bind_matrix_functions(submodule);
  for (const char* name : {"matmul", "matrix_transpose", "tensordot", "vecdot"})
    submodule.attr(name) = module.attr(name);
}

}  // namespace refluent::python
