"""Attention's tiled kernels against their bodies, and the memory that they spare."""

import os

import numpy as np
import pytest
import refluent as rf

DEVICE = os.environ.get("REFLUENT_DEVICE", "cpu")
THINNING = int(os.environ.get("REFLUENT_THINNING", "1"))
attend = rf.nn.scaled_dot_product_attention


def assert_close(got, want, dtype="float32"):
    tolerance = 2e-5 if dtype == "float32" else 1e-12
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, np.max(np.abs(theirs), initial=0)))


def agrees_with_the_reference(program, feed, fetch, dtype="float32", **options):
    got = rf.Executor(DEVICE, **options).run(program, feed, fetch, rf.Scope())
    assert_close(got, rf.Executor("reference").run(program, feed, fetch, rf.Scope()), dtype)


def random_mask(rng, shape, dtype):
    shape = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(len(shape)) :]
    # Long runs of one kind make tiles that are wholly shown or wholly hidden.
    visible = rng.random(shape) < 0.7 if rng.random() < 0.5 else np.arange(shape[-1]) < rng.integers(0, 200, shape)
    if rng.random() < 0.3:
        visible = np.broadcast_to(np.arange(shape[-1]) >= shape[-1] // 2, shape)
    kind = rng.integers(3)
    return visible if kind == 0 else np.where(visible, rng.normal(size=shape) * (kind - 1), -np.inf).astype(dtype)


@pytest.mark.parametrize("seed", range(0, 80, THINNING))
def test_the_kernels_agree_with_the_bodies(seed):
    rng = np.random.default_rng(seed)
    dtype = rng.choice(["float32", "float32", "float64"])
    queries, keys = rng.choice([1, 2, 17, 64, 70, 131], 2)
    width, value_width = rng.choice([1, 5, 16, 33], 2)
    batch, groups, share = rng.integers(1, 3, 3)
    shapes = {
        "q": (batch, queries, groups * share, width),
        "k": (rng.choice([1, batch]), keys, groups, width),
        "v": (batch, keys, groups, value_width),
    }
    feed = {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}
    if rng.random() < 0.6:
        feed["mask"] = random_mask(rng, (batch, groups * share, queries, keys), dtype)
    opens = rng.random() < 0.5
    with rf.Program() as program:
        inputs = {
            name: rf.data(name, [None if opens and i < 2 else n for i, n in enumerate(x.shape)], x.dtype)
            for name, x in feed.items()
        }
        q, k, v = (rf.permute_dims(inputs[name], (0, 2, 1, 3)) for name in "qkv")
        y = attend(q, k, v, inputs.get("mask"), rng.choice([0, 0, 0.3]), bool(rng.random() < 0.4), enable_gqa=True)
        floats = [x for x in inputs.values() if x.dtype == dtype]
        fetch = [y, *rf.gradients(rf.sum(rf.sin(y)), floats)]
    agrees_with_the_reference(program, feed, fetch, dtype, threads=int(rng.integers(1, 4)))


def test_a_row_under_a_huge_finite_mask_keeps_its_gradient():
    """The logarithm of its total would be lost beside its peak."""
    with rf.Program() as program:
        v = rf.data("v", [4, 1])
        y = attend(rf.ones((2, 3)), rf.ones((4, 3)), v, rf.full((2, 4), float(np.finfo("float32").min)))
        [slope] = rf.gradients(rf.sum(y), [v])
    np.testing.assert_allclose(rf.Executor(DEVICE).run(program, {"v": np.ones((4, 1))}, slope), 0.5)


def test_a_hidden_key_may_hold_a_nan():
    k = np.array([[1, 1], [np.nan, np.inf], [1, 1]], "float32")
    with rf.Program() as program:
        y = attend(rf.ones((2, 2)), rf.data("k", k.shape), rf.eye(3), rf.asarray([True, False, True]))
    np.testing.assert_allclose(rf.Executor(DEVICE).run(program, {"k": k}, y), [[0.5, 0, 0.5]] * 2)


@pytest.mark.parametrize("axes", [(0, 0, 0, 0), (0, None, None, None), (None, 0, None, None), (None, None, 0, 0)])
def test_nested_vmaps_agree_with_loops(axes):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, 3, 5, 5)).astype("float32") for _ in range(4)]
    feed = {f"x{i}": x for i, x in enumerate(arrays)}

    def slopes(*given):
        return rf.func.grad(lambda *inside: rf.sum(attend(*inside) ** 2), argnums=(0, 1, 2, 3))(*given)

    with rf.Program() as program:
        inputs = [rf.data(name, x.shape) for name, x in feed.items()]
        given = [x if axis == 0 else x[:, 0] for x, axis in zip(inputs, axes, strict=True)]
        mapped = rf.func.vmap(rf.func.vmap(slopes, axes))(*given)
        single = slopes(*(x[2, 1] if axis == 0 else x[2] for x, axis in zip(given, axes, strict=True)))
    got = rf.Executor(DEVICE).run(program, feed, [*mapped, *single])
    assert_close([x[2, 1] for x in got[:4]], got[4:])


def test_second_derivatives_hold_in_a_loop():
    feed = {"x": np.random.default_rng(0).normal(size=(2, 9, 4))}
    with rf.Program() as program:
        x = rf.data("x", [2, None, 4], "float64")
        [h], _ = rf.scan(lambda c, _: ([c[0] + attend(c[0], x, c[0], is_causal=True)], []), [x], length=3)
        loss = rf.sum(rf.sin(h))
        [first] = rf.gradients(loss, [x])
        [second] = rf.gradients(rf.sum(first**2), [x])
    agrees_with_the_reference(program, feed, [loss, first, second], "float64")
    step = 1e-6 * np.random.default_rng(1).normal(size=(2, 9, 4))
    ahead, behind = (rf.Executor(DEVICE).run(program, {"x": feed["x"] + s}, first) for s in (step, -step))
    expected = 2 * np.sum(rf.Executor(DEVICE).run(program, feed, second) * step)
    np.testing.assert_allclose(np.sum(ahead**2) - np.sum(behind**2), expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["causal", "padded", "dropout", "last row", "values alone", "vmap"])
def test_memory_grows_linearly_with_the_length(form):
    with rf.Program() as program:
        q, k, v = rf.data("q", [4, None, 8]), rf.data("k", [2, None, 8]), rf.data("v", [2, None, 8])
        mask = k[0, :, 0] > 0 if form == "padded" else None
        if form == "vmap":
            y = rf.func.vmap(attend)(q[:2], k, v)
        else:
            y = attend(q, k, v, mask, 0.1 if form == "dropout" else 0, form == "causal", enable_gqa=True)
        loss = rf.sum((y[:, -1] if form == "last row" else y) ** 2)
        fetch = rf.gradients(loss, [v] if form == "values alone" else [q, k, v])

    def peak(length):
        feed = {name: np.ones((heads, length, 8), "float32") for name, heads in zip("qkv", (4, 2, 2), strict=True)}
        return rf.profile(program, feed, fetch, steps=1).peak_bytes

    assert peak(2048) < 2.1 * peak(1024)


def test_under_autocast_the_kernels_still_agree_with_the_bodies():
    with rf.Program() as program, rf.autocast("bfloat16"):
        x = rf.data("x", [2, 9, 4])
        y = attend(x, x, x)
        fetch = [y, *rf.gradients(rf.sum(y * y), [x])]
    agrees_with_the_reference(program, {"x": np.random.default_rng(0).normal(size=(2, 9, 4))}, fetch)
