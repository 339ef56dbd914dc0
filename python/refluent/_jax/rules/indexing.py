"""Gathers and scatters. Where an index is out of range, JAX clamps it, fills the result or drops the update."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import refluent as rf
from refluent._jax.importer import Call, Variables, rule
from refluent._jax.rules.shapes import along, permuted, sliced, unpermuted
from refluent._jax.types import Size, cast, extreme, is_known, sizes_of


def _as_index(x: rf.Variable) -> rf.Variable:
    return cast(rf.minimum(x, np.iinfo(np.int64).max) if x.dtype == rf.uint64 else x, rf.int64)


def _clamped(start: rf.Variable, room: Size) -> rf.Variable:
    return rf.minimum(rf.maximum(start, 0), room)


@dataclasses.dataclass
class _Windows:
    """Windows into an array, one for each member of a batch. They take the axes that are not `indexed` whole."""

    indexed: list[int]
    spanned: list[int]  # Those of them along which a window is longer than 1.
    rows: rf.Variable  # The places in the indexed axes, as one. It has the batch's axes, then the spanned ones.
    is_inside: rf.Variable | None  # Whether each window was within the array. It broadcasts to `rows`.

    @staticmethod
    def of(
        call: Call,
        sizes: list[Size],
        starts: dict[int, rf.Variable],
        lengths: Sequence[Any],
        batch: list[Size],
        own: Sequence[int] = (),
    ) -> "_Windows":
        """`lengths` are JAX's sizes. The starts along the `own` axes are known to be in range."""
        shape = call.node.inputs[0].aval.shape
        indexed = [axis for axis, length in enumerate(lengths) if length != shape[axis]]
        spanned = [axis for axis in indexed if lengths[axis] != 1]
        rank, further = len(batch) + len(spanned), tuple(range(len(batch), len(batch) + len(spanned)))
        rooms = {axis: sizes[axis] - call.size(lengths[axis]) for axis in starts if axis not in own}
        starts = {axis: rf.expand_dims(start, further) if further else start for axis, start in starts.items()}
        rows = None
        for axis in indexed:
            terms = [] if rows is None else [rows * sizes[axis]]
            if axis in starts:
                terms.append(_clamped(starts[axis], rooms[axis]) if axis in rooms else starts[axis])
            if axis in spanned:
                steps = rf.arange(call.size(lengths[axis]), dtype=rf.int64)
                terms.append(along(steps, len(batch) + spanned.index(axis), rank))
            rows = functools.reduce(operator.add, terms) if terms else None
        rows = rf.zeros((), dtype=rf.int64) if rows is None else rows
        flags = [(starts[axis] >= 0) & (starts[axis] <= room) for axis, room in rooms.items()]
        return _Windows(
            indexed,
            spanned,
            rf.broadcast_to(rows, [*batch, *(call.size(lengths[axis]) for axis in spanned)]),
            functools.reduce(operator.and_, flags) if flags else None,
        )

    def whole(self, x: rf.Variable) -> list[int]:
        return [axis for axis in range(x.ndim) if axis not in self.indexed]

    def table(self, x: rf.Variable) -> rf.Variable:
        """The array, with the indexed axes as its first."""
        sizes = sizes_of(x)
        count = math.prod(sizes[axis] for axis in self.indexed)
        return rf.reshape(permuted(x, self.indexed), [count, *(sizes[axis] for axis in self.whole(x))])

    def from_table(self, table: rf.Variable, x: rf.Variable) -> rf.Variable:
        order, sizes = self.indexed + self.whole(x), sizes_of(x)
        return unpermuted(rf.reshape(table, [sizes[axis] for axis in order]), order)

    def read(self, x: rf.Variable) -> rf.Variable:
        """With the axes of `rows`, and then the whole ones."""
        first = self.indexed[0] if self.indexed else 0
        if not self.indexed or self.indexed != list(range(first, first + len(self.indexed))):
            return rf.take(self.table(x), self.rows, axis=0)
        # Neighbouring axes are joined where they are, which copies nothing.
        sizes, end = sizes_of(x), first + len(self.indexed)
        taken = rf.take(
            rf.reshape(x, [*sizes[:first], math.prod(sizes[first:end]), *sizes[end:]]), self.rows, axis=first
        )
        return permuted(taken, range(first, first + self.rows.ndim))

    def order(self, x: rf.Variable, batch_rank: int) -> list[int]:
        """Where each axis of what is read belongs, among the batch's axes and then all of the array's."""
        return [*range(batch_rank), *(batch_rank + axis for axis in self.spanned + self.whole(x))]

    def arranged(self, x: rf.Variable, updates: rf.Variable, batch_rank: int) -> rf.Variable:
        """Updates with the batch's axes and then all of the array's, as one row of the table for each of `rows`."""
        order, sizes = self.order(x, batch_rank), sizes_of(x)
        count = math.prod(sizes_of(self.rows))
        return rf.reshape(permuted(updates, order), [count, *(sizes[axis] for axis in self.whole(x))])


def _starts(
    indices: rf.Variable, axes: Sequence[int], own: Sequence[int], batch_axes: Sequence[int]
) -> dict[int, rf.Variable]:
    """By the array's axis. Along each of its `own` axes, a member takes its place in that axis of the batch."""
    batch, indices = sizes_of(indices)[:-1], _as_index(indices)
    starts = {int(axis): indices[..., i] for i, axis in enumerate(axes)}
    for axis, batch_axis in zip(own, batch_axes):
        starts[axis] = along(rf.arange(batch[batch_axis], dtype=rf.int64), batch_axis, len(batch))
    return starts


def _trailing(flags: rf.Variable, rank: int) -> rf.Variable:
    return rf.expand_dims(flags, tuple(range(flags.ndim, rank)))


@rule("gather")
def _gather(call: Call, x: rf.Variable, indices: rf.Variable) -> rf.Variable:
    numbers, lengths, shape = call["dimension_numbers"], call["slice_sizes"], call.shape
    batch, own = sizes_of(indices)[:-1], numbers.operand_batching_dims
    if any(is_known(size, 0) for size in shape):
        return rf.zeros(shape, dtype=x.dtype)
    starts = _starts(indices, numbers.start_index_map, own, numbers.start_indices_batching_dims)
    windows = _Windows.of(call, sizes_of(x), starts, lengths, batch, own)
    result = windows.read(x)
    if call["mode"].name == "FILL_OR_DROP" and windows.is_inside is not None:
        given = call["fill_value"]
        fill = rf.asarray(np.asarray(given if x.ndim == len(lengths) else np.iinfo(np.uint32).max, x.dtype), x.dtype)
        result = rf.where(_trailing(windows.is_inside, result.ndim), result, fill)

    # The result has the offsets along the array's axes at `offset_dims`, and the batch's axes elsewhere.
    dropped, rank = (*numbers.collapsed_slice_dims, *own), len(call.node.outputs[0].aval.shape)
    offsets = [*numbers.offset_dims, *range(rank, len(shape))]
    places = dict(zip((len(batch) + axis for axis in range(x.ndim) if axis not in dropped), offsets))
    places.update(enumerate(axis for axis in range(rank) if axis not in offsets))
    return rf.reshape(unpermuted(result, [places.get(axis, -1) for axis in windows.order(x, len(batch))]), shape)


def _set_where(table: rf.Variable, rows: rf.Variable, updates: rf.Variable, is_inside: rf.Variable) -> rf.Variable:
    """Sets the rows that are inside. Each other repeats the last of those, so that the table is not copied."""
    if rows.shape != (1,):
        numbers = rf.arange(rf.shape(rows)[0], dtype=rf.int64)
        chosen = rf.where(is_inside, numbers, rf.max(rf.pad(rf.where(is_inside, numbers, 0), [(0, 1)])))
        rows, updates = rows[chosen], updates[chosen]
    return table.at[rows].set(rf.where(rf.any(is_inside), updates, table[rows]))


def _apply(
    call: Call, table: rf.Variable, rows: rf.Variable, updates: rf.Variable, is_inside: rf.Variable
) -> rf.Variable:
    """For any function of an element and its update, one row at a time."""

    def step(carries: Variables, slices: Variables) -> tuple[Variables, Variables]:
        [table], [row, update, applies] = carries, slices
        combine = rf.vmap(lambda old, new: call.run(call["update_jaxpr"], old, new)[0])
        combined = rf.reshape(combine(table[row].ravel(), update.ravel()), sizes_of(update))
        return [table.at[row].set(rf.where(applies, combined, table[row]))], []

    result: rf.Variable = rf.scan(step, [table], [rows, updates, is_inside])[0][0]
    return result


def _updated(kind: str, table: rf.Variable, rows: rf.Variable, updates: rf.Variable) -> rf.Variable:
    if table.dtype == rf.bool:
        kind = {"add": "max", "mul": "min"}.get(kind, kind)
    method = getattr(table.at[rows], {"scatter": "set", "sub": "add", "mul": "multiply"}.get(kind, kind))
    result: rf.Variable = method(-updates if kind == "sub" else updates)
    return result


@rule("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-max", "scatter-min")
def _scatter(call: Call, x: rf.Variable, indices: rf.Variable, updates: rf.Variable) -> rf.Variable:
    if 0 in updates.shape or 0 in x.shape:
        return x
    numbers, kind = call["dimension_numbers"], call.node.name.removeprefix("scatter-")
    batch, own, aval = sizes_of(indices)[:-1], numbers.operand_batching_dims, call.node.inputs[2].aval
    dropped = sorted((*numbers.inserted_window_dims, *own))
    given = iter(aval.shape[axis] for axis in numbers.update_window_dims)
    lengths = [1 if axis in dropped else next(given) for axis in range(call.node.inputs[0].aval.ndim)]
    starts = _starts(indices, numbers.scatter_dims_to_operand_dims, own, numbers.scatter_indices_batching_dims)
    windows = _Windows.of(call, sizes_of(x), starts, lengths, batch, own)

    updates = permuted(updates, [axis for axis in range(aval.ndim) if axis not in numbers.update_window_dims])
    updates = windows.arranged(x, rf.expand_dims(updates, tuple(len(batch) + axis for axis in dropped)), len(batch))
    table, rows = windows.table(x), windows.rows.ravel()
    inside = windows.is_inside if call["mode"].name != "CLIP" else None
    is_inside = rf.broadcast_to(rf.asarray(True) if inside is None else inside, sizes_of(windows.rows)).ravel()
    if kind == "scatter" and call["update_jaxpr"] is not None:
        return windows.from_table(_apply(call, table, rows, updates, is_inside), x)
    if inside is not None and table.shape[0] is not None and (rows.shape[0] or 0) > table.shape[0]:
        # With more updates than rows, it is cheaper to give those outside a row of their own than to mask them all.
        rows, table = rf.where(is_inside, rows, table.shape[0]), rf.pad(table, [(0, 1)] + [(0, 0)] * (table.ndim - 1))
        return windows.from_table(_updated(kind, table, rows, updates)[:-1], x)
    if kind == "scatter":
        return windows.from_table(_set_where(table, rows, updates, is_inside), x)

    neutral = extreme(x.dtype, kind == "min") if kind in ("max", "min") else np.asarray(kind == "mul", x.dtype)
    updates = rf.where(_trailing(is_inside, updates.ndim), updates, rf.asarray(neutral, x.dtype))
    return windows.from_table(_updated(kind, table, rows, updates), x)


def _dynamic_starts(call: Call, first: int, lengths: Sequence[Any], starts: Sequence[rf.Variable]) -> dict[int, Any]:
    """Along the axes that are not taken whole. One that is a constant, along a known size, is a number."""
    found: dict[int, Any] = {}
    for axis, (size, length) in enumerate(zip(call.node.inputs[0].aval.shape, lengths)):
        constant = call.node.inputs[first + axis].constant
        if length != size:
            is_known = constant is not None and isinstance(size - length, int)
            found[axis] = min(max(int(constant), 0), size - length) if is_known else _as_index(starts[axis])  # type: ignore[arg-type]
    return found


@rule("dynamic_slice")
def _dynamic_slice(call: Call, x: rf.Variable, *given: rf.Variable) -> rf.Variable:
    lengths, sizes = call.sizes(call["slice_sizes"]), sizes_of(x)
    for axis, start in _dynamic_starts(call, 1, call["slice_sizes"], given).items():
        if isinstance(start, int):
            x = sliced(x, axis, start, start + lengths[axis])
        else:
            x = rf.take(
                x, _clamped(start, sizes[axis] - lengths[axis]) + rf.arange(lengths[axis], dtype=rf.int64), axis=axis
            )
    return x


@rule("dynamic_update_slice")
def _dynamic_update_slice(call: Call, x: rf.Variable, update: rf.Variable, *given: rf.Variable) -> rf.Variable:
    lengths = call.node.inputs[1].aval.shape
    starts = {axis: rf.asarray(start) for axis, start in _dynamic_starts(call, 2, lengths, given).items()}
    if not starts or 0 in update.shape:
        return x if starts else update
    # With every axis up to the last of those indexed, the table is the array itself, and can be updated in place.
    end, sizes = max(starts) + 1, sizes_of(x)
    rows = rf.zeros((), dtype=rf.int64)
    for axis, length in enumerate(call.sizes(lengths[:end])):
        places = rf.arange(length, dtype=rf.int64)
        rows = rows[..., None] * sizes[axis] + (
            places + _clamped(starts[axis], sizes[axis] - length) if axis in starts else places
        )
    table = rf.reshape(x, [math.prod(sizes[:end]), *sizes[end:]])
    updates = rf.reshape(update, [math.prod(sizes_of(rows)), *sizes[end:]])
    return rf.reshape(table.at[rows.ravel()].set(updates), sizes)
