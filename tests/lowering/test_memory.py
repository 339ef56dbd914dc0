"""What a training step keeps from its forward pass."""

import numpy as np
import pytest
import refluent as rf

ROWS, WIDTH, LAYERS = 1 << 13, 8, 24
ACTIVATIONS = {
    "gelu": rf.nn.gelu,
    "silu": rf.nn.silu,
    "written out": lambda x: 0.5 * x * (1 + rf.tanh(0.8 * (x + 0.04 * x * x * x))),
    "after batch norm": lambda x: rf.nn.silu(rf.nn.batch_norm(x, None, None, training=True)),
}


def deep_network(activation):
    with rf.Program() as program:
        h = x = rf.data("x", [None, WIDTH])
        weights = [rf.parameter(f"w{i}", [WIDTH, WIDTH]) for i in range(LAYERS)]
        for w in weights:
            h = activation(h @ w + 1)
        slopes = rf.gradients(rf.mean(h * h), [x, *weights])
        [second] = rf.gradients(rf.sum(slopes[0] ** 2), [weights[0]])
    return program, {"x": np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32")}, slopes, second


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_layer_keeps_its_input_and_its_activations_argument_alone(name):
    program, feed, slopes, _ = deep_network(ACTIVATIONS[name])
    arrays = rf.profile(program, feed, slopes, steps=1).peak_bytes / feed["x"].nbytes
    assert arrays < 2.5 * LAYERS


@pytest.mark.parametrize("name", ["gelu", "written out"])
def test_what_is_computed_again_is_the_same(name):
    program, feed, slopes, second = deep_network(ACTIVATIONS[name])
    repeated, stored = (
        rf.Executor(disabled_passes=passes).run(program, feed, [*slopes, second], rf.Scope())
        for passes in ([], ["repeat_elementwise"])
    )
    for ours, theirs in zip(repeated, stored, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 * np.max(np.abs(theirs)))
