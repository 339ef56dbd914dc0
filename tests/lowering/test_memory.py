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


CLASSES = 1 << 12


def language_head(form):
    with rf.Program() as program:
        x, labels = rf.data("x", [3, None, 4]), rf.data("labels", [3, None], "int64")
        w, b = rf.parameter("w", [CLASSES, 4]), rf.parameter("b", [CLASSES])
        logits = rf.nn.linear(x, w, None if form == "plain" else b)
        if form == "capped":
            logits = 3 * rf.tanh(logits / 3)
        losses = rf.nn.cross_entropy(
            rf.reshape(logits, (-1, CLASSES)),
            rf.reshape(labels, (-1,)),
            ignore_index=7,
            label_smoothing=0.1 if form == "smoothed" else 0,
            reduction="none" if form == "squared rows" else "mean",
        )
        loss = rf.exp(rf.mean(losses)) if form == "perplexity" else rf.mean(losses * losses) if losses.ndim else losses
        fetch = [loss, *rf.gradients(loss, [x, w] if form == "plain" else [x, w, b])]
    return program, fetch


def tokens(length):
    rng = np.random.default_rng(length)
    return {"x": rng.normal(size=(3, length, 4)).astype("float32"), "labels": rng.integers(0, 40, (3, length))}


@pytest.mark.parametrize("form", ["plain", "biased", "capped", "smoothed", "squared rows", "perplexity"])
def test_logits_in_chunks_give_what_they_give_whole(form):
    program, fetch = language_head(form)
    chunked, whole = rf.Executor(), rf.Executor(disabled_passes=["chunk_logits"])
    for length in (1367, 1376):
        results = (executor.run(program, tokens(length), fetch, rf.Scope()) for executor in (chunked, whole))
        for ours, theirs in zip(*results, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * np.max(np.abs(theirs)))


@pytest.mark.parametrize("form", ["plain", "biased", "capped", "smoothed", "squared rows"])
def test_logits_are_never_stored_whole(form):
    program, fetch = language_head(form)
    assert rf.profile(program, tokens(1367), fetch, steps=1).peak_bytes < 3 * 1367 * CLASSES * 4
