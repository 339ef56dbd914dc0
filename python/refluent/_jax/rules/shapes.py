"""Primitives that make arrays, or rearrange their elements."""

import itertools
from collections.abc import Sequence

import refluent as rf
from refluent._jax.importer import RULES, Call, Rule, Variables, rule
from refluent._jax.types import Size, holder_of, is_known, sizes_of

RULES.update(
    {
        "broadcast_to": Rule(lambda call, x: rf.broadcast_to(x, call.shape)),
        "concatenate": Rule(lambda call, *parts: rf.concat(list(parts), axis=call["dimension"])),
        "dim_as_value": Rule(lambda call: rf.asarray(call.size(call["dim"]))),
        "dimension_size": Rule(lambda call, x: rf.shape(x)[call["dimension"]]),
        "rev": Rule(lambda call, x: rf.flip(x, axis=tuple(call["dimensions"]))),
        "squeeze": Rule(lambda call, x: rf.squeeze(x, tuple(call["dimensions"]))),
        "stack": Rule(lambda call, *parts: rf.stack(list(parts), axis=call["axis"])),
        "tile": Rule(lambda call, x: rf.tile(x, [*call.sizes(call["reps"]), *[1] * (x.ndim - len(call["reps"]))])),
        "transpose": Rule(lambda call, x: permuted(x, call["permutation"])),
        "unstack": Rule(lambda call, x: rf.unstack(x, axis=call["axis"])),
    }
)


def permuted(x: rf.Variable, leading: Sequence[int]) -> rf.Variable:
    """With those axes first, and then the others in their order."""
    order = [*map(int, leading), *(axis for axis in range(x.ndim) if axis not in leading)]
    return x if order == sorted(order) else rf.permute_dims(x, order)


def unpermuted(x: rf.Variable, order: Sequence[int]) -> rf.Variable:
    """With axis i at `order[i]`."""
    return permuted(x, sorted(range(len(order)), key=order.__getitem__))


def along(vector: rf.Variable, axis: int, rank: int) -> rf.Variable:
    return rf.expand_dims(vector, tuple(other for other in range(rank) if other != axis))


def sliced(x: rf.Variable, axis: int, start: Size, stop: Size, step: int = 1) -> rf.Variable:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


@rule("empty", "empty2")
def _empty(call: Call) -> rf.Variable:
    return rf.zeros(call.shape, dtype=holder_of(call.dtype))


@rule("iota")
def _iota(call: Call) -> rf.Variable:
    shape, axis = call.shape, call["dimension"]
    return rf.broadcast_to(along(rf.arange(shape[axis], dtype=rf.int64), axis, len(shape)), shape)


@rule("broadcast_in_dim")
def _broadcast_in_dim(call: Call, x: rf.Variable) -> rf.Variable:
    kept = [*call["broadcast_dimensions"]]
    added = tuple(axis for axis in range(len(call["shape"])) if axis not in kept)
    if kept != sorted(kept):
        x = unpermuted(x, kept)
    return rf.broadcast_to(rf.expand_dims(x, added) if added and x.ndim else x, call.shape)


@rule("reshape")
def _reshape(call: Call, x: rf.Variable) -> rf.Variable:
    return rf.reshape(permuted(x, call["dimensions"] or ()), call.shape)


@rule("slice")
def _slice(call: Call, x: rf.Variable) -> rf.Variable:
    starts, stops = call.sizes(call["start_indices"]), call.sizes(call["limit_indices"])
    return x[tuple(map(slice, starts, stops, call.sizes(call["strides"] or [1] * len(starts))))]


@rule("split")
def _split(call: Call, x: rf.Variable) -> Variables:
    bounds = call.sizes(itertools.accumulate(call["sizes"], initial=0))
    return [sliced(x, call["axis"], start, stop) for start, stop in itertools.pairwise(bounds)]


def padded(x: rf.Variable, value: rf.Variable | int, widths: Sequence[Sequence[Size]]) -> rf.Variable:
    """`widths` has for each axis what to add before, after and between its elements. A negative one removes some."""
    for axis, (_, _, between) in enumerate(widths):
        if is_known(between, 0) or x.shape[axis] == 0:
            continue
        sizes = sizes_of(x)
        gaps = [(0, between if other == axis + 1 else 0) for other in range(x.ndim + 1)]
        sizes[axis] = sizes[axis] * (between + 1)
        spread = rf.reshape(rf.pad(rf.expand_dims(x, axis + 1), gaps, constant_values=value), sizes)
        x = sliced(spread, axis, 0, sizes[axis] - between)

    def positive(width: Size) -> Size:
        return max(width, 0) if isinstance(width, int) else rf.maximum(width, 0)

    added = [(positive(before), positive(after)) for before, after, _ in widths]
    if not all(is_known(width, 0) for pair in added for width in pair):
        x = rf.pad(x, added, constant_values=value)
    for axis, (before, after, _) in enumerate(widths):
        start, cut = positive(-before), positive(-after)
        if not is_known(start, 0) or not is_known(cut, 0):
            x = sliced(x, axis, start, sizes_of(x)[axis] - cut)
    return x


@rule("pad")
def _pad(call: Call, x: rf.Variable, value: rf.Variable) -> rf.Variable:
    if value.ndim > 0:
        call.refuse("keys cannot be padded. Pad their jax.random.key_data")
    return padded(x, value, list(map(call.sizes, call["padding_config"])))
