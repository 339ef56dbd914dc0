"""`refluent grad` and `refluent check`."""

import re
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from ranks import launch


@pytest.fixture(autouse=True)
def in_a_folder_with_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rf.Program() as program:
        x, count = rf.data("x", [-1], "float64"), rf.data("count", [], "int64")
        rf.sum(rf.parameter("w", [], "float64", init=2.0) * x**3, name="y")
        rf.multiply(rf.floor(x), count, name="stairs")
    program.save("model.pb")


def refluent(arguments, status=0):
    return launch(None, "refluent", *arguments.split(), status=status)


def test_grad_twice_gives_second_order():
    refluent("grad model.pb --of y --wrt x --name slope --out first.pbtxt")
    refluent("grad first.pbtxt --of slope --wrt x --name curvature --out second.pb")
    assert refluent("run second.pb --feed x=[1,2]").stdout == "slope = [6, 24]\ncurvature = [12, 24]\n"


def test_gradients_without_names_are_numbered_and_a_file_may_take_its_own():
    assert "'w@GRAD@1' is the gradient" in refluent("grad model.pb --of y --wrt x --wrt w --out model.pb").stdout
    assert refluent("run model.pb --feed x=[1,2] --fetch w@GRAD").stdout == "w@GRAD = 9\n"
    refluent("grad model.pb --of x@GRAD --wrt x --out model.pb")
    printed = refluent("run model.pb --feed x=[1,2]").stdout
    assert printed == "x@GRAD@1 = [6, 24]\nw@GRAD@1 = 9\nx@GRAD@2 = [12, 24]\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--of stairs --wrt x", "floor at test_grad_and_check.py"),
        ("--of stairs --wrt count", "int64"),
        ("--of y --wrt xx", "'x'"),
        ("--of y --wrt x --wrt x", "given twice"),
        ("--of y --wrt x --name y", "has a value of that name"),
        ("--of y --wrt x --name w@GRAD", "cannot"),
        ("--of y --wrt x --wrt w --name slope", "Name each gradient"),
    ],
)
def test_a_refused_gradient_writes_nothing(arguments, complaint):
    assert complaint in refluent(f"grad model.pb {arguments} --out out.pb", status=1).stderr
    assert not Path("out.pb").exists()


def test_check_reports_each_order_and_makes_up_float_inputs():
    printed = refluent("check model.pb --of y --wrt x --wrt w --order 2").stdout
    assert "'x' is not fed" in printed and re.findall(r"order (\d): ok", printed) == ["1", "2"]


def faulty_square(x, slope):
    [y] = rf.custom_gradient(lambda args: [args[0] ** 2], lambda args, _, g: [g[0] * slope(args[0])], [x])
    return y


def wrong(x):
    return faulty_square(x, lambda x: 2.01 * x)


def in_a_loop(x):
    def step(carries, slices):
        return [rf.cond(slices[0] == 2, lambda: wrong(carries[0]), lambda: rf.sin(carries[0]))], []

    return rf.scan(step, [x], [rf.arange(6)])[0][0]


@pytest.mark.parametrize(
    ("middle", "order", "fault"),
    [
        (wrong, 1, r"custom_gradient at test_grad_and_check.py:\d+\. Its gradient function is wrong"),
        (lambda x: faulty_square(x, lambda x: 2 * rf.stop_gradient(x)), 2, "custom_gradient at"),
        (in_a_loop, 1, r"custom_gradient at \S+, in step 3 of scan at"),
        (lambda x: x * rf.stop_gradient(x), 1, "stop_gradient at"),
        (lambda x: x + rf.abs(x - np.sin(0.5)) + rf.nn.relu(x - np.sin(0.5)), 1, "relu at .* kink"),
    ],
    ids=["first order", "second order", "in a loop", "stopped", "kink"],
)
def test_check_names_the_op_at_fault(middle, order, fault):
    with rf.Program() as program:
        rf.tanh(middle(rf.sin(rf.data("x", [2], "float64"))), name="y")
    program.save("model.pb")
    command = "check model.pb --of y --wrt x --feed x=[0.5,0.7]"
    if order > 1:
        refluent(f"{command} --order {order - 1}")
    message = refluent(command, status=1).stderr
    assert f"derivative of order {order}" in message and re.search(f"The op at fault is .*{fault}", message), message


def test_check_says_where_a_nan_arose():
    with rf.Program() as program:
        rf.tanh(rf.sqrt(rf.data("x", [])), name="y")
    program.save("model.pb")
    assert re.search("NaN.*sqrt at", refluent("check model.pb --of y --wrt x --feed x=-1", status=1).stderr)
