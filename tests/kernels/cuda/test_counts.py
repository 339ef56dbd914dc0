"""Bounds on the launches, waits, copies and compilations of the benchmark's workloads, at their full sizes."""

import numpy as np
import pytest
import refluent as rf
from device import assert_agree, emulator_count, on_emulator
from gpu_counts import kernels_for_new_lengths, steady_counts

pytestmark = on_emulator


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("long_scan", {"launches": 100}),
        ("ode_while", {"waits": 5}),
        ("ensemble", {"launches": 10}),
        ("encoder_train", {"launches": 200, "copies": 2}),
    ],
)
def test_a_steady_step(name: str, most: dict[str, int]) -> None:
    counts = steady_counts(name)
    assert counts["launches"] > 0
    assert all(counts[figure] <= bound for figure, bound in most.items()), counts


def test_a_large_ensemble_takes_as_few_launches() -> None:
    assert 0 < steady_counts("ensemble", 100_000, 50)["launches"] <= 10


@pytest.mark.parametrize(("name", "lengths"), [("encoder_train", [37, 96, 200]), ("long_scan", [333, 5000])])
def test_a_new_length_of_a_workload_compiles_nothing(name: str, lengths: list[int]) -> None:
    assert kernels_for_new_lengths(name, *lengths) == 0


def test_one_set_of_kernels_is_right_for_every_length() -> None:
    """The lengths lie on both sides of where rows take a block, sums and searches are split, and loads get wide."""
    with rf.Program() as program:
        x = rf.data("x", [4, -1], "float64")
        order = rf.argsort(x[0, :200])
        fetch = [rf.mean(x), rf.max(x, axis=1), rf.sum(x * x, axis=0), rf.argmax(x, axis=1), rf.nn.softmax(x, axis=-1)]
        fetch += [rf.flip(x, axis=0) * 3, x[1][order]]
    device, reference = rf.Executor("cuda"), rf.Executor("reference")
    loaded = []
    for length in 301, 1500, 16384, 16387:
        feed = {"x": np.random.default_rng(length).standard_normal((4, length))}
        for got, want in zip(device.run(program, feed, fetch), reference.run(program, feed, fetch), strict=True):
            assert_agree(got, want, f"length {length}")
        loaded.append(emulator_count("kernels loaded"))
    assert loaded[-1] == loaded[0]
