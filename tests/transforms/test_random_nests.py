"""For random nests of control flow, vmap equals a loop, and forward mode equals reverse.

REFLUENT_SEEDS=0:10000 tries more of them.
"""

import os

import numpy as np
import pytest
import refluent as rf
from random_programs import KINDS, WIDTH, random_function
from transform_checks import check_batching, check_forward_mode

SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:40").split(":")))


def sample(seed, *members):
    rng = np.random.default_rng(seed)
    shapes = {"scalar": (), "vector": (WIDTH,), "rows": (int(rng.choice([0, 1, 2, 4])), WIDTH)}
    return [rng.uniform(-1, 1, (*members, *shapes.get(kind, (WIDTH, WIDTH)))) for kind in KINDS]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("even", [True, False], ids=["even", "ragged"])
def test_vmap_equals_a_loop(seed, even):
    axes = [0 if (seed % 15 + 1) >> place & 1 else None for place in range(len(KINDS))]
    function = random_function(seed, draws=False, even=even)
    check_batching(function, sample(seed, 3), axes, known=even or seed % 2 == 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_forward_mode_equals_reverse(seed):
    check_forward_mode(random_function(seed), sample(seed), known=seed % 2 == 0)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_a_batch_draws_what_a_loop_would_and_is_saved(seed, tmp_path):
    function, values = random_function(seed, even=True), sample(seed, 3)

    def looped(*batches):
        return rf.func.scan(lambda _, member: (None, function(*member)), None, batches)[1]

    rf.jit(rf.vmap(function)).program(*values).save(tmp_path / "batch.pb")
    loaded = rf.Program.load(tmp_path / "batch.pb")
    got = rf.Executor().run(loaded, dict(zip(loaded.inputs, values)), loaded.outputs)
    for a, b in zip(got, rf.jit(looped)(*values), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)
