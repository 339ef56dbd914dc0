"""What --state takes, and what it and a program file say when they are not what they should be."""

import json
import pickle
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import refluent as rf


@pytest.fixture(autouse=True)
def program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rf.Program() as program:
        program.outputs = [rf.sum(rf.parameter("w", [2]) * 1.5 + rf.parameter("b", [2]), name="y")]
    program.save("model.pb")


def run(*options, status=0):
    done = subprocess.run(["refluent", "run", "model.pb", *options], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def save(path, **arrays):
    scope = rf.Scope()
    for name, array in arrays.items():
        scope[name] = np.asarray(array)
    scope.save(path)


def flip(path, value):
    content = bytearray(Path(path).read_bytes())
    content[content.rindex(np.float32(value).tobytes()) + 2] ^= 0x20
    Path(path).write_bytes(content)


def test_a_state_may_be_of_another_type_an_archive_or_in_shards():
    save("wide", w=[1.0, 1.0], b=[1, 2])
    np.savez("archive.npz", w=np.ones(2, "float16"), b=[1, 2])
    save("first", w=[1.0, 1.0])
    save("second", b=[1.0, 2.0])
    Path("index.json").write_text(json.dumps({"weight_map": {"w": "first", "b": "second"}}))
    for file in ["wide", "archive.npz", "index.json"]:
        done = run("--state", file)
        assert (done.stdout, done.stderr) == ("y = 6\n", "")
    for file, target in [("index.json", "first"), ("archive.npz", "archive.npz")]:
        assert "also uses that file" in run("--state", file, "--save-state", target, status=1).stderr


def test_an_array_that_nothing_reads_is_named_and_may_be_of_any_type():
    types = {"w": "F32", "b": "F32", "spare": "C64"}
    header = {
        name: {"dtype": dtype, "shape": [2 if dtype == "F32" else 1], "data_offsets": [8 * i, 8 * i + 8]}
        for i, (name, dtype) in enumerate(types.items())
    }
    text = json.dumps(header).encode()
    Path("state").write_bytes(struct.pack("<Q", len(text)) + text + np.ones(6, "float32").tobytes())
    done = run("--state", "state")
    assert done.stdout == "y = 5\n" and "holds 'spare', which the program has no parameter for" in done.stderr


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda: save("state", w=[1.0]), "'w' in the shape [1], but that parameter has [2]"),
        (lambda: save("state", w=[1e300, 1]), "float32 cannot hold"),
        (lambda: (save("state", w=np.float32([1.5, 1])), flip("state", 1.5)), "checksum does not match"),
        (lambda: Path("state").write_bytes(pickle.dumps({})), "pickle"),
        (lambda: Path("state").write_text('{"weight_map": {"w": "../w"}}'), "index's own folder"),
        (lambda: (save("b", b=[1, 2]), Path("state").write_text('{"weight_map": {"w": "b"}}')), "lacks 'w'"),
    ],
)
def test_a_state_that_cannot_be_right_is_refused(write, complaint):
    write()
    assert complaint in run("--state", "state", status=1).stderr


def test_a_program_that_has_changed_loads_with_a_warning_until_it_is_saved_again():
    flip("model.pb", 1.5)
    assert "warning: model.pb: its checksum does not match" in run().stderr
    with pytest.warns(UserWarning, match="checksum"):
        rf.Program.load("model.pb").save("model.pb")
    assert run().stderr == ""


def test_an_extension_in_capitals_means_the_same():
    run("--fetch", "w", "--out", "w.NPY")
    assert np.load("w.NPY").tolist() == [0, 0]
