"""What vmap and forward mode must agree with, for any function of variables that gives a list."""

import numpy as np
import refluent as rf
from programs import DEVICES, declare


def total(results):
    """Distinct weights tell the elements apart, and the sine gives even a linear op higher derivatives."""
    flat = [rf.reshape(y, -1) for y in results if y.dtype == rf.float64]
    return sum(rf.sum(rf.sin(y / 3 + rf.astype(rf.arange(rf.shape(y)[0]), rf.float64))) for y in flat)


def slopes(target, inputs):
    floats = [x for x in inputs if x.dtype == rf.float64]
    return rf.gradients(target, floats, allow_unused=True) if floats and isinstance(target, rf.Variable) else []


def assert_alike(program, feed, got, want, devices=DEVICES):
    for device in devices:
        for index, (a, b) in enumerate(zip(*rf.Executor(device).run(program, feed, [got, want]), strict=True)):
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-10, strict=True, err_msg=f"{device}, result {index}")


def check_batching(function, batches, axes, known=True, with_gradients=True, devices=DEVICES):
    """The results, each member's gradients and the gradients of them all are those of a scan over the members."""

    def member(*arguments):
        arguments = [rf.identity(x) for x in arguments]
        results = list(function(*arguments))
        return results + slopes(total(results), arguments) if with_gradients else results

    with rf.Program() as program:
        inputs, feed = declare([batch[0] if axis is None else batch for batch, axis in zip(batches, axes)], known)

        def step(_, slices):
            own = iter(slices)
            return [], member(*(x if axis is None else next(own) for x, axis in zip(inputs, axes)))

        both = [
            rf.vmap(member, tuple(axes))(*inputs),
            rf.scan(step, [], [x for x, a in zip(inputs, axes) if a == 0])[1],
        ]
        got, want = (results + slopes(total(results), inputs) if with_gradients else results for results in both)
    assert_alike(program, feed, got, want, devices)


def check_forward_mode(function, values, known=True, devices=DEVICES):
    """A directional derivative and the Hessian times a vector are the same by either mode, in either order."""
    rng = np.random.default_rng(2)
    with rf.Program() as program:
        inputs, feed = declare(values, known)
        target = total(function(*inputs))
        if not isinstance(target, rf.Variable):
            return
        floats = [x for x in inputs if x.dtype == rf.float64]
        directions = [rng.uniform(-1, 1, feed[x].shape) for x in floats]
        # Every input reaches it, even one that the function passes no derivative from.
        target += sum(rf.sum(x * x) for x in floats)
        first = rf.gradients(target, floats)
        along = sum(rf.sum(slope * direction) for slope, direction in zip(first, directions))
        second = rf.gradients(along, floats)
        moved, *curved = rf.jvp([target, *first], floats, directions)
        got = [moved, *curved, *rf.gradients(moved, floats)]
    assert_alike(program, feed, got, [along, *second, *second], devices)
