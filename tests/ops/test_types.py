"""Floats that were given no type, the program's default type, and narrowing."""

import math
import warnings

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES, evaluate, tower


def count_up(start=0.0):
    return rf.scan(lambda c, _: ([c[0] + 0.1], []), [start], length=100)[0][0]


def count_up_in_a_static_rnn():
    rnn = rf.StaticRNN()
    with rnn.step():
        step, total = rnn.step_input(rf.linspace(0.1, 0.3, 3)), rnn.memory(0.1)
        rnn.update_memory(total, total + step)
        rnn.step_output(total)
    return rnn()[-1]


# Each takes a vector of three ones, of which it uses only the size and the signs.
UNTYPED = {
    "where": (lambda x: rf.where(x[0] > 0, 0.1, 0.2), 0.1),
    "function": (lambda x: rf.sqrt(2 * rf.pi), math.sqrt(2 * math.pi)),
    "two numbers": (lambda x: rf.divide(1, 3) + rf.add(0.1, 0.2), 1 / 3 + 0.3),
    "size": (lambda x: 1 / rf.shape(x)[0], 1 / 3),
    "integers": (lambda x: rf.mean(rf.arange(3) ** 2), 5 / 3),
    "mean": (lambda x: rf.mean(rf.linspace(0.1, 0.2, rf.shape(x)[0])), 0.15),
    "variance": (lambda x: rf.var(rf.linspace(0, 0.3, rf.shape(x)[0])) + rf.std([0.1, 0.3]), 0.115),
    "norm": (lambda x: rf.linalg.vector_norm([0.3, 0.4]) / 5, 0.1),
    "products": (lambda x: rf.prod(rf.full(rf.shape(x), 0.1)) + rf.arange(2) @ [0.3, 0.1], 0.101),
    "running sum": (lambda x: rf.cumulative_sum([0.1, 0.2], include_initial=True)[2], 0.3),
    "layer norm": (lambda x: rf.nn.layer_norm([0.1, 0.3], 2, eps=0.03)[1], 0.5),
    "loss": (lambda x: rf.nn.mse_loss([0.1, 0.3], [0.0, 0.0]), 0.05),
    "list": (lambda x: rf.asarray([0.1, 0.7])[1], 0.7),
    "long list": (lambda x: rf.asarray([0.1, 0.7] * 50)[1], 0.7),
    "beyond float32": (lambda x: rf.asarray(1e-60) * 1e59, 0.1),
    "full": (lambda x: rf.sum(rf.full(rf.shape(x), 0.1)), 0.3),
    "full_like": (lambda x: rf.full_like(rf.ones(()), 0.1), 0.1),
    "eye": (lambda x: rf.sum(0.1 * rf.eye(2) @ rf.ones(2)), 0.2),
    "linspace": (lambda x: rf.linspace(0.1, rf.sqrt(2), 3)[2], math.sqrt(2)),
    "arange": (lambda x: rf.arange(0.1, 1, 0.3)[1], 0.4),
    "stack": (lambda x: rf.sum(rf.concat([rf.stack([0.1, rf.exp(1)]), [0.2]])), 0.3 + math.e),
    "pad": (lambda x: rf.pad(rf.ones(1), 1, constant_values=0.1)[0], 0.1),
    "update": (lambda x: rf.zeros(2).at[0].set(0.1).at[0].add(rf.log(2))[0], 0.1 + math.log(2)),
    "clip": (lambda x: rf.clip(rf.arange(3), 0.1, rf.sqrt(2))[2], math.sqrt(2)),
    "layer": (lambda x: rf.nn.softmax(rf.asarray([0.1, 0.0]))[1], 1 / (1 + math.exp(0.1))),
    "cond": (lambda x: rf.cond(x[0] > 0, lambda: 0.1, lambda: 2), 0.1),
    "scan": (lambda x: count_up(), 10),
    "nested scans": (lambda x: rf.scan(lambda c, _: ([count_up(c[0])], []), [0.0], length=2)[0][0], 20),
    "while": (lambda x: rf.while_loop(lambda t: t < 0.95, lambda t: t + 0.1, [0.0])[0], 1),
    "StaticRNN": (lambda x: count_up_in_a_static_rnn(), 0.4),
    "recompute": (lambda x: rf.recompute(lambda v: v[0] / 3, [1.0]), 1 / 3),
}


@pytest.mark.parametrize("default", ["float32", "float64"])
@pytest.mark.parametrize("case", UNTYPED)
def test_a_float_with_no_type_takes_the_one_that_it_meets(case, default, tmp_path):
    build, want = UNTYPED[case]
    with rf.Program(default_dtype=default) as original:
        rf.identity(build(rf.data("x", [None], "float32")), name="alone")
    original.save(tmp_path / "program.pb")
    for program in (original.clone(), rf.Program.load(tmp_path / "program.pb"), original):
        with program:
            alone, wide = program.var("alone"), rf.data("wide", [], "float64")
            fetch = [alone, program.var("x")[0] * alone, *tower(wide**2 * alone, wide, 2)]
        program.save(tmp_path / "extended.pb")
        for device in DEVICES:
            loaded = rf.Program.load(tmp_path / "extended.pb")
            got = rf.Executor(device).run(loaded, {"x": np.ones(3), "wide": 1}, [v.name for v in fetch])
            assert [v.dtype for v in got] == [default, "float32", "float64", "float64", "float64"]
            np.testing.assert_allclose(got[2:], [want, 2 * want, 2 * want], rtol=1e-14)
            if case != "beyond float32":
                np.testing.assert_allclose(got[:2], want, rtol=1e-5)


def looped(kind, step, start=0.0):
    """The last value of a carry after ten steps."""
    if kind == "scan":
        return rf.scan(lambda c, _: ([step(c[0])], []), [start], length=10)[0][0]
    if kind == "while":
        return rf.while_loop(lambda i, c: i < 10, lambda i, c: [i + 1, step(c)], [0, start])[1]
    rnn = rf.StaticRNN()
    with rnn.step():
        rnn.step_input(rf.arange(10))
        memory = rnn.memory(start)
        rnn.update_memory(memory, result := step(memory))
        rnn.step_output(result)
    return rnn()[-1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("default", ["float32", "float64"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-14)])
@pytest.mark.parametrize("kind", ["scan", "while", "StaticRNN"])
def test_a_carry_takes_the_type_that_it_meets_and_only_a_wider_one_is_built_again(
    kind, dtype, tolerance, default, device
):
    calls = []
    with rf.Program(default_dtype=default) as program:
        x, decay = rf.data("x", [], dtype), rf.sqrt(0.81)

        def step(c):
            calls.append(c)
            return rf.cond(x > 0, lambda: (c * decay + 0.1) * x, lambda: c)

        fetch = tower(looped(kind, step, 0.3), x, 2)
    got = rf.Executor(device).run(program, {x: 0.7}, fetch)
    want = np.polynomial.Polynomial([0.3])
    for _ in range(10):
        want = (want * 0.9 + 0.1) * np.polynomial.Polynomial([0, 1])
    assert len(calls) == (2 if (default, dtype) == ("float32", "float64") and kind != "StaticRNN" else 1)
    assert {v.dtype.name for v in got} == {dtype}
    np.testing.assert_allclose(got, [want.deriv(order)(0.7) for order in range(3)], rtol=tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_a_clock_and_a_grid_keep_their_digits_beside_a_float64_state(device):
    def build(x):
        def step(c, s):
            return [c[0] + 0.1, c[1] + c[0] * s[0] * x], [c[0]]

        (clock, total), [times] = rf.scan(step, [0.0, rf.zeros(())], [rf.linspace(0, 1, 10)])
        [end] = rf.while_loop(lambda t: t < x, lambda t: t + 0.1, [0.0])
        return clock, times, total, clock * x, times * x, end * x

    clock, times, *wide = evaluate(build, 1.0, device=device)
    assert clock.dtype == times.dtype == "float32"
    # Ten tenths fall just short of 1 in float64, and pass it in float32.
    for got, want in zip(wide, [np.arange(10) / 10 @ np.linspace(0, 1, 10), 1, np.arange(10) / 10, 1.1], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-14)


def test_a_gradient_taken_in_the_body_follows_its_carry_to_float64():
    def build(x):
        return looped("scan", lambda q: q - 0.1 * rf.gradients(rf.square(q - x), q)[0])

    np.testing.assert_allclose(evaluate(build, 0.3), 0.3 * (1 - 0.8**10), rtol=1e-14)


@pytest.mark.parametrize("function", [rf.mean, rf.std, rf.prod, rf.nn.softmax, lambda c: rf.nn.layer_norm(c, 3)])
def test_an_op_that_computes_in_a_type_of_its_own_follows_its_carry_to_float64(function):
    def build(x):
        ends = [
            looped("scan", lambda c: 0.1 * function(c) + x, rf.asarray([0.1, 0.2, 0.4], t)) for t in (None, "float64")
        ]
        return [[end, *rf.gradients(end**2, x)] for end in ends]

    np.testing.assert_allclose(*evaluate(build, [0.3, 0.1, 0.7]), rtol=1e-13)


def random_value(random, pool, depth=0):
    """A few random ops, loops and branches on the scalars in `pool`. Only its first is float64 from the start."""
    pool = [*pool, rf.asarray(random.uniform())]

    def pick():
        return pool[random.integers(len(pool))]

    def inner(*values):
        # A step may be built twice, and must then be the same.
        return random_value(np.random.default_rng([seed, len(pool)]), [*pool, *values], depth + 1)

    seed, flag = random.integers(2**32), pool[0] > random.uniform()
    choices = [
        lambda: rf.sin(pick()) * random.uniform(),
        lambda: pick() * 0.3 + pick(),
        lambda: rf.where(flag, pick(), 0.1),
        lambda: rf.mean(rf.stack([pick(), pick()])),
        lambda: rf.nn.softmax([pick(), pick()])[0],
        lambda: rf.cond(flag, inner, lambda: inner(pool[-1])),
        lambda: rf.recompute(lambda v: inner(*v), [pick()]),
        lambda: looped(random.choice(["scan", "while", "StaticRNN"]), lambda c: rf.tanh(inner(c) + c), pick()),
        lambda: rf.scan(lambda c, s: ([c[1], inner(*c, *s)], c), [pick(), pick()], [rf.linspace(0.1, 1, 3)])[1][0][-1],
    ]
    for _ in range(3):
        pool.append(choices[random.integers(len(choices) if depth < 2 else 5)]())
    return pool[-1] + pool[-2]


@pytest.mark.parametrize("seed", range(20))
def test_beside_float64_the_default_type_changes_no_result(seed, tmp_path):
    results = []
    for default in ("float32", "float64"):
        with rf.Program(default_dtype=default) as program:
            x = rf.data("x", [], "float64")
            program.outputs = tower(x * random_value(np.random.default_rng(seed), [x]), x, 1)
        program.save(tmp_path / "program.pb")
        loaded = rf.Program.load(tmp_path / "program.pb")
        results.append(rf.Executor().run(loaded, {"x": 0.6}, loaded.outputs))
    np.testing.assert_allclose(*results, rtol=1e-13)


def test_a_value_with_no_type_has_a_gradient_through_float64():
    def build(x):
        c = rf.asarray(0.1)
        y = x * rf.sin(c) + looped("scan", lambda total: total + x * c * c)
        return tower(y, c, 2)[1:]

    got = evaluate(build, 3.0)
    assert got[0].dtype == "float32"
    np.testing.assert_allclose(got, [3 * math.cos(0.1) + 6, 60 - 3 * math.sin(0.1)], rtol=1e-6)


def test_parameters_layers_branches_and_models_give_their_types():
    with rf.Program() as model:
        model.outputs = [rf.data("x", [], "float64") * 3, rf.sqrt(0.1)]
    with rf.Program() as program:
        w, tenth = rf.parameter("w", [1, 1], "float64", init=1.0), rf.full((1, 1), 0.1)
        tripled, root = rf.inline(model, [tenth[0, 0]])
        fetch = [rf.nn.linear(tenth, w), rf.nn.conv1d(tenth, w[None]), rf.cond(w < 0, lambda: w, lambda: tenth)]
        fetch += [tripled / 3, (root * w) ** 2, rf.clip(w, max=tenth), rf.astype(tenth, "float64")]
        fetch += [rf.custom_gradient(lambda a: a[0] * w, lambda a, y, g: g[0] * w, [tenth]), rf.assign(w, tenth)]
    for got in rf.Executor().run(program, {}, fetch):
        np.testing.assert_allclose(got, 0.1, rtol=1e-15)


LAYERS = {
    "linear": lambda x, w: rf.nn.linear(x, w, w[0]),
    "conv1d": lambda x, w: rf.nn.conv1d(x, w[..., None], w[0]),
    "layer_norm": lambda x, w: rf.nn.layer_norm(x, 2, w[0], w[1]),
    "batch_norm": lambda x, w: rf.nn.batch_norm(x, w[0], w[1], w[0], w[1]),
    "prelu": lambda x, w: rf.nn.prelu(-x, w[0]),
    "attention": lambda x, w: rf.nn.scaled_dot_product_attention(x, w, w),
    "cross_entropy": lambda x, w: rf.nn.cross_entropy(x, [0, 1], w[0]),
    "gru": lambda x, w: rf.nn.gru(x, w[0], rf.tile(w, (3, 1)), rf.tile(w, (3, 1)))[0],
}


@pytest.mark.parametrize(
    ("default", "dtype", "tolerance"), [("float32", "float64", 1e-14), ("float64", "float32", 1e-5)]
)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layers_input_or_weights_may_have_no_type(layer, default, dtype, tolerance):
    x, w = [[0.1, 0.7], [0.4, 0.3]], [[0.9, 0.2], [0.6, 0.8]]
    with rf.Program(default_dtype=default) as program:
        types = [(dtype, dtype), (dtype, None), (None, dtype)]
        fetch = [LAYERS[layer](rf.asarray(x, first), rf.asarray(w, second)) for first, second in types]
    want, *others = rf.Executor().run(program, {}, fetch)
    for got in others:
        np.testing.assert_allclose(got, want, rtol=tolerance, strict=True)


def test_a_float32_program_has_no_float64_array():
    with rf.Program() as program:
        x = rf.data("x", [100])
        y = x * rf.where(x > 0, 0.1, 0.2) + looped("scan", lambda c: c * 0.9 + x, rf.zeros(100))
        rf.gradients(y, x)
    assert "f64[100]" not in str(program)
    with program:
        rf.mean(rf.exp(rf.where(x > 0, 0.1, 0.2)))
    assert str(program).count("exp(") == 1
    assert "f32[100]" in str(program)


def test_a_long_list_is_not_converted_at_each_run_and_has_a_gradient():
    with rf.Program() as program:
        x, c = rf.data("x", [10_000]), rf.asarray([0.1] * 10_000)
        fetch = [x * c, *rf.gradients(x * c * c, c)]
    assert "astype" not in str(rf.profile(program, {x: np.ones(10_000)}, fetch))
    np.testing.assert_allclose(rf.Executor().run(program, {x: np.ones(10_000)}, fetch[1]), 0.2, rtol=1e-6)


def test_a_chain_that_meets_float64_at_each_link_is_copied_once():
    def size(links):
        with rf.Program() as program:
            x, t = rf.data("x", [], "float64"), rf.asarray(0.0)
            for _ in range(links):
                t += 0.1
                x *= t
        return len(str(program).splitlines())

    assert size(200) < 11 * size(20)


def test_a_type_that_was_given_is_kept():
    with rf.Program():
        x = rf.data("x", [], "float64")
        with pytest.raises(rf.Error, match="A carry keeps its type"):
            looped("scan", lambda c: c + x, rf.zeros((), "float32"))
    given = [lambda: rf.astype(0.1, "float32"), lambda: rf.full((), 0.1, "float32"), lambda: rf.asarray(0.1, "float32")]
    assert evaluate(lambda x: [x * make() for make in given], 1.0) == [float(np.float32(0.1))] * 3


def test_the_default_type_is_that_of_every_float_that_is_given_none(tmp_path):
    rf.Program(default_dtype="float64").save(tmp_path / "empty.pbtxt")
    with rf.Program.load(tmp_path / "empty.pbtxt").clone(for_test=True) as program:
        n = rf.data("n", [2], "int64")
        made = [rf.data("x", [1]), rf.parameter("w", [1]), rf.zeros(1), rf.ones(1), rf.empty(1), rf.eye(1)]
        made += [rf.full(1, 0.5), rf.asarray([0.5]), rf.linspace(0, 1, 2), rf.arange(0.5), rf.astype(n, float)]
        made += [rf.random.normal(1), rf.random.uniform(1), n / n, n * 0.5, rf.exp(n), rf.mean(n), rf.std(n)]
        assert [v.dtype for v in made] == [program.default_dtype] * len(made) == ["float64"] * len(made)
        assert rf.result_type(n, 0.5) == "float64"
    with pytest.raises(rf.Error, match="must be a float"):
        rf.Program(default_dtype="int32")


NARROWING = {
    "set": lambda x, v: x.at[0].set(v),
    "set under a mask": lambda x, v: x.at[x > 0].set(v),
    "add": lambda x, v: rf.zeros(1).at[0].add(v),
    "scatter_add": lambda x, v: rf.scatter_add(x, [0], v),
    "pad": lambda x, v: rf.pad(x, 1, constant_values=v),
    "full": lambda x, v: rf.full(2, v, x.dtype),
    "full_like": lambda x, v: rf.full_like(x, v),
    "random": lambda x, v: rf.random.normal(2, v, dtype=x.dtype),
    "target gradient": lambda x, v: rf.gradients(x, x, [v]),
    "assigned carry": lambda x, v: looped("StaticRNN", lambda c: [rf.assign(x, c + x), c + v][1]),
}


@pytest.mark.parametrize("case", NARROWING)
def test_narrowing_a_float64_variable_warns_and_names_it(case):
    with rf.Program():
        x, wide = rf.parameter("x", [2]), rf.data("wide", [], "float64")
        named = "" if case == "assigned carry" else "'wide'"
        with pytest.warns(UserWarning, match=rf"test_types.py:\d+: {named}.* is float64") as caught:
            NARROWING[case](x, wide)
        assert {warning.category for warning in caught} == {UserWarning}
        with warnings.catch_warnings(action="error"):
            NARROWING[case](x, rf.astype(wide, "float32"))
            NARROWING[case](x, rf.sqrt(2))


@pytest.mark.parametrize("moment", [lambda: 1_700_000_015.5, lambda: rf.add(1_700_000_015, 0.5)])
def test_large_integers_keep_their_digits_when_compared_with_floats(moment):
    def build(t, single):
        return rf.sum(t < moment()), rf.searchsorted(t, moment()), rf.sum(t == single), rf.searchsorted(single, t)[1]

    assert evaluate(build, 1_700_000_000 + np.array([0, 10, 20]), np.float32([1.7e9])) == [2, 2, 1, 1]


def test_an_integer_that_float64_would_round_is_compared_exactly_with_a_number():
    assert evaluate(lambda n: [n > 2.0**53, n == 2.0**53, n < 1e30], 2**53 + 1) == [True, False, True]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_composite_functions_are_accurate_to_second_order_over_the_whole_range(dtype, device):
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    a = (np.exp2(random.uniform(limits.minexp, limits.maxexp - 1, 2000)) * random.choice([-1, 1], 2000)).astype(dtype)
    b = np.where(np.arange(2000) % 2, a[::-1], a * random.uniform(-1, 1, 2000)).astype(dtype)
    small = (random.integers(-320, 320, 2000) / 4).astype(dtype)

    def build(a, b, small):
        hypot = tower(rf.hypot(a, b), a, 2)
        logarithms = [*tower(rf.log2(size := abs(a)), size, 2), *tower(rf.log10(size), size, 2)]
        return *hypot, *rf.gradients(hypot[1], b), *logarithms, *tower(rf.logaddexp(small, 0), small, 2)

    x, y, z = (v.astype(np.longdouble) for v in (a, b, small))
    h, share = np.hypot(x, y), 1 / (1 + np.exp(-z))
    wanted = [h, x / h, y**2 / h**3, -x * y / h**3]
    for unit in np.log(np.longdouble([2, 10])):
        wanted += [np.log(abs(x)) / unit, 1 / abs(x) / unit, -1 / x**2 / unit]
    wanted += [np.logaddexp(z, 0), share, share / (1 + np.exp(z))]
    for index, (got, want) in enumerate(zip(evaluate(build, a, b, small, device=device), wanted, strict=True)):
        fits = abs(want) < limits.max / 4
        np.testing.assert_allclose(got[fits], want[fits], 8 * limits.eps, 4 * limits.tiny, err_msg=f"result {index}")


def test_hypot_at_infinity_and_at_the_origin():
    a, b = [np.inf, -np.inf, 2, np.inf, 0, np.nan], [1, 1, np.inf, np.nan, 0, 1.0]
    got = evaluate(lambda a, b: tower(rf.hypot(a, b), a, 2), a, b)
    np.testing.assert_array_equal(got, [[*[np.inf] * 4, 0, np.nan], [1, -1, 0, 1, 0, np.nan], [0] * 5 + [np.nan]])


TIMES = 1_700_000_000 + np.array([0, 10, 20])


@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda x, t: x * rf.clip(t, 1700000005.5, 1700000015.5), [1700000005.5, 1700000010, 1700000015.5]),
        (lambda x, t: x * rf.std(t), np.std(TIMES)),
        (lambda x, t: x * rf.hypot(rf.asarray(3e40), 4e40), 5e40),
        (lambda x, t: x * rf.linalg.vector_norm(rf.asarray([3e-50, 4e-50])), 5e-50),
        (lambda x, t: x * rf.interp(1e9 + 15, [1e9, 1e9 + 10, 1e9 + 20], [0.0, 1, 0]), 0.5),
        (lambda x, t: x * rf.unique_values([1.00000001, 1.00000002]), [1.00000001, 1.00000002]),
        (lambda x, t: rf.interp(t, t[::2], [0.0, 2.0]), [0, 1, 2]),
        (lambda x, t: rf.var(3 * t), 600),
        (lambda x, t: rf.nn.clip_by_norm(x, rf.asarray(0.1)), 0.1),
    ],
)
def test_the_choices_that_an_op_makes_for_itself_have_all_their_digits(build, want):
    np.testing.assert_allclose(evaluate(build, 1.0, TIMES), want, rtol=1e-14)


@pytest.mark.parametrize(
    "layer",
    [
        lambda c: rf.nn.rms_norm(1e-4 * c, [2]),
        lambda c: rf.gradients(rf.sum(0.1 * c**2), [c])[0],
        lambda c: rf.linalg.vector_norm(1e-200 * c),
        lambda c: rf.nn.clip_by_norm(c, 0.1),
    ],
)
def test_a_weak_carry_that_becomes_float64_is_as_if_it_had_begun_so(layer):
    def build(x):
        def step(carries, _):
            return [carries[0] + x], [layer(carries[0])]

        return [rf.scan(step, [start], length=2)[1][0] for start in (rf.ones(2), rf.ones_like(x))]

    np.testing.assert_array_equal(*evaluate(build, [2.0, 3.0]), strict=True)


def test_a_loop_that_weak_floats_stop_takes_one_number_of_steps():
    def count_up(step):
        return rf.while_loop(lambda s, n: s < 1, lambda s, n: [s + step, n + 1], [0.0, 0])

    def build(x):
        step = rf.asarray(0.1)
        total, count = count_up(step)
        with pytest.warns(UserWarning, match="while_loop at test_types.py.* only the digits of float32"):
            nested = x * rf.cond(x > 0, lambda: count_up(step)[0], lambda: step)
        return [x * total, count, *rf.gradients(x * total, [step]), nested]

    assert evaluate(build, 1.0) == pytest.approx([1, 10, 10, 1 + 2**-23], rel=1e-15)


def test_the_checker_moves_a_weak_value():
    with rf.Program() as program:
        angle = rf.asarray(0.3)
        y = rf.data("x", [], "float64") * rf.sin(angle)
    rf.check_gradients(program, y, [angle], {"x": 2.0})
