"""However `refluent train` stops, its checkpoint is whole, and --resume ends as an unbroken job does."""

import os
import random
import re
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from jobs import (
    TRAIN,
    dense,
    records,
    start,
    state,
    train,
    wait_for_step,
    write_classifier,
    write_data,
    write_restless_model,
)

JOB = "--batch-size 5 --eval train.npz --checkpoint state --log log.jsonl"
ENDLESS = "--epochs 1000000"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_restless_model()
    return write_data(rows=103)


def assert_ends_as_an_unbroken_job():
    """Resumes, and goes on to the end of the epoch after the one that the job was in."""
    epochs = f"--epochs {records()[-1]['epoch'] + 1}"
    assert "resuming after step" in train(f"{JOB} {epochs} --resume").stdout
    train(f"--batch-size 5 --eval train.npz --checkpoint unbroken --log unbroken.jsonl {epochs}")
    assert Path("state").read_bytes() == Path("unbroken").read_bytes()
    assert records() == records(path="unbroken.jsonl")


@pytest.mark.parametrize("every", [1, 8])
def test_resuming_after_kills_at_random_moments_is_exact(every):
    moments = random.Random(every)
    for _ in range(12):
        job = start(f"{JOB} {ENDLESS} --resume --checkpoint-every {every}")
        # Some kills fall while the job starts, and the rest in a step, an evaluation or the writing of a checkpoint.
        if moments.random() < 0.75:
            wait_for_step(job, len(records("step")) + moments.randint(every + 1, 20))
        time.sleep(moments.uniform(0, 0.02))
        job.kill()
        job.communicate()
        assert job.returncode == -signal.SIGKILL
    assert_ends_as_an_unbroken_job()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_that_it_came_in(stop):
    job = start(f"{JOB} {ENDLESS}")
    wait_for_step(job, 3)
    job.send_signal(stop)
    output, _ = job.communicate()
    steps = len(records("step"))
    assert job.returncode == 128 + stop
    assert f"stopped after step {steps}; add --resume" in output and state("state")["step"] == steps

    before = Path("state").read_bytes()
    assert "Add --resume" in train(JOB, status=1).stderr
    assert Path("state").read_bytes() == before
    assert_ends_as_an_unbroken_job()


def test_a_finished_job_resumes_only_for_more_epochs():
    assert "resuming" not in train(f"{JOB} --resume").stdout
    before = Path("state").read_bytes(), Path("log.jsonl").read_bytes()
    assert "epoch 1 already" in train(f"{JOB} --resume").stdout
    assert (Path("state").read_bytes(), Path("log.jsonl").read_bytes()) == before
    assert_ends_as_an_unbroken_job()


def test_a_limit_on_file_sizes_leaves_the_old_checkpoint_whole():
    train(JOB)
    before, files = Path("state").read_bytes(), set(os.listdir())
    limit = (len(before) // 2,) * 2
    job = start(
        "--checkpoint state --resume --epochs 2", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    _, errors = job.communicate()
    assert job.returncode == 1 and "File too large" in errors and "'state' holds the state after step 21" in errors
    assert Path("state").read_bytes() == before and set(os.listdir()) == files


def test_a_process_that_dies_while_it_writes_leaves_no_part_of_a_file():
    try:
        os.close(os.open(".", os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no files without names")
    code = """
import resource, signal, numpy, refluent
scope = refluent.Scope()
scope["w"] = numpy.zeros(1000)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
scope.save("state")
"""
    files = set(os.listdir())
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGXFSZ
    assert set(os.listdir()) == files


def test_a_full_disk_leaves_the_old_checkpoint_whole():
    train(JOB)
    os.mkdir("disk")
    # A mount that only this shell sees, with room for one checkpoint and half of another.
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = f"mount -t tmpfs -o size={os.path.getsize('state') * 3 // 2} tmpfs disk"
    if subprocess.run([*shell, mount], capture_output=True).returncode != 0:
        pytest.skip("this user may not mount a file system")
    job = f"{shlex.join(TRAIN)} --data train.npz --checkpoint disk/state --resume --epochs 2"
    script = f"{mount} && cp state disk && ! {job} && cp disk/state after && ls -A disk > listing"
    done = subprocess.run([*shell, script], capture_output=True, text=True)
    assert done.returncode == 0 and "No space left on device" in done.stderr
    assert Path("after").read_bytes() == Path("state").read_bytes()
    assert Path("listing").read_text() == "state\n"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(-1.0, r"NaN.*log at test_checkpoints"), (0.0, "infinity comes from log at"), (np.nan, "NaN.*feed 'x'")],
)
def test_a_loss_that_is_not_finite_keeps_the_last_good_state_and_says_where_it_arose(bad, cause):
    with rf.Program() as program:
        loss = rf.sum(rf.log(rf.data("x", [-1], "float64")) * rf.parameter("w", [], "float64", init=1.0))
        rf.optim.SGD(lr=1).minimize(loss)
    program.save("model.pb")
    np.savez("train.npz", x=[2.0, 3.0, bad, 5.0])
    errors = train("--batch-size 1 --no-shuffle --checkpoint state", status=1).stderr
    assert "step 3, in epoch 1" in errors and "'state' holds the state after step 2" in errors
    assert re.search(cause, errors), errors
    assert state("state")["w"] == pytest.approx(1 - np.log(6))


def test_a_bad_row_stops_the_job_where_mended_data_can_go_on(data):
    np.savez("bad.npz", x=data["x"], labels=np.where(np.arange(103) == 50, 3, data["labels"]))
    assert "holds the state after step" in train(JOB, data="--data bad.npz", status=1).stderr
    assert "--seed 0, but this job has 103 rows with --seed 1" in train(f"{JOB} --resume --seed 1", status=1).stderr
    assert_ends_as_an_unbroken_job()


def test_a_file_that_is_not_this_jobs_checkpoint_is_refused_and_kept():
    train(JOB)
    whole = Path("state").read_bytes()
    scope = rf.Scope()
    scope.load("state")
    scope.save("state")
    for content, complaint in [
        (Path("state").read_bytes(), "give it as --state"),
        (b"", "empty"),
        (whole[:-1], "cut off"),
        (whole.replace(b'"train.steps":"21"', b'"train.steps":"-1"'), "'train.steps' is not a count"),
        (whole.replace(b'"train.steps":"21"', b'"train.steps":"20"'), "checksum does not match"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "checksum does not match"),
    ]:
        Path("state").write_bytes(content)
        assert complaint in train(f"{JOB} --resume --epochs 2", status=1).stderr
        assert Path("state").read_bytes() == content


def test_the_checkpoint_of_another_job_is_refused_or_named(data):
    write_classifier()
    job = "--loss cross_entropy:logits:labels --checkpoint state --resume"
    train(f"{job} --optimizer sgd")
    assert "another program or optimizer" in train(f"{job} --epochs 2", status=1).stderr
    assert train(f"{job} --epochs 2 --optimizer sgd").stderr == ""
    assert "had no --lr, but it resumes with --lr 0.5" in train(f"{job} --epochs 3 --optimizer sgd --lr 0.5").stderr
    write_data(rows=103, seed=1)
    assert "resumes with --data of checksum" in train(f"{job} --epochs 4 --optimizer sgd --lr 0.5").stderr
    with rf.Program() as program:
        rf.identity(dense(rf.data("x", [-1, 4], "float64"), "head", 3), name="logits")
    program.save("model.pb")
    assert "'head.weight' is f64[8,3] and not f64[4,3]" in train(f"{job} --optimizer sgd", status=1).stderr


@pytest.mark.parametrize(("x", "name"), [(1e30, "moment"), (3e38, "statistic")])
def test_state_that_overflows_stops_the_step_that_made_it(x, name):
    with rf.Program() as program:
        rows, w = rf.data("x", [-1]), rf.parameter("w", [])
        least, total = (
            rf.parameter(name, [], init=start, trainable=False) for name, start in [("least", rf.inf), ("total", 0)]
        )
        rf.assign(least, rf.where(rf.sum(rows) < 0, 0.0, least))
        rf.assign(total, total + 2 * rf.sum(rows))
        rf.optim.Adam().minimize(rf.sum(rows * w) if name == "moment" else w)
    program.save("model.pb")
    np.savez("train.npz", x=[1, 2, x, 4])
    errors = train("--batch-size 1 --no-shuffle --checkpoint state", status=1).stderr
    assert "step 3, in epoch 1" in errors and "the first infinity comes from" in errors
    assert state("state")["total"] == 6


def test_a_second_job_may_not_write_the_files_of_one_that_runs():
    job = start(f"{JOB} {ENDLESS}")
    try:
        wait_for_step(job, 1)
        for options in ["--checkpoint state --resume", "--log log.jsonl"]:
            assert "another job is writing it" in train(options, status=1).stderr
    finally:
        job.kill()
        job.communicate()


def test_no_other_file_replaces_a_checkpoint():
    job = start(f"{JOB} {ENDLESS}")
    wait_for_step(job, 1)
    job.terminate()
    job.communicate()
    before = Path("state").read_bytes()
    run = ["refluent", "run", "model.pb", "--feed", "train.npz", "--fetch", "loss"]
    for command in [[*TRAIN, "--data", "train.npz", option] for option in ["--log", "--save-weights"]] + [
        [*run, option] for option in ["--out", "--save-state"]
    ]:
        done = subprocess.run([*command, "state"], capture_output=True, text=True)
        assert done.returncode == 1 and "holds the checkpoint" in done.stderr
    assert Path("state").read_bytes() == before
    Path("notes").write_text("mine")
    assert "not a log" in train("--log notes", status=1).stderr and Path("notes").read_text() == "mine"


def test_a_last_row_that_batch_norm_could_not_take_joins_the_batch_before():
    train("--batch-size 51 --log log.jsonl")
    assert [record["rows"] for record in records("step")] == [51, 52]
