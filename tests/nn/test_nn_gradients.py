"""Every nn function's derivatives, to third order."""

import numpy as np
import pytest
import refluent as rf
from nn_cases import CASES, OVER_LISTS, Case, normal, positive

RANDOM = [
    Case("dropout", normal(4, 5), 0.4),
    Case("dropout1d", normal(3, 4, 2), 0.4),
    Case("dropout2d", normal(3, 4, 2, 2), 0.4),
    Case("dropout3d", normal(3, 4, 2, 1, 2), 0.4),
    Case("scaled_dot_product_attention", normal(3, 4), normal(5, 4), normal(5, 2), dropout_p=0.3),
]
# Smooth points at which the usual formulas, written with abs and maximum, have kinks.
AT_ZERO = [
    *(Case(function, np.zeros(2)) for function in ("logsigmoid", "softplus", "mish", "gelu", "silu")),
    Case("binary_cross_entropy_with_logits", np.zeros(2), np.array([0.0, 1.0])),
    Case("huber_loss", np.ones(2), np.ones(2)),
    Case("smooth_l1_loss", np.ones(2), np.ones(2)),
    Case("softmax", np.zeros(3), 0),
    Case("cross_entropy", np.zeros((1, 3)), np.array([1])),
    Case("clip_by_norm", np.zeros(3), 1.0),
    Case("layer_norm", np.zeros(3), (3,), positive(3), eps=1.0),
]
# A padding row's gradient is zero by definition, although the result depends on the row.
SMOOTH = [c for c in CASES if c.active and not (c.function == "embedding" and len(c.arguments) > 2)]


def check(program, results, inputs, feed):
    """The sine keeps every order of a linear layer from being zero, and the weights a sum from being constant."""
    with program:
        target = 0
        for result in results:
            if result.dtype == "float64":
                flat = rf.reshape(result, (-1,))
                target += rf.sum(rf.sin(flat + rf.astype(rf.arange(rf.shape(flat)[0]), "float64")))
    rf.check_gradients(program, target, inputs, feed, order=3)


def test_every_function_has_a_case():
    names = {name for name in dir(rf.nn) if not name.startswith("_")}
    assert names == {case.function for case in SMOOTH} | OVER_LISTS | {"one_hot"}


@pytest.mark.parametrize("case", SMOOTH + RANDOM + AT_ZERO, ids=str)
def test_third_order(case):
    feed = case.feed()
    with rf.Program() as program:
        inputs, results = case.build(feed, unknown=["arg0"])
    floats = [key for key, value in feed.items() if value.dtype.kind == "f" and np.isfinite(value).all()]
    check(program, results, [inputs[key] for key in floats], feed)


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_third_order_over_lists(max_norm):
    feed = {"a": normal(2, 3), "b": normal(4)}
    with rf.Program() as program:
        inputs = [rf.data(name, value.shape, "float64") for name, value in feed.items()]
        results = [rf.nn.global_norm(inputs), *rf.nn.clip_by_global_norm(inputs, max_norm)]
    check(program, results, inputs, feed)


@pytest.mark.parametrize("function", ["elu", "selu", "celu", "softplus", "mish", "logsigmoid"])
def test_an_exponential_that_overflows_on_the_other_side_stays_out_of_every_order(function):
    with rf.Program() as program:
        x = rf.data("x", [2])
        orders = [getattr(rf.nn, function)(x)]
        for _ in range(3):
            orders += rf.gradients(orders[-1], [x])
    got = rf.Executor().run(program, feed={"x": np.array([-1e4, 1e4], "float32")}, fetch=orders, scope=rf.Scope())
    assert np.isfinite(got).all()
    np.testing.assert_allclose(got[2:], 0, atol=1e-20)
