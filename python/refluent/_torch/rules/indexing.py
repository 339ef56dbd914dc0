"""Reading and writing by index or by mask, and searching."""

import math
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch.rules.table import (
    Operand,
    Size,
    along,
    cast,
    from_result,
    places,
    rewrite,
    rule,
    rules,
    scaled,
    size,
    sizes,
)
from refluent._torch.values import carried

aten = torch.ops.aten

type Index = tuple[Any, ...]


def _is_mask(index: torch.Tensor | None) -> bool:
    return index is not None and index.dtype == torch.bool


def _without_masks(x: torch.Tensor, indices: list[torch.Tensor | None]) -> list[torch.Tensor | None]:
    positions: list[torch.Tensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            positions.append(index)
            continue
        for own, other in zip(index.shape, x.shape[len(positions) :]):
            torch._check(own == other, lambda: f"a mask of shape {index.shape} does not fit the shape {x.shape}")
        positions += index.nonzero().unbind(1)
    return positions


@rewrite("index")
def _index_by_masks(x: torch.Tensor, indices: list[torch.Tensor | None]) -> Any:
    return aten.index(x, _without_masks(x, indices)) if any(map(_is_mask, indices)) else NotImplemented


@rewrite("index_put", "_index_put_impl", "_unsafe_index_put")
def _put_by_masks(
    x: torch.Tensor, indices: list[torch.Tensor | None], new: torch.Tensor, accumulate: bool = False, _: bool = False
) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    if mask is not None and all(index is None for index in skipped) and new.ndim == 0:  # No size then depends on data.
        spread = mask[(..., *[None] * (x.ndim - len(skipped) - mask.ndim))]
        return torch.where(spread, (x + new if accumulate else new).to(x.dtype), x)
    return aten.index_put(x, _without_masks(x, indices), new, accumulate)


@rewrite("masked_select")
def _masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _index(indices: list[rf.Variable | None]) -> Index:
    return tuple(slice(None) if index is None else index for index in indices)


def _overwritten(x: rf.Variable, index: Index, new: rf.Variable) -> rf.Variable:
    """Where an index repeats, the last value stays, but PyTorch gives each of them the gradient."""
    result = x.at[index].set(new)
    return carried(x.at[index].set(0).at[index].add(new), result) if is_float(x.dtype) else result


@rule("index_put", "_index_put_impl", "_unsafe_index_put")
def _index_put(x: rf.Variable, indices: list[Any], new: rf.Variable, accumulate: bool = False, _: bool = False) -> Any:
    index, new = _index(indices), rf.astype(new, x.dtype)
    return x.at[index].add(new) if accumulate else _overwritten(x, index, new)


def _cut_to(x: rf.Variable, index: rf.Variable, spared: int | None = None) -> rf.Variable:
    """An index may be smaller than the tensor that it goes with."""
    for axis in range(x.ndim):
        if axis != spared and (x.shape[axis] is None or x.shape[axis] != index.shape[axis]):
            x = x[along(x, axis, slice(0, size(index, axis)))]
    return x


def _gather(x: rf.Variable, dim: int, index: rf.Variable, sparse_grad: bool = False) -> rf.Variable:
    if 0 in index.shape:
        return rf.zeros(sizes(index), x.dtype)
    index = rf.reshape(index, (1,)) if index.ndim == 0 else index
    return rf.take_along_axis(_cut_to(x, index, dim % x.ndim), index, dim)


def _reduced(x: rf.Variable, index: Index, new: rf.Variable, how: str, include_self: bool = True) -> rf.Variable:
    least, most = (-math.inf, math.inf) if is_float(x.dtype) else (rf.iinfo(x.dtype).min, rf.iinfo(x.dtype).max)
    neutral = {"sum": 0, "mean": 0, "prod": 1, "amax": least, "amin": most}[how]
    start = x if include_self else x.at[index].set(cast(neutral, x.dtype))
    if how == "sum":
        return start.at[index].add(new)
    if how == "prod":
        return start.at[index].multiply(new)
    if how == "mean":
        counts = rf.maximum(rf.full_like(x, int(include_self)).at[index].add(1), 1)
        return start.at[index].add(new) / counts if is_float(x.dtype) else start.at[index].add(new) // counts
    best = rf.stop_gradient(start.at[index].max(new) if how == "amax" else start.at[index].min(new))
    if not is_float(x.dtype):
        return best
    # Ties share the gradient equally. PyTorch counts the old element among them, even if it is not included.
    wins = new == best[index]
    ties = rf.astype(x == best, x.dtype).at[index].add(rf.astype(wins, x.dtype))
    return carried(rf.where(start == best, start, 0).at[index].add(rf.where(wins, new, 0)) / rf.maximum(ties, 1), best)


def _scatter(
    x: rf.Variable, dim: int, index: rf.Variable, new: Operand, reduce: str | None = None, include_self: bool = True
) -> rf.Variable:
    if 0 in index.shape:
        return x
    index = rf.reshape(index, (1,)) if index.ndim == 0 else index
    new = cast(new, x.dtype)
    new = _cut_to(new, index) if new.ndim else rf.broadcast_to(new, sizes(index))
    whole = tuple(index if axis == dim % x.ndim else places(index, axis) for axis in range(x.ndim))
    if reduce is None:
        return _overwritten(x, whole, new)
    return _reduced(x, whole, new, {"add": "sum", "multiply": "prod"}.get(reduce, reduce), include_self)


def _rows(x: rf.Variable, dim: int, index: rf.Variable) -> Index:
    return along(x, dim, index if index.ndim else rf.reshape(index, (1,)))


rules(
    {
        "gather": _gather,
        "scatter scatter_reduce": _scatter,
        "scatter_add": lambda x, dim, index, new: _scatter(x, dim, index, new, "sum"),
        "index_select": lambda x, dim, index: x[_rows(x, dim, index)],
        "index_add": lambda x, dim, index, new, alpha=1: x.at[_rows(x, dim, index)].add(scaled(new, alpha)),
        "index_copy": lambda x, dim, index, new: _overwritten(x, _rows(x, dim, index), new),
        "index_fill": lambda x, dim, index, new: x.at[_rows(x, dim, index)].set(cast(new, x.dtype)),
        "index_reduce": lambda x, dim, index, *rest, **options: _reduced(x, _rows(x, dim, index), *rest, **options),
    },
    needs_axis=True,
)


def _put(x: rf.Variable, index: rf.Variable, new: rf.Variable, accumulate: bool = False) -> rf.Variable:
    return rf.reshape(_index_put(x.flatten(), [index.flatten()], new.flatten(), accumulate), sizes(x))


def _masked_scatter(x: rf.Variable, mask: rf.Variable, new: rf.Variable) -> rf.Variable:
    x, mask = rf.broadcast_arrays(x, mask)
    # Element 0 stands in where the mask is false, so that `new` may be empty.
    source = rf.concat([rf.zeros((1,), x.dtype), new.flatten()])
    return rf.where(mask, source[rf.reshape(rf.cumulative_sum(mask.flatten()), sizes(x))], x)


def _searchsorted(
    ordered: rf.Variable, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> rf.Variable:
    is_right = right or side == "right"
    ordered = ordered if sorter is None else rf.take_along_axis(ordered, sorter, -1)
    if ordered.ndim == 1:
        return rf.searchsorted(ordered, x, "right" if is_right else "left")
    rows, values = ordered[..., None, :], x[..., None]
    return rf.sum(~(rows > values if is_right else rows >= values), -1)


rules(
    {
        "index _unsafe_index": lambda x, indices: x[_index(indices)],
        "take": rf.take,
        "take_along_dim": lambda x, index, dim=None: (
            rf.take(x, index.flatten()) if dim is None else rf.take_along_axis(x, index, dim)
        ),
        "put": _put,
        "masked_scatter": _masked_scatter,
        "searchsorted": _searchsorted,
        "bucketize": lambda x, bounds, **options: _searchsorted(bounds, x, **options),
    }
)


def _nonzero(x: rf.Variable) -> rf.Variable:
    return rf.stack(rf.nonzero(x), 1) if x.ndim else rf.nonzero(x[None])[0][:, None][:, :0]


def _unique(x: rf.Variable, *_: bool) -> tuple[rf.Variable, ...]:
    found = rf.unique_all(x)
    return found.values, found.inverse_indices, found.counts


def _bincount(x: rf.Variable, weights: rf.Variable | None = None, least: Size = 0) -> rf.Variable:
    x = rf.check(x, x >= 0, "bincount takes no negative numbers")
    count = rf.maximum(rf.max(rf.pad(x, (1, 0), constant_values=-1)) + 1, least)
    if weights is None:
        return rf.zeros([count], rf.int64).at[x].add(1)
    dtype = rf.float32 if weights.dtype == rf.float32 else rf.float64
    return rf.zeros([count], dtype).at[x].add(rf.stop_gradient(rf.astype(weights, dtype)))


@rule("histc", has_gradient=False, examples=lambda x, bins=100, *_: x.new_empty(bins))
def _histc(x: rf.Variable, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    flat = rf.astype(x.flatten(), rf.float64)
    place = rf.clip(rf.astype((flat - low) * bins / (high - low), rf.int64), 0, bins - 1)
    return rf.zeros([bins], rf.int64).at[place].add((flat >= low) & (flat <= high))


rules({"nonzero": _nonzero, "_unique2": _unique, "bincount": _bincount}, examples=from_result, has_gradient=False)


def _one_hot_example(x: torch.Tensor, classes: int = -1) -> torch.Tensor:
    return x.new_empty(*x.shape, max(classes, 1))


rule("one_hot", examples=_one_hot_example)(rf.nn.one_hot)
