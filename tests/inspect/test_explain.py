"""`explain` says which parameters a loss reaches, and where a gradient became zero."""

import re
import subprocess

import numpy as np
import pytest
import refluent as rf

FEED = {"x": np.array([[1.0, 2.0], [3.0, 4.0]])}
LINE = r"at test_explain\.py:\d+"


def begin(name="w"):
    return rf.data("x", [None, 2], "float64") * rf.parameter(name, [2], "float64", init=1.0)


def faulty_program():
    with rf.Program() as program:
        total = begin("good") + rf.floor(begin("cut")) + rf.stop_gradient(begin("stopped"))
        total = total + rf.nn.relu(-begin("dead")) + rf.parameter("frozen", [], "float64", trainable=False)
        rf.parameter("unused", [3])
        rf.sum(total + rf.astype(rf.parameter("count", [], "int64"), "float64"), name="loss")
    return program


def test_each_parameter_has_its_verdict_without_a_run():
    rows = rf.explain(faulty_program(), "loss")
    assert [(row.name, row.reached, row.norm) for row in rows] == [
        (name, name in ("good", "dead", "frozen"), None)
        for name in ("good", "cut", "stopped", "dead", "frozen", "unused", "count")
    ]
    reasons = ["^$", f"floor {LINE}", f"stop_gradient {LINE}", "^$", "frozen", "no path", "int64"]
    for row, reason in zip(rows, reasons, strict=True):
        assert re.search(reason, row.reason), row


def test_feeds_add_norms():
    rows = rf.explain(faulty_program(), "loss", FEED)
    assert [row.norm for row in rows] == [pytest.approx(52**0.5), None, None, 0, 4, None, None]
    assert re.fullmatch(rf"it became zero at relu {LINE}, whose input is f64\[2,2\] from -4 to -1", rows["dead"].reason)


def scan(step, start, xs=(), **options):
    return rf.scan(step, [start], list(xs), **options)[0][0]


def zeros():
    return rf.zeros((2, 2), dtype="float64")


def dies_at_one_step(y, **options):
    gates = rf.asarray(np.array([1.0, -1, 1, 1]))
    return scan(lambda h, gate: ([rf.nn.relu(h[0] * gate[0]) + 1], []), y, [gates], **options)


def penalty(y):
    x = rf.data("x", [None, 2], "float64")
    return rf.gradients(rf.nn.relu(-y), [x])[0] ** 3


ZEROS = {
    "clip": (lambda y: rf.clip(y, -1, 0.5), rf"clip {LINE}, whose input is f64\[2,2\] from 1 to 4"),
    "tanh": (lambda y: rf.tanh(100 * y), f"tanh {LINE}, .* from 100 to 400"),
    "where": (lambda y: rf.where(y > 9, y, 0), f"where {LINE}"),
    "softmax": (lambda y: rf.nn.softmax(y[:, :1]) ** 2, rf"softmax {LINE}, whose input is f64\[2,1\]"),
    "nearest the loss": (lambda y: rf.nn.relu(rf.nn.relu(-y) - 7), "relu .* from -7 to -7$"),
    "dead input": (lambda y: rf.nn.relu(zeros()) @ y, f"matmul {LINE}, as the result of relu {LINE} is all zeros"),
    "times zero": (lambda y: 0 * y, f"multiply {LINE}, as its other operand is all zeros"),
    "two paths": (lambda y: rf.nn.relu(-y) + rf.clip(y, max=0), "relu .*; and at clip|clip .*; and at relu"),
    "branch": (lambda y: rf.cond(y[0, 0] > 9, lambda: [2 * y], lambda: [zeros()])[0], f"cond {LINE}, .* not taken"),
    "bare branch": (lambda y: rf.cond(y[0, 0] > 9, lambda: [y], lambda: [zeros()])[0], f"cond {LINE}, .* not taken"),
    "in a branch": (lambda y: rf.cond(y[0, 0] > 9, lambda: [y], lambda: [rf.nn.relu(-y)])[0], "zero at relu"),
    "in a loop": (lambda y: scan(lambda h, _: ([h[0] + rf.nn.relu(-y)], []), zeros(), length=3), "relu [^;]*$"),
    "recomputed": (
        lambda y: scan(lambda h, _: ([h[0] + rf.nn.relu(-y)], []), zeros(), length=5, recompute=True),
        "zero at relu",
    ),
    "in a stretch": (lambda y: rf.recompute(lambda a: [2 * rf.nn.relu(-a[0])], [y])[0], "zero at relu"),
    "no steps": (lambda y: scan(lambda h, _: ([h[0] + y], []), zeros(), length=0), f"scan {LINE}, which took no steps"),
    "no while": (lambda y: rf.while_loop(lambda h: h[0, 0] > 9, lambda h: [h + y], [zeros()])[0], "took no steps"),
    "one step": (dies_at_one_step, f"relu {LINE}, in step 1, .* from -5 to -2$"),
    "one step back": (lambda y: dies_at_one_step(y, reverse=True), f"relu {LINE}, in step 2, .* from -6 to -3$"),
    "vanishing": (lambda y: scan(lambda h, _: ([h[0] * 1e-100], []), y, length=9), f"multiply {LINE}, in step 5"),
    "custom": (lambda y: rf.custom_gradient(lambda a: a, lambda a, y, g: [0 * g[0]], [y])[0], "at custom_gradient"),
    "second order": (penalty, f"pow {LINE}, .* from -?0 to -?0"),
    "true zero": (lambda y: rf.gradients(rf.sin(z := zeros()) + y, [z])[0], "zero for any feed"),
}


@pytest.mark.parametrize("name", ZEROS)
@pytest.mark.parametrize("trains", [False, True])
def test_the_op_at_which_a_gradient_became_zero_is_named(name, trains):
    after, reason = ZEROS[name]
    with rf.Program() as program:
        loss = rf.sum(after(begin()))
        if trains:
            rf.optim.Adam().minimize(loss)
    [row] = rf.explain(program, loss, FEED)
    assert row.reached and row.norm == 0
    assert re.search(reason, row.reason)


def test_nothing_changes_and_the_scope_is_used():
    with rf.Program() as program:
        loss = rf.sum(rf.nn.dropout(begin() ** 2, 1e-9))
        rf.optim.Adam().minimize(loss)
    scope, before = rf.Scope(), str(program)
    scope["w"] = np.array([0.5, 0])
    assert rf.explain(program, loss, FEED, scope)["w"].norm == pytest.approx(10)
    assert rf.explain(program.clone(for_test=True), loss, FEED, scope)["w"].norm == 10
    assert (str(program), list(scope), scope["w"].tolist()) == (before, ["w"], [0.5, 0])


def test_a_parameter_that_no_optimizer_has_is_pointed_out():
    with rf.Program() as program:
        loss = rf.sum(begin("a") * begin("b"))
        rf.optim.SGD(lr=0.1).minimize(loss, [program.var("a")])
    assert [row.reason for row in rf.explain(program, loss)] == ["", "nothing updates it"]


@pytest.mark.parametrize("scale", [1e-200, 1e200, np.nan])
def test_extreme_gradients_keep_their_norm(scale):
    with rf.Program() as program:
        loss = rf.sum(begin() * scale)
    [row] = rf.explain(program, loss, FEED)
    np.testing.assert_allclose(row.norm, 52**0.5 * scale)
    assert ("NaN" in row.reason) == np.isnan(scale)


def test_bad_arguments_are_refused():
    program = faulty_program()
    with program:
        scan(lambda h, _: ([rf.tanh(h[0], name="inner")], []), zeros(), length=2)
    for arguments, message in [
        (["los"], "Did you mean 'loss'"),
        ([3], "a variable or a name"),
        (["inner"], "inside a loop"),
        ([faulty_program().var("loss")], "another program"),
        (["loss", {}], "'x'"),
    ]:
        with pytest.raises(rf.Error, match=message):
            rf.explain(program, *arguments)


def test_a_name_cannot_break_the_table():
    with rf.Program() as program:
        loss = rf.sum(begin("a\nb\x1b[0m") + begin("é"))
    assert str(rf.explain(program, loss)).splitlines() == [
        "parameter    type    reached  reason",
        "a\\nb\\x1b[0m  f64[2]  yes",
        "é            f64[2]  yes",
    ]


def test_the_command_line_prints_the_same_table(tmp_path):
    program = faulty_program()
    program.save(tmp_path / "model.pb")

    def explain(*arguments):
        return subprocess.run(
            ["refluent", "explain", tmp_path / "model.pb", *arguments], capture_output=True, text=True
        )

    assert explain("--of", "loss").stdout == f"{rf.explain(program, 'loss')}\n"
    assert explain("--of", "loss", "--feed", "x=[[1,2],[3,4]]").stdout == f"{rf.explain(program, 'loss', FEED)}\n"
    assert (explain().returncode, explain("--of", "los").returncode) == (2, 1)


def test_it_follows_sorts_and_updates_of_rows():
    with rf.Program() as program:
        names = ["values", "places", "overwritten", "added"]
        a, b, c, d = (rf.parameter(name, [2], init=np.array([2.0, 1.0])) for name in names)
        both = np.array([1, 0])
        loss = rf.sum(rf.sort(a) * rf.argsort(b) + c.at[both].set(a).at[both].add(d))
    rows = rf.explain(program, loss, feed={})
    assert rows["values"].norm == pytest.approx(5**0.5) and rows["added"].norm == pytest.approx(2**0.5)
    assert not rows["places"].reached and "argsort" in rows["places"].reason
    assert rows["overwritten"].norm == 0 and "it became zero at" in rows["overwritten"].reason
