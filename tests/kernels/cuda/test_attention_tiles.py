"""Attention's kernels, against the reference interpreter, which stores the scores."""

from typing import Any

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, Inputs, assert_agree, compare

RNG = np.random.default_rng(0)


def with_gradients(declare: Inputs, shapes: list[tuple[int, ...]], dtype: str, **options: Any) -> list[rf.Variable]:
    query, key, value = (declare(RNG.standard_normal(shape).astype(dtype)) for shape in shapes)
    result = rf.nn.scaled_dot_product_attention(query, key, value, **options)
    return [result, *rf.gradients(rf.sin(result), [query, key, value])]


def masks(queries: int, keys: int, dtype: str) -> dict[str, np.ndarray]:
    scattered = RNG.random((2, 1, queries, keys)) < 0.7
    scattered[0, 0, 1] = False
    return {
        "scattered": scattered,
        "padding": (np.arange(keys) < np.array([keys, 3])[:, None])[:, None, None],
        "late keys": np.arange(keys) >= keys - 2,
        "terms": np.where(scattered[0], RNG.standard_normal((queries, keys)), -np.inf).astype(dtype),
    }


@pytest.mark.parametrize(("dtype", "queries", "keys"), [("float32", 67, 70), ("float64", 70, 35), ("float64", 5, 70)])
@pytest.mark.parametrize("kind", ["plain", "causal", "scattered", "padding", "late keys", "terms"])
def test_tiles_masks_and_grouped_heads(dtype: str, queries: int, keys: int, kind: str) -> None:
    with rf.Program() as program:
        declare = Inputs()
        mask = masks(queries, keys, dtype).get(kind)
        options = {"is_causal": kind == "causal"} if mask is None else {"attn_mask": declare(mask)}
        shapes = [(2, 2, queries, 5), (2, 1, keys, 5), (2, 1, keys, 3)]
        results = with_gradients(declare, shapes, dtype, enable_gqa=True, **options)
    compare(program, declare.feed, list(zip(["result", "queries", "keys", "values"], results)))


@pytest.mark.parametrize(("width", "value_width"), [(130, 17), (17, 130)])
def test_heads_that_are_wider_than_a_block_holds(width: int, value_width: int) -> None:
    with rf.Program() as program:
        declare = Inputs()
        results = with_gradients(declare, [(3, width), (4, width), (4, value_width)], "float64")
    compare(program, declare.feed, list(zip(["result", "queries", "keys", "values"], results)))


@pytest.mark.parametrize("is_causal", [False, True])
def test_dropout_drops_the_weights_that_the_cpu_does(is_causal: bool) -> None:
    with rf.Program(seed=3) as program:
        declare = Inputs()
        shapes = [(2, 35, 4), (2, 40, 4), (2, 40, 4)]
        results = with_gradients(declare, shapes, "float64", dropout_p=0.4, is_causal=is_causal)
    device, cpu = rf.Executor(DEVICE), rf.Executor("cpu")
    for _ in range(2):
        for got, want in zip(device.run(program, declare.feed, results), cpu.run(program, declare.feed, results)):
            assert_agree(got, want)


def test_the_scores_are_never_stored() -> None:
    length = 200
    with rf.Program() as program:
        declare = Inputs()
        results = with_gradients(declare, [(length, 2)] * 3, "float32", is_causal=True)
    profile = rf.profile(program, declare.feed, results, steps=1, device=DEVICE)
    assert "fused_attention_backward" in str(profile)
    assert profile.peak_bytes < length * length


def test_huge_scores_and_a_nan_stay_in_their_rows() -> None:
    query, key, value = RNG.standard_normal((3, 40, 4))
    query[3] *= 1e6
    query[5, 0] = np.nan
    attend = lambda device: rf.jit(rf.nn.scaled_dot_product_attention, device=device)(query, key, value)  # noqa: E731
    got = attend(DEVICE)
    assert np.isnan(got).any(axis=1).nonzero()[0].tolist() == [5]
    assert_agree(got, attend("reference"))
