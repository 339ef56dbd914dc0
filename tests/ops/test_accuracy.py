"""Every elementwise op, reduction, norm and loss, over the whole range of each float type, to second order.

docs/ops.md states the bound under "Accuracy", and names every exception that is made here.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from pathlib import Path

import jets
import numpy as np
import pytest
import refluent as rf
from jets import Jet, Wide, where
from programs import DEVICES

UNITS = 16
SAMPLES = 600

pytestmark = pytest.mark.skipif(np.finfo(Wide).nmant < 63, reason="the oracle needs a type wider than float64")


def anywhere(rng, count, dtype):
    """Rows of inputs: of any sizes, of one size, close together, ordinary, and near 1."""
    info, shape = np.finfo(dtype), (count, SAMPLES // 6)

    def sizes(shape):
        exponents = rng.integers(info.minexp, info.maxexp, shape)
        exponents.flat[::8] = rng.choice([info.minexp + 2, info.maxexp - 1], exponents.flat[::8].size)
        return np.ldexp(rng.uniform(1, 1.99, shape), exponents)

    def signs(shape):
        return rng.choice([-1, 1], shape)

    def small():
        return signs(shape) * 2.0 ** rng.uniform(-info.nmant + 2, -1, shape)

    parts = [
        signs(shape) * sizes(shape),
        signs(shape) * sizes(shape[1:]) * rng.uniform(0.25, 1, shape),
        signs(shape[1:]) * sizes(shape[1:]) / 2 * (1 + small()),
        rng.normal(0, 3, shape),
        signs(shape) * 2.0 ** rng.uniform(-12, 10, shape),
        signs(shape) * (1 + small()),
    ]
    return np.concatenate(parts, axis=1).astype(dtype)


def positive(x):
    return np.abs(x)


def fraction(x):
    """Between 0 and 1, and as near to either as the type allows."""
    x = np.abs(x)
    return np.where(x < 1, x, np.minimum(1 / x, 1 - np.finfo(x.dtype).epsneg))


@dataclasses.dataclass
class Case:
    name: str
    exact: Callable
    build: Callable | None = None  # By default, the op of that name.
    inputs: int = 1
    domains: tuple = ()  # For the first inputs: maps any numbers to those that it takes.
    normwise: bool = False  # A derivative's error is relative to the largest of its order.
    absolute: Callable | None = None  # Gives a size that errors are relative to as well, from the order and the inputs.
    excluded: Callable | None = None  # Says where nothing is promised, from the same.

    def __str__(self):
        return self.name


def flat(function):
    return lambda x: x.lift(function(x.value))


def tails(order, x, *_):
    """Slopes that come from the result of a sigmoid or a tanh."""
    return 1 if order > 0 else 0


def gate_tails(order, x):
    """Likewise, but times x and the slope of the gate's argument, for as long as the gate has a slope."""
    return (order > 0) * (x > 0) * np.where(x < 40, 1 + x ** (order + 1), 1)


def clipped(x, low, high):
    return where(x.value < low, low, where(x.value > high, high, x))


def elu(x, alpha=1):
    return where(x.value > 0, x, jets.expm1(x) * Wide(alpha))


def tanh_gelu(x):
    return x * jets.sigmoid((x + x * x * x * Wide("0.044715")) * np.sqrt(8 / jets.PI))


def remainder(a, b):
    quotient = np.floor(a.value / b.value)
    return jets.of_two(a, b, np.remainder(a.value, b.value), (1, -quotient), (0, 0, 0))


SMOOTH = "acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 log log1p sin sinh sqrt tan"
ELEMENTWISE = [
    *(Case(name, getattr(jets, name)) for name in SMOOTH.split()),
    *(Case(name, flat(getattr(np, name))) for name in ["ceil", "floor", "round", "sign", "trunc"]),
    Case("sigmoid", jets.sigmoid, absolute=tails),
    Case("tanh", jets.tanh, absolute=tails),
    Case("abs", abs),
    Case("negative", lambda x: -x),
    Case("positive", lambda x: x),
    Case("astype", lambda x: x, lambda x: rf.astype(rf.astype(x, "float64"), x.dtype)),
    Case("reciprocal", lambda x: 1 / x),
    Case("relu", lambda x: where(x.value > 0, x, 0)),
    Case("square", lambda x: x * x),
    Case("log2", lambda x: jets.log(x) / np.log(Wide(2))),
    Case("log10", lambda x: jets.log(x) / np.log(Wide(10))),
    Case("clip", lambda x: clipped(x, -2, 3), lambda x: rf.clip(x, -2, 3)),
    *(Case(f"pow-{p}", lambda x, p=p: x**p, lambda x, p=p: x**p) for p in (-2, -0.5, 1.5, 3, 7)),
    Case("pow", jets.power, inputs=2, domains=(positive,)),
    Case("add", lambda a, b: a + b, inputs=2),
    Case("subtract", lambda a, b: a - b, inputs=2),
    Case("multiply", lambda a, b: a * b, inputs=2),
    Case("divide", lambda a, b: a / b, inputs=2),
    Case("floor_divide", lambda a, b: a.lift(np.floor(a.value / b.value)), inputs=2),
    Case("remainder", remainder, inputs=2),
    Case("maximum", lambda a, b: where(a.value > b.value, a, b), inputs=2),
    Case("minimum", lambda a, b: where(a.value < b.value, a, b), inputs=2),
    Case("copysign", lambda a, b: abs(a) * np.sign(b.value), inputs=2),
    Case("nextafter", lambda a, b: a, inputs=2),
    *(Case(name, getattr(jets, name), inputs=2) for name in ["atan2", "hypot", "logaddexp"]),
]

ACTIVATIONS = [
    Case("nn.relu6", lambda x: clipped(x, 0, 6)),
    Case("nn.hardtanh", lambda x: clipped(x, -1, 1)),
    Case("nn.hardsigmoid", lambda x: clipped((x + 3) / 6, 0, 1)),
    Case("nn.hardswish", lambda x: x * clipped((x + 3) / 6, 0, 1)),
    Case("nn.leaky_relu", lambda x: where(x.value > 0, x, x / 100)),
    Case(
        "nn.prelu", lambda x: where(x.value > 0, x, x / 4), lambda x: rf.nn.prelu(x, rf.full([1], 0.25, dtype=x.dtype))
    ),
    Case("nn.elu", elu),
    Case("nn.selu", lambda x: elu(x, "1.6732632423543772848") * Wide("1.0507009873554804934")),
    Case("nn.celu", lambda x: elu(x / 3) * 3, lambda x: rf.nn.celu(x, 3)),
    Case("nn.softsign", jets.softsign),
    Case("nn.softplus", lambda x: where(x.value > 20, x, jets.softplus(x))),
    Case("nn.logsigmoid", lambda x: -jets.softplus(-x)),
    Case("nn.gelu", lambda x: x * jets.erfc(-x / np.sqrt(Wide(2))) / 2),
    Case("nn.gelu-tanh", tanh_gelu, lambda x: rf.nn.gelu(x, approximate="tanh"), absolute=gate_tails),
    Case("nn.silu", lambda x: x * jets.sigmoid(x), absolute=gate_tails),
    Case("nn.mish", lambda x: x * jets.tanh(jets.softplus(x)), absolute=gate_tails),
    Case(
        "nn.glu",
        lambda a, b: a * jets.sigmoid(b),
        lambda a, b: rf.nn.glu(rf.concat([a, b])),
        2,
        absolute=lambda order, a, b: (order > 0) * (1 + np.abs(a)),
    ),
]


def along_rows(name, exact, build=None, inputs=3, **options):
    """A function of the rows of [samples, inputs]. Of a result that keeps the rows, the first column is checked."""

    def of_columns(*columns):
        rows = rf.stack(columns, axis=1)
        result = build(rows) if build else function_of(name)(rows, axis=1)
        return result[:, 0] if result.ndim == 2 else result

    return Case(name, lambda *row: exact(row), of_columns, inputs, **{"normwise": True, **options})


def each_row(function):
    return lambda rows: rf.scan(lambda _, row: ([], [function(row[0])]), [], [rows])[1][0]


def centred(row):
    """From differences, which are exact where the elements are close."""
    return [sum(x - other for other in row) / len(row) for x in row]


def mean_square(row):
    return sum(x * x for x in row) / len(row)


def extremum(row, sign=1):
    return functools.reduce(lambda a, b: where(sign * a.value > sign * b.value, a, b), row)


def norm(row, order=2):
    unit = extremum([abs(x) for x in row], order).value
    return sum(abs(x * (1 / unit)) ** order for x in row) ** (1 / Wide(order)) * unit


def standardized(row):
    return centred(row)[0] / jets.sqrt(mean_square(centred(row)) + Wide("1e-5"))


def at_most(row, length):
    return where(norm(row).value < length, row[0], row[0] * length / norm(row))


def unit_vector(row, least):
    length = norm(row)
    return [x / where(length.value < least, Wide(least), length) for x in row]


def log_softmax(row):
    peak = extremum(row)
    others = sum(where(x.value == peak.value, 0, jets.exp(x - peak)) for x in row)
    return [x - peak - jets.log1p(others) for x in row]


def projection(length, degree, power=1):
    """Derivatives that project out the vector's own direction, which cancels where one element dominates."""
    return lambda order, *row: power * length(np.abs(row)) ** (degree - order) if order > degree else 0


def longest(sizes):
    return sizes.max(axis=0)


def shortest(sizes):
    return sizes.min(axis=0)


def beyond_float64(*products):
    info = np.finfo("float64")
    return ((np.abs(products) < info.tiny) | (np.abs(products) > info.max)).any(axis=0)


def long_product(order, *row):
    running = np.cumprod(row, axis=0)
    return order > 0 and beyond_float64(*(running[-1:] if order == 1 else running * running))


def running_product(order, *row):
    return beyond_float64(*np.cumprod(row, axis=0)) | long_product(order, *row)


def norm_case(p):
    def build(x):
        return rf.linalg.vector_norm(x, axis=1, ord=p)

    def excluded(order, *row):
        if order < 2 or p in (1, 2):
            return False
        return beyond_float64(*np.square(row)) if 0 < p < 1 else longest(np.abs(row)) < 1e-300

    absolute = projection(longest if p > 0 else shortest, 1, max(abs(p) - 1, 1))
    return along_rows(f"linalg.vector_norm-{p}", lambda row: norm(row, p), build, absolute=absolute, excluded=excluded)


def standardizing(name, build):
    def absolute(order, *row):
        return (order > 0) * (np.var(row, axis=0) + 1e-5) ** (-order / 2)

    return along_rows(name, standardized, build, absolute=absolute)


def by_a_share(order, *_):
    """A softmax is accurate relative to the sum of its row, which is 1."""
    return 1


REDUCTIONS = [
    along_rows("sum", sum),
    along_rows("mean", lambda row: sum(row) / 3),
    along_rows("max", extremum),
    along_rows("min", lambda row: extremum(row, -1)),
    along_rows("prod", math.prod, inputs=4, excluded=long_product),
    along_rows("var", lambda row: mean_square(centred(row))),
    along_rows("std", lambda row: jets.sqrt(mean_square(centred(row)))),
    along_rows("diff", lambda row: row[1] - row[0]),
    along_rows("cumulative_sum", sum, lambda x: rf.cumulative_sum(x, axis=1)[:, -1]),
    along_rows("cumulative_prod", math.prod, lambda x: rf.cumulative_prod(x, axis=1)[:, -1], excluded=running_product),
    *map(norm_case, (2, 1, 3, 20, 0.5, -1, -2)),
]

NORMS = [
    along_rows("nn.softmax", lambda row: jets.exp(log_softmax(row)[0]), absolute=lambda order, *_: order > 0),
    along_rows("nn.log_softmax", lambda row: log_softmax(row)[0], absolute=by_a_share),
    standardizing("nn.layer_norm", lambda x: rf.nn.layer_norm(x, (3,))),
    standardizing("nn.group_norm", lambda x: rf.nn.group_norm(x, 1)),
    standardizing("nn.instance_norm", lambda x: rf.nn.instance_norm(x[:, None])[:, 0]),
    standardizing("nn.batch_norm", lambda x: rf.nn.batch_norm(x.T, None, None, training=True).T),
    along_rows(
        "nn.rms_norm",
        lambda row: row[0] / jets.sqrt(mean_square(row) + Wide("1e-5")),
        lambda x: rf.nn.rms_norm(x, (3,), eps=1e-5),
        absolute=projection(lambda sizes: np.sqrt(np.mean(sizes * sizes, axis=0) + 1e-5), 0),
    ),
    along_rows(
        "nn.normalize",
        lambda row: unit_vector(row, 1e-12)[0],
        absolute=projection(lambda sizes: np.maximum(longest(sizes), 1e-12), 0),
    ),
    along_rows(
        "nn.cosine_similarity",
        lambda row: sum(a * b for a, b in zip(unit_vector(row[:2], 1e-8), unit_vector(row[2:], 1e-8), strict=True)),
        lambda x: rf.nn.cosine_similarity(x[:, :2], x[:, 2:]),
        inputs=4,
        absolute=projection(lambda sizes: np.maximum(np.minimum(longest(sizes[:2]), longest(sizes[2:])), 1e-8), 0),
    ),
    along_rows(
        "nn.global_norm", norm, each_row(lambda x: rf.nn.global_norm([x[:1], x[1:]])), absolute=projection(longest, 1)
    ),
    along_rows(
        "nn.clip_by_norm",
        lambda row: at_most(row, 0.5),
        each_row(lambda x: rf.nn.clip_by_norm(x, 0.5)),
        absolute=projection(lambda sizes: np.maximum(longest(sizes), 1), 0),
    ),
    along_rows(
        "nn.clip_by_global_norm",
        lambda row: at_most(row, 2),
        each_row(lambda x: rf.nn.clip_by_global_norm([x[:1], x[1:]], 2)[0]),
        absolute=projection(lambda sizes: np.maximum(longest(sizes), 1), 0),
    ),
]


def loss(name, exact, *domains, options=None, **rest):
    def build(x, target):
        return function_of(name)(x, target, reduction="none", **(options or {}))

    return Case(name, exact, build, 2, domains, **rest)


def huber(x, target):
    distance = abs(x - target)
    return where(distance.value < 1, distance * distance / 2, distance - 0.5)


def held(logarithm):
    return where(logarithm.value < -100, -100, logarithm)


def first_class(function):
    return lambda x: function(x, rf.zeros(x.shape[:1], dtype="int64"), reduction="none")


LOSSES = [
    loss("nn.mse_loss", lambda x, t: (x - t) * (x - t)),
    loss("nn.l1_loss", lambda x, t: abs(x - t)),
    loss("nn.huber_loss", huber),
    loss("nn.smooth_l1_loss", huber),
    loss(
        "nn.binary_cross_entropy",
        lambda p, t: -t * held(jets.log(p)) - (1 - t) * held(jets.log1p(-p)),
        fraction,
        fraction,
        excluded=lambda order, p, t: (order > 0) & (p < 2.0**-100),
    ),
    loss(
        "nn.binary_cross_entropy_with_logits",
        lambda x, t: where(x.value < 0, jets.softplus(x) - t * x, jets.softplus(-x) + (1 - t) * x),
        np.positive,
        fraction,
    ),
    loss("nn.kl_div", lambda x, t: t * (jets.log(t) - x), np.positive, fraction),
    loss("nn.kl_div-log_target", lambda x, t: jets.exp(t) * (t - x), options={"log_target": True}),
    along_rows("nn.nll_loss", lambda row: -row[0], first_class(rf.nn.nll_loss)),
    along_rows(
        "nn.cross_entropy", lambda row: -log_softmax(row)[0], first_class(rf.nn.cross_entropy), absolute=by_a_share
    ),
    along_rows(
        "nn.cross_entropy-probabilities",
        lambda row: -log_softmax(row)[0] / 4 - log_softmax(row)[2] * 0.75,
        lambda x: rf.nn.cross_entropy(x, rf.zeros_like(x) + [0.25, 0, 0.75], reduction="none"),
        absolute=by_a_share,
        domains=(lambda x: x / 2,) * 3,  # The log-probabilities must be in range.
    ),
]

CASES = ELEMENTWISE + ACTIVATIONS + REDUCTIONS + NORMS + LOSSES


def function_of(name):
    return functools.reduce(getattr, name.partition("-")[0].split("."), rf)


def computed(case, values):
    """For each device, the value, the gradient and the Hessian."""

    def gradient(y):
        # A step function's gradient is refused, unless a path that has one runs beside it.
        return rf.gradients(y + rf.where(inputs[0] != inputs[0], inputs[0], 0), inputs, allow_unused=True)

    with rf.Program() as program:
        inputs = [rf.data(f"x{i}", x.shape, x.dtype) for i, x in enumerate(values)]
        value = (case.build or function_of(case.name))(*inputs)
        slopes = gradient(value)
        fetch = [value, rf.stack(slopes), rf.stack([rf.stack(gradient(slope)) for slope in slopes])]
    feed = dict(zip(inputs, values, strict=True))
    return {device: rf.Executor(device).run(program, feed, fetch) for device in DEVICES}


def exact_with_tolerance(case, values):
    """The exact orders, and for each what one unit in the last place of it, and of every input, amounts to."""
    eps, wide = Wide(np.finfo(values.dtype).eps), values.astype(Wide)
    exact = case.exact(*Jet.inputs(wide)).orders
    units = [np.abs(order) * eps for order in exact]
    for nudge in np.eye(len(values)):
        nudged = case.exact(*Jet.inputs(wide * (1 - nudge[:, None] * eps))).orders
        units = [unit + np.abs(moved - order) for unit, moved, order in zip(units, nudged, exact, strict=True)]
    if case.normwise:
        units = [unit.max(axis=tuple(range(order))) + 0 * unit for order, unit in enumerate(units)]
    if case.absolute:
        units = [unit + case.absolute(order, *wide) * eps for order, unit in enumerate(units)]
    return exact, [UNITS * unit for unit in units]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@np.errstate(all="ignore")
def test_values_and_two_derivatives_are_within_sixteen_units_times_the_condition_number(case, dtype):
    info = np.finfo(dtype)
    values = anywhere(np.random.default_rng(0), case.inputs, dtype)
    for i, domain in enumerate(case.domains):
        values[i] = domain(values[i])
    values = values[:, (np.diff(np.sort(values, axis=0), axis=0) != 0).all(axis=0)]  # A tie may be a kink.
    exact, tolerances = exact_with_tolerance(case, values)

    failures = []
    for device, results in computed(case, values).items():
        promised = np.ones(values.shape[1], bool)
        for order, (got, want, tolerance) in enumerate(zip(results, exact, tolerances, strict=True)):
            assert got.dtype == dtype
            promised &= (np.abs(want) + tolerance < info.max / UNITS**order).all(axis=tuple(range(order)))
            if case.excluded:
                promised &= np.logical_not(case.excluded(order, *values.astype(Wide)))
            assert promised.sum() > SAMPLES / 10
            wrong = promised & ~(np.abs(got - want) <= tolerance + info.tiny)
            for place in np.argwhere(wrong)[:1]:
                at = tuple(place)
                found = f"{got[at]!s}, not {float(want[at]):.9g} ({wrong.sum()} such)"
                failures.append(f"{case} on {device}, order {order} {place[:-1]} at {values[:, at[-1]]}: {found}")
    assert not failures, "\n".join(failures)


def listed(page, first, last):
    """The functions in the first cell, or the second if it has none, of a manual's table rows between two marks."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    rows = [
        line.split("|") for line in text[text.index(first) : text.index(last)].splitlines() if line.startswith("| ")
    ]
    return {name for row in rows for name in re.findall(r"`([a-z][\w.]*)[`(]", row[1] if "`" in row[1] else row[2])}


def test_every_function_is_swept():
    """Other tests hold the manual's tables to the module."""
    swept = {case.name.partition("-")[0].removeprefix("nn.") for case in CASES}
    ops = listed("ops.md", "| Arithmetic", "| Tests") | listed("ops.md", "| Reductions", "| Products")
    layers = listed("nn.md", "## Activations", "## Products") | listed("nn.md", "## Norms", "## Sequences")
    assert len(ops) > 50
    assert (ops | layers | listed("nn.md", "## Losses", "## Initialisers")) - swept == {
        "all",
        "any",
        "bitcast",
        "dropout",
        "dropoutNd",
        "is_training",
    }
