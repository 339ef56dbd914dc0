"""`all_reduce` in users' own programs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from ranks import LOCAL, launch, needs_mpi

JOIN = [sys.executable, "-c", "import refluent; print(refluent.process_count())"]


def test_one_process_is_one_rank():
    with rf.Program() as program:
        x = rf.data("x", [2])
        y = rf.all_reduce(x * x)
        fetch = [y, rf.gradients(y, x)[0]]
        with pytest.raises(rf.Error, match="all_reduce.*bool"):
            rf.all_reduce(x > 0)
    np.testing.assert_array_equal(rf.Executor().run(program, {x: [1, 3]}, fetch, rf.Scope()), [[1, 9], [2, 6]])
    assert (rf.process_index(), rf.process_count()) == (0, 1)


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_on_several_ranks(ranks):
    assert launch(ranks, sys.executable, Path(__file__).parents[1] / "support/on_ranks.py").stdout.endswith(
        f"on {ranks} ranks\n"
    )


@needs_mpi
def test_the_manuals_sample_prints_what_the_page_shows_on_every_rank():
    page = (Path(__file__).resolve().parents[2] / "docs/distributed.md").read_text()
    [(code, output)] = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)\n```", page, re.DOTALL)
    assert launch(3, sys.executable, "-c", code).stdout.count(output) == 3


@needs_mpi
def test_an_exception_on_one_rank_ends_the_others():
    code = """
import refluent as rf
with rf.Program() as program:
    y = rf.all_reduce(rf.ones(()))
assert rf.process_index() == 0, "only this rank fails"
rf.Executor().run(program, {}, y, rf.Scope())
"""
    assert "only this rank fails" in launch(2, sys.executable, "-c", code, status=1).stderr


def join_with(**variables):
    return subprocess.run(JOIN, env=os.environ | variables, capture_output=True, text=True)


@needs_mpi
@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launcher_of_another_mpi_is_refused(variable):
    message = join_with(**LOCAL, **{variable: "4"}).stderr
    assert "started 4 processes, but MPI sees 1" in message and f"unset {variable}" in message


def test_a_missing_plugin_matters_only_to_several_ranks():
    assert "cannot be loaded: /nowhere.so" in join_with(REFLUENT_MPI_PLUGIN="/nowhere.so", PMI_SIZE="2").stderr
    # A batch script has SLURM_NTASKS, though nothing has been launched.
    assert join_with(REFLUENT_MPI_PLUGIN="/nowhere.so", PMI_SIZE="1").stdout == "1\n"
    assert join_with(REFLUENT_MPI_PLUGIN="/nowhere.so", SLURM_NTASKS="4").stdout == "1\n"
