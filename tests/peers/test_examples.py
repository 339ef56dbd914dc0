"""Each example runs as its README says, is short, and learns."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def output_of(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout


def number(output, label):
    """The first number after `label`."""
    return float(re.search(rf"{label}:? (-?\d+(?:\.\d+)?(?:e-?\d+)?)", output)[1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    samples = tmp_path_factory.mktemp("samples")
    output_of(sys.executable, EXAMPLES / "sample_data.py", samples)

    def run_example(name):
        path = EXAMPLES / name
        assert len(path.read_text("utf-8").splitlines()) < 100
        if path.suffix == ".py":
            return output_of(sys.executable, path)
        return output_of(ROOT / "dev", "bazel", "run", f"//examples:{path.stem}", "--", samples)

    return run_example


def test_attention_rnn(run):
    output = run("attention_rnn.py")
    assert number(output, "w_memory@GRAD") > 0
    assert number(output, "held-out accuracy") > 0.9


def test_saliency(run):
    output = run("saliency.py")
    assert "token_vectors" in output
    assert number(output, "digit accuracy") > 0.85
    assert number(output, "parity accuracy") > 0.85


def test_super_resolution(run):
    output = run("super_resolution.cc")
    assert number(output, "held-out PSNR") > number(output, "bilinear PSNR") + 0.5


def test_gradient_penalty(run):
    output = run("gradient_penalty.py")
    assert number(output, "bias@GRAD") == 0
    assert number(output, "held-out penalty") < number(output, "step 0: penalty") / 10


def test_gan(run):
    output = run("gan.cc")
    assert number(output, "final gap") < 0.6 * number(output, "gap")


def test_sequence_to_sequence(run):
    assert number(run("sequence_to_sequence.py"), "held-out words right") > 0.8


def test_fit_ode(tmp_path):
    output = output_of(sys.executable, EXAMPLES / "fit_ode.py", tmp_path / "fit.svg")
    rates = re.findall(r"(\S+) ± (\S+), truly (\S+)", output)
    assert len(rates) == 4
    for found, error, true in (map(float, rate) for rate in rates):
        assert abs(found - true) < 3 * error < 0.3 * true
    assert "Predators" in (tmp_path / "fit.svg").read_text()


def test_force_field(tmp_path):
    assert number(output_of(sys.executable, EXAMPLES / "force_field.py", tmp_path), "held-out relative error") < 0.1
    [command] = re.findall(r"refluent run field\.pb.*", (EXAMPLES / "README.md").read_text())
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    known = np.load(tmp_path / "known.npy")
    assert np.linalg.norm(np.load(tmp_path / "forces.npz")["forces"] - known) < 0.1 * np.linalg.norm(known)


@pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").exists(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist(tmp_path):
    script = EXAMPLES / "fashion_mnist.py"
    output_of(sys.executable, script, tmp_path)
    [command] = re.findall(r"refluent train model\.pb.*?safetensors", (EXAMPLES / "README.md").read_text(), re.DOTALL)
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert number(done.stdout.splitlines()[-1], "eval accuracy") >= 0.89
