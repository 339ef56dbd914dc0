"""Operators that hand a tensor's elements to Python, and assertions."""

from typing import Any

import torch

import refluent as rf
from refluent._torch.rules.table import rewrite
from refluent._torch.sizes import number_of
from refluent._torch.tensors import value_of, variable_of
from refluent._torch.trace import current


@rewrite("item", "_local_scalar_dense")
def _item(x: torch.Tensor) -> Any:
    value = value_of(x)
    return NotImplemented if value.is_known else number_of(variable_of(x), "an element of a tensor", value.sample)


@rewrite("is_nonzero")
def _is_nonzero(x: torch.Tensor) -> bool:
    return bool(x.item())


rewrite("_is_all_true")(torch.all)
rewrite("_is_any_true")(torch.any)


@rewrite("equal")
def _equal(x: torch.Tensor, y: torch.Tensor) -> bool:
    return x.shape == y.shape and bool((x == y).all())


@rewrite("_assert_async")
def _assert(condition: torch.Tensor, message: str = "an assertion has failed") -> None:
    current().require(lambda: rf.astype(variable_of(condition), rf.bool), message)


@rewrite("_assert_scalar")
def _assert_scalar(condition: Any, message: str) -> None:
    current().require(lambda: rf.asarray(variable_of(condition), rf.bool), message)


# The first two only help other tracers. A factorisation that fails does so in its own op.
@rewrite("sym_constrain_range_for_size", "_assert_tensor_metadata", "_linalg_check_errors")
def _nothing(*_args: Any, **_kwargs: Any) -> None:
    return None
