"""What `refluent train` has for fine-tuning: schedules, accumulation, limits, the best checkpoint and padding."""

from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from jobs import assert_same_state, dense, records, state, train, write_classifier, write_data, write_restless_model
from ranks import needs_mpi

CLASSES = "--loss cross_entropy:logits:labels"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classifier()
    return write_data()


def write_slope():
    """The gradient of "w" is always 3, and that of "v" 4."""
    with rf.Program() as program:
        w, v = (rf.parameter(name, [], "float64") for name in "wv")
        rf.mean(0 * rf.data("y", [-1], "float64") + 3 * w + 4 * v, name="loss")
    program.save("model.pb")


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ("--warmup 2", [0, 0.5, 1, 1, 1, 1]),
        ("--warmup 2 --schedule linear", [0, 0.5, 1, 0.75, 0.5, 0.25]),
        ("--schedule cosine --max-steps 3", [1, 0.75, 0.25]),
    ],
)
def test_the_rate_follows_its_schedule(options, factors):
    write_slope()
    train(f"--loss loss --optimizer sgd --lr 2 --batch-size 8 --epochs 2 {options} --checkpoint state --log log.jsonl")
    assert [record["lr_factor"] for record in records("step")] == pytest.approx(factors)
    assert state("state")["w"] == pytest.approx(-2 * 3 * sum(factors))


def test_gradients_are_clipped_together():
    write_slope()
    train("--loss loss --optimizer sgd --lr 1 --clip-norm 0.5 --checkpoint state")
    assert_same_state(state("state"), {"w": -0.3, "v": -0.4})


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ("--drop-last --epochs 2", [10] * 4),
        ("--max-steps 5", [10, 10, 3, 10, 10]),
        ("--max-steps 9 --epochs 1", [10, 10, 3]),
    ],
)
def test_which_batches_a_job_takes(options, rows):
    train(f"{CLASSES} --batch-size 10 {options} --checkpoint state --log log.jsonl")
    assert [record["rows"] for record in records("step")] == rows
    assert sum(record["rows"] for record in records("epoch")) == sum(rows)


def test_a_job_that_met_its_limit_on_steps_goes_on_under_a_higher_one():
    write_restless_model()
    job = "--batch-size 4 --accumulate 2 --eval train.npz --resume"
    for steps in [2, 2, 6, 8]:
        train(f"{job} --max-steps {steps} --checkpoint state --log log.jsonl")
        assert records()[-1]["event"] == "eval" and records()[-1]["step"] == steps
    train(f"{job} --max-steps 8 --checkpoint unbroken --log unbroken.jsonl")
    assert Path("state").read_bytes() == Path("unbroken").read_bytes()
    assert records() == records(path="unbroken.jsonl")


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=needs_mpi)])
def test_accumulation_gives_the_step_of_the_whole_batch(data, ranks):
    # The first part has no label that counts.
    np.savez("train.npz", x=data["x"], labels=np.where(np.arange(23) < 6, -100, data["labels"]))
    job = f"{CLASSES} --batch-size 11 --no-shuffle --epochs 2 --clip-norm 0.1 --eval train.npz --log log.jsonl"
    train(f"{job} --checkpoint whole")
    expected = [pytest.approx(record, rel=1e-10) for record in records()]
    train(f"{job} --accumulate 3 --checkpoint parts", ranks)
    assert_same_state(state("parts"), state("whole"))
    assert records() == expected


def test_accumulation_serves_a_programs_own_optimizer_and_its_gradients_norm():
    with rf.Program() as program:
        errors = dense(rf.data("x", [-1, 4], "float64"), "line", 1)[:, 0] - rf.data("y", [-1], "float64")
        pairs = rf.optim.Adam().minimize(rf.sum(errors**2))
        rf.nn.global_norm([gradient for _, gradient in pairs], name="norm")
    program.save("model.pb")
    train("--batch-size 9 --fetch norm --checkpoint whole --log log.jsonl")
    expected = [pytest.approx(record, rel=1e-10) for record in records()]
    train("--batch-size 9 --fetch norm --accumulate 2 --checkpoint parts --log log.jsonl")
    assert_same_state(state("parts"), state("whole"))
    assert records() == expected


def test_parts_draw_different_masks():
    with rf.Program() as program:
        rows = rf.data("y", [-1], "float64")[:, None] * rf.parameter("w", [200], "float64")
        rf.sum(rf.nn.dropout(rows, 0.5), name="loss")
    program.save("model.pb")
    np.savez("train.npz", y=np.ones(3))
    train("--loss loss --optimizer sgd --lr 0.5 --accumulate 3 --checkpoint state")
    assert np.unique(state("state")["w"]).tolist() == [-3, -2, -1, 0]


def test_accumulation_refuses_a_gradient_that_follows_an_update():
    with rf.Program() as program:
        y, w = rf.data("y", [-1], "float64"), rf.parameter("w", [], "float64")
        for _ in range(2):
            rf.optim.SGD().minimize(rf.mean((y - w) ** 2))
    program.save("model.pb")
    assert "follows an update" in train("--accumulate 2", status=1).stderr


def test_the_best_checkpoint_outlives_a_resumption_and_gives_the_weights():
    with rf.Program() as program:
        rf.mean((rf.data("y", [-1], "float64") - rf.parameter("w", [], "float64")) ** 2, name="loss")
    program.save("model.pb")
    # "w" goes through 4, 6, 7 and 7.5.
    np.savez("train.npz", y=[8.0])
    np.savez("test.npz", y=[5.9])
    job = "--loss loss --optimizer sgd --lr 0.25 --eval test.npz --keep-best best --checkpoint state --resume"
    for epochs in [3, 4]:
        train(f"{job} --epochs {epochs} --save-weights weights")
    assert [state(name)["w"] for name in ["state", "best", "weights"]] == [7.5, 6, 6]
    Path("state").unlink()
    train(f"{job} --epochs 4 --best-by max:loss")
    assert state("best")["w"] == 4
    # A figure by another criterion, or of a file that is not there, is no bar to the later epochs.
    assert "--best-by max:loss" in train(f"{job} --epochs 5").stderr
    assert state("best")["w"] == 7.75
    assert "'other' is missing" in train(f"{job.replace('best best', 'best other')} --epochs 6").stderr
    assert state("other")["w"] == 7.875


def test_the_weights_alone_have_no_other_state():
    write_restless_model()
    train("--checkpoint state --save-weights weights")
    assert_same_state(state("weights"), {name: value for name, value in state("state").items() if "@" not in name})


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=needs_mpi)])
def test_each_batch_is_padded_to_its_longest_row(ranks):
    with rf.Program() as program:
        tokens = rf.data("tokens", [-1, -1], "int64")
        rf.mean(rf.sum(rf.astype(tokens, "float64"), axis=1) * rf.parameter("w", [], "float64", init=1.0), name="loss")
    program.save("model.pb")
    np.savez("train.npz", tokens=np.arange(1, 8, dtype="uint8"), lengths=[1, 3, 0, 2, 1])
    train("--loss loss --lr 0 --pad tokens=100 --batch-size 2 --no-shuffle --log log.jsonl", ranks)
    assert [record["loss"] for record in records("step")] == [(201 + 9) / 2, (200 + 11) / 2, 7]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--drop-last", "leaves no batch"),
        ("--eval train.npz --keep-best best --best-by recall", "reports 'loss' and 'accuracy'"),
        ("--pad x", "name and a number"),
        ("--pad x=0", "'x.lengths' or 'lengths'"),
        ("--pad x=0 --data lengths=[20,4]", "add up to 23"),
        ("--pad labels=0.5 --data lengths=[23]", "cannot be padded with 0.5"),
        ("--save-weights train.npz", "also uses that file"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused(options, complaint):
    assert complaint in train(f"{CLASSES} {options}", status=1).stderr
