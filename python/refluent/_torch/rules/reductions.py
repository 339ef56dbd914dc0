"""Reductions, running totals and sorting."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch.rules.table import Size, along, axes, cast, places, rule, rules, size
from refluent._torch.values import carried

type Pair = tuple[rf.Variable, rf.Variable]


def _reduction(function: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    return lambda x, dim=None, keepdim=False: function(x, axes(dim), keepdims=keepdim)


def _spread(function: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    def build(x: rf.Variable, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> rf.Variable:
        return function(x, axes(dim), correction=1 if correction is None else correction, keepdims=keepdim)

    return build


def _norm(x: rf.Variable, order: float | None = 2, dim: Any = None, keepdim: bool = False) -> rf.Variable:
    return rf.linalg.vector_norm(x, axis=axes(dim), keepdims=keepdim, ord=2 if order is None else order)


def _without_nan(x: rf.Variable) -> rf.Variable:
    return rf.where(rf.isnan(x), 0, x) if is_float(x.dtype) else x


_sum, _mean, _max, _min = map(_reduction, (rf.sum, rf.mean, rf.max, rf.min))
rules(
    {
        "sum": _sum,
        "mean": _mean,
        "prod": _reduction(rf.prod),
        "amax max.default": _max,
        "amin min.default": _min,
        "aminmax": lambda x, **options: (_min(x, **options), _max(x, **options)),
        "nansum": lambda x, *arguments: _sum(_without_nan(x), *arguments),
        "logsumexp": _reduction(rf.special.logsumexp),
        "var.correction": _spread(rf.var),
        "std.correction": _spread(rf.std),
        "var_mean.correction": lambda x, dim=None, correction=None, keepdim=False: (
            _spread(rf.var)(x, dim, correction, keepdim),
            _mean(x, dim, keepdim),
        ),
        "std_mean.correction": lambda x, dim=None, correction=None, keepdim=False: (
            _spread(rf.std)(x, dim, correction, keepdim),
            _mean(x, dim, keepdim),
        ),
        "cumsum": rf.cumulative_sum,
        "cumprod": rf.cumulative_prod,
    },
    promotes=True,
    needs_axis=True,
)


def _norm_example(
    x: torch.Tensor, _: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> torch.Tensor:
    """PyTorch's own keeps an axis of size 1 that is counted from the end."""
    return x.sum(dim, keepdim=keepdim, dtype=dtype)


rule("linalg_vector_norm", "norm", promotes=True, needs_axis=True, examples=_norm_example)(_norm)
rule("dist", promotes=True)(lambda x, y, order=2: _norm(x - y, order))


@rule("sum_to_size")
def _sum_to_size(x: rf.Variable, shape: list[Size]) -> Any:
    if any(not isinstance(n, int) for n in shape):
        return NotImplemented
    ones = [axis for axis, n in enumerate([1] * (x.ndim - len(shape)) + shape) if n == 1]
    return rf.reshape(rf.sum(x, ones, True), shape)


def _test(function: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    """Here an empty list means no axis."""
    return lambda x, dim=None, keepdim=False: function(x, dim, keepdim)


def _at(x: rf.Variable, place: rf.Variable, dim: int, keepdim: bool) -> Pair:
    """The elements at one place along an axis, which alone get the gradient, and those places."""
    values = rf.take_along_axis(x, place, dim)
    return (values, place) if keepdim else (rf.squeeze(values, dim), rf.squeeze(place, dim))


def _median_place(x: rf.Variable, dim: int, skips_nan: bool) -> rf.Variable:
    counted = rf.sum(~rf.isnan(x), dim, True)
    middle = rf.take_along_axis(rf.argsort(x, dim), rf.maximum(counted - 1, 0) // 2, dim)
    return middle if skips_nan else rf.where(counted == size(x, dim), middle, rf.argmax(x, dim, True))


def _median_of_all(x: rf.Variable, skips_nan: bool) -> rf.Variable:
    """Equal elements share the gradient."""
    flat = x.flatten()
    median = _at(flat, _median_place(flat, 0, skips_nan), 0, False)[0]
    if not is_float(x.dtype):
        return median
    ties = (flat == median) | (rf.isnan(flat) & rf.isnan(median))
    return carried(rf.sum(rf.where(ties, flat, 0)) / rf.sum(ties), median)


def _running(
    x: rf.Variable, dim: int, combine: Callable[..., list[rf.Variable]], *more: rf.Variable
) -> list[rf.Variable]:
    """The running results of `combine(*so_far, *next)` along an axis, by doubling the reach at each pass."""
    length, position = size(x, dim), places(x, dim)

    def double(reach: Any, *totals: rf.Variable) -> list[Any]:
        before = rf.maximum(rf.arange(length) - reach, 0)
        combined = combine(*(rf.take(total, before, dim) for total in totals), *totals)
        return [reach * 2, *(rf.where(position >= reach, new, old) for new, old in zip(combined, totals))]

    state: list[Any] = [1, x, *more]
    if not isinstance(length, int):
        return list(rf.while_loop(lambda reach, *_: reach < length, double, state)[1:])
    while state[0] < length:
        state = double(*state)
    return state[1:]


def _running_best(x: rf.Variable, dim: int, beats: Callable[..., rf.Variable]) -> Pair:
    def combine(early: rf.Variable, early_place: rf.Variable, late: rf.Variable, late_place: rf.Variable) -> list[Any]:
        wins = rf.isnan(late) | beats(late, early)
        return [rf.where(wins, late, early), rf.where(wins, late_place, early_place)]

    place = _running(rf.stop_gradient(x), dim, combine, rf.broadcast_arrays(places(x, dim), x)[0])[1]
    return _at(x, place, dim, True)


def _mode(x: rf.Variable, dim: int = -1, keepdim: bool = False) -> Pair:
    """The least of the commonest elements, at its last place."""
    order, position = rf.argsort(x, dim), places(x, dim)
    ordered = rf.take_along_axis(x, order, dim)
    starts = rf.where(ordered != rf.roll(ordered, 1, dim), position, 0)
    [start] = _running(starts, dim, lambda early, late: [rf.maximum(early, late)])
    return _at(x, rf.take_along_axis(order, rf.argmax(position - start, dim, True), dim), dim, keepdim)


def _sort(x: rf.Variable, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Pair:
    return rf.sort(x, dim, descending=descending), rf.argsort(x, dim, descending=descending)


def _kthvalue(x: rf.Variable, k: Size, dim: int = -1, keepdim: bool = False) -> Pair:
    return _at(x, rf.argsort(x, dim)[along(x, dim, slice(k - 1, k))], dim, keepdim)


def _quantile(
    x: rf.Variable,
    q: Any,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    skips_nan: bool,
    interpolation: str = "linear",
) -> rf.Variable:
    q = cast(q, x.dtype)
    rows = rf.sort(x.flatten() if dim is None or x.ndim == 0 else rf.moveaxis(x, dim, -1))
    last, counted = size(rows, -1) - 1, rf.sum(~rf.isnan(rows), -1, True)
    ranks = rf.check(q, (q >= 0) & (q <= 1), "each quantile must be from 0 to 1").flatten() * rf.maximum(counted - 1, 0)
    ranks = ranks if skips_nan else rf.where(counted > last, ranks, last)
    ranks = {"lower": rf.floor, "higher": rf.ceil, "nearest": rf.round}.get(interpolation, rf.identity)(ranks)
    below, above = (rf.take_along_axis(rows, rf.astype(each(ranks), rf.int64)) for each in (rf.floor, rf.ceil))
    found = rf.moveaxis(
        below + (above - below) * (0.5 if interpolation == "midpoint" else ranks - rf.floor(ranks)), -1, 0
    )
    if keepdim and x.ndim > 0:
        found = rf.expand_dims(found, list(range(1, x.ndim + 1)) if dim is None else dim % x.ndim + 1)
    return found if q.ndim else found[0]


def _quantile_example(x: torch.Tensor, q: Any, dim: int | None = None, keepdim: bool = False, **_: str) -> torch.Tensor:
    return x.new_empty((*getattr(q, "shape", ()), *x.sum(dim, keepdim=keepdim).shape))


rule("quantile", examples=_quantile_example)(functools.partial(_quantile, skips_nan=False))
rule("nanquantile", examples=_quantile_example)(functools.partial(_quantile, skips_nan=True))


def _log_add(early: rf.Variable, late: rf.Variable) -> list[rf.Variable]:
    return [rf.where(early == -math.inf, late, rf.logaddexp(early, late))]


rules(
    {
        "any": _test(rf.any),
        "all": _test(rf.all),
        "argmax": _test(rf.argmax),
        "argmin": _test(rf.argmin),
        "count_nonzero": lambda x, dim=None: rf.count_nonzero(x, axes(dim)),
        "max.dim": lambda x, dim, keepdim=False: _at(x, rf.argmax(x, dim, True), dim, keepdim),
        "min.dim": lambda x, dim, keepdim=False: _at(x, rf.argmin(x, dim, True), dim, keepdim),
        "median.default": lambda x: _median_of_all(x, False),
        "nanmedian.default": lambda x: _median_of_all(x, True),
        "median.dim": lambda x, dim, keepdim=False: _at(x, _median_place(x, dim, False), dim, keepdim),
        "nanmedian.dim": lambda x, dim, keepdim=False: _at(x, _median_place(x, dim, True), dim, keepdim),
        "mode": _mode,
        "kthvalue": _kthvalue,
        "sort": _sort,
        "topk": lambda x, k, dim=-1, largest=True, _=True: rf.top_k(x, k, dim, largest),
        "cummax": lambda x, dim: _running_best(x, dim, rf.greater_equal),
        "cummin": lambda x, dim: _running_best(x, dim, rf.less_equal),
        "logcumsumexp": lambda x, dim: _running(x, dim, _log_add)[0],
    },
    needs_axis=True,
)
