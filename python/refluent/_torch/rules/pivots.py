"""The LU factorisation in LAPACK's packed form, whose pivots are a sequence of swaps of rows, counted from 1."""

from typing import Any

import refluent as rf
from refluent._torch.rules.table import Size, rules, size, sizes


def _swapped(order: rf.Variable, step: rf.Variable, other: rf.Variable) -> rf.Variable:
    rows = rf.arange(size(order, -1))
    return rf.take_along_axis(order, rf.where(rows == step, other, rf.where(rows == other, step, rows)), -1)


def _unmoved(rows: Size, steps: rf.Variable) -> rf.Variable:
    return rf.broadcast_to(rf.arange(rows), [*sizes(steps)[:-1], rows])


def _by_step(x: rf.Variable) -> list[rf.Variable]:
    return [rf.arange(size(x, -1)), rf.moveaxis(x, -1, 0)[..., None]]


def _shorter_side(x: rf.Variable) -> Any:
    rows, columns = sizes(x)[-2:]
    return min(rows, columns) if isinstance(rows, int) and isinstance(columns, int) else rf.minimum(rows, columns)


def _factor(x: rf.Variable, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        return NotImplemented
    permutation, lower, upper = rf.linalg.lu(x)
    (rows, columns), count, batch = sizes(x)[-2:], _shorter_side(x), [(0, 0)] * (x.ndim - 2)
    packed = rf.pad(rf.tril(lower, -1), [*batch, (0, 0), (0, columns - count)])
    packed += rf.pad(upper, [*batch, (0, rows - count), (0, 0)])

    def swap(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
        other = rf.argmax(carries[0] == slices[1], -1, True)
        return [_swapped(carries[0], slices[0], other)], [other[..., 0]]

    wanted = rf.sum(rf.astype(permutation, rf.int64) * rf.arange(rows)[:, None], -2)[..., :count]
    _, [pivots] = rf.scan(swap, [_unmoved(rows, wanted)], _by_step(wanted))
    is_zero = rf.linalg.diagonal(upper) == 0
    first_zero = rf.sum(rf.cumulative_sum(is_zero, -1) == 0, -1)
    return packed, rf.moveaxis(pivots, 0, -1) + 1, rf.where(rf.any(is_zero, -1), first_zero + 1, 0)


def _permutation(packed: rf.Variable, pivots: rf.Variable) -> rf.Variable:
    def swap(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
        return [_swapped(carries[0], *slices)], []

    rows = size(packed, -2)
    [order], _ = rf.scan(swap, [_unmoved(rows, pivots)], _by_step(rf.astype(pivots, rf.int64) - 1))
    return rf.astype(rf.arange(rows)[:, None] == order[..., None, :], packed.dtype)


def _unpack(packed: rf.Variable, pivots: rf.Variable, with_factors: bool = True, with_pivots: bool = True) -> Any:
    count, nothing = _shorter_side(packed), rf.zeros((0,), packed.dtype)
    lower = rf.tril(packed[..., :count], -1) + rf.eye(size(packed, -2), count, dtype=packed.dtype)
    factors = (lower, rf.triu(packed[..., :count, :])) if with_factors else (nothing, nothing)
    return _permutation(packed, pivots) if with_pivots else nothing, *factors


def _solve(packed: rf.Variable, pivots: rf.Variable, b: rf.Variable, left: bool = True, adjoint: bool = False) -> Any:
    if not left:
        return _solve(packed, pivots, b.mT, adjoint=not adjoint).mT

    def by_factor(x: rf.Variable, upper: bool) -> rf.Variable:
        return rf.linalg.solve_triangular(packed, x, upper=upper, transpose=adjoint, unit_diagonal=not upper)

    permutation = _permutation(packed, pivots)
    if adjoint:
        return permutation @ by_factor(by_factor(b, True), False)
    return by_factor(by_factor(permutation.mT @ b, False), True)


rules({"linalg_lu_factor_ex": _factor, "lu_unpack": _unpack, "linalg_lu_solve": _solve})
