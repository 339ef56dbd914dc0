"""Loops, custom rules, containers, sizes and errors of imported JAX functions."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import refluent as rf
from jax import lax
from jax_support import nested, ours, same, slope
from manual import run_python_samples

X = np.float64(1.3)


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_python_samples("docs/jax.md", {"np": np, "rf": rf})


def test_jax_is_imported_on_first_use():
    subprocess.run([sys.executable, "-c", "import refluent, sys; assert 'jax' not in sys.modules"], check=True)


def test_a_while_loop_has_every_order():
    def power(x):
        return lax.while_loop(lambda y: y < 20, lambda y: y * x, x)

    assert [slope(power, order)(np.float64(2)) for order in (1, 2, 3)] == [80, 160, 240]


def test_loops_stay_loops():
    def size(steps):
        function = ours(lambda x: lax.fori_loop(0, steps, lambda i, h: lax.switch(i % 2, [jnp.sin, jnp.cos], h), x))
        return len(str(function.program(X)).splitlines())

    assert size(30) == size(30_000)


def with_vjp(function, forward, backward):
    function = jax.custom_vjp(function)
    function.defvjp(lambda x: forward(function, x), backward)
    return function


def with_jvp(function, rule):
    function = jax.custom_jvp(function)
    function.defjvp(lambda primals, tangents: rule(function, *primals, *tangents))
    return function


# None of these rules is the true derivative, so each way of getting the value shows at the second order.
RULES = {
    "vjp that calls itself": with_vjp(jnp.sin, lambda f, x: (f(x), x), lambda x, g: (x * x * g,)),
    "vjp that repeats the body": with_vjp(jnp.sin, lambda f, x: (jnp.sin(x), x), lambda x, g: (x * x * g,)),
    "vjp with another body": with_vjp(
        lambda x: lax.stop_gradient(x * x), lambda f, x: (x**2, x), lambda x, g: (x**3 * g,)
    ),
    "vjp that uses its result": with_vjp(jnp.sin, lambda f, x: (f(x),) * 2, lambda y, g: (y * y * g,)),
    "jvp that calls itself": with_jvp(lambda x: jnp.round(x), lambda f, x, t: (f(x), jnp.cos(x) * f(x) * t)),
    "jvp that repeats the body": with_jvp(jnp.exp, lambda f, x, t: (jnp.exp(x), jnp.cos(x) * t)),
    "jvp that calls itself elsewhere": with_jvp(jnp.sin, lambda f, x, t: (f(x), f(2 * x) * t)),
    "jvp that is its own transpose": with_jvp(lambda x: 2 * x, lambda f, x, t: (f(x), x * f(t))),
}
SETTINGS = {
    "alone": lambda f, x: f(x) ** 2 * x,
    "in a loop": lambda f, x: lax.scan(lambda h, _: (f(h) * x / 2 + 0.5, None), x, length=3)[0],
    "in a branch": lambda f, x: lax.cond(x > 0, lambda: f(x) * f(x * x), lambda: x) ** 2,
    "under vmap": lambda f, x: jax.checkpoint(jax.vmap(f))(x * jnp.array([1.0, 2])).prod(),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("rule", RULES)
def test_a_rule_means_what_it_does_in_jax_at_each_order(rule, setting):
    function = partial(SETTINGS[setting], RULES[rule])
    # In a scan, JAX loses a rule that another rule calls. With the loop written out, it does not.
    with jax.disable_jit():
        want = [nested(jax.grad, function, order)(X) for order in range(4)]
    same([slope(function, order)(X) for order in range(4)], want)
    imported = rf.from_jax(function)
    same(rf.jit(rf.vmap(rf.grad(rf.grad(imported))))(np.array([0.4, X]))[1], want[2])
    for outer, inner in [(rf.jacfwd, rf.grad), (rf.grad, rf.jacfwd), (rf.jacfwd, rf.jacfwd)]:
        same(rf.jit(outer(inner(imported)))(X), want[2])


def test_a_rule_serves_any_number_of_first_derivatives_and_survives_a_file(tmp_path):
    function = partial(SETTINGS["alone"], RULES["vjp that repeats the body"])
    ours(function).program(X).save(tmp_path / "model.pb")
    model = rf.Program.load(tmp_path / "model.pb")
    with rf.Program() as program:
        x = rf.data("x", [], "float64")
        [y], [other] = (rf.inline(model, {model.inputs[0].name: x}) for _ in range(2))
        [first], [again] = rf.gradients(y, [x]), rf.gradients(y, [x])
        [second] = rf.gradients(first + other, [x])
    want = jax.grad(function)(X)
    same(
        rf.Executor().run(program, {x: X}, [first, again, second]), [want, want, want + jax.grad(jax.grad(function))(X)]
    )


def test_a_gradient_that_only_steers_does_not_use_up_a_rule():
    rounded = with_vjp(lambda x: jnp.round(x), lambda f, x: (jnp.round(x), None), lambda _, g: (g,))

    def loss(w, x):
        return (rounded(w * x) - 5) ** 2 + 0.01 * w * w

    def adversarial(w, x):
        plain = rf.from_jax(loss)(w, x)
        return rf.gradients(plain + rf.from_jax(loss)(w, x + 0.01 * rf.sign(rf.gradients(plain, [x])[0])), [w])[0]

    same(rf.jit(adversarial)(X, 1.0), jax.grad(lambda w: loss(w, 1.0) + loss(w, 0.99))(X))


def test_a_call_with_another_static_argument_has_another_rule():
    scaled = jax.custom_jvp(lambda factor, x: x, nondiff_argnums=(0,))
    scaled.defjvp(lambda factor, primals, tangents: (scaled(1.0, *primals), factor * tangents[0]))
    assert slope(lambda x: scaled(5.0, x) ** 2, 2)(X) == 10


def test_a_rule_that_closes_over_a_traced_value_is_refused_with_the_remedy():
    def function(x, w):
        return with_vjp(lambda x: x, lambda f, x: (x, None), lambda _, g: (g * w,))(x)

    with pytest.raises(rf.GradientError, match="Pass that as an argument"):
        slope(function)(X, X)


def test_arguments_have_the_types_that_they_were_given():
    def function(x):
        return x + x, ~x

    bytes_, compiled = np.array([200, 3], "uint8"), ours(function)
    for x in (bytes_.astype("int32"), bytes_, bytes_.view("int8")):
        same(compiled(x), function(x))
    same(rf.jit(rf.vmap(rf.from_jax(function)))(bytes_), function(bytes_))
    same(rf.func.scan(rf.from_jax(lambda _, x: (None, function(x))), None, bytes_)[1], function(bytes_))
    same(ours(jnp.add)(np.int32(1), 2), np.int32(3))
    with pytest.raises(rf.Error, match="the type float8_e5m2"):
        ours(jnp.sin)(np.ones((), jnp.float8_e5m2))


def test_results_that_are_no_arrays_pass_by():
    assert rf.from_jax(lambda x: {"y": 2 * x, "activation": jnp.tanh})(X) == {"y": 2.6, "activation": jnp.tanh}


def test_past_the_imported_order_a_derivative_is_refused():
    function = RULES["jvp that calls itself elsewhere"]

    def third(**options):
        with rf.Program() as program:
            x = rf.data("x", [], "float64")
            y = nested(lambda y: rf.gradients(y, [x])[0], rf.from_jax(function, **options)(x), 3)
        return rf.Executor().run(program, {x: X}, y)

    with pytest.raises(rf.GradientError, match="test_jax_meaning.py.*higher order="):
        third()
    same(third(order=3), nested(jax.grad, function, 3)(X))


def test_a_jitted_function_may_ask_for_gradients_itself():
    assert rf.jit(lambda x: rf.gradients(rf.from_jax(jax.nn.softplus)(x), [x])[0])(np.float64(0)) == 0.5


def test_a_rule_that_raises_refuses_only_the_derivative():
    @jax.custom_jvp
    def product(x, y):
        return x * y

    @partial(product.defjvp, symbolic_zeros=True)
    def _(primals, tangents):
        if not isinstance(tangents[1], jax.custom_derivatives.SymbolicZero):
            raise ValueError("y must be a constant")
        return product(*primals), 7 * tangents[0]

    assert (ours(product)(X, 2.0), slope(product)(X, 2.0)) == (2.6, 7)
    with pytest.raises(rf.GradientError, match="y must be a constant"):
        rf.grad(rf.from_jax(product), 1)(X, np.float64(2))


@pytest.mark.parametrize(
    "function", [lax.stop_gradient, with_vjp(jnp.sin, lambda f, x: (f(x), None), lambda *_: (None,))]
)
def test_a_gradient_that_is_cut_is_refused_and_not_zero(function):
    with pytest.raises(rf.GradientError, match="every path is cut"):
        slope(function)(X)


@jax.tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, value, factor):
        self.value, self.factor = value, factor

    def tree_flatten(self):
        return [self.value], self.factor

    @classmethod
    def tree_unflatten(cls, factor, children):
        return cls(*children, factor)


def test_containers_and_static_arguments():
    def function(scaled, *, name, power):
        return getattr(jnp, name)(scaled["a"].value * scaled["a"].factor) ** power

    found = rf.grad(rf.from_jax(function))({"a": Scaled(X, 2)}, name="exp", power=1)["a"]
    assert (type(found), found.factor, found.value) == (Scaled, 2, pytest.approx(2 * np.exp(2 * X)))


@pytest.mark.parametrize("make", [jax.random.PRNGKey, jax.random.key])
def test_keys_pass_through_our_transforms(make):
    def step(key, _):
        key, own = jax.random.split(key)
        return key, jax.random.uniform(own)

    def data(key):
        return key if make is jax.random.PRNGKey else jax.random.key_data(key)

    keys = jax.random.split(make(2**31 + 5), 3)
    want = jax.vmap(lambda key: lax.scan(step, key, length=4))(keys)
    last, draws = rf.jit(rf.vmap(lambda key: rf.func.scan(rf.from_jax(step), key, length=4)))(keys)
    same([data(last), draws], [data(want[0]), want[1]], 0)
    same(rf.jit(lambda: rf.func.scan(rf.from_jax(step), keys[0], length=4)[1])(), want[1][0], 0)


def test_without_x64_types_narrow_as_in_jax():
    with jax.enable_x64(False):
        same(ours(lambda x, i: (x / 3, i + 1))(X, np.int64(2)), (np.float32(X) / np.float32(3), np.int32(3)), 1e-6)


def run_with_rows(function, *arrays, **options):
    structs = [rf.func.ShapeDtypeStruct((None, *x.shape[1:]), x.dtype) for x in arrays]
    program = ours(function, **options).program(*structs)
    return rf.Executor().run(program, dict(zip(program.inputs, arrays)), "output")


def test_unknown_sizes_are_taken_to_be_equal_only_if_they_must_be():
    a, b = np.arange(3.0), np.arange(4.0)
    assert run_with_rows(lambda a, b: a.mean() * b.mean(), a, b) == 1.5
    assert run_with_rows(lambda a, b: a @ b, a, a) == 5
    with pytest.raises(rf.Error, match="differ. Name those that may with shapes="):
        run_with_rows(lambda a, b: a + b, a, b[:1])
    assert run_with_rows(lambda a, b, c: a @ b + c.sum(), a, a, b, shapes=["n", "n", "_"]) == 11
    with pytest.raises(rf.Error, match="at least 1"):
        run_with_rows(jnp.sum, a[:0])
    with pytest.raises(rf.Error, match="Give the inputs known sizes"):
        run_with_rows(lambda a: sum(list(a)), a)
    for shapes in (["n, m"], ["2 * n"], [3], "n", ["n", "n"]):
        with pytest.raises(rf.Error, match="shapes"):
            run_with_rows(jnp.sum, a, shapes=shapes)


def test_a_gradient_checks_the_sizes_too():
    rows = rf.func.ShapeDtypeStruct((None,), "float64")
    program = slope(lambda a, b: (a + b).sum()).program(rows, rows)
    with pytest.raises(rf.Error, match="differ"):
        rf.Executor().run(program, {"a": np.ones(3), "b": np.ones(1)}, "output")


def test_one_error_lists_all_that_is_missing_with_the_users_lines():
    def function(x):
        jax.debug.print("{}", x)
        jnp.linalg.eigvals(x[None])  # It is not used.
        y = lax.fori_loop(0, 2, lambda _, y: jax.pure_callback(np.sin, y, y), x)
        return jnp.fft.fft(y).real + y.astype(jnp.float8_e5m2).astype(y.dtype)

    with pytest.raises(rf.Error) as raised:
        ours(function)(np.ones(1))
    first = function.__code__.co_firstlineno
    for what, line in [("debug_print", 1), ("pure_callback", 3), ("fft", 4), ("the type float8_e5m2", 4)]:
        [found] = (text for text in str(raised.value).splitlines() if text.strip().startswith(what))
        assert f"test_jax_meaning.py:{first + line}" in found
    assert "eig" not in str(raised.value)


def test_ops_name_the_users_lines_even_in_a_function_that_jax_has_traced_before():
    def function(x):
        y = jnp.linalg.norm(x)
        return jnp.linalg.norm(x * y)

    text, first = str(ours(function).program(np.ones(2))), function.__code__.co_firstlineno
    assert [f"sqrt at test_jax_meaning.py:{first + line}" in text for line in (1, 2)] == [True, True]
