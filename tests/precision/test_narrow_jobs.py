"""Narrow parameters on the command line."""

import numpy as np
import pytest
import refluent as rf
from jobs import state, train, write_data
from ranks import launch, needs_mpi

JOB = "--loss loss --optimizer sgd --lr 0.01 --momentum 0.5 --no-shuffle"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rf.Program() as program:
        w = rf.parameter("w", [4], "bfloat16", init=1.0)
        guess = rf.matmul(rf.data("x", [None, 4], "bfloat16"), w, name="guess")
        rf.mean((guess - rf.data("y", [None])) ** 2, name="loss")
    program.save("model.pb")
    return write_data(rows=24)


def test_a_checkpoint_keeps_them_narrow_and_resumes_bit_for_bit():
    train(f"{JOB} --batch-size 8 --epochs 2 --checkpoint whole")
    train(f"{JOB} --batch-size 8 --checkpoint parts")
    train(f"{JOB} --batch-size 8 --epochs 2 --checkpoint parts --resume")
    whole, parts = state("whole"), state("parts")
    assert whole["w"].dtype == rf.bfloat16 and whole["w"][1] < 1
    assert {name: value.tobytes() for name, value in parts.items()} == {k: v.tobytes() for k, v in whole.items()}


@pytest.mark.parametrize(
    ("options", "ranks"), [("--batch-size 8 --accumulate 2", None), pytest.param("--batch-size 8", 2, marks=needs_mpi)]
)
def test_a_batch_in_parts_takes_the_same_step(options, ranks):
    train(f"{JOB} --batch-size 8 --checkpoint whole")
    train(f"{JOB} {options} --checkpoint parts", ranks)
    got, want = (state(name)["w@SGD.float32"] - 1 for name in ("parts", "whole"))
    np.testing.assert_allclose(got, want, atol=2**-7 * np.abs(want).max())


def test_a_result_is_written_as_float32_where_the_format_has_no_bfloat16(data):
    launch(None, *["refluent", "run", "model.pb", "--feed", "train.npz", "--fetch", "guess", "--out", "guess.npy"])
    want = data["x"].astype(rf.bfloat16).astype("float32").sum(1).astype(rf.bfloat16)
    np.testing.assert_array_equal(np.load("guess.npy"), want.astype("float32"), strict=True)
