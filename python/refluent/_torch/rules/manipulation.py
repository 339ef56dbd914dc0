"""Operators that join, repeat, reorder or pad."""

from typing import Any

import torch

import refluent as rf
from refluent._torch.rules.table import Operand, Size, along, cast, from_result, rewrite, rule, rules, size, sizes


@rule("cat", promotes=True, stays_narrow=True)
def _cat(parts: list[rf.Variable], dim: int = 0) -> rf.Variable:
    """PyTorch passes over an empty vector, whatever the rank of the others."""
    kept = [part for part in parts if part.shape != (0,)]
    return rf.concat(kept, dim) if kept else parts[0]


def _repeat(x: rf.Variable, counts: list[Size]) -> rf.Variable:
    return rf.tile(x, counts) if counts else x


def _roll(x: rf.Variable, shifts: list[Size], dims: list[int] | None = None) -> rf.Variable:
    return rf.roll(x, shifts, dims or None)


rule("stack", promotes=True, stays_narrow=True)(rf.stack)
rules({"repeat": _repeat, "tril": rf.tril, "triu": rf.triu})
rules({"flip": lambda x, dims: rf.flip(x, dims) if dims else x, "roll": _roll}, needs_axis=True)


@rewrite("repeat_interleave.self_Tensor")
def _repeat_each(
    x: torch.Tensor, counts: torch.Tensor, dim: int | None = None, output_size: Any = None
) -> torch.Tensor:
    x, dim = (x.flatten(), 0) if dim is None else (x, dim)
    return x.index_select(dim, torch.repeat_interleave(counts.expand(x.shape[dim])))


@rule("repeat_interleave.self_int")
def _repeat_alike(x: rf.Variable, count: Size, dim: int | None = None, output_size: Any = None) -> rf.Variable:
    return rf.repeat(x, count, dim)


@rule("repeat_interleave.Tensor", examples=from_result)
def _repeated_positions(counts: rf.Variable, output_size: Any = None) -> rf.Variable:
    return rf.repeat(rf.arange(size(counts, 0), dtype=counts.dtype), counts, 0)


def _padded(x: rf.Variable, amounts: list[Any], **options: Any) -> rf.Variable:
    """The amounts start with the last axis, and a negative one cuts."""
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    widths = [[max(n, 0) if isinstance(n, int) else rf.maximum(n, 0) for n in pair] for pair in pairs]
    padded = rf.pad(x, widths, **options) if pairs else x
    for axis, (pair, (before, after)) in enumerate(zip(pairs, widths)):
        if not all(isinstance(n, int) and n >= 0 for n in pair):
            padded = padded[along(x, axis, slice(before - pair[0], size(padded, axis) - (after - pair[1])))]
    return padded


@rule("constant_pad_nd")
def _pad_constant(x: rf.Variable, amounts: list[Size], value: Operand = 0) -> rf.Variable:
    return _padded(x, amounts, constant_values=cast(value, x.dtype))


rules(
    {
        "reflection_pad1d reflection_pad2d reflection_pad3d": lambda x, amounts: _padded(x, amounts, mode="reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": lambda x, amounts: _padded(x, amounts, mode="edge"),
    }
)


@rule("pad")
def _pad(x: rf.Variable, amounts: list[Size], mode: str = "constant", value: Any = None) -> Any:
    if mode == "constant":
        return _pad_constant(x, amounts, 0 if value is None else value)
    if mode == "circular" and not all(isinstance(n, int) and n >= 0 for n in amounts):
        return NotImplemented
    return _padded(x, amounts, mode={"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode])


@rule("diag_embed")
def _diag_embed(x: rf.Variable, offset: int = 0, first: int = -2, second: int = -1) -> rf.Variable:
    columns = rf.pad(x, [(0, 0)] * (x.ndim - 1) + [(max(offset, 0), max(-offset, 0))])
    is_on = rf.eye(sizes(columns)[-1], k=offset, dtype=rf.bool)
    return rf.moveaxis(rf.where(is_on, columns[..., None, :], cast(0, x.dtype)), [-2, -1], [first, second])
