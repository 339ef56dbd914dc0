"""Builds and runs small programs for the tests."""

import numpy as np
import refluent as rf

DEVICES = ["cpu", "reference"]


def declare(values, known=True):
    """An input for each array, with its sizes known or not, and the feed for them."""
    values = [np.asarray(value) for value in values]
    inputs = [rf.data(f"x{i}", v.shape if known else [None] * v.ndim, v.dtype) for i, v in enumerate(values)]
    return inputs, dict(zip(inputs, values, strict=True))


def evaluate(build, *values, known=True, device="cpu"):
    """Runs what `build` makes of an input for each of the values."""
    with rf.Program() as program:
        inputs, feed = declare(values, known)
        fetch = build(*inputs)
    return rf.Executor(device).run(program, feed, fetch)


def derivatives(function, order):
    """A builder for the first `order` derivatives of an elementwise function."""

    def build(x):
        values = [function(x)]
        for _ in range(order):
            values += rf.gradients(values[-1], x)
        return values[1:]

    return build
