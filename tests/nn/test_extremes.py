"""Layers, losses and optimizers at infinities, and at the ends of a type's range."""

import math

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES, evaluate

INF, NAN = math.inf, math.nan
LN2 = math.log(2)

pytestmark = pytest.mark.parametrize("device", DEVICES)


def check(device, function, x, *wanted, dtype="float64", known=True):
    """The value, its gradient, the gradient of that gradient's sum, and so on. A small number does not pass for 0."""

    def build(x):
        orders = [function(x)]
        for _ in wanted[1:]:
            orders += rf.gradients(orders[-1], [x], allow_unused=True)
        return orders

    results = evaluate(build, np.asarray(x, dtype), device=device, known=known)
    for order, (got, want) in enumerate(zip(results, wanted, strict=True)):
        np.testing.assert_allclose(got, want, rtol=1e-5 if dtype == "float32" else 1e-12, err_msg=f"order {order}")


def like(x, values):
    return rf.asarray(np.asarray(values, x.dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "ends", "slopes"),
    [
        *((getattr(rf.nn, name), [0, INF], [0, 1]) for name in ("gelu", "silu", "mish", "hardswish", "softplus")),
        (lambda x: rf.nn.gelu(x, approximate="tanh"), [0, INF], [0, 1]),
        (lambda x: rf.nn.leaky_relu(x, 0), [0, INF], [0, 1]),
        (rf.nn.elu, [-1, INF], [0, 1]),
        (rf.nn.logsigmoid, [-INF, 0], [1, 0]),
        (rf.nn.softsign, [-1, 1], [0, 0]),
    ],
)
def test_an_activation_has_its_limits_at_the_infinities(device, dtype, function, ends, slopes):
    check(device, function, [-INF, INF, NAN], [*ends, NAN], dtype=dtype)
    check(device, function, [-INF, INF], ends, slopes, [0, 0], dtype=dtype)


def test_gelu_keeps_its_negative_tail(device):
    check(device, rf.nn.gelu, -6, -3 * math.erfc(6 / math.sqrt(2)), dtype="float32")


@pytest.mark.parametrize("weight", [1, 1e6])
def test_binary_cross_entropy_of_a_vanishing_sigmoid_has_a_finite_gradient(device, weight):
    def slopes(x):
        return rf.gradients(weight * rf.nn.binary_cross_entropy(rf.sigmoid(x), rf.ones_like(x), reduction="sum"), [x])

    (got,) = evaluate(slopes, -np.arange(20, 120, dtype="float32"), device=device)
    assert np.all((-1.001 * weight <= got) & (got <= 0))
    np.testing.assert_allclose(got[:48], -weight, rtol=1e-5)


def test_an_infinite_logit_on_the_right_side_costs_nothing(device):
    def loss(x, **options):
        return rf.nn.binary_cross_entropy_with_logits(x, like(x, [0, 1, 0]), reduction="none", **options)

    check(device, loss, [-INF, INF, 0], [0, 0, LN2], [0, 0, 0.5], [0, 0, 0.25])
    check(device, loss, [INF, -INF, 0], [INF, INF, LN2], [1, -1, 0.5])
    check(device, lambda x: loss(x, weight=like(x, [0, 0, 2])), [INF, -INF, 0], [0, 0, 2 * LN2], [0, 0, 1])
    check(device, lambda x: loss(x, pos_weight=like(x, 0)), [-INF, -INF, 0], [0, 0, LN2], [0, 0, 0.5])


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("smoothing", [0, 0.5])
def test_an_ignored_row_stays_out_of_the_gradient(device, known, smoothing):
    def loss(x):
        return rf.nn.cross_entropy(x, rf.asarray([0, -100, -100]), label_smoothing=smoothing)

    slope = 0.5 * (1 - smoothing)
    check(device, loss, [[3, 3], [-INF, -INF], [NAN, INF]], LN2, [[-slope, slope], [0, 0], [0, 0]], 0, known=known)


def test_a_weight_of_zero_cancels_a_masked_class(device):
    def loss(target, weight=None, **options):
        return lambda x: rf.nn.cross_entropy(
            x, rf.asarray(np.array(target)), weight and like(x, weight), reduction="sum", **options
        )

    logits = [[1, -INF, 1]]
    check(device, loss([[0.25, 0, 0.75]]), logits, LN2, [[0.25, 0, -0.25]])
    check(device, loss([[0.25, 0.5, 0.25]], [1, 0, 3]), logits, LN2, [[0.25, 0, -0.25]])
    check(device, loss([1], [1, 0, 1]), logits, 0, [[0, 0, 0]])
    check(device, loss([0], [1, 0, 1], label_smoothing=0.75), logits, 0.75 * LN2, [[-0.125, 0, 0.125]])
    check(device, loss([1], label_smoothing=1), logits, INF)
    check(device, loss([[0.5, 0.5, 0]]), logits, INF)
    check(
        device,
        lambda x: rf.nn.nll_loss(x, rf.asarray([0, 1]), like(x, [0, 2])),
        [[-INF, 0], [-INF, -3]],
        3,
        [[0, 0], [0, -1]],
    )


def test_a_target_of_zero_cancels_an_infinite_logarithm_in_a_divergence(device):
    for target, log_target in (([0, 1], False), ([-INF, 0], True)):

        def loss(x, target=target, log_target=log_target):
            return rf.nn.kl_div(x, like(x, target), reduction="sum", log_target=log_target)

        check(device, loss, [-INF, -2], 2, [0, -1])
    check(device, lambda t: rf.nn.kl_div(like(t, [-INF, -2]), t, reduction="sum"), [0, 1], 2, [0, 3])


@pytest.mark.parametrize(
    ("dtype", "size"), [("float32", 3e18), ("float32", 3e38), ("float64", 1e160), ("float64", 1e308)]
)
def test_an_optimizer_clips_an_exploding_gradient_and_still_steps(device, dtype, size):
    with rf.Program() as program:
        w = rf.parameter("w", [100], dtype, init=0.0)
        rf.optim.SGD(lr=1, clip_norm=1e-3).minimize(rf.sum(w * rf.data("slope", [100], dtype)))
    got = rf.Executor(device).run(program, {"slope": np.full(100, size, dtype)}, w, rf.Scope())
    np.testing.assert_allclose(got, -1e-4, rtol=1e-6)


@pytest.mark.parametrize("size", [0, 1, 1e30])
def test_forward_mode_passes_through_clipping(device, size):
    def tangent(x):
        return rf.jvp([rf.nn.clip_by_norm(x, 1.0)], [x], [like(x, [5, 0])])

    (got,) = evaluate(tangent, np.float32([3 * size, 4 * size]), device=device)
    np.testing.assert_allclose(got, np.array([0.64, -0.48]) / size if size else [5, 0], rtol=1e-5)


@pytest.mark.parametrize("known", [True, False])
def test_linear_resizing_spreads_no_nan_by_a_share_of_zero(device, known):
    def resized(size, **options):
        return lambda x: rf.nn.interpolate(x, size, mode="linear", **options)

    check(device, resized(3), [[[1, NAN, INF]]], [[[1, NAN, INF]]], known=known)
    check(device, resized(5, align_corners=True), [[[1, NAN, INF]]], [[[1, NAN, NAN, NAN, INF]]], known=known)
    check(device, resized(4), [[[1, INF]]], [[[1, INF, INF, INF]]], known=known)
    corners = resized(2, align_corners=True)
    check(device, lambda x: corners(rf.sqrt(x)), [[[4, 0, 1]]], [[[2, 1]]], [[[0.25, 0, 0.5]]], known=known)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e25), ("float64", 1e200)])
def test_a_reduction_is_in_range_wherever_its_result_is(device, known, dtype, huge):
    options, tiny, most = {"dtype": dtype, "known": known}, 1 / huge, np.finfo(dtype).max
    check(device, rf.mean, [most] * 4, most, [0.25] * 4, **options)
    check(device, rf.std, [tiny, 3 * tiny], tiny, [-0.5, 0.5], **options)
    check(device, rf.linalg.vector_norm, [3 * huge, -4 * huge], 5 * huge, [0.6, -0.8], **options)
    check(device, lambda x: rf.linalg.vector_norm(x, ord=200), [100, 100], 100 * 2**0.005, [2**-0.995] * 2, **options)
    for count in (2, 20):
        factors = np.repeat([huge, tiny], count)
        check(device, rf.prod, factors, 1, 1 / factors, **options)
        check(device, rf.prod, factors[::-1], 1, factors, **options)
    for constant in (0.1, 65535.1, huge, most):
        for spread in (rf.var, rf.std):
            check(device, spread, [constant] * 63, 0, [0] * 63, **options)


@pytest.mark.parametrize("pixel", [np.inf, 3e38])
def test_a_huge_pixel_makes_no_nan_in_a_convolution_of_many_channels(pixel, device):
    def build(x, filters):
        y = rf.nn.conv2d(x, filters, padding=1)
        return [y, *rf.gradients(rf.sum(y * rf.stop_gradient(x)), [x, filters])]

    x, filters = np.ones((1, 32, 16, 16), "float32"), np.ones((32, 32, 3, 3), "float32")
    x[0, 0, 5, 6] = pixel
    for got, want in zip(*(evaluate(build, x, filters, device=each) for each in (device, "reference")), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, equal_nan=False)
