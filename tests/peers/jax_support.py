"""What the tests of `from_jax` share."""

import jax
import numpy as np
import refluent as rf

jax.config.update("jax_enable_x64", True)


def ours(function, device="cpu", **options):
    return rf.jit(rf.from_jax(function, **options), device=device)


def nested(transform, function, order):
    for _ in range(order):
        function = transform(function)
    return function


def slope(function, order=1):
    return rf.jit(nested(rf.grad, rf.from_jax(function), order))


def same(got, want, tolerance=1e-9):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for a, b in zip(map(np.asarray, jax.tree.leaves(got)), map(np.asarray, jax.tree.leaves(want))):
        assert (a.shape, a.dtype) == (b.shape, "int32" if b.dtype.kind in "iu" and b.itemsize < 4 else b.dtype)
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(a, b)
