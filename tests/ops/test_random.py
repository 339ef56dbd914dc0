"""The distributions of the random ops."""

import math

import numpy as np
import pytest
import refluent as rf
from programs import evaluate

COUNT = 20000


def distance(samples, cumulative):
    """Kolmogorov and Smirnov's statistic, scaled so that a right distribution exceeds 2 once in 1,500 seeds."""
    return np.abs(cumulative(np.sort(samples)) - (np.arange(COUNT) + 0.5) / COUNT).max() * math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_have_their_distributions(dtype):
    uniform, normal = evaluate(lambda: [rf.random.uniform(COUNT, -1, 3, dtype), rf.random.normal(COUNT, 5, 2, dtype)])
    assert uniform.dtype == normal.dtype == dtype
    assert distance(uniform, lambda x: (x + 1) / 4) < 2
    assert distance(normal, np.vectorize(lambda x: (1 + math.erf((x - 5) / 2 / math.sqrt(2))) / 2)) < 2


def test_rounding_never_gives_the_upper_bound():
    assert evaluate(lambda: rf.random.uniform(100, 2.0**24, 2.0**24 + 2)).max() == 2**24


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_cover_their_range_evenly(dtype):
    draws = evaluate(lambda: rf.random.integers(COUNT, -2, 3, dtype))
    values, counts = np.unique(draws, return_counts=True)
    assert draws.dtype == dtype
    assert values.tolist() == [-2, -1, 0, 1, 2]
    assert np.abs(counts - COUNT / 5).max() < 4 * math.sqrt(COUNT * 0.2 * 0.8)


def test_draws_differ_by_op_run_and_seed_but_not_by_device():
    def two_runs(seed, device):
        with rf.Program(seed=seed) as program:
            fetch = [rf.random.uniform(4), rf.random.uniform(4)]
        executor = rf.Executor(device)
        return [tuple(draw) for _ in range(2) for draw in executor.run(program, fetch=fetch)]

    assert len(set(two_runs(1, "cpu") + two_runs(2, "cpu"))) == 8
    assert two_runs(1, "cpu") == two_runs(1, "reference")


def test_a_mean_and_a_deviation_get_gradients():
    def build(mean, std):
        draw = rf.random.normal(rf.shape(mean), mean, std)
        return draw, *rf.gradients(draw, [mean, std])

    draw, d_mean, d_std = evaluate(build, [1.0, 2.0], [3.0, 4.0], known=False)
    np.testing.assert_allclose([d_mean, d_std], [[1, 1], (draw - [1, 2]) / [3, 4]])
