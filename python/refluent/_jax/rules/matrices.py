"""Solves and factorisations. Where one fails, JAX gives NaN and not an error."""

from collections.abc import Callable, Sequence

import numpy as np

import refluent as rf
from refluent._jax.custom_rules import defined_by, with_jax_derivative
from refluent._jax.graph import Atom, Graph, Node
from refluent._jax.importer import RULES, Call, Importer, Variables, rule
from refluent._jax.rules.shapes import padded, sliced
from refluent._jax.types import is_known, sizes_of


def _steps_below_diagonal(a: rf.Variable) -> rf.Variable:
    rows, columns = sizes_of(a)[-2:]
    return rf.arange(rows, dtype=rf.int64)[:, None] - rf.arange(columns, dtype=rf.int64)


def _mirrored(a: rf.Variable, lower: bool) -> rf.Variable:
    return rf.where(_steps_below_diagonal(a) >= 0, *((a, a.mT) if lower else (a.mT, a)))


def _or_nan(factor: Callable[[rf.Variable], Sequence[rf.Variable]], a: rf.Variable) -> Variables:
    """The factors, or NaN for a matrix that is not finite. In its place, one with distinct values is factored."""
    is_finite = rf.all(rf.isfinite(a), axis=(-2, -1), keepdims=True)
    distinct = rf.where(_steps_below_diagonal(a) == 0, rf.arange(1, sizes_of(a)[-1] + 1, dtype=a.dtype), 0)
    scale = rf.where(is_finite, rf.ones((), dtype=a.dtype), np.nan)
    factors = factor(rf.where(is_finite, a, distinct))
    return [x * (scale if x.ndim == a.ndim else scale[..., 0]) for x in factors]


@rule("cholesky")
def _cholesky(call: Call, a: rf.Variable) -> Variables:
    def factor(_: Importer, given: Sequence[rf.Variable]) -> Variables:
        # As in LAPACK, one triangle is read and the other is left as it is.
        lower = rf.linalg.cholesky(_mirrored(given[0], lower=True), check=False)
        return [rf.where((_steps_below_diagonal(lower) >= 0) | rf.isnan(lower), lower, given[0])]

    return with_jax_derivative(call, [a], factor)


@rule("triangular_solve")
def _triangular_solve(call: Call, a: rf.Variable, b: rf.Variable) -> rf.Variable:
    is_left, is_unit = call["left_side"], call["unit_diagonal"]
    if not is_unit:
        a = a + rf.where((_steps_below_diagonal(a) == 0) & (a == 0), np.nan, rf.zeros((), dtype=a.dtype))
    transpose = call["transpose_a"] == is_left
    x = rf.linalg.solve_triangular(
        a, b if is_left else b.mT, upper=not call["lower"], transpose=transpose, unit_diagonal=is_unit
    )
    return x if is_left else x.mT


def _swaps(order: rf.Variable, count: int | rf.Variable) -> rf.Variable:
    """LAPACK's form of a permutation: the row that each of the first rows was swapped with, in turn."""
    if is_known(count, 0):
        return order[..., :0]
    numbers = rf.broadcast_to(rf.arange(sizes_of(order)[-1], dtype=rf.int64), sizes_of(order))

    def step(carries: Variables, slices: Variables) -> tuple[Variables, Variables]:
        [rows], [place, wanted] = carries, slices
        is_wanted = rows == wanted[..., None]
        swapped = rf.where(numbers == place, wanted[..., None], rf.where(is_wanted, rows[..., place, None], rows))
        return [swapped], [rf.argmax(is_wanted, axis=-1)]

    _, [swaps] = rf.scan(
        step, [numbers], [rf.arange(count, dtype=rf.int64), rf.moveaxis(sliced(order, order.ndim - 1, 0, count), -1, 0)]
    )
    return rf.moveaxis(swaps, 0, -1)


@rule("lu")
def _lu(_: Call, a: rf.Variable) -> Variables:
    rows, columns = sizes_of(a)[-2:]
    permutation, lower, upper = rf.linalg.lu(a)
    side, whole = sizes_of(lower)[-1], [(0, 0, 0)] * (a.ndim - 2)
    lower = padded(lower, 0, [*whole, (0, 0, 0), (0, columns - side, 0)])
    upper = padded(upper, 0, [*whole, (0, rows - side, 0), (0, 0, 0)])
    order = rf.sum(rf.where(permutation != 0, rf.arange(rows, dtype=rf.int64)[:, None], 0), axis=-2)
    return [rf.where(_steps_below_diagonal(a) > 0, lower, upper), _swaps(order, side), order]


@rule("qr")
def _qr(call: Call, a: rf.Variable) -> Sequence[rf.Variable]:
    if call["pivoting"]:
        call.refuse("there is no QR with pivoting")
    rows, columns = a.shape[-2:]
    is_wide = rows is not None and columns is not None and rows <= columns
    return rf.linalg.qr(a, mode="complete" if call["full_matrices"] and not is_wide else "reduced")


@rule("eigh")
def _eigh(call: Call, a: rf.Variable) -> Variables:
    values, vectors = _or_nan(rf.linalg.eigh, _mirrored(a, call["lower"]))
    first, end = call["subset_by_index"] or (0, sizes_of(a)[-1])
    return [sliced(x, x.ndim - 1, first, end) for x in (vectors, values)]


@rule("svd")
def _svd(call: Call, a: rf.Variable) -> Variables:
    if call["subset_by_index"] and call["subset_by_index"] != (0, min(call.node.inputs[0].aval.shape[-2:])):
        call.refuse("it cannot give only some singular values. Slice all of them")
    if not call["compute_uv"]:
        return _or_nan(lambda matrix: [rf.linalg.svdvals(matrix)], a)
    left, values, right = _or_nan(lambda matrix: rf.linalg.svd(matrix, full_matrices=call["full_matrices"]), a)
    return [values, left, right]


def _solver(node: Node) -> Graph:
    """The function that solves, as one of all the operands. Each of the four functions has some of them to itself."""
    graph, counts = node.graph(node.params["jaxprs"].solve), node.params["const_lengths"]
    inputs, first = [Atom(atom.aval) for atom in node.inputs], counts.matvec + counts.vecmat
    inputs[first : first + counts.solve] = graph.inputs[: counts.solve]
    inputs[sum(counts) :] = graph.inputs[counts.solve :]
    return Graph(inputs, graph.nodes, graph.outputs)


RULES["custom_linear_solve"] = defined_by(_solver)
