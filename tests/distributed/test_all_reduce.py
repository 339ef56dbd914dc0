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


def test_data_parallel_refuses_what_it_cannot_combine():
    with rf.Program() as program:
        x, w = rf.data("x", [-1]), rf.parameter("w", [], init=1.0)
        with pytest.raises(rf.Error, match="Add its optimizer first"):
            rf.data_parallel(program, [x])
        rf.optim.SGD(lr=1).minimize(rf.max(x * w))
    with pytest.raises(rf.Error, match="'w' is not an input"):
        rf.data_parallel(program, [w])
    with pytest.raises(rf.Error, match="does not show whether"):
        rf.data_parallel(program, [x])
    assert rf.Executor().run(rf.data_parallel(program, [x], "sum"), {x: [1, 3]}, w) == -2


@needs_mpi
@pytest.mark.parametrize("ranks", [2, 3])
def test_on_several_ranks(ranks):
    assert launch(ranks, sys.executable, Path(__file__).parents[1] / "support/on_ranks.py").stdout.endswith(
        f"on {ranks} ranks\n"
    )


@needs_mpi
def test_the_manuals_samples_print_what_the_page_shows_on_every_rank():
    page = (Path(__file__).resolve().parents[2] / "docs/distributed.md").read_text()
    first, second = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)\n```", page, re.DOTALL)
    printed = launch(3, sys.executable, "-c", first[0] + second[0]).stdout
    assert printed.count(first[1]) == printed.count(second[1]) == 3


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


SUM = """
import sys, time, numpy as np, refluent as rf
with rf.Program() as program:
    y = rf.all_reduce(rf.data("x", [-1]))
add_up = lambda count: rf.Executor().run(program, {"x": np.ones(count)}, y)
"""


@needs_mpi
@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("add_up(2 + rf.process_index())", "one adds up 2 elements of float32, while another adds up 3"),
        ("rf.process_index() or add_up(2)", "one has ended, while another adds up 2"),
    ],
)
def test_ranks_that_are_out_of_step_are_told_so(code, complaint):
    assert complaint in launch(2, sys.executable, "-c", SUM + code, status=1).stderr


@needs_mpi
def test_ranks_that_wait_long_say_for_whom(monkeypatch, tmp_path):
    monkeypatch.setenv("REFLUENT_PATIENCE", "0.2")
    # Rank 0 stays away until the others have named it.
    code = f"""
add_up(1)
while rf.process_index() == 0 and "rank 1 has waited" not in open("{tmp_path}/1").read().partition("again")[2]:
    time.sleep(0.01)
print("again", file=sys.stderr, flush=True)
assert add_up(1) == 2
"""
    launch(2, "sh", "-c", f'exec "$0" -c "$1" 2>{tmp_path}/$PMI_RANK', sys.executable, SUM + code)
    assert "rank 1 has waited 0.2 s for rank 0" in (tmp_path / "1").read_text().partition("again")[2]


@needs_mpi
def test_ranks_join_through_a_port():
    assert launch(2, "-pmi-port", *JOIN).stdout.count("2") == 2


@pytest.mark.parametrize("variable", ["PMIX_RANK", "PALS_RANKID"])
def test_a_launcher_that_gives_no_size_is_recognised(variable):
    message = join_with(REFLUENT_MPI_PLUGIN="/nowhere.so", **{variable: "3"}).stderr
    assert "started at least 4 processes" in message and f"unset {variable}" in message


@needs_mpi
def test_a_rank_that_mpi_takes_to_be_alone_is_refused():
    assert "MPI sees 1" in join_with(**LOCAL, PALS_RANKID="0", PALS_LOCAL_SIZE="2").stderr


@needs_mpi
def test_ctrl_c_stops_a_wait_for_another_rank():
    code = """
import signal
add_up(1)
if rf.process_index() == 1:
    time.sleep(1000)
signal.signal(signal.SIGALRM, lambda *_: sys.exit("interrupted"))
signal.setitimer(signal.ITIMER_REAL, 0.2)
add_up(1)
"""
    assert "interrupted" in launch(2, sys.executable, "-c", SUM + code, status=1).stderr
