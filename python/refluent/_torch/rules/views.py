"""Operators whose result shares memory with their operand, and how a write to it reaches that."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import refluent as rf
from refluent._torch import private
from refluent._torch.rules.table import Size, along, rewrite, rule, rules, size, sizes
from refluent._torch.sizes import broadcast_size
from refluent._torch.tensors import StandIn, rebind, tensor_of, value_of
from refluent._torch.trace import current
from refluent._torch.values import Layout, Step

type Read = Callable[[rf.Variable], rf.Variable]

aten = torch.ops.aten
_NO_END = 2**63 - 1


def _scattered(read: Read, base: rf.Variable, new: rf.Variable, *_: Any, **_options: Any) -> rf.Variable:
    """Serves any view: the view of the elements' positions says where each goes."""
    flat = rf.reshape(base, (-1,))
    positions = read(rf.reshape(rf.arange(size(flat, 0)), sizes(base)))
    return rf.reshape(flat.at[positions].set(new), sizes(base))


def _reshaped(_read: Read, base: rf.Variable, new: rf.Variable, *_: Any) -> rf.Variable:
    return rf.reshape(new, sizes(base))


def _swapped(x: rf.Variable, first: int = 0, second: int = -1) -> rf.Variable:
    return x.swapaxes(first, second) if x.ndim > 1 else x


def _slice_index(x: rf.Variable, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1) -> tuple[Any, ...]:
    return along(x, dim, slice(start, None if isinstance(end, int) and end == _NO_END else end, step))


def _expand(x: rf.Variable, shape: list[Size], implicit: bool = False) -> rf.Variable:
    kept = (size(x, axis) if isinstance(n, int) and n == -1 else n for axis, n in enumerate(shape, -len(shape)))
    return rf.broadcast_to(x, list(kept))


def _diagonal(x: rf.Variable, offset: int = 0, first: int = 0, second: int = 1) -> rf.Variable:
    return rf.linalg.diagonal(rf.moveaxis(x, [first, second], [-2, -1]), offset=offset)


def _unfold(x: rf.Variable, dim: int, length: int, step: int) -> rf.Variable:
    if x.ndim == 0:
        return x[None][:length]
    starts = rf.arange((size(x, dim) - length) // step + 1) * step
    return rf.moveaxis(rf.take(x, starts[:, None] + rf.arange(length), dim), dim % x.ndim + 1, -1)


def _unpermuted(_read: Read, _base: rf.Variable, new: rf.Variable, dims: list[int]) -> rf.Variable:
    return rf.permute_dims(new, np.argsort([dim % new.ndim for dim in dims]).tolist())


# Whether `view` is allowed depends on strides, which for some results differ between PyTorch's own devices.
rule("view.default", write=_reshaped, examples=torch.reshape)(rf.reshape)
rule("reshape", write=_reshaped, may_copy=True)(rf.reshape)
rule("_unsafe_view", examples=lambda x, shape: x.reshape(shape).clone())(rf.reshape)
rules(
    {
        "alias": lambda x: x,
        "unsqueeze": rf.expand_dims,
        "squeeze.dims": lambda x, dims: rf.squeeze(x, dims) if dims else x,
    },
    write=_reshaped,
)
rules({"transpose t": _swapped}, write=lambda read, _base, new, *_: read(new))
rules({"expand": _expand, "diagonal": _diagonal, "unfold": _unfold}, write=_scattered)
rule("permute", write=_unpermuted)(rf.permute_dims)


@rule("slice", write=lambda _, base, new, *arguments: base.at[_slice_index(base, *arguments)].set(new))
def _slice(x: rf.Variable, *arguments: Any) -> rf.Variable:
    return x[_slice_index(x, *arguments)]


def _select_example(x: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    """The example of an index that comes from data need not be in range."""
    return x.select(dim, index if -x.shape[dim] <= index < x.shape[dim] else 0)


@rule("select", write=lambda _, base, new, dim, i: base.at[along(base, dim, i)].set(new), examples=_select_example)
def _select(x: rf.Variable, dim: int, index: Size) -> rf.Variable:
    return x[along(x, dim, index)]


rules(
    {
        "slice_scatter": lambda x, new, *arguments: x.at[_slice_index(x, *arguments)].set(new),
        "select_scatter": lambda x, new, dim, index: x.at[along(x, dim, index)].set(new),
        "diagonal_scatter": lambda x, new, *arguments: _scattered(lambda y: _diagonal(y, *arguments), x, new),
    }
)


@rewrite("detach")
def _detach(x: torch.Tensor) -> torch.Tensor:
    return tensor_of(value_of(x).detached())


@rewrite("detach_")
def _detach_in_place(x: torch.Tensor) -> torch.Tensor:
    if value_of(x).storage.parameter is None and value_of(x).is_result:
        rebind(x, value_of(x).detached())  # Its views keep their history.
    else:
        value_of(x).set_requires_grad(False)
    return x


def _become_view(name: str, x: torch.Tensor, *args: Any) -> torch.Tensor:
    if not isinstance(x, StandIn):
        current().refuse("it changes the shape of a tensor that outlives the call")
    with torch.enable_grad():
        view = getattr(aten, name)(x, *args)
    with private.untraced():
        x.data = view
    x._value = value_of(view)
    return x


for _name in ("squeeze", "unsqueeze", "transpose", "t", "as_strided"):
    rewrite(f"{_name}_")(functools.partial(_become_view, _name))


@rewrite("broadcast_tensors")
def _broadcast_tensors(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """PyTorch's own asks of each size whether it is 1."""
    columns = itertools.zip_longest(*(value_of(x).sizes[::-1] for x in tensors), fillvalue=1)
    shape = [functools.reduce(broadcast_size, column) for column in columns][::-1]
    return [x.expand(shape) for x in tensors]


@rewrite("squeeze")
def _squeeze(x: torch.Tensor, dim: int | list[int] | None = None) -> Any:
    """The result's rank depends on the sizes, so an unknown one is asked about."""
    asked = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = [axis for axis in asked if x.ndim > 0 and x.shape[axis] == 1]
    return NotImplemented if dims == dim else aten.squeeze.dims(x, dims)


@rewrite("split_with_sizes", "unsafe_split_with_sizes")
def _split_with_sizes(x: torch.Tensor, lengths: Sequence[Any], dim: int = 0) -> list[torch.Tensor]:
    parts, start = [], 0
    for length in lengths:
        parts.append(aten.slice.Tensor(x, dim, start, start + length))
        start = start + length
    torch._check(
        start == x.shape[dim], lambda: f"the parts add up to {start}, but the axis has {x.shape[dim]} elements"
    )
    return parts


@rewrite("split.Tensor", "unsafe_split")
def _split(x: torch.Tensor, length: Any, dim: int = 0) -> list[torch.Tensor]:
    count = int((x.shape[dim] + length - 1) // length) if length != 0 else 1
    return [aten.slice.Tensor(x, dim, part * length, (part + 1) * length) for part in range(max(count, 1))]


@rewrite("tensor_split.tensor_indices_or_sections")
def _tensor_split(x: torch.Tensor, cuts: torch.Tensor, dim: int = 0) -> Any:
    if cuts.ndim == 0:
        return x.tensor_split(int(cuts.item()), dim)
    return [aten.slice.Tensor(x, dim, *ends) for ends in itertools.pairwise([None, *cuts.tolist(), None])]


@rewrite("narrow.Tensor")
def _narrow_by_tensor(x: torch.Tensor, dim: int, start: torch.Tensor, length: Any) -> torch.Tensor:
    return aten.narrow.default(x, dim, start.item(), length)


def _narrow_index(x: rf.Variable, dim: int, start: Any, length: Size) -> tuple[Any, ...]:
    first = start + size(x, dim) * (start < 0)
    fits = (first >= 0) & (first + length <= size(x, dim))
    first = first if fits is True else rf.check(rf.asarray(first), rf.asarray(fits), "the range exceeds the axis")
    return along(x, dim, slice(first, first + length))


def _narrow_example(x: torch.Tensor, dim: int, start: int, length: int) -> torch.Tensor:
    return x.narrow(dim, start if start + length <= x.shape[dim] else 0, length)


@rule("narrow.default", write=lambda _, x, new, *rest: x.at[_narrow_index(x, *rest)].set(new), examples=_narrow_example)
def _narrow(x: rf.Variable, dim: int, start: Size, length: Size) -> rf.Variable:
    shape = [length if axis == dim % x.ndim else n for axis, n in enumerate(sizes(x))]
    return rf.reshape(x[_narrow_index(x, dim, start, length)], shape)


rewrite("unsafe_chunk")(torch.chunk)


@rewrite("unbind")
def _unbind(x: torch.Tensor, dim: int = 0) -> list[torch.Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _addresses(shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
    grids = np.indices(shape, sparse=True)
    return np.broadcast_to(sum((grid * stride for grid, stride in zip(grids, strides)), offset), shape)


@rewrite("as_strided")
def _as_strided(x: torch.Tensor, shape: list[int], strides: list[int], offset: int | None = None) -> torch.Tensor:
    trace, value = current(), value_of(x)
    if any(type(n) is not int for n in [*value.root.sizes, *value.sizes, *shape, *strides, offset or 0]):
        trace.refuse("as_strided needs known sizes. Use unfold, or index with torch.arange")
    layout = Layout(tuple(shape), tuple(strides), value.example.offset if offset is None else offset, x.dtype)
    own, wanted = _addresses(*value.example[:3]).ravel(), _addresses(*layout[:3])
    if not np.isin(wanted, own).all():
        trace.refuse("as_strided reaches elements outside the tensor that it is given")
    order = np.argsort(own, kind="stable")
    positions = order[np.searchsorted(own[order], wanted)]

    def read(base: rf.Variable) -> rf.Variable:
        return rf.take(rf.reshape(base, (math.prod(base.shape),)), rf.asarray(np.asarray(positions)))

    step = Step(read, lambda base, new: _scattered(read, base, new), (aten.as_strided.default, layout[:3], {}))
    with private.untraced():
        elements = value.elements.as_strided(*layout[:3]) if value.is_known else None
    view = value.view(layout, step, elements, "as_strided")
    return tensor_of(view if torch.is_grad_enabled() else view.detached())
