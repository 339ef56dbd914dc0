"""Products, solves and factorisations. A factorisation that fails stops the run, so its status is always 0."""

from typing import Any

import torch

import refluent as rf
from refluent._torch.rules.table import Operand, rewrite, rule, rules, scaled, size, sizes
from refluent._torch.values import carried


def _added(x: rf.Variable, product: rf.Variable, beta: Operand = 1, alpha: Operand = 1) -> Any:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    return scaled(product, alpha) + (
        rf.zeros_like(x) if isinstance(beta, int | float) and beta == 0 else scaled(x, beta)
    )


def _kron(a: rf.Variable, b: rf.Variable) -> rf.Variable:
    rank = max(a.ndim, b.ndim)
    left, right = (sizes(x[(None,) * (rank - x.ndim)]) for x in (a, b))
    a, b = rf.reshape(a, [m for n in left for m in (n, 1)]), rf.reshape(b, [m for n in right for m in (1, n)])
    return rf.reshape(a * b, [m * n for m, n in zip(left, right)])


def _tensordot(a: rf.Variable, b: rf.Variable, first: list[int], second: list[int]) -> Any:
    broadcasts = any((a.shape[i] == 1) != (b.shape[j] == 1) for i, j in zip(first, second))
    return NotImplemented if broadcasts else rf.tensordot(a, b, axes=(first, second))


rules(
    {
        "matmul mm bmm mv dot vdot": rf.matmul,
        "addmm addmv baddbmm": lambda x, a, b, **factors: _added(x, a @ b, **factors),
        "addbmm": lambda x, a, b, **factors: _added(x, rf.sum(a @ b, 0), **factors),
        "addr": lambda x, a, b, **factors: _added(x, a[:, None] * b, **factors),
        "einsum": lambda equation, operands, path=None: rf.einsum(equation.replace(" ", ""), *operands),
        "tensordot": _tensordot,
        "linalg_cross": lambda a, b, dim=-1: rf.linalg.cross(a, b, axis=dim % a.ndim - a.ndim),
        "kron": _kron,
        "trace": rf.linalg.trace,
    },
    promotes=True,
    stays_narrow=True,
)


@rule("_grouped_mm", examples=lambda rows, matrices, *_: rows.new_empty(*rows.shape[:-1], matrices.shape[-1]))
def _grouped_mm(rows: rf.Variable, matrices: rf.Variable, ends: Any = None, bias: Any = None, _: Any = None) -> Any:
    """Each run of rows times its own matrix, as in a mixture of experts.

    The runs are cut into blocks of the mean length. That is at most twice the work, and no size depends on the data.
    """
    if (rows.ndim, matrices.ndim) != (2, 3) or ends is None or bias is not None:
        return NotImplemented
    count, groups, ends = size(rows, 0), size(matrices, 0), rf.astype(ends, rf.int64)
    length = rf.maximum((count + groups - 1) // groups, rf.asarray(1))
    starts = rf.pad(ends, (1, 0))[:-1]
    first_blocks = rf.cumulative_sum((ends - starts + length - 1) // length, include_initial=True)
    shifts = first_blocks[:-1] * length - starts  # From a row to its place among the blocks.

    def group_of(bounds: rf.Variable, places: rf.Variable) -> rf.Variable:
        return rf.minimum(rf.searchsorted(bounds, places, "right"), groups - 1)

    owners, positions = group_of(first_blocks[1:], rf.arange(2 * groups)), rf.arange(count)
    sources = rf.reshape(rf.arange(2 * groups * length), (2 * groups, length)) - shifts[owners][:, None]
    padded = rf.pad(rows, ((0, 1), (0, 0)))
    blocks = padded[rf.where(sources < ends[owners][:, None], sources, count)] @ matrices[owners]
    is_used = positions < ends[-1]
    places = rf.where(is_used, positions + shifts[group_of(ends, positions)], 0)
    return rf.where(is_used[:, None], rf.reshape(blocks, (-1, size(matrices, 2)))[places], 0)


def _status(x: rf.Variable) -> rf.Variable:
    return rf.zeros(sizes(x)[:-2], rf.int32)


def _symmetric(x: rf.Variable, upper: bool) -> rf.Variable:
    """PyTorch reads one triangle, but gives the gradient of a function of the whole symmetric matrix."""
    lower = x.mT if upper else x
    return carried(x, rf.tril(lower) + rf.tril(lower, -1).mT)


def _cholesky(x: rf.Variable, upper: bool = False) -> rf.Variable:
    return rf.linalg.cholesky(_symmetric(x, upper), upper=upper)


def _solve(a: rf.Variable, b: rf.Variable, left: bool = True) -> rf.Variable:
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]):
        return rf.linalg.solve(a if left else a.mT, b[..., None])[..., 0]
    return rf.linalg.solve(a, b) if left else rf.linalg.solve(a.mT, b.mT).mT


def _solve_triangular(
    a: rf.Variable, b: rf.Variable, upper: bool, left: bool = True, unitriangular: bool = False
) -> rf.Variable:
    solved = rf.linalg.solve_triangular(
        a, b if left else b.mT, upper=upper, transpose=not left, unit_diagonal=unitriangular
    )
    return solved if left else solved.mT


def _triangular_solve(
    b: rf.Variable, a: rf.Variable, upper: bool = True, transpose: bool = False, unit: bool = False
) -> tuple[rf.Variable, rf.Variable]:
    solved = rf.linalg.solve_triangular(a, b, upper=upper, transpose=transpose, unit_diagonal=unit)
    return solved, rf.broadcast_to(a, [*sizes(solved)[:-2], *sizes(a)[-2:]])


def _cholesky_solve(b: rf.Variable, factor: rf.Variable, upper: bool = False) -> rf.Variable:
    """PyTorch reads one triangle of the factor, but gives the gradient of a function of all of it."""
    whole = carried(factor, rf.triu(factor) if upper else rf.tril(factor))
    lower = whole.mT if upper else whole
    return rf.linalg.solve(lower.mT, rf.linalg.solve(lower, b))


def _cholesky_inverse(factor: rf.Variable, upper: bool = False) -> rf.Variable:
    return _cholesky_solve(rf.eye(size(factor, -1), dtype=factor.dtype), factor, upper)


def _svd(x: rf.Variable, full_matrices: bool = True, driver: str | None = None) -> Any:
    return tuple(rf.linalg.svd(x, full_matrices=full_matrices))


def _qr(x: rf.Variable, mode: str = "reduced") -> Any:
    q, r = rf.linalg.qr(x, mode="complete" if mode == "complete" else "reduced")
    return rf.zeros((0,), x.dtype) if mode == "r" else q, r


def _pinv(x: rf.Variable, rcond: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None) -> Any:
    if atol is not None and (isinstance(atol, rf.Variable) or atol > 0):
        return NotImplemented
    rtol = rtol if rcond is None else rcond
    return rf.linalg.pinv(_symmetric(x, False) if hermitian else x, rtol=0 if rtol is None and atol == 0 else rtol)


def _householder_product(x: rf.Variable, factors: rf.Variable) -> Any:
    if factors.shape[-1] is None:
        return NotImplemented
    identity = rf.eye(size(x, -2), size(x, -1), dtype=x.dtype)
    vectors, product = rf.tril(x, -1) + identity, rf.broadcast_to(identity, sizes(x))
    for column in reversed(range(factors.shape[-1])):
        vector = vectors[..., column : column + 1]
        product = product - factors[..., column, None, None] * vector @ (vector.mT @ product)
    return product


rules(
    {
        "linalg_inv": rf.linalg.inv,
        "linalg_inv_ex": lambda x, check_errors=False: (rf.linalg.inv(x), _status(x)),
        "linalg_det": rf.linalg.det,
        "linalg_slogdet": lambda x: tuple(rf.linalg.slogdet(x)),
        "linalg_cholesky cholesky": _cholesky,
        "linalg_cholesky_ex": lambda x, upper=False, check_errors=False: (_cholesky(x, upper), _status(x)),
        "linalg_solve": _solve,
        "linalg_solve_ex": lambda a, b, left=True, check_errors=False: (_solve(a, b, left), _status(a)),
        "linalg_solve_triangular": _solve_triangular,
        "triangular_solve": _triangular_solve,
        "cholesky_solve": _cholesky_solve,
        "cholesky_inverse": _cholesky_inverse,
        "linalg_eigh": lambda x, triangle="L": tuple(rf.linalg.eigh(_symmetric(x, triangle.upper() == "U"))),
        "linalg_eigvalsh": lambda x, triangle="L": rf.linalg.eigvalsh(_symmetric(x, triangle.upper() == "U")),
        "linalg_svd": _svd,
        "linalg_svdvals": lambda x, driver=None: rf.linalg.svdvals(x),
        "linalg_qr": _qr,
        "linalg_lu": lambda x, pivot=True: tuple(rf.linalg.lu(x)) if pivot else NotImplemented,
        "linalg_matrix_exp": rf.linalg.matrix_exp,
        "linalg_matrix_power": rf.linalg.matrix_power,
        "linalg_householder_product": _householder_product,
    }
)
rule("linalg_pinv", examples=lambda x, *_, **_options: x.mT.clone())(_pinv)


@rewrite("linalg_lstsq")
def _lstsq(a: torch.Tensor, b: torch.Tensor, rcond: float | None = None, driver: str | None = None) -> Any:
    """The default driver gives no residuals and no singular values."""
    if driver not in (None, "gelsy"):
        return NotImplemented
    inverse, is_vector = torch.linalg.pinv(a, rtol=rcond), b.ndim == 1 or b.shape == a.shape[:-1]
    solution = (inverse @ b[..., None])[..., 0] if is_vector else inverse @ b
    return solution, a.new_empty(0), torch.linalg.matrix_rank(a, rtol=rcond), a.new_empty(0)


@rule("linalg_matrix_rank.atol_rtol_float", "linalg_matrix_rank.atol_rtol_tensor")
def _matrix_rank(x: rf.Variable, atol: Any = None, rtol: Any = None, hermitian: bool = False) -> Any:
    return NotImplemented if hermitian or atol is not None else rf.linalg.matrix_rank(x, rtol=rtol)


def _distances(a: rf.Variable, b: rf.Variable, order: float = 2, _: int | None = None) -> rf.Variable:
    return rf.linalg.vector_norm(a[..., :, None, :] - b[..., None, :, :], axis=-1, ord=order)


rule("cdist", "_cdist_forward")(_distances)


@rewrite("pdist")
def _pdist(x: torch.Tensor, order: float = 2) -> torch.Tensor:
    first, second = torch.triu_indices(x.shape[0], x.shape[0], 1).unbind()
    return torch.linalg.vector_norm(x[first] - x[second], order, dim=-1)
