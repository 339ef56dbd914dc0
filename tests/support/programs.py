"""Builds and runs small programs for the tests."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import refluent as rf

DEVICES = [os.environ.get("REFLUENT_DEVICE", "cpu"), "reference"]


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


def tower(y, x, order):
    """`y`, and its first `order` derivatives."""
    values = [y]
    for _ in range(order):
        values += rf.gradients(values[-1], x)
    return values


def derivatives(function, order):
    """A builder for the first `order` derivatives of an elementwise function."""
    return lambda x: tower(function(x), x, order)[1:]


def const(value):
    return rf.asarray(np.asarray(value, "float64"))


def weight(name, init, **options):
    return rf.parameter(name, np.shape(init), "float64", init=np.asarray(init, "float64"), **options)


def assert_close(got, want):
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        assert np.shape(a) == np.shape(b), f"result {index}"
        np.testing.assert_allclose(a, b, rtol=1e-10, atol=1e-10, equal_nan=False, err_msg=f"result {index}")


def run_each(program, fetch, feeds):
    """The results of one run for each feed, in one scope. The devices must agree."""
    results = []
    for device in DEVICES:
        executor = rf.Executor(device)
        results.append([executor.run(program, feed, fetch) for feed in feeds])
    for planned, reference in zip(*results, strict=True):
        assert_close(planned, reference)
    return results[0]


def run(program, fetch, **feed):
    return run_each(program, fetch, [feed])[0]


def evaluate_by_name(build, **feed):
    """Declares each feed with unknown sizes, and fetches what `build` returns."""
    feed = {name: np.asarray(value) for name, value in feed.items()}
    with rf.Program() as program:
        fetch = list(build(**{name: rf.data(name, [None] * v.ndim, v.dtype) for name, v in feed.items()}))
    return run(program, fetch, **feed)


def kernels_of(program, feed=None):
    """The kinds of op in each kernel that one run calls."""
    with tempfile.TemporaryDirectory() as folder:
        rf.profile(program, feed, steps=1).save_trace(Path(folder, "trace.json"))
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    return [event["name"].split(", ") for event in events if event["ph"] == "X"]
