"""Profiles. Only their counts and their form are tested, never their times."""

import json
import re
import subprocess

import numpy as np
import pytest
import refluent as rf

FEED = {"x": np.ones((5, 64, 64), np.float32)}


def training_program():
    with rf.Program() as program:
        w = rf.parameter("w", [64, 64])

        def step(h, x):
            return [rf.tanh(h[0] @ w + x[0], name="h")], []

        [last], _ = rf.scan(step, [rf.ones((64, 64))], [rf.data("x", [5, 64, 64])])
        rf.optim.SGD(lr=0.1).minimize(rf.sum(last, name="loss"))
    return program


def test_it_covers_the_loop_the_gradient_and_the_update_but_changes_no_state():
    scope = rf.Scope()
    scope["w"] = np.eye(64, dtype=np.float32)
    profile = rf.profile(training_program(), FEED, "loss", scope, steps=3)
    _, by_op, by_source = str(profile).split("\n\n")
    for table in by_op, by_source:
        assert sum(map(float, re.findall(r"([\d.]+)%", table))) == pytest.approx(100, abs=1)
    assert "matmul" in by_op
    assert re.search(r" 5  matmul at test_profile\.py:\d+", by_source)
    assert "the gradient of matmul at" in by_source and "minimize at" in by_source
    assert 2 * FEED["x"].nbytes < profile.peak_bytes < 10 * FEED["x"].nbytes
    assert np.array_equal(scope["w"], np.eye(64))


def test_the_trace_has_an_event_for_each_call_and_keeps_names_as_text(tmp_path):
    name = 'a "b\\ é.py'
    with rf.Program() as program:
        y = eval(compile("rf.tanh(rf.data('x', [3]))", name, "eval"))
    rf.profile(program, {"x": [1, 2, 3]}, y, steps=4).save_trace(tmp_path / "trace.json")
    events = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [(event["name"], event["args"]["source"][-9:]) for event in events] == [("tanh", f"{name}:1"[-9:])] * 4
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in zip(events, events[1:]))


def test_what_cannot_be_timed_is_refused():
    with pytest.raises(rf.Error, match="'h', lies inside a loop"):
        rf.profile(training_program(), FEED, "h")
    with pytest.raises(rf.Error, match="at least one step"):
        rf.profile(training_program(), FEED, steps=0)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    training_program().save("train.pb")
    np.savez("feed.npz", **FEED)

    def profile(*arguments):
        command = ["refluent", "profile", "train.pb", "--feed", "feed.npz", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    assert re.search(r"peak memory +[\d.]+ kB", profile("--out", "trace.json", "--steps", "2").stdout)
    assert "matmul" in {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    for name in ("train.pb", "feed.npz"):
        assert "also uses that file" in profile("--out", name).stderr
    assert "cannot be profiled" in profile("--device", "reference").stderr
