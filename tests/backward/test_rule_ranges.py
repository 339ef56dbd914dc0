"""The primitives' first and second derivatives keep their digits over the whole range of each float type."""

import itertools

import numpy as np
import pytest
import refluent as rf
from numpy.testing import assert_allclose
from programs import DEVICES, assert_close, const, evaluate, evaluate_by_name, tower

WIDE = np.longdouble
TYPES = ["float32", "float64"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def gap(x):
    return (1 - x) * (1 + x)


def bell(x):
    return np.exp(-x * x) / np.sqrt(np.arctan(WIDE(1)))


# The first and second derivatives.
UNARY = {
    "asin": lambda x: (gap(x) ** -0.5, x * gap(x) ** -1.5),
    "acos": lambda x: (-(gap(x) ** -0.5), -x * gap(x) ** -1.5),
    "atanh": lambda x: (1 / gap(x), 2 * x / gap(x) ** 2),
    "atan": lambda x: (1 / (1 + x * x), -2 * x / (1 + x * x) ** 2),
    "asinh": lambda x: ((1 + x * x) ** -0.5, -x * (1 + x * x) ** -1.5),
    "acosh": lambda x: (1 / np.sqrt(x - 1) / np.sqrt(x + 1), -x * (x - 1) ** -1.5 * (x + 1) ** -1.5),
    "erf": lambda x: (bell(x), -2 * x * bell(x)),
    "erfc": lambda x: (-bell(x), 2 * x * bell(x)),
    "sqrt": lambda x: (x**-0.5 / 2, -(x**-1.5) / 4),
    "log1p": lambda x: (1 / (1 + x), -1 / (1 + x) ** 2),
    "reciprocal": lambda x: (-1 / x**2, 2 / x**3),
}
# By a, by b, and by a and a, a and b, b and a, b and b.
BINARY = {
    "divide": lambda a, b: (1 / b, -a / b**2, 0 * a, -1 / b**2, -1 / b**2, 2 * a / b**3),
    "atan2": lambda a, b: (
        b / (r := a * a + b * b),
        -a / r,
        -2 * a * b / r**2,
        (a * a - b * b) / r**2,
        (a * a - b * b) / r**2,
        2 * a * b / r**2,
    ),
    "pow": lambda a, b: (
        b * (y := a**b) / a,
        y * np.log(a),
        b * (b - 1) * y / a**2,
        y / a * (1 + b * np.log(a)),
        y / a * (1 + b * np.log(a)),
        y * np.log(a) ** 2,
    ),
}


def sample(dtype, seed, count=1500):
    """Normal numbers of every magnitude and both signs, with more of them near 1."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    wide = 2 ** rng.uniform(limits.minexp, limits.maxexp - 1, count)
    near_one = 1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-limits.nmant, 0, count)
    values = np.concatenate([wide, near_one, 2 ** rng.uniform(-8, 5, count)])
    return (rng.permutation(values) * rng.choice([-1, 1], values.size)).astype(dtype)


def assert_accurate(got, exact, operands, among=True):
    """Within 16 units in the last place, times the condition number, wherever the true value is in range."""
    limits, step = np.finfo(operands[0].dtype), WIDE(2) ** -58
    wide = [operand.astype(WIDE) for operand in operands]
    wants = exact(*wide)
    nearby = [exact(*(x * (1 + step) if x is moved else x for x in wide)) for moved in wide]
    for index, (value, want) in enumerate(zip(got, wants, strict=True)):
        sensitivity = sum(abs(each[index] - want) / step for each in nearby)
        allowed = 16 * limits.eps * np.maximum(abs(want), sensitivity) + 16 * limits.smallest_normal
        checked = among & (abs(want) < limits.max / 16) & np.isfinite(allowed)
        wrong = checked & ~(abs(value - want) <= allowed)
        assert checked.sum() > 100
        assert not wrong.any(), (index, wrong.sum(), [x[wrong][:3] for x in (*operands, value, want)])


@pytest.mark.parametrize(("name", "dtype", "device"), list(itertools.product(UNARY, TYPES, DEVICES)))
def test_a_function_of_one_float(name, dtype, device):
    x = sample(dtype, 0)
    value, *slopes = evaluate(lambda x: tower(getattr(rf, name)(x), x, 2), x, device=device)
    assert_accurate(slopes, UNARY[name], [x], np.isfinite(value))


@pytest.mark.parametrize(("name", "dtype", "device"), list(itertools.product(BINARY, TYPES, DEVICES)))
def test_a_function_of_two_floats(name, dtype, device):
    def build(a, b):
        y = getattr(rf, name)(a, b)
        first = rf.gradients(y, [a, b])
        return y, *first, *rf.gradients(first[0], [a, b]), *rf.gradients(first[1], [a, b])

    a, b = sample(dtype, 1), sample(dtype, 2)
    value, *slopes = evaluate(build, a, b, device=device)
    # A derivative is built from the lower ones, so it is lost if they are out of range.
    limits = np.finfo(dtype)
    lower = [value, *slopes[:2]] if name == "pow" else [value]
    in_range = np.all([(limits.smallest_normal <= abs(each)) & (abs(each) < np.inf) for each in lower], axis=0)
    assert_accurate(slopes, BINARY[name], [a, b], in_range)


@pytest.mark.parametrize("function", [rf.atan, rf.asinh, rf.erf, rf.erfc, lambda x: rf.atan2(x, 2)])
def test_a_function_that_levels_off_is_flat_at_infinity(function):
    assert_close(evaluate(lambda x: tower(function(x), x, 2)[1:], [-np.inf, np.inf]), np.zeros((2, 2)))


def test_a_constant_exponent_has_a_gradient_in_any_pass():
    def build(x):
        power = const(2)
        y = x**power
        return *rf.gradients(y, [power]), *rf.jvp([y], [power], [1.0]), *rf.gradients(rf.gradients(y, [x]), [power])

    assert_close(evaluate_by_name(build, x=3.0), [9 * np.log(3), 9 * np.log(3), 3 + 6 * np.log(3)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "factors",
    [
        np.array([1e25, 1e25, 1e-25, 1e-25], "float32"),
        np.array([1e-25, 1e-25, 1e25, 1e25], "float32"),
        np.array([1e-200, 1e-100, 1e200, 1e200]),
        np.array([1e200, 1e100, 1e-200, 1e-200]),
    ],
)
def test_a_product_that_passes_through_extremes_has_its_gradient(factors, device):
    [slope] = evaluate(lambda x: rf.gradients(rf.prod(x), [x]), factors, device=device)
    assert_allclose(slope, np.prod(factors.astype(WIDE)) / factors, rtol=16 * np.finfo(factors.dtype).eps)


@pytest.mark.parametrize(("device", "known"), [("cpu", True), ("reference", False)])
def test_a_weight_that_a_long_loop_reads_gets_its_whole_gradient(device, known):
    def build(w, x):
        return rf.gradients(rf.scan(lambda _, step: ([], [step[0] * w]), [], [x])[1], [w])

    [slope] = evaluate(build, np.ones(2, "float32"), np.full(30_000, 0.1, "float32"), known=known, device=device)
    assert slope.dtype == "float32"
    assert_allclose(slope, 3000, rtol=2e-6)
