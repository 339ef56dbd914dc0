"""Properties that every program has. REFLUENT_SEEDS=0:10000 tries more of them."""

import os

import numpy as np
import pytest
import refluent as rf
from random_programs import KINDS, random_program

SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:120").split(":")))
FETCH = ["target", *(f"slope.{i}" for i in range(len(KINDS)))]
PASSES = [
    "share_counters",
    "symbolic_sizes",
    "simplify",
    "merge_loops",
    "split_products",
    "keep_residuals",
    "merge_accumulations",
    "sink_outputs",
    "hoist_inputs",
    "sum_in_loops",
    "narrow_slices",
    "sparse_updates",
    "chunk_logits",
    "repeat_elementwise",
    "fuse",
    "update_in_place",
    "native",
]


def run(program, feed, **options):
    return rf.Executor(**options).run(program, feed=feed, fetch=FETCH, scope=rf.Scope())


def assert_close(got, want):
    for name, a, b in zip(FETCH, got, want, strict=True):
        assert a.shape == b.shape, name
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program(seed, tmp_path):
    program, feed = random_program(seed)
    planned = run(program, feed)
    assert_close(planned, run(program, feed, device="reference"))
    assert_close(run(program, feed, disabled_passes=[PASSES[seed % len(PASSES)]]), planned)

    path = tmp_path / ("program.pb" if seed % 8 else "program.pbtxt")
    program.save(path)
    loaded = rf.Program.load(path)
    path.unlink()
    assert str(loaded) == str(program)
    assert [a.tobytes() for a in run(loaded, feed)] == [a.tobytes() for a in planned]

    rf.check_gradients(loaded, "target", KINDS, feed, order=3)


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_a_random_program_trains_alike_with_any_one_pass_off(seed):
    program, feed = random_program(seed, trains=True)

    def third_step(**options):
        executor = rf.Executor(**options)
        return [executor.run(program, feed, FETCH) for _ in range(3)][-1]

    want = third_step(device="reference")
    for disabled in [[], *([name] for name in PASSES)]:
        assert_close(third_step(disabled_passes=disabled), want)


def test_every_pass_is_switched_off_in_turn():
    with pytest.raises(rf.Error, match="no pass 'unknown'") as error:
        rf.Executor(disabled_passes=["unknown"])
    assert str(error.value).split("'")[3::2] == PASSES


def test_a_chaotic_program_has_the_slope_that_very_small_steps_show():
    """Its slope is 1e7, so the checker's steps are too long for it."""
    program, feed = random_program(8995)
    with program:
        total = rf.sum(program.var("target"))
        (slope,) = rf.gradients(total, [program.var("rows")])
    direction, step = np.random.default_rng(0).normal(size=feed["rows"].shape), 1e-10

    def moved(distance, fetch):
        return rf.Executor().run(program, feed | {"rows": feed["rows"] + distance * direction}, fetch)

    difference = (moved(step, total) - moved(-step, total)) / (2 * step)
    assert np.sum(moved(0, slope) * direction) == pytest.approx(difference, rel=1e-5)
