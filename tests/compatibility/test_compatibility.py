"""Files of every released format open, whole, and give what they gave when they were written."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import refluent as rf

pytestmark = pytest.mark.parametrize("version", ["version_1", "version_2"])
FILES = Path(__file__).parents[1] / "compatibility"


def scope_in(path):
    scope = rf.Scope()
    scope.load(path)
    return scope


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("file", ["program.pb", "program.pbtxt"])
def test_a_program_and_its_checkpoint_give_the_same_outputs(version, file, device):
    program, scope = rf.Program.load(FILES / version / file), scope_in(FILES / version / "checkpoint.safetensors")
    outputs = rf.Executor(device).run(program, dict(np.load(FILES / version / "data.npz")), program.outputs, scope)
    for got, expected in zip(outputs, np.load(FILES / version / "outputs.npz").values(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_training_resumes_from_the_checkpoint(version, tmp_path):
    shutil.copytree(FILES / version, tmp_path, dirs_exist_ok=True)
    command = "refluent train program.pb --data data.npz --batch-size 2 --fetch loss --epochs 2 --resume --checkpoint"
    subprocess.run([*command.split(), "checkpoint.safetensors"], cwd=tmp_path, check=True)
    got, expected = scope_in(tmp_path / "checkpoint.safetensors"), scope_in(tmp_path / "resumed.safetensors")
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_every_attribute_keeps_its_meaning(version, device):
    program = rf.Program.load(FILES / version / "attributes.pb")
    feed = dict(np.load(FILES / version / "attributes_data.npz"))
    outputs = rf.Executor(device).run(program, feed, program.outputs, rf.Scope())
    for got, expected in zip(outputs, np.load(FILES / version / "attributes_outputs.npz").values(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12, strict=True)


def test_every_name_argument_and_flag_is_still_there(version):
    listing = subprocess.run([sys.executable, FILES / "interface.py"], capture_output=True, text=True, check=True)
    released = (FILES / version / "interface.txt").read_text().splitlines()
    assert set(released) - set(listing.stdout.splitlines()) == set()
