"""Trained models from public repositories: they run, and they can be differentiated."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import refluent as rf
from support import run

MODELS = Path(os.environ.get("REFLUENT_MODELS", ""))
pytestmark = pytest.mark.skipif("REFLUENT_MODELS" not in os.environ, reason="REFLUENT_MODELS names no folder of models")


def close(got, want):
    assert got.shape == want.shape
    assert np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want)


@pytest.mark.parametrize(
    "path",
    [
        "onnx/mnist8/mnist.onnx",
        "paddle/ppocr_cls/twin.onnx",
        "paddle/fit_a_line",
        "paddle/ppocr_cls/inference.pdmodel",
        "paddle/ppocrv3_det",
    ],
)
def test_output_and_input_gradient(path):
    path, scope = MODELS / path, rf.Scope()
    program = (rf.load_onnx if path.suffix == ".onnx" else rf.load_paddle)(path, scope)
    want = np.load((path if path.is_dir() else path.parent) / "reference.npz")
    (x,), (y,) = program.inputs, program.outputs
    feed = {x.name: want["x"]}
    close(run(program, [y], scope, **feed)[0], want["y"])
    if "dx" in want:
        with program:
            fetch = rf.gradients(y, [x], target_gradients=rf.asarray(want["dy"]))
        close(run(program, fetch, scope, **feed)[0], want["dx"])


@pytest.mark.parametrize(("rate", "samples"), [(16000, 576), (8000, 288)])
def test_onnx_gradient_through_25_ifs_and_an_lstm(rate, samples):
    path, scope, rng = MODELS / "onnx/silero_vad/silero_vad.onnx", rf.Scope(), np.random.default_rng(3)
    audio, state, direction, weights = (
        rng.normal(0, scale, shape).astype("float32")
        for scale, shape in [(0.1, (2, samples)), (0.3, (2, 2, 128)), (0.1, (2, samples)), (1, (2, 2, 128))]
    )
    feed = {"input": audio, "state": state, "sr": np.array(rate)}
    program = rf.load_onnx(path, scope)
    with program:
        fetch = rf.gradients(program.var("stateN"), [program.var("input")], target_gradients=rf.asarray(weights))
    new_state, slope = run(program, ["stateN", *fetch], scope, **feed)

    session = onnxruntime.InferenceSession(path)
    up, middle, down = (
        session.run(["stateN"], feed | {"input": audio + step * direction})[0] for step in (1e-3, 0, -1e-3)
    )
    close(new_state, middle)
    assert np.sum(slope * direction) == pytest.approx(np.sum((up - down) * weights) / 2e-3, rel=0.04)
