"""One program applied inside another."""

import numpy as np
import pytest
import refluent as rf


@pytest.fixture
def model():
    with rf.Program() as program:
        x, scale = rf.data("x", [-1, 2]), rf.data("scale", [])
        hidden = rf.tanh(x @ rf.parameter("w", [2, 2], init=[[1, 2], [3, 4]], trainable=False), name="hidden")
        bias = rf.parameter("b", [2], init=1.0)
        (total,), _ = rf.scan(lambda carries, rows: ([carries[0] + rows[0] * scale], []), [bias], [hidden])
        program.outputs = [total]
    return program


X = np.float32([[0.1, -0.2], [0.3, 0.0]])
HIDDEN = np.tanh(X @ np.float32([[1, 2], [3, 4]]))


def test_outputs_and_gradients(model):
    with rf.Program() as program:
        x = rf.data("input", [-1, -1])
        (once,), (twice,) = rf.inline(model, [x, 1.0]), rf.inline(model, {"x": x, model.var("scale"): 2.0})
    np.testing.assert_allclose(rf.Executor().run(program, {x: X}, twice - once), HIDDEN.sum(0), rtol=1e-5)
    assert {p.name: p.trainable for p in program.parameters} == {"w": False, "b": True}
    rf.check_gradients(program, twice, [x, "b"], {x: X})
    with pytest.raises(rf.Error, match=r"'x' is f32\[\?,2\]"):
        rf.Executor().run(program, {x: np.ones((2, 3))}, once)


def test_a_part_of_the_model_takes_only_what_it_needs(model):
    with rf.Program() as program:
        (hidden,) = rf.inline(model, {"x": X}, "hidden")
    np.testing.assert_allclose(rf.Executor().run(program, {}, hidden), HIDDEN, rtol=1e-5)
    assert [p.name for p in program.parameters] == ["w"]
    with rf.Program() as program:
        (total,) = rf.inline(model, {"hidden": X, "scale": 1.0})
    np.testing.assert_allclose(rf.Executor().run(program, {}, total), X.sum(0) + 1, rtol=1e-6)
    assert [p.name for p in program.parameters] == ["b"]


def test_trained_weights_never_start_afresh(model, tmp_path):
    with rf.Program() as program:
        program.outputs = rf.inline(model.clone(for_test=True), {"x": X}, ["hidden"])
    program.save(tmp_path / "p.pb")
    for copy in [program, rf.Program.load(tmp_path / "p.pb")]:
        with pytest.raises(rf.Error, match="no value for the parameter 'w'"):
            rf.Executor().run(copy, {}, copy.outputs)


def test_each_copy_draws_its_own_numbers():
    with rf.Program() as noisy:
        noisy.outputs = [rf.nn.dropout(rf.data("x", [100]), 0.5)]
    with rf.Program() as program:
        copies = [rf.inline(noisy, rf.ones((100,)))[0] for _ in range(2)]
    assert not np.array_equal(*rf.Executor().run(program, {}, copies))
    assert np.all(np.array(rf.Executor().run(program.clone(for_test=True), {}, copies)) == 1)


def test_refusals(model):
    with rf.Program():
        for inputs, outputs, reason in [
            ([X], None, "takes 2 inputs, but is given 1"),
            ({"x": X}, None, "needs a value for the model's input 'scale'"),
            ({"x": X[0]}, "hidden", r"is f32\[\?,2\], but it is given f32\[2\]"),
            ({"x": X}, "hiden", "Did you mean 'hidden'"),
            ({"x": X}, rf.ones(()), "another program"),
        ]:
            with pytest.raises(rf.Error, match=reason):
                rf.inline(model, inputs, outputs)
        with model:
            rf.optim.SGD(lr=0.1).minimize(rf.sum(model.outputs[0]))
        with pytest.raises(rf.Error, match="updates 'b'"):
            rf.inline(model, [X, 1.0])


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_model_in_a_test_clone_is_not_in_training_mode(in_a_loop):
    with rf.Program() as model:
        x = rf.data("x", [100])
        model.outputs = (
            rf.scan(lambda c, _: (rf.nn.dropout(c[0]), []), [x], length=2)[0] if in_a_loop else [rf.nn.dropout(x)]
        )
    for for_test in (False, True):
        with rf.Program().clone(for_test) as program:
            [y] = rf.inline(model, [rf.ones(100)])
        assert np.all(rf.Executor().run(program, {}, y) == 1) == for_test
