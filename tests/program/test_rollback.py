"""A call that is refused leaves nothing behind."""

import re
import warnings

import numpy as np
import pytest
import refluent as rf


def failing_body(w):
    def body(carries, _):
        rf.assign(w, w + rf.parameter("extra", [2]) + rf.data("fed", [2]))
        return [rf.sum(rf.random.normal(2), name="noise")], []

    return body


def model_with_two_inputs():
    with rf.Program() as model:
        model.outputs = [rf.data("a", [2]) * rf.parameter("extra", [2], init=1.0) + rf.parameter("w", [3])[0]]
    return model


def warned_of_as_an_error(w):
    with warnings.catch_warnings(action="error"):
        w.at[:].add(np.array([0.1, 0.2]))


REFUSED = {
    "op": lambda w: rf.concat([w, [[1.5]]]),
    "layer": lambda w: rf.nn.linear(w, [[1.0, 2]], [1.0, 2, 3]),
    "random": lambda w: rf.random.normal(2, std=[1.0, 2, 3]),
    "assign": lambda w: rf.assign(w, [1.0, 2, 3]),
    "names": lambda w: rf.split(w, 2, name=["noise", ""]),
    "named assignment": lambda w: rf.assign(w, 5.0, name=["a", "b"]),
    "loop": lambda w: rf.scan(failing_body(w), [w], length=2),
    "branch": lambda w: rf.cond(True, lambda: rf.assign(w, 0), lambda: 1 / 0),
    "inline": lambda w: rf.inline(model_with_two_inputs(), [w]),
    "warning": warned_of_as_an_error,
}


def outcome(attempt, in_a_loop, path):
    """The program, without its values' numbers, and what it gives."""
    with rf.Program() as program:
        w = rf.parameter("w", [2], init=1.0)

        def step(*_):
            attempt(w)
            return [], [rf.assign(w, w + rf.random.normal(2))]

        [result] = rf.scan(step, [], length=2)[1] if in_a_loop else step()[1]
    program.save(path)
    declared = [v.name for v in program.inputs + program.parameters]
    return (
        re.sub(r"%\d+", "%", str(program)),
        declared,
        rf.Executor().run(rf.Program.load(path), {}, result.name).tolist(),
    )


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_call_leaves_the_program_as_it_was(case, in_a_loop, tmp_path):
    def attempt(w):
        with pytest.raises((rf.Error, ZeroDivisionError, UserWarning)):
            REFUSED[case](w)
        with pytest.raises(rf.Error, match="no value named"):
            w.program.var("noise")

    assert outcome(attempt, in_a_loop, tmp_path / "a.pb") == outcome(lambda w: None, in_a_loop, tmp_path / "b.pb")


def test_a_variable_from_a_refused_call_is_refused_and_its_name_is_free():
    kept = []
    with rf.Program() as program:
        with pytest.raises(rf.Error):
            rf.cond(True, lambda: kept.append(rf.parameter("w", [2])), lambda: 1)
        with pytest.raises(rf.Error, match="a call that failed"):
            kept[0] + 1
        w = rf.parameter("w", [3], init=2.0)
    with pytest.raises(rf.Error):
        rf.Executor().run(program, {}, kept[0])
    assert rf.Executor().run(program.clone(), {}, w).tolist() == [2, 2, 2]
