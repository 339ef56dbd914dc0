"""What the tests of `refluent train` share. Files are in the current folder."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import refluent as rf
from ranks import launch, mpirun

TRAIN = ["refluent", "train", "model.pb", "--threads", "1"]


def write_data(name="train.npz", rows=23, seed=0):
    """Three classes, and a number "y", that both follow from the four columns of "x"."""
    x = np.random.default_rng(seed).normal(size=(rows, 4))
    arrays = {"x": x, "y": x @ [1.0, -2.0, 0.5, 0.0] + 1, "labels": x[:, :3].argmax(axis=1)}
    np.savez(name, **arrays)
    return arrays


def dense(x, name, width):
    weight = rf.parameter(f"{name}.weight", [x.shape[-1], width], "float64")
    return x @ weight + rf.parameter(f"{name}.bias", [width], "float64")


def write_classifier():
    """A model with no loss and no optimizer."""
    with rf.Program() as program:
        hidden = rf.tanh(dense(rf.data("x", [-1, 4], "float64"), "trunk", 8))
        rf.nn.softmax(rf.identity(dense(hidden, "head", 3), name="logits"), name="probabilities")
    program.save("model.pb")
    return program


def write_restless_model():
    """A program with every kind of state: weights, moments, running statistics, a schedule and random draws."""
    with rf.Program() as program:
        x, labels = rf.data("x", [-1, 4], "float64"), rf.data("labels", [-1], "int64")
        statistics = [rf.parameter(name, [64], "float64", init=1.0) for name in ["mean", "variance"]]
        hidden = rf.nn.dropout(rf.nn.relu(rf.nn.batch_norm(dense(x, "trunk", 64), *statistics, training=True)), 0.3)
        step = rf.parameter("step", [], "int64", init=0, trainable=False)
        rate = 0.01 * rf.minimum(rf.assign(step, step + 1) / 20, 1.0)
        rf.optim.Adam(lr=rate).minimize(rf.nn.cross_entropy(dense(hidden, "head", 3), labels, name="loss"))
    program.save("model.pb")


def train(options, ranks=None, status=0, data="--data train.npz"):
    return launch(ranks, *TRAIN, *data.split(), *options.split(), status=status)


def start(options, ranks=None, **popen):
    command = [*(mpirun(ranks) if ranks else []), *TRAIN, "--data", "train.npz", *options.split()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


def state(path):
    scope = rf.Scope()
    scope.load(path)
    return {name: scope[name] for name in scope}


def assert_same_state(found, expected):
    """To rounding, in float64."""
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-10, atol=1e-12, equal_nan=False, err_msg=name)


def records(event=None, path="log.jsonl"):
    """The whole lines of a log, without what depends on the clock."""
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    found = [{key: value for key, value in json.loads(line).items() if key != "seconds"} for line in lines]
    return [record for record in found if event in (None, record["event"])]


def wait_for_step(job, step):
    """Returns once the running job has logged that step."""
    deadline = time.monotonic() + 120
    while len(records("step")) < step:
        assert job.poll() is None, job.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)
