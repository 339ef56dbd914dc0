"""Special functions against SciPy, over their whole range and at their edges."""

import numpy as np
import pytest
import refluent as rf
import scipy.special
from programs import derivatives, evaluate

INF, NAN = np.inf, np.nan
RNG = np.random.default_rng(0)
SIZES = np.concatenate([10 ** RNG.uniform(-30, 30, 200), RNG.uniform(0, 40, 400)])
LINE = np.concatenate([SIZES, -SIZES[SIZES < 1e9], [0, 1, 2, -1, INF, NAN]])
SHARES = np.concatenate([10 ** RNG.uniform(-300, 0, 200), RNG.uniform(0, 1, 200), 1 - 10 ** RNG.uniform(-16, 0, 99)])
SHARES = np.append(SHARES, [0, 0.5, 0.5 + 1e-12, 1, -0.1, 2.1, NAN])
POINTS = {
    **dict.fromkeys(["gammaln", "digamma"], LINE),
    **dict.fromkeys(["ndtr", "log_ndtr", "i0e", "i1e", "expit"], np.append(LINE, -INF)),
    **dict.fromkeys(["ndtri", "logit"], SHARES),
    "erfinv": np.append(SHARES, -SHARES),
    "erfcinv": 2 * SHARES,
}


@pytest.mark.parametrize("name", POINTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values(name, dtype):
    x = POINTS[name].astype(dtype)
    want = getattr(scipy.special, name)(x.astype("float64")).astype(dtype)
    # Where a function crosses zero, or erfc magnifies the rounding of its argument, SciPy is no better.
    tolerance = {"float32": 1e-6, "float64": 1e-12}[dtype]
    got = evaluate(getattr(rf.special, name), x)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=np.finfo(dtype).tiny, strict=True)


@pytest.mark.parametrize("order", [1, 2, 3, 10, 40])
def test_polygamma(order):
    x = np.concatenate([SIZES[(SIZES > 1e-5) & (SIZES < 1e5)], -RNG.uniform(0, 30, 50), [0, -2, INF]])
    want = scipy.special.polygamma(order, x)
    np.testing.assert_allclose(evaluate(lambda x: rf.special.polygamma(order, x), x), want, rtol=1e-11)


def test_derivatives_keep_their_digits_in_the_tails():
    x = np.array([-1e8, -1e3, -40, -12.5, -11.5, 0, 5, 30])
    hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(-x / np.sqrt(2))
    first, second = evaluate(derivatives(rf.special.log_ndtr, 2), x)
    np.testing.assert_allclose(first, hazard, rtol=1e-12)
    np.testing.assert_allclose(second[:2], -1 + 1 / x[:2] ** 2, rtol=1e-11)
    x = np.array([1e-300, 1e-5, 3, 18.9, 19.1, 500])
    [slope] = evaluate(derivatives(rf.special.i0e, 1), x)
    np.testing.assert_allclose(slope, scipy.special.i1e(x) - scipy.special.i0e(x), rtol=1e-11)
    assert evaluate(derivatives(rf.special.i1e, 1), 0.0) == [0.5]


def test_betaln_does_not_cancel():
    a, b = np.array([0.5, 3, 1e-8, 12, -0.5, 2]), np.array([0.5, 9.5, 20, 12, 30, -3.5])
    np.testing.assert_allclose(evaluate(rf.special.betaln, a, b), scipy.special.betaln(a, b), rtol=1e-13)
    # B(1, b) is 1 / b.
    large = np.array([1e5, 1e12, 1e200])
    got = evaluate(lambda b: [y := rf.special.betaln(1, b), *rf.gradients(y, [b])], large)
    np.testing.assert_allclose(got, [-np.log(large), -1 / large], rtol=1e-13)


@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_zero_times_a_logarithm(name):
    x, y = np.meshgrid([0, 2.0], [-2, -1, 0, 0.5, INF, NAN])
    np.testing.assert_allclose(evaluate(getattr(rf.special, name), x, y), getattr(scipy.special, name)(x, y))
    by_x, by_y = rf.grad(getattr(rf.special, name), (0, 1))(0.0, 0.5)
    assert (by_x, by_y) == (getattr(scipy.special, name)(1, 0.5), 0)


def test_logsumexp_at_its_edges():
    x = np.array([[0, -50.0], [-INF, -INF], [INF, 1], [INF, INF], [NAN, 1], [-INF, 3], [1e308, 1e308]])
    got = evaluate(lambda x: rf.special.logsumexp(x, axis=1), x)
    np.testing.assert_allclose(got, [np.exp(-50), -INF, INF, INF, NAN, 3, 1e308], rtol=1e-15)
    slope = rf.grad(lambda x: rf.special.logsumexp(rf.special.logsumexp(x, axis=1)))(x[[1, 5]])
    assert slope.tolist() == [[0, 0], [0, 1]]
    assert evaluate(rf.special.logsumexp, np.zeros(0), known=False) == -INF
    assert rf.grad(rf.special.logsumexp)(x[2]).tolist() == [1, 0]


def test_an_infinite_slope_at_an_edge_is_not_zero():
    assert evaluate(derivatives(rf.special.ndtri, 2), np.array([0.0, 1]))[1].tolist() == [-INF, INF]
    assert rf.grad(lambda p: rf.special.xlogy(p, p))(0.0) == -INF
    assert evaluate(rf.special.betaln, [1.0, 0], [INF, 0]).tolist() == [-INF, INF]
