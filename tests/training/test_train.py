"""`refluent train` on one rank: batches, losses, optimizers and reports."""

import contextlib
import os
import pty
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from jobs import TRAIN, assert_same_state, dense, records, state, train, write_classifier, write_data

CLASSES = "--loss cross_entropy:logits:labels"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classifier()
    return write_data()


def write_regression(rows=-1):
    with rf.Program() as program:
        x, y = rf.data("x", [rows, 4], "float64"), rf.data("y", [rows], "float64")
        error = x @ rf.parameter("w", [4], "float64") - y
        rf.sum(rf.abs(error), name="distance")
        rf.optim.SGD(lr=rf.data("lr", [], "float64")).minimize(rf.mean(error**2, name="loss"))
    program.save("model.pb")


def test_each_batch_is_a_step_and_the_short_one_counts(data):
    write_regression()
    test = write_data("test.npz", rows=7, seed=1)
    options = "--feed lr=0.1 --batch-size 5 --epochs 2 --no-shuffle --fetch distance --eval test.npz --log log.jsonl"
    done = train(f"{options} --checkpoint state")

    w, expected, step = np.zeros(4), [], 0
    for epoch in [1, 2]:
        errors = []

        def expect(event, error):
            metrics = {"loss": np.mean(np.square(error)), "distance": np.abs(error).sum()}
            expected.append(pytest.approx({"event": event, "epoch": epoch, "step": step, "rows": len(error)} | metrics))

        for first in range(0, 23, 5):
            x, y = data["x"][first : first + 5], data["y"][first : first + 5]
            error, step = x @ w - y, step + 1
            w = w - 0.1 * 2 * x.T @ error / len(x)
            errors.extend(error)
            expect("step", error)
        expect("epoch", errors)
        expect("eval", test["x"] @ w - test["y"])
    assert records() == expected
    assert_same_state(state("state"), {"w": w})
    lines = done.stdout.splitlines()
    assert re.fullmatch(r"epoch 2/2  loss \S+  distance \S+  eval loss \S+  eval distance \S+  \S+ rows/s", lines[-1])
    assert "\r" not in done.stdout and "\033" not in done.stdout and done.stderr == ""


@pytest.mark.parametrize("rows", [1, 17, 300])
def test_each_epoch_visits_each_row_once_in_an_order_that_the_seed_decides(rows):
    with rf.Program() as program:
        row = rf.sum(rf.data("x", [-1], "float64"), name="row")
        rf.optim.SGD().minimize(row * rf.parameter("w", [], "float64"))
    program.save("model.pb")
    np.savez("train.npz", x=np.arange(rows))

    def orders(seed):
        train(f"--batch-size 1 --epochs 2 --fetch row --log log.jsonl --seed {seed}")
        return np.reshape([record["row"] for record in records("step")], (2, rows)).tolist()

    first, again, other = orders(0), orders(0), orders(1)
    assert first == again
    assert all(sorted(order) == list(range(rows)) for order in first + other)
    assert rows == 1 or len({tuple(order) for order in [*first, *other, range(rows)]}) == 5


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        ("--optimizer sgd --lr 0.1 --momentum 0.9", lambda: rf.optim.SGD(lr=0.1, momentum=0.9)),
        ("", lambda: rf.optim.Adam()),
        ("--optimizer adamw --lr 0.05 --weight-decay 0.2", lambda: rf.optim.AdamW(lr=0.05, weight_decay=0.2)),
    ],
)
@pytest.mark.parametrize("output", ["logits", "probabilities"])
def test_an_attached_loss_and_optimizer_are_those_of_the_library(data, options, optimizer, output):
    train(f"--loss cross_entropy:{output}:labels {options} --epochs 3 --checkpoint state --log log.jsonl")
    with rf.Program.load("model.pb") as program:
        optimizer().minimize(rf.nn.cross_entropy(program.var("logits"), rf.data("labels", [-1], "int64")))
    scope, feed = rf.Scope(), {"x": data["x"], "labels": data["labels"]}
    logits = [rf.Executor().run(program, feed, "logits", scope) for _ in range(3)]
    assert_same_state(state("state"), {name: scope[name] for name in scope})
    accuracies = [np.mean(scores.argmax(axis=1) == data["labels"]) for scores in logits]
    assert [record["accuracy"] for record in records("epoch")] == pytest.approx(accuracies)


def test_labels_may_be_of_any_type_a_column_or_one_hot(data):
    train(f"{CLASSES} --checkpoint expected")
    labels = data["labels"]
    for index, given in enumerate([labels.astype("uint8"), labels[:, None], labels * 1.0, np.eye(3)[labels]]):
        np.savez("train.npz", x=data["x"], labels=given)
        train(f"{CLASSES} --checkpoint state{index}")
        assert_same_state(state(f"state{index}"), state("expected"))


def test_the_axis_of_classes_is_found_or_demanded_but_never_guessed(data):
    with rf.Program() as program:
        logits = rf.reshape(dense(rf.data("x", [-1, 4], "float64"), "steps", 9), (-1, 3, 3), name="logits")
        rf.permute_dims(rf.nn.softmax(logits), (0, 2, 1), name="probabilities")
    program.save("model.pb")
    labels = np.arange(69).reshape(23, 3) % 5 % 3
    with program:
        rf.optim.Adam().minimize(rf.nn.cross_entropy(logits.mT, rf.asarray(labels)))
    scope = rf.Scope()
    rf.Executor().run(program, {"x": data["x"]}, scope=scope)

    def assert_trains(given, options):
        np.savez("train.npz", x=data["x"], labels=given)
        Path("state").unlink(missing_ok=True)
        train(f"{options} --checkpoint state")
        assert_same_state(state("state"), {name: scope[name] for name in scope})

    assert_trains(labels, "--loss cross_entropy:probabilities:labels")
    for given in [labels, np.eye(3)[labels]]:
        assert_trains(given, f"{CLASSES} --class-axis -1")
        assert "Say which, with --class-axis" in train(CLASSES, status=1).stderr
    assert "after the rows" in train(f"{CLASSES} --class-axis 0", status=1).stderr


def test_a_column_of_outputs_meets_a_vector_of_targets_row_by_row():
    with rf.Program() as program:
        rf.identity(dense(rf.data("x", [-1, 4], "float64"), "line", 1), name="output:0")
    program.save("model.pb")
    train("--loss mse:output:0:y --optimizer sgd --lr 0.2 --epochs 200 --checkpoint state")
    np.testing.assert_allclose(state("state")["line.weight"][:, 0], [1, -2, 0.5, 0], atol=1e-6)


def test_only_trains_the_parameters_that_match_from_a_state():
    train(f"{CLASSES} --optimizer sgd --checkpoint before")
    train(f"{CLASSES} --optimizer sgd --state before --only head.* --checkpoint after")
    before, after = state("before"), state("after")
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {"head.weight", "head.bias"}


@pytest.mark.parametrize("parts", [1, 2])
def test_lazy_moves_only_the_rows_that_each_batch_uses(parts):
    with rf.Program() as program:
        rows = rf.nn.embedding(rf.data("ids", [-1], "int64"), rf.parameter("table", [50, 2], "float64", init=1.0))
        rf.mean(rows, name="loss")
    program.save("model.pb")
    np.savez("train.npz", ids=[3, 3, 4, 9])
    train(f"--loss loss --lazy --lr 0.5 --batch-size 2 --accumulate {parts} --no-shuffle --checkpoint state")
    expected = np.ones(50)
    expected[3] -= 0.5
    expected[[4, 9]] -= 0.5 * (0.1 / 0.19) / (0.001 / 0.001999) ** 0.5
    np.testing.assert_allclose(state("state")["table"][:, 0], expected, rtol=1e-6)
    assert "--lazy is only for" in train("--loss loss --lazy --optimizer sgd", status=1).stderr


def test_a_model_that_never_initialises_needs_its_weights():
    train(f"{CLASSES} --optimizer sgd --checkpoint weights")
    rf.Program.load("model.pb").clone(for_test=True).save("model.pb")
    assert "no weights for 'trunk.weight'" in train(CLASSES, status=1).stderr
    train(f"{CLASSES} --state weights --checkpoint state")
    assert state("state")["head.bias@Adam.step"] == 1


def test_evaluation_runs_the_test_clone_and_leaves_no_trace():
    with rf.Program() as program:
        x = rf.data("x", [-1, 4], "float64")
        rf.mean(rf.nn.dropout(x, 0.5) != 0, name="kept")
        rf.mean(dense(x + rf.random.normal(rf.shape(x), dtype="float64"), "line", 1) ** 2, name="loss")
    program.save("model.pb")
    train("--loss loss --epochs 2 --checkpoint plain")
    train("--loss loss --epochs 2 --checkpoint evaluated --eval train.npz")
    assert Path("plain").read_bytes() == Path("evaluated").read_bytes()
    train("--loss loss --fetch kept --eval train.npz --log log.jsonl")
    assert 0.2 < records("epoch")[0]["kept"] < 0.8 and records("eval")[0]["kept"] == 1


def test_data_as_people_save_it_trains_alike(data):
    x, labels = np.round(data["x"] * 20 + 100), data["labels"]
    np.savez("train.npz", x=x, labels=labels)
    options = f"{CLASSES} --batch-size 4 --checkpoint state"
    train(options)
    expected = Path("state").read_bytes()
    np.savez_compressed("packed.npz", x=x.astype("uint8"), labels=labels.astype(">i2"), notes=["not numbers"])
    np.save("fortran.npy", np.asfortranarray(x.astype(">f2")))
    np.save("labels.npy", labels.astype("uint64"))
    scope = rf.Scope()
    scope["x"] = x.astype("float32")
    scope.save("x.safetensors")
    for files in ["packed.npz", "x=fortran.npy --data labels=labels.npy", "x.safetensors --data labels=packed.npz"]:
        os.remove("state")
        train(options, data=f"--data {files}")
        assert Path("state").read_bytes() == expected


def test_a_npy_file_may_exceed_the_memory_that_the_job_has():
    limit, rows, columns = 2**27, 1024, 2**18
    with rf.Program() as program:
        rf.mean((rf.data("x", [-1, columns])[:, -1] - rf.parameter("w", [])) ** 2, name="loss")
    program.save("model.pb")
    # All but the last column is a hole in the file, which takes no room on the disk.
    np.lib.format.open_memmap("x.npy", "w+", "uint8", (rows, columns))[:, -1] = 7
    assert rows * columns > limit
    options = "--data x=x.npy --loss loss --optimizer sgd --lr 0.5 --batch-size 2 --checkpoint state"
    subprocess.run(
        [*TRAIN, *options.split()],
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    )
    os.remove("x.npy")
    assert state("state")["w"] == 7


def shown_on_a_terminal():
    ours, theirs = pty.openpty()
    job = subprocess.Popen([*TRAIN, "--data", "train.npz", *CLASSES.split(), "--batch-size", "10"], stdout=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # That is how a terminal says that its other end has closed.
        while text := os.read(ours, 4096):
            shown += text
    os.close(ours)
    assert job.wait() == 0
    return shown.decode()


def test_a_terminal_gets_a_bar():
    bar = next(line for line in shown_on_a_terminal().split("\r\033[K") if line)
    assert re.fullmatch(r"epoch 1/1 \[#+-+\]  43%  loss .* rows/s  \d+:\d\d left", bar) and len(bar) < 80


def test_the_terminal_that_open_mpi_makes_gets_plain_lines(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    assert shown_on_a_terminal().startswith("epoch 1/1  loss")


def test_a_metrics_name_stays_text_and_hides_no_field():
    with rf.Program() as program:
        loss = rf.mean(dense(rf.data("x", [-1, 4], "float64"), "line", 1), name='"中"{0}\\')
        rf.add(loss, 1, name="step")
    program.save("model.pb")
    train('--loss "中"{0}\\ --fetch step --log log.jsonl')
    [record] = records("step")
    assert (record["step"], record["step_"]) == (1, pytest.approx(record['"中"{0}\\'] + 1))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "has no optimizer"),
        ("--loss hinge:logits:labels", "cross_entropy:OUTPUT:LABELS"),
        ("--loss cross_entropy:logit:labels", "'logits'"),
        ("--loss cross_entropy:logits:label", "no array of rows named 'label'"),
        ("--loss cross_entropy:logits:y", "not a whole number"),
        ("--loss mse:logits:y", "must have the output's shape"),
        (f"{CLASSES} --only tail.*", "matches no trainable parameter"),
        (f"{CLASSES} --momentum 0.9", "only for --optimizer sgd"),
        (f"{CLASSES} --fetch logits", "single numbers"),
        (f"{CLASSES} --data x=[[1,2,3,4]]", "'labels' has 23 rows, but 'x' has 1"),
        (f"{CLASSES} --data x=table.csv", "CSV"),
        (f"{CLASSES} --eval labels=[1]", "'x' (f64[?,4]) is in neither --eval nor --feed"),
        (f"{CLASSES} --eval x=[[1,2]] --eval labels=[1]", "batches of its array"),
        (f"{CLASSES} --checkpoint train.npz", "also uses that file"),
        (f"{CLASSES} --log model.pb", "also uses that file"),
        (f"{CLASSES} --checkpoint missing/state", "no folder 'missing'"),
        (f"{CLASSES} --checkpoint table.csv", "not a checkpoint"),
    ],
)
def test_an_error_names_its_cause_and_changes_no_file(options, complaint):
    Path("table.csv").write_text("1,2,3,4\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert complaint in train(options, status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_options_that_the_program_would_ignore_are_refused():
    write_regression()
    assert "an optimizer of its own" in train("--feed lr=1 --lr 0.1", status=1).stderr
    assert "'lr' (f64[]) is in neither --data nor --feed" in train("", status=1).stderr


def test_an_input_of_fixed_rows_refuses_a_short_batch_before_the_first_step():
    write_regression(rows=5)
    assert "exactly 5 rows, but a batch gives it 3" in train("--feed lr=0.1 --batch-size 5", status=1).stderr


@pytest.mark.parametrize("options", ["--resume", "--batch-size 0", "--lr nan", "--lr 0,1", "--optimizer lion"])
def test_wrong_usage_exits_with_2(options):
    assert options.split()[0] in train(f"{CLASSES} {options}", status=2).stderr
