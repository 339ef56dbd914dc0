"""Reductions over sliding windows."""

import math
from collections.abc import Sequence
from typing import Any

import refluent as rf
from refluent._floats import is_float
from refluent._jax.importer import Call, Variables, rule
from refluent._jax.rules.reductions import folded
from refluent._jax.rules.shapes import padded, permuted, unpermuted
from refluent._jax.types import Size, extreme, is_known, sizes_of


def patches(
    x: rf.Variable, counts: Sequence[Size], window: Sequence[Size], strides: Sequence[int], dilations: Sequence[int]
) -> rf.Variable:
    """So many windows along each axis, with the elements of each along one more."""
    within: list[int] = []
    for axis in reversed(range(x.ndim)):
        if is_known(window[axis], 1) and strides[axis] == 1:
            continue
        firsts = rf.arange(counts[axis], dtype=rf.int64)[:, None] * strides[axis]
        x = rf.take(x, firsts + rf.arange(window[axis], dtype=rf.int64) * dilations[axis], axis=axis)
        within = [axis + 1, *(later + 1 for later in within)]
    return rf.reshape(permuted(x, [axis for axis in range(x.ndim) if axis not in within]), [*counts, math.prod(window)])


class _Windows:
    def __init__(self, call: Call, counts: Sequence[Size]) -> None:
        ones = [1] * len(counts)
        self.counts, self.window = counts, call.sizes(call["window_dimensions"])
        self.strides, self.dilations = call["window_strides"], call.node.params.get("window_dilation", ones)
        spacing = call.node.params.get("base_dilation", ones)
        self.widths = [(*call.sizes(pair), step - 1) for pair, step in zip(call["padding"], spacing)]
        self.axes = [axis for axis, size in enumerate(self.window) if not is_known(size, 1) or self.strides[axis] != 1]

    def patches(self, x: rf.Variable, filler: rf.Variable | int) -> rf.Variable:
        return patches(padded(x, filler, self.widths), self.counts, self.window, self.strides, self.dilations)

    def suit_pooling(self, x: rf.Variable) -> bool:
        is_plain = all(isinstance(size, int) for size in self.window) and set(self.dilations) == {1}
        is_empty = any(is_known(count, 0) for count in self.counts)
        return is_float(x.dtype) and len(self.axes) == 2 and x.ndim in (3, 4) and is_plain and not is_empty

    def pooled(self, pool: Any, x: rf.Variable, filler: rf.Variable | int, **options: Any) -> rf.Variable:
        order = [*(axis for axis in range(x.ndim) if axis not in self.axes), *self.axes]
        window, strides = [self.window[axis] for axis in self.axes], [self.strides[axis] for axis in self.axes]
        return unpermuted(pool(permuted(padded(x, filler, self.widths), order), window, strides, **options), order)

    def at_extremes(self, values: rf.Variable, x: rf.Variable, is_max: bool) -> rf.Variable:
        """For each window, the one of the `values` at the first extreme element of `x`."""
        scores = self.patches(x, _loser(x, is_max))
        places = (rf.argmax if is_max else rf.argmin)(scores, axis=-1, keepdims=True)
        return rf.take_along_axis(scores if values is x else self.patches(values, 0), places, axis=-1)[..., 0]

    def extremes(self, x: rf.Variable, is_max: bool) -> rf.Variable:
        if not self.suit_pooling(x):
            return self.at_extremes(x, x, is_max)
        maxima = self.pooled(rf.nn.max_pool2d, x if is_max else -x, _loser(x, True))
        return maxima if is_max else -maxima


def _loser(x: rf.Variable, is_max: bool) -> rf.Variable:
    return rf.asarray(extreme(x.dtype, not is_max), x.dtype)


@rule("reduce_window_sum")
def _window_sums(call: Call, x: rf.Variable) -> rf.Variable:
    windows = _Windows(call, call.shape)
    if windows.suit_pooling(x):
        return windows.pooled(rf.nn.avg_pool2d, x, 0, divisor_override=1)
    return rf.sum(windows.patches(x, 0), axis=-1)


@rule("reduce_window_max", "reduce_window_min")
def _window_extremes(call: Call, x: rf.Variable) -> rf.Variable:
    return _Windows(call, call.shape).extremes(x, call.node.name.endswith("max"))


@rule("reduce_window")
def _reduce_windows(call: Call, *operands: rf.Variable) -> Variables:
    windows, initial = _Windows(call, call.shape), operands[len(operands) // 2 :]
    arrays = [windows.patches(x, filler) for x, filler in zip(operands, initial)]
    return folded(lambda *given: call.run(call["jaxpr"], *given), arrays, initial, [len(windows.counts)])


@rule("select_and_gather_add")
def _tangents_of_extremes(call: Call, tangents: rf.Variable, x: rf.Variable) -> rf.Variable:
    return _Windows(call, call.shape).at_extremes(tangents, x, call["select_prim"].name == "ge")


@rule("select_and_scatter_add")
def _gradient_of_extremes(call: Call, weights: rf.Variable, x: rf.Variable) -> rf.Variable:
    windows, is_max = _Windows(call, sizes_of(weights)), call["select_prim"].name == "ge"
    sizes = sizes_of(x)
    # Places count from 1, so that what falls in the padding can be added at 0, and dropped.
    count = math.prod(sizes)
    places = windows.at_extremes(rf.reshape(rf.arange(1, count + 1, dtype=rf.int64), sizes), x, is_max)
    totals = rf.zeros([count + 1], dtype=rf.result_type(weights, 0)).at[places.ravel()].add(weights.ravel())
    return rf.reshape(totals[1:], sizes)
