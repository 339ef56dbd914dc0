"""Measures the transforms of functions, and linear algebra, each against a peer in the same run.

Usage: ./dev peers python benchmarks/functions.py [calls] [vmap] [jacobian] [linalg]

There NumPy has MKL. Under `./dev python` it has OpenBLAS, as its wheels do, and all but `calls` run.
"""

import functools
import statistics
import sys
import time

import numpy as np
import refluent as rf

RNG = np.random.default_rng(0)


def seconds(function, least=0.1):
    # The other side's idle threads spin for a while after its turn.
    time.sleep(0.15)
    function()
    count, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < least:
        function()
        count += 1
    return spent / count


def report(name, ours, theirs, rounds=5):
    """The sides take turns, and each has its median."""
    ours(), theirs()
    own, other = map(statistics.median, zip(*((seconds(ours), seconds(theirs)) for _ in range(rounds))))
    print(f"| {name} | {own * 1e6:,.1f} | {other * 1e6:,.1f} | {own / other:.2f} |", flush=True)


def calls():
    """A small function against `jax.jit`, which is given its own arrays and only waited for."""
    import jax

    x = np.ones(4, "float32")
    for name, function, arguments in [
        ("A call with one array", lambda x: 2 * x + 1, (x,)),
        (
            "A call with a dictionary and a float",
            lambda p, rate: {"w": p["w"] - rate * p["b"]},
            ({"w": x, "b": x}, 0.1),
        ),
    ]:
        theirs, own_arrays = jax.jit(function), jax.device_put(arguments)
        wait = (lambda y: y["w"].block_until_ready()) if len(arguments) > 1 else (lambda y: y.block_until_ready())
        ours = functools.partial(rf.jit(function), *arguments)
        report(name, ours, lambda: wait(theirs(*own_arrays)))


def layers():
    def normal(*shape):
        return (RNG.standard_normal(shape) / shape[-1] ** 0.5).astype("float32")

    def dense(w, x):
        return rf.nn.gelu(rf.nn.linear(rf.nn.layer_norm(x, [256], w[0]), w[1]))

    def convolution(w, x):
        return rf.nn.max_pool2d(rf.relu(rf.nn.conv2d(x, w, padding=1)), 2)

    def attention(w, x):
        return rf.nn.dropout(rf.nn.scaled_dot_product_attention(x @ w[0], x @ w[1], x), 0.1)

    def recurrent(w, x):
        steps = rf.moveaxis(x, -2, 0)
        return rf.func.scan(lambda h, step: (rf.tanh(h @ w + step), None), rf.zeros_like(steps[0]), steps)[0]

    yield dense, [normal(256), normal(512, 256)], normal(256, 256)
    yield convolution, normal(32, 16, 3, 3), normal(32, 16, 32, 32)
    yield attention, [normal(64, 64), normal(64, 64)], normal(32, 64, 64)
    yield recurrent, normal(64, 64), normal(64, 100, 64)


def vmap():
    """A layer for one example under `vmap`, against the same layer on the batch."""
    for layer, w, x in layers():
        mapped = rf.vmap(layer, (None, 0))
        report(f"`vmap`: {layer.__name__}", *(functools.partial(rf.jit(f), w, x) for f in (mapped, layer)))
        slopes = (rf.jit(rf.grad(lambda w, x, f=f: rf.sum(f(w, x) ** 2))) for f in (mapped, layer))
        report("Its gradient", *(functools.partial(f, w, x) for f in slopes))


def jacobian():
    """The derivatives of 10,000 steps of an ODE by its four rates, against one run of the loop."""

    def euler(rates, as_vector):
        def slopes(prey, hunters):
            return prey * (rates[0] - rates[1] * hunters), hunters * (rates[2] * prey - rates[3])

        def step(y, _):
            if as_vector:
                y = y + 1e-3 * rf.stack(slopes(y[0], y[1]))
            else:
                y = [value + 1e-3 * slope for value, slope in zip(y, slopes(*y))]
            return y, y[0]

        return rf.func.scan(step, rf.ones(2) if as_vector else [1.0, 1.0], length=10_000)[1]

    rates = np.array([1.1, 0.4, 0.1, 0.4])
    for name, as_vector in [("`jacfwd`, with a vector as the state", True), ("With two scalars", False)]:
        solve = functools.partial(euler, as_vector=as_vector)
        report(name, functools.partial(rf.jit(rf.jacfwd(solve)), rates), functools.partial(rf.jit(solve), rates))


def linalg():
    """Against NumPy in float64. It has no LU, so that is against SciPy."""
    import scipy.linalg

    for name in ("solve", "cholesky", "lu", "qr", "eigh", "svd"):
        for rows in (64, 256, 1000, 2000):
            a = RNG.standard_normal((rows, rows))
            arguments = {"solve": (a, a[0]), "cholesky": (a @ a.T + np.eye(rows),), "eigh": (a + a.T,)}.get(name, (a,))
            theirs = scipy.linalg.lu if name == "lu" else getattr(np.linalg, name)
            sides = (functools.partial(f, *arguments) for f in (rf.jit(getattr(rf.linalg, name)), theirs))
            report(f"`{name}`, {rows:,} rows", *sides, rounds=3 if rows < 2000 or name not in ("eigh", "svd") else 1)


if __name__ == "__main__":
    print("| | Microseconds | The peer's | Ratio |\n|---|--:|--:|--:|")
    for suite in (calls, vmap, jacobian, linalg):
        if suite.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            suite()
