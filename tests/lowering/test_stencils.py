"""Regions read pads, rolls and concatenations in pieces, and give what the reference does."""

import os
import random

import numpy as np
import pytest
import refluent as rf
from programs import evaluate

SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:80").split(":")))
SHAPES = [(7,), (5000,), (3, 4), (70, 130), (900, 3), (2, 3000), (5, 1, 6), (9, 20, 40), (2, 3, 4, 5)]


def shifted(draw, x, others):
    """Another array of the same shape, cut from a larger one."""
    for _ in range(draw.randint(1, 3)):
        axis = draw.randrange(x.ndim)
        size = x.shape[axis]
        start = draw.randint(0, min(size, 2))
        padded = rf.pad(x, [(2, 2) if each == axis else (0, 0) for each in range(x.ndim)])
        joined = rf.concat([draw.choice(others), x, x][: draw.randint(2, 3)], axis=axis)
        turned = rf.concat([x.T, x.T], axis=x.ndim - 1 - axis).T
        window = (slice(None),) * axis + (slice(start, start + size),)
        x = draw.choice([rf.roll(x, draw.randint(-2, 2), axis=axis), padded[window], joined[window], turned[window]])
    return x


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_stencil(seed):
    def build(*inputs):
        draw = random.Random(seed)

        def step(carries, _):
            terms = [shifted(draw, draw.choice(carries), carries) for _ in range(draw.randint(1, 4))]
            total = sum(terms) - terms[0] * terms[-1]
            return [rf.clip(total, -3, 3), carries[0]], [rf.sum(total, axis=draw.randrange(total.ndim)), terms[0]]

        last, stacks = rf.scan(step, list(inputs), length=3) if seed % 2 else step(inputs, [])
        return [*last, *stacks]

    dtype = ["float64", "float32", "int32"][seed % 3]
    arrays = np.random.default_rng(seed).integers(-3, 4, (2, *random.Random(seed).choice(SHAPES))).astype(dtype)
    for got, want in zip(evaluate(build, *arrays), evaluate(build, *arrays, device="reference"), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_an_empty_slice_of_one_element_stays_empty():
    with rf.Program() as program:
        nothing = rf.exp(rf.data("x", [1]))[1:]
    assert rf.Executor(disabled_passes=["simplify"]).run(program, {"x": [1]}, nothing).shape == (0,)
