"""For every op and layer, vmap equals a loop over the members, and forward mode equals reverse."""

import itertools

import nn_cases
import numpy as np
import op_cases
import pytest
import refluent as rf
from matrix_cases import MATRIX_CASES
from transform_checks import check_batching, check_forward_mode


def functions():
    for case in op_cases.CASES + MATRIX_CASES:
        yield pytest.param(lambda *xs, case=case: case(rf, *xs), case.sample(), case, id=case.expression)
    last_of_each = {case.function: case for case in nn_cases.CASES}
    for case in dict.fromkeys([*last_of_each.values(), *nn_cases.CASES[::5]]):

        def layer(*xs, case=case):
            return case.call(getattr(rf.nn, case.function), dict(zip(case.arrays, xs)))

        yield pytest.param(layer, list(case.feed().values()), None, id=str(case))


FUNCTIONS = list(functions())


def members_like(value, keeps_shape):
    """Other valid arguments: floats shrink a little, and integers change places."""
    if value.dtype.kind == "f":
        return np.stack([value, value * 0.97, value * 0.9])
    return np.stack([value] * 3 if keeps_shape else [value, np.flip(value), value])


@pytest.mark.parametrize(("function", "values", "case"), [each for each in FUNCTIONS if each.values[1]])
def test_vmap_equals_a_loop(function, values, case, request):
    # A layer's integers may be lengths or offsets, and an op's may decide a shape.
    keeps_shape = case is None or case.data_decides_shape
    batches = [members_like(value, keeps_shape) for value in values]
    needs_sizes = "padding=same" in request.node.name
    choices = [[0] * len(values)]
    if len(values) > 1:
        choices += [[0 if i == only else None for i in range(len(values))] for only in range(len(values))]
    for axes, known in zip(choices + choices[:1], itertools.chain([False], itertools.repeat(True))):
        check_batching(
            function, batches, axes, known or needs_sizes, with_gradients=case is None or case.differentiable
        )


@pytest.mark.parametrize(
    ("function", "values", "case"),
    [
        each
        for each in FUNCTIONS
        if any(value.dtype.kind == "f" for value in each.values[1]) and getattr(each.values[2], "differentiable", True)
    ],
)
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
def test_forward_mode_equals_reverse(function, values, case, known, request):
    check_forward_mode(function, values, known or "padding=same" in request.node.name)
