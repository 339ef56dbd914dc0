"""New tensors, copies and random draws. With known sizes, all but the draws are computed at once instead."""

import functools
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch import private
from refluent._torch.rules.table import Operand, Size, cast, rewrite, rule, rules, sizes
from refluent._torch.tensors import tensor_of, value_of
from refluent._torch.values import TORCH_DTYPES, Value


def _full(shape: list[Size], value: Operand, dtype: Any) -> rf.Variable:
    return rf.broadcast_to(cast(value, dtype), shape)


def _arange(start: Operand, end: Operand | None = None, step: Operand = 1, *, dtype: Any) -> rf.Variable:
    return rf.arange(start, end, step, rf.float64 if is_float(dtype) else rf.int64)


rules(
    {
        "zeros empty": lambda shape, dtype: _full(shape, 0, dtype),
        "empty_strided empty_permuted": lambda shape, _, dtype: _full(shape, 0, dtype),
        "ones": lambda shape, dtype: _full(shape, 1, dtype),
        "full": _full,
        "scalar_tensor": cast,
        "zeros_like empty_like": lambda x, dtype: _full(sizes(x), 0, dtype),
        "ones_like": lambda x, dtype: _full(sizes(x), 1, dtype),
        "full_like": lambda x, value, dtype: _full(sizes(x), value, dtype),
        "new_zeros new_empty": lambda _, shape, dtype: _full(shape, 0, dtype),
        "new_empty_strided": lambda _, shape, _strides, dtype: _full(shape, 0, dtype),
        "new_ones": lambda _, shape, dtype: _full(shape, 1, dtype),
        "new_full": lambda _, shape, value, dtype: _full(shape, value, dtype),
        "arange": _arange,
        "linspace.default": lambda start, end, steps, dtype: rf.linspace(start, end, steps, dtype=rf.float64),
        "eye": lambda rows, columns=None, *, dtype: rf.eye(rows, columns, dtype=dtype),
    },
    is_typed=True,
    has_gradient=False,
)

rules(
    {
        "clone _to_copy": lambda x: x,
        "copy": lambda x, source, _=False: _full(sizes(x), source, x.dtype),
        "fill": lambda x, value: _full(sizes(x), value, x.dtype),
        "zero": rf.zeros_like,
    }
)


def _with_constant_model(name: str, model: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """These read no element of the tensor, so with known sizes their result is a constant."""
    value, is_like = value_of(model), name.endswith("_like")
    if value.is_known or (is_like and any(type(size) is not int for size in value.sizes)):
        return NotImplemented
    with private.untraced():
        empty = torch.empty_like(value.example.meta(), device="cpu") if is_like else torch.empty(0, dtype=model.dtype)
    return getattr(torch.ops.aten, name)(tensor_of(Value.of_elements(empty)), *args, **kwargs)


for _fill in ("zeros", "ones", "full", "empty"):
    for _name in (f"{_fill}_like", f"new_{_fill}"):
        rewrite(_name)(functools.partial(_with_constant_model, _name))


@rewrite("contiguous")
def _contiguous(x: torch.Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> torch.Tensor:
    with private.untraced():
        stays = value_of(x).example.meta().is_contiguous(memory_format=memory_format)
    return x if stays else x.clone(memory_format=memory_format)


def _uniform(shape: list[Size], dtype: Any, low: Operand = 0, high: Operand = 1) -> rf.Variable:
    return rf.random.uniform(shape, low, high, dtype)


def _bernoulli(x: rf.Variable, p: Operand | None = None, *, dtype: Any) -> rf.Variable:
    return _uniform(sizes(x), rf.float64) < (x if p is None else p)


def _normal(mean: Any, std: Any = 1.0, shape: list[Size] | None = None, *, dtype: Any) -> rf.Variable:
    """As in PyTorch, a draw has no gradient."""
    mean, std = (rf.stop_gradient(cast(each, dtype)) for each in (mean, std))
    return rf.random.normal(sizes(mean + std) if shape is None else shape, dtype=dtype) * std + mean


def _exponential(x: rf.Variable, rate: float = 1.0, *, dtype: Any) -> rf.Variable:
    return rf.maximum(-rf.log1p(-_uniform(sizes(x), rf.float64)) / rate, torch.finfo(TORCH_DTYPES[dtype]).tiny)


def _multinomial(weights: rf.Variable, count: Size, replacement: bool = False, *, dtype: Any) -> rf.Variable:
    """Each category runs a race of exponential length, at its weight's speed."""
    weights = rf.check(weights, (weights >= 0) & rf.any(weights > 0, -1, True), "the weights are no distribution")
    if not replacement:
        return rf.top_k(weights / _exponential(weights, dtype=weights.dtype), count)[1]
    races = rf.broadcast_to(weights[..., None, :], [*sizes(weights)[:-1], count, sizes(weights)[-1]])
    return rf.argmax(races / _exponential(races, dtype=weights.dtype), -1)


rules(
    {
        "rand": _uniform,
        "rand_like": lambda x, dtype: _uniform(sizes(x), dtype),
        "uniform": lambda x, low=0, high=1, *, dtype: _uniform(sizes(x), dtype, low, high),
        "randn": lambda shape, dtype: rf.random.normal(shape, dtype=dtype),
        "randn_like": lambda x, dtype: rf.random.normal(sizes(x), dtype=dtype),
        "normal": _normal,
        "normal_functional": lambda x, mean=0.0, std=1.0, *, dtype: _normal(mean, std, sizes(x), dtype=dtype),
        "bernoulli": _bernoulli,
        "exponential": _exponential,
        "multinomial": _multinomial,
        "randint": lambda *arguments, dtype: rf.random.integers(arguments[-1], *arguments[:-1]),
        "randint_like": lambda x, *bounds, dtype: rf.random.integers(sizes(x), *bounds),
        "randperm": lambda count, dtype: rf.argsort(_uniform([count], rf.float64)),
    },
    is_typed=True,
    has_gradient=False,
    draws=True,
)


@rule("rrelu", draws=True)
def _rrelu(x: rf.Variable, low: float = 1 / 8, high: float = 1 / 3, training: bool = False) -> rf.Variable:
    return rf.where(x > 0, x, x * (_uniform(sizes(x), x.dtype, low, high) if training else (low + high) / 2))
