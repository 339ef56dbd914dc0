"""Contractions and convolutions."""

import math
from typing import Any

import refluent as rf
from refluent._floats import is_float
from refluent._jax.importer import Call, rule
from refluent._jax.rules.shapes import padded, permuted, unpermuted
from refluent._jax.rules.windows import patches
from refluent._jax.types import Size, cast, holder_of, is_known, sizes_of


def _factors(call: Call, *operands: rf.Variable) -> list[rf.Variable]:
    """In the type of the result, which may be wider. Bools are counted."""
    return [cast(x, rf.int64 if call.dtype == rf.bool else holder_of(call.dtype)) for x in operands]


@rule("dot_general")
def _dot_general(call: Call, *operands: rf.Variable) -> rf.Variable:
    (left_inner, right_inner), (left_batch, right_batch) = call["dimension_numbers"]
    a, b = _factors(call, *operands)
    left_sizes, right_sizes = sizes_of(a), sizes_of(b)
    left_free = [axis for axis in range(a.ndim) if axis not in (*left_inner, *left_batch)]
    right_free = [axis for axis in range(b.ndim) if axis not in (*right_inner, *right_batch)]
    batch = [left_sizes[axis] for axis in left_batch]
    rows, depth = (math.prod(left_sizes[axis] for axis in axes) for axes in (left_free, left_inner))
    columns = math.prod(right_sizes[axis] for axis in right_free)
    a = rf.reshape(permuted(a, [*left_batch, *left_free, *left_inner]), [*batch, rows, depth])
    b = rf.reshape(permuted(b, [*right_batch, *right_inner]), [*batch, depth, columns])
    if is_known(depth, 1):
        return rf.reshape(a * b, call.shape)
    return rf.reshape(rf.sum(a * b.mT, axis=-1) if not left_free and not right_free else a @ b, call.shape)


def _by_patches(
    x: rf.Variable, filters: rf.Variable, counts: list[Size], groups: int, strides: Any, dilations: Any
) -> rf.Variable:
    """For integers, and any number of spatial axes."""
    (images, channels, *_), (outputs, _, *window) = sizes_of(x), sizes_of(filters)
    taps = patches(x, [images, channels, *counts], [1, 1, *window], [1, 1, *strides], [1, 1, *dilations])
    depth = channels // groups * math.prod(window)
    taps = rf.reshape(rf.moveaxis(taps, -1, 2), [images, groups, depth, math.prod(counts)])
    return rf.reshape(rf.reshape(filters, [groups, outputs // groups, depth]) @ taps, [images, outputs, *counts])


@rule("conv_general_dilated")
def _convolution(call: Call, *operands: rf.Variable) -> rf.Variable:
    numbers, strides, dilations = call["dimension_numbers"], call["window_strides"], call["rhs_dilation"]
    x, filters = map(permuted, _factors(call, *operands), (numbers.lhs_spec, numbers.rhs_spec))
    shape, groups = call.shape, call["feature_group_count"] * call["batch_group_count"]
    if any(is_known(size, 0) for size in shape):
        return rf.zeros(shape, dtype=x.dtype)
    if (parts := call["batch_group_count"]) > 1:
        images, channels, *spatial = sizes_of(x)
        x = permuted(rf.reshape(x, [parts, images // parts, channels, *spatial]), [1])
        x = rf.reshape(x, [images // parts, parts * channels, *spatial])

    convolve = getattr(rf.nn, f"conv{len(strides)}d", None) if is_float(x.dtype) else None
    padding = list(map(call.sizes, call["padding"]))
    # As much as both sides have in common is left to the layer, which need not copy the images for it.
    is_plain = convolve and all(isinstance(width, int) for pair in padding for width in pair)
    shared = [max(min(pair), 0) if is_plain else 0 for pair in padding]
    widths = [
        (low - both, high - both, step - 1) for (low, high), both, step in zip(padding, shared, call["lhs_dilation"])
    ]
    x = padded(x, 0, [(0, 0, 0), (0, 0, 0), *widths])
    if convolve:
        return unpermuted(convolve(x, filters, None, strides, shared, dilations, groups), numbers.out_spec)
    counts = [shape[axis] for axis in numbers.out_spec[2:]]
    return unpermuted(_by_patches(x, filters, counts, groups, strides, dilations), numbers.out_spec)
