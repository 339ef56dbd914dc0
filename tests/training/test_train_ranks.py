"""`refluent train` under mpirun."""

import os
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from jobs import (
    TRAIN,
    assert_same_state,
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
from manual import blocks
from ranks import LOCAL, launch, needs_mpi

pytestmark = needs_mpi

# Of 23 rows, the batches split unevenly, and the last leaves every rank but one with none.
JOB = "--batch-size 11 --eval train.npz --log log.jsonl"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_data()


def write_model(build):
    """`build` takes the inputs "x", "y" and "labels", and returns the loss, unless it has minimised one itself."""
    with rf.Program() as program:
        loss = build(rf.data("x", [-1, 4], "float64"), rf.data("y", [-1], "float64"), rf.data("labels", [-1], "int64"))
        if loss is not None:
            rf.optim.SGD(lr=0.02, momentum=0.9, clip_norm=3.0).minimize(loss)
    program.save("model.pb")


def errors(x, y):
    return dense(rf.tanh(dense(x, "trunk", 5)), "head", 1)[:, 0] - y


def mean(x, y, labels):
    return rf.mean(errors(x, y) ** 2)


def total(x, y, labels):
    return rf.sum(errors(x, y) ** 2)


def mean_with_a_penalty(x, y, labels):
    return mean(x, y, labels) + 0.1 * rf.sum(rf.parameter("trunk.weight", [4, 5], "float64") ** 2)


def weighted_classes(x, y, labels):
    return rf.nn.cross_entropy(dense(x, "head", 3), labels, rf.asarray(np.array([1.0, 5.0, 0.2])))


def gradient_penalty(x, y, labels):
    [slope] = rf.gradients(errors(x, y), [x])
    return rf.mean((rf.sum(slope**2, axis=1) - 1) ** 2)


def recurrent(x, y, labels):
    def step(carries, slices):
        return [rf.tanh(dense(carries[0], "cell", 4) + slices[0][:, None])], []

    [last], _ = rf.scan(step, [rf.zeros_like(x)], [x.T])
    return mean(last, y, labels)


def steps_in_a_loop(x, y, labels):
    def step(carries, slices):
        rf.optim.SGD(lr=0.02).minimize(mean(x, y, labels))
        return [], []

    rf.scan(step, [], [], length=2)


def assert_ranks_match_one(options, counts=(2, 3)):
    alone = train(f"{JOB} --epochs 2 {options} --checkpoint alone")
    expected = [pytest.approx(record, rel=1e-10) for record in records()]
    for ranks in counts:
        together = train(f"{JOB} --epochs 2 {options} --checkpoint on{ranks}", ranks)
        assert_same_state(state(f"on{ranks}"), state("alone"))
        assert records() == expected
        assert together.stdout.count("eval loss") == alone.stdout.count("eval loss")


@pytest.mark.parametrize("loss", [mean, total])
def test_two_and_three_ranks_match_one(loss):
    write_model(loss)
    assert_ranks_match_one("")


@pytest.mark.parametrize("loss", [mean_with_a_penalty, weighted_classes, gradient_penalty, recurrent])
def test_other_means_are_recognised(loss):
    write_model(loss)
    assert_ranks_match_one("", [2])


def test_an_optimizer_inside_a_loop_needs_to_be_told_the_reduction():
    write_model(steps_in_a_loop)
    assert "--reduction mean" in train(JOB, 2, status=1).stderr
    assert_ranks_match_one("--reduction mean", [2])


def test_an_attached_loss_counts_only_the_labels_that_are_not_ignored(data):
    write_classifier()
    # In the first batch, rank 0 has no label that counts.
    np.savez("train.npz", x=data["x"], labels=np.where(np.arange(23) < 6, -100, data["labels"]))
    assert_ranks_match_one("--loss cross_entropy:probabilities:labels --no-shuffle", [2])


def test_gradients_that_fill_several_buckets():
    def wide(x, y, labels):
        tables = [rf.parameter(name, [3, 500_000], "float64") for name in "ab"]
        return mean(x, y + sum(rf.nn.embedding(labels, table[:, -1:])[:, 0] for table in tables), labels)

    write_model(wide)
    assert_ranks_match_one("", [2])


def test_a_reduction_that_the_program_does_not_show_is_demanded():
    write_model(lambda x, y, labels: rf.sum(rf.sort(errors(x, y) ** 2)))
    assert train(JOB, 2, status=1).stderr.count("does not show whether") == 1
    assert_ranks_match_one("--reduction sum", [2])


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y, labels: rf.sqrt(mean(x, y, labels)),
        lambda x, y, labels: rf.max(errors(x, y)),
        lambda x, y, labels: mean(x, y, labels) + total(x, y, labels),
        lambda x, y, labels: mean(x - rf.mean(x, axis=0), y, labels),
        lambda x, y, labels: rf.mean(rf.tanh(dense(x, "embed", 2) @ dense(x, "embed", 2).T)),
        lambda x, y, labels: mean(x, rf.astype(rf.argsort(y), "float64"), labels),
        lambda x, y, labels: mean(x.at[np.array([0])].set(0.0), y, labels),
        lambda x, y, labels: mean(x.at[np.array([0])].add(1.0), y, labels),
    ],
    ids=["root", "maximum", "mean and sum", "centred", "pairs", "places", "one row set", "one row added to"],
)
def test_a_loss_that_is_neither_is_not_guessed_at(loss):
    write_model(loss)
    assert "does not show whether" in train(JOB, 2, status=1).stderr


def test_a_reduction_that_contradicts_the_program_is_refused():
    write_model(mean)
    assert "contradicts the program" in train(f"{JOB} --reduction sum", 2, status=1).stderr


def test_a_program_may_combine_its_own_gradients():
    def by_hand(x, y, labels):
        pairs = rf.append_backward(total(x, y, labels))
        rf.optim.SGD(lr=0.01).apply_gradients([(w, rf.all_reduce(gradient)) for w, gradient in pairs])

    write_model(by_hand)
    assert_ranks_match_one("", [2])


def test_an_update_that_would_differ_between_ranks_is_refused():
    def drifting(x, y, labels):
        pairs = rf.append_backward(mean(x, y, labels))
        rf.optim.SGD(lr=rf.mean(y**2)).apply_gradients(pairs)

    write_model(drifting)
    assert "ranks would drift apart" in train(JOB, 2, status=1).stderr


def test_ranks_draw_different_masks():
    write_model(lambda x, y, labels: rf.sum(rf.nn.dropout(y[:, None] * rf.parameter("w", [200], "float64"), 0.5)))
    np.savez("train.npz", y=[1.0, 1.0])
    train("--checkpoint state", 2)
    # An element was kept by neither rank, by one, or by both. Equal masks would leave out the second case.
    assert len(np.unique(state("state")["w"])) == 3


def test_batch_norm_is_per_rank_and_its_statistics_are_averaged(data):
    def normalised(x, y, labels):
        statistics = [rf.parameter(name, [4], "float64") for name in ["mean", "variance"]]
        return mean(rf.nn.batch_norm(x, *statistics, training=True, momentum=1.0), y, labels)

    write_model(normalised)
    train("--no-shuffle --checkpoint state", 2)
    variances = [len(part) * part.var(axis=0, ddof=1) for part in np.split(data["x"], [11])]
    np.testing.assert_allclose(state("state")["variance"], sum(variances) / 23)
    np.testing.assert_allclose(state("state")["mean"], data["x"].mean(axis=0))


def test_so_it_is_without_running_statistics():
    write_model(lambda x, y, labels: mean(rf.nn.batch_norm(x, None, None, training=True), y, labels))
    assert "warning" not in train("--checkpoint state", 2).stderr


def ranks_of(job):
    """The processes under a launcher that are ranks."""
    found, pending = [], [job.pid]
    while pending:
        process = Path("/proc", str(pending.pop()))
        pending += [child for task in process.glob("task/*/children") for child in task.read_text().split()]
        if (process / "comm").read_text() == "refluent\n":
            found.append(int(process.name))
    return found


def test_a_rank_that_dies_ends_the_job_and_other_ranks_resume_it():
    write_model(mean)
    job = start(f"{JOB} --epochs 1000000 --checkpoint state --checkpoint-every 2", 2)
    wait_for_step(job, 5)
    os.kill(max(ranks_of(job)), signal.SIGKILL)
    job.communicate(timeout=120)
    assert job.returncode != 0
    epochs = f"--epochs {records()[-1]['epoch'] + 1}"
    assert "resuming" in train(f"{JOB} {epochs} --checkpoint state --resume", 3).stdout
    train(f"{JOB} {epochs} --checkpoint alone")
    assert_same_state(state("state"), state("alone"))


def test_a_signal_to_one_rank_stops_all_and_resuming_is_exact():
    write_restless_model()
    write_data(rows=46)
    job = start(f"{JOB} --epochs 1000000 --checkpoint state", 2)
    wait_for_step(job, 2)
    os.kill(max(ranks_of(job)), signal.SIGTERM)
    assert "add --resume" in job.communicate(timeout=120)[0]
    epochs = f"--epochs {records()[-1]['epoch'] + 1}"
    train(f"{JOB} {epochs} --checkpoint state --resume", 2)
    train(f"{JOB} {epochs} --checkpoint unbroken", 2)
    assert Path("state").read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.parametrize(
    ("bad", "cause"), [(-1.0, "NaN.*log at"), (0.0, "on rank 1, the first infinity comes from log")]
)
def test_a_loss_that_is_not_finite_on_one_rank_is_reported_once(bad, cause):
    write_model(lambda x, y, labels: rf.sum(rf.log(y) * rf.parameter("w", [], "float64", init=1.0)))
    np.savez("train.npz", y=[2.0, 3.0, 5.0, bad])
    message = train("--batch-size 2 --no-shuffle --checkpoint state", 2, status=1).stderr
    assert len(re.findall(cause, message)) == 1, message
    assert state("state")["w"] == pytest.approx(1 - 0.02 * np.log(6))


def test_ranks_with_different_data_are_refused():
    write_model(mean)
    write_data("other.npz", rows=22)
    command = [*TRAIN, "--data", "train.npz", ":", "-n", "1", *TRAIN, "--data", "other.npz"]
    assert "on rank 1, the job has 22 rows" in launch(1, *command, status=1).stderr


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ("model.pb --data changed.npz", "--data of checksum"),
        ("changed.pb --data train.npz", "a program of checksum"),
        ("model.pb --data train.npz --state weights", "a --state of checksum"),
        ("model.pb --data train.npz --no-shuffle", "--no-shuffle, but on rank 0 it has --seed 0"),
        ("model.pb --data train.npz --resume", "--resume, but on rank 0 it has no --resume"),
    ],
)
def test_ranks_that_differ_in_anything_else_are_refused(data, other, complaint):
    write_model(total)
    os.rename("model.pb", "changed.pb")
    write_model(mean)
    train("--save-weights weights")
    np.savez("changed.npz", **data | {"y": np.append(data["y"][:-1], 0)})
    first, second = (f"refluent train {job} --checkpoint state".split() for job in ["model.pb --data train.npz", other])
    assert f"on rank 1, the job has {complaint}" in launch(1, *first, ":", "-n", "1", *second, status=1).stderr
    assert not Path("state").exists()


def test_a_bad_row_on_one_rank_leaves_the_checkpoint_of_the_step_before(data):
    write_model(weighted_classes)
    train("--batch-size 6 --no-shuffle --max-steps 2 --checkpoint expected")
    np.savez("train.npz", x=data["x"], labels=np.where(np.arange(23) == 17, 9, data["labels"]))
    message = train("--batch-size 6 --no-shuffle --checkpoint state", 2, status=1).stderr
    assert message.count("error: on rank 1, step 3") == 1 and "holds the state after step 2" in message
    assert_same_state(state("state"), state("expected"))


def test_ranks_in_two_network_namespaces_match_one():
    shell = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-e", "-c"]
    probe = "mount -t tmpfs tmpfs /run; ip netns add probe; ip netns exec probe ip link add type veth"
    if subprocess.run([*shell, probe], capture_output=True).returncode != 0:
        pytest.skip("this user may not make network namespaces")
    write_model(mean)
    (script,) = (block for block in blocks("docs/distributed.md", "sh") if "veth" in block)
    path = f"{os.environ['REFLUENT_MPI']}/bin:{os.environ['PATH']}"
    subprocess.run([*shell, script], env=os.environ | {"PATH": path}, check=True, timeout=120)
    train("--epochs 2 --checkpoint alone")
    assert_same_state(state("state.safetensors"), state("alone"))


def test_the_wrong_launcher_trains_nothing():
    write_model(mean)
    command = [*TRAIN, "--data", "train.npz", "--checkpoint", "state"]
    open_mpi = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "job", "PMIX_RANK": "0"}
    done = subprocess.run(command, env=os.environ | LOCAL | open_mpi, capture_output=True, text=True)
    assert done.returncode == 1 and "MPI sees 1" in done.stderr and not Path("state").exists()
