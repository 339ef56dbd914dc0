"""Recomputation changes a gradient's memory, and never its value."""

import numpy as np
import pytest
import refluent as rf
from numpy.testing import assert_allclose
from programs import DEVICES, evaluate

RNG = np.random.default_rng(0)
WEIGHT, START, SEQUENCE = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=(2, 3)), RNG.normal(size=(17, 2, 3))


def cell(h, w, x=0.1):
    return rf.nn.dropout(rf.tanh(h @ w + x), 0.25)


def forward_scan(w, h, xs, recompute, reverse=False):
    def step(carries, slices):
        h = cell(carries[0], w, slices[0])
        return [h, carries[1] + 1], [h * rf.astype(carries[1], "float64"), h > 0]

    [last, _], [outputs, _] = rf.scan(step, [h, 0], [xs], reverse=reverse, recompute=recompute)
    return rf.sum(last**2) + rf.sum(rf.sin(outputs))


def reverse_scan(w, h, xs, recompute):
    return forward_scan(w, h, xs, recompute, reverse=True)


def static_rnn(w, h, xs, recompute):
    rnn = rf.StaticRNN(recompute=recompute)
    with rnn.step():
        memory = rnn.memory(init=h)
        new = cell(memory, w, rnn.step_input(xs))
        rnn.update_memory(memory, new)
        rnn.step_output(new)
    return rf.sum(rnn() ** 2)


def while_loop(w, h, xs, recompute):
    def body(i, h):
        return [i + 1, cell(h, w, xs[i])], [h]

    [_, last], [hs] = rf.while_loop(lambda i, _: i < rf.shape(xs)[0], body, [0, h], collect=True, recompute=recompute)
    return rf.sum(last**2) + rf.sum(rf.sin(hs))


def nested(w, h, xs, recompute):
    def step(carries, slices):
        def inner():
            return rf.scan(lambda c, _: ([cell(c[0], w)], []), carries, [], length=3, recompute=recompute)[0]

        return rf.cond(rf.sum(slices[0]) > 0, inner, lambda: [carries[0] * slices[0]]), []

    return rf.sum(rf.scan(step, [h], [xs], recompute=recompute)[0][0] ** 2)


def stretch(w, h, xs, recompute):
    def layers(arguments):
        return [cell(cell(arguments[0], w), w, rf.sum(arguments[1], axis=0)) * arguments[2]]

    return rf.sum((rf.recompute(layers, [h, xs, h]) if recompute else layers([h, xs, h]))[0] ** 2)


def tower(model, recompute, order):
    def build(*inputs):
        values = [model(*inputs, recompute)]
        gradients = []
        for _ in range(order):
            found = rf.gradients(values[-1], inputs)
            values.append(sum(rf.sum(rf.sin(gradient)) for gradient in found))
            gradients += found
        return values + gradients

    return build


def check(model, steps, order, **options):
    inputs = WEIGHT, START, SEQUENCE[:steps]
    want = evaluate(tower(model, False, order), *inputs, device="reference")
    for got, expected in zip(evaluate(tower(model, True, order), *inputs, **options), want, strict=True):
        assert_allclose(got, expected, rtol=1e-8, atol=1e-9, strict=True)


def weighted_outputs(w, h, xs, recompute):
    def step(carries, slices):
        h = cell(carries[0], w, slices[0])
        return [h], [h, rf.sum(h, axis=1, keepdims=True)]

    _, [hs, totals] = rf.scan(step, [h], [xs], recompute=recompute)
    return rf.sum(rf.sin(hs * xs + w[0] * hs[:1] + h[None]) * totals) * w[0, 0]


MODELS = [weighted_outputs, forward_scan, reverse_scan, static_rnn, while_loop, nested, stretch]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("steps", [0, 1, 2, 9, 17])
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_is_the_stored_one_with_the_same_masks(model, steps, known, device):
    if steps == 0 and known and model is while_loop:
        pytest.skip("indexing an axis that is known to be empty is refused when it is built")
    check(model, steps, 1, known=known, device=device)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("known", [False, True])
def test_so_are_higher_orders(model, known):
    check(model, 5, 2 if model is nested else 3, known=known)


def test_a_loop_that_never_ran_keeps_an_infinite_slope_out():
    def build(x, xs):
        root = rf.sqrt(x)
        [last], _ = rf.scan(lambda c, s: ([c[0] + root * s[0]], []), [x], [xs], recompute=True)
        return rf.gradients(last, [x])

    assert evaluate(build, 0.0, np.zeros(0), known=False) == [1]


def test_updates_in_the_loop_happen_once_and_the_file_keeps_the_flag(tmp_path):
    with rf.Program() as program:
        w, count = rf.parameter("w", [], init=2.0), rf.parameter("count", [], "int64", trainable=False)

        def step(carries, _):
            rf.assign(count, count + 1)
            return [carries[0] + w * rf.astype(count, "float32")], []

        rf.append_backward(rf.scan(step, [w], [], length=10, recompute=True)[0][0])
    program.save(tmp_path / "loop.pb")
    loaded = rf.Program.load(tmp_path / "loop.pb")
    assert "recompute" in str(loaded)
    assert rf.Executor().run(loaded, {}, ["w@GRAD", "count"]) == [56, 10]


LOSSES = {
    "sum": rf.sum,
    "mean of squares": lambda hs: rf.mean(hs**2),
    "sum by step": lambda hs: rf.sum(rf.sum(hs * hs, axis=(1, 2))),
    "weighted": lambda hs: rf.sum(hs * np.arange(128, dtype="float32") + np.ones((1, 32, 1), "float32")),
    "distance": lambda hs: rf.sum(rf.abs(hs - np.linspace(0, 1, hs.shape[0], dtype="float32")[:, None, None])),
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("steps", [4096, 4100])
def test_a_loss_over_every_step_needs_no_stack(loss, steps):
    def measure(recompute):
        with rf.Program() as program:
            w = rf.parameter("w", [128])

            def step(carries, _):
                h = rf.tanh(0.5 * carries[0] + w + 0.1)
                return [h], [h]

            hs = rf.scan(step, [rf.zeros((32, 128))], [], length=steps, recompute=recompute)[1][0]
            value = LOSSES[loss](hs)
            fetch = [value, *rf.gradients(value, [w])]
        return rf.profile(program, fetch=fetch, steps=1).peak_bytes, rf.Executor().run(program, {}, fetch)

    (stored, want), (recomputed, got) = measure(False), measure(True)
    assert recomputed < stored / 8
    for a, b in zip(got, want):
        assert_allclose(a, b, rtol=1e-4)


def test_a_stretch_keeps_none_of_its_values():
    def peak(wrap):
        with rf.Program() as program:
            h, w = rf.data("x", [512, 64]), rf.parameter("w", [64, 64])

            def layers(arguments):
                [h] = arguments
                for _ in range(8):
                    h = rf.tanh(h @ w)
                return [h]

            for _ in range(8):
                [h] = wrap(layers, [h])
            rf.append_backward(rf.sum(h))
        return rf.profile(program, {"x": np.ones((512, 64))}, "w@GRAD", steps=1).peak_bytes

    assert peak(rf.recompute) < peak(lambda layers, arguments: layers(arguments)) / 2
