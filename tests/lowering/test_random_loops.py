"""Machine code against the reference. REFLUENT_SEEDS=0:10000 tries more loops, and REFLUENT_MAX_ISA=avx2 other code."""

import os

import numpy as np
import pytest
import refluent as rf
from random_loops import random_loop

SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:250").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_loop_gives_exactly_what_the_reference_does(seed):
    program, feed, fetch = random_loop(seed)
    want = rf.Executor("reference").run(program, feed, fetch)
    for disabled in [], [["native"], ["simplify"], ["hoist_inputs"]][seed % 3]:
        for got, expected in zip(rf.Executor(disabled_passes=disabled).run(program, feed, fetch), want, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True, err_msg=f"without {disabled}")
