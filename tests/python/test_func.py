"""`refluent.func`: tracing, types, containers, and JAX's signatures."""

import collections
import dataclasses
import threading

import numpy as np
import pytest
import refluent as rf
from programs import assert_close
from refluent import func


@func.register_dataclass
@dataclasses.dataclass
class Spring:
    stiffness: object
    power: int = dataclasses.field(default=2, metadata={"static": True})


@func.register_pytree_node_class
class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def tree_flatten(self):
        return (self.first, self.second), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    ("arguments", "default"),
    [
        ((np.float32(1), 0.1), "float32"),
        ((np.ones(1, "float32"), np.float64(1), 0.1), "float64"),
        ((np.int32(1), 0.1), "float64"),
        ((1, True), "float32"),
        ((np.ones(1, "float16"),), "float32"),
    ],
)
def test_python_floats_and_the_default_type_follow_the_arrays(arguments, default):
    *same, made = rf.jit(lambda *xs: [*xs, rf.zeros(())])(*arguments)
    assert made.dtype == default
    for given, result in zip(arguments, same):
        own = np.asarray(given).dtype
        assert result.dtype == (default if type(given) is float else "float32" if own == "float16" else own)
    assert rf.jit(lambda x: x, default_dtype="float32")(0.1).dtype == "float32"


def test_a_trace_serves_one_structure_type_shape_and_static_value():
    traces = []

    @rf.jit(static_argnames="mode")
    def f(x, mode=None):
        traces.append(mode)
        return x

    for x in [
        np.ones(2),
        np.zeros(2),
        np.ones(3),
        np.ones(2, "int64"),
        [np.ones(2)],
        (np.ones(2),),
        1.0,
        np.float64(1),
    ]:
        f(x)
    assert len(traces) == 7
    del traces[:]
    for mode in [1, 1, 1.0, True, 0.0, -0.0, "a", (1,), (1.0,), "a"]:
        f(1.0, mode)
    assert repr(traces) == "[1, 1.0, True, 0.0, -0.0, 'a', (1,), (1.0,)]"
    assert f(2.0, mode="a") == 2


def test_containers_come_back_as_they_went():
    tree = {"b": [Point(1.0, None), Pair(2.0, Spring(3.0, 4))], "a": collections.OrderedDict(z=4.0, y=(5.0,))}
    doubled = rf.jit(lambda t: func.tree_map(lambda x: 2 * x, t))(tree)
    assert func.tree_leaves(doubled) == [8, 10, 2, 4, 6]
    assert func.tree_flatten(doubled)[1] == func.tree_flatten(tree)[1]
    assert rf.grad(lambda s, x: s.stiffness * x**s.power)(Spring(1.0, 3), 2.0) == Spring(8, 3)


def test_results_are_the_callers_own():
    x, f = np.ones(3), rf.jit(lambda x: (x, x, rf.asarray([1.0, 2])))
    for result in f(x):
        result += 1
    assert [y.tolist() for y in [x, *f(x)]] == [[1, 1, 1]] * 3 + [[1, 2]]


def test_a_program_names_its_inputs_and_may_leave_sizes_unknown(tmp_path):
    def loss(params, x, *more, scale):
        return {"value": scale * rf.sum(x @ params["layers"][0].x) + more[0]}

    rows = func.ShapeDtypeStruct((None, 2), "float64")
    rf.jit(loss).program({"layers": [Point(np.ones(2), None)]}, rows, 1.0, scale=2.0).save(tmp_path / "loss.pb")
    loaded = rf.Program.load(tmp_path / "loss.pb")
    feed = {"params.layers.0.x": [1, 2], "x": np.ones((5, 2)), "more.0": 1, "scale": 2}
    assert [x.name for x in loaded.inputs] == list(feed)
    assert rf.Executor().run(loaded, feed, "output.value") == 31


def test_state_and_draws_live_in_the_scope():
    def count():
        return rf.assign(rf.parameter("n", [], "int64"), rf.parameter("n", [], "int64") + 1), rf.random.uniform(())

    scope = rf.Scope()
    step = rf.jit(count, scope=scope)
    (_, first), (n, second) = step(), step()
    assert n == scope["n"] == 2
    assert rf.jit(count)()[1] == first != second
    assert rf.jit(count, seed=1)()[1] != first


def test_a_runs_seed_stands_for_the_programs():
    def draws(program_seed, **options):
        with rf.Program(seed=program_seed) as program:
            y = rf.random.normal(3) + rf.parameter("w", [3], init=rf.init.normal())
        executor = rf.Executor()
        return [executor.run(program, fetch=y, **options).tolist() for _ in range(2)]

    assert draws(0, seed=5) == draws(5) != draws(0)
    assert draws(5)[0] != draws(5)[1]


def test_transforms_build_into_an_open_program():
    with rf.Program() as program:
        w = rf.parameter("w", [2], "float64", init=np.array([1.0, 2]))
        penalty = rf.sum(rf.jit(rf.grad(lambda x: rf.sum(w * x**2)))(np.array([3.0, 4])))
        rf.optim.SGD(lr=1).minimize(penalty)
    assert rf.Executor().run(program, fetch=w).tolist() == [-5, -6]


def test_without_jit_python_values_stay_as_they_are():
    def f(x, steps, mode):
        for _ in range(steps):
            x = getattr(rf, mode)(x)
        return x

    assert rf.grad(f)(0.5, 2, "square") == 4 * 0.5**3


def test_a_jitted_method_and_threads():
    @func.register_dataclass
    @dataclasses.dataclass
    class Model:
        w: float

        @rf.jit
        def __call__(self, x):
            return self.w * x

    results = {}
    threads = [threading.Thread(target=lambda n=n: results.update({n: Model(2.0)(np.ones(n))})) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {n: y.tolist() for n, y in results.items()} == {n: [2] * n for n in range(8)}


@pytest.mark.parametrize("transform", [rf.grad, rf.value_and_grad, rf.jacfwd, rf.jacrev, func.hessian])
def test_a_leaf_with_no_gradient_is_named_by_its_path_and_leaves_nothing(transform):
    def loss(params):
        return rf.sum(params["a"] ** 3 * rf.round(params["b"][1].stiffness))

    with rf.Program() as program:
        params = {"a": rf.data("a", [2]), "b": [None, Spring(rf.data("b", [2]))]}
        before = str(program)
        with pytest.raises(rf.GradientError, match=r"'params\.b\.1\.stiffness'.*round at test_func.py"):
            transform(loss)(params)
        assert str(program) == before
        transform(loss, allow_unused=True)(params)


def test_integers_have_no_gradient_unless_allowed():
    def f(p):
        return p["x"] * p["n"]

    with pytest.raises(rf.GradientError, match=r"'p\.n'.*int64"):
        rf.grad(f)({"x": 2.0, "n": 3})
    assert rf.grad(f, allow_int=True)({"x": 2.0, "n": 3}) == {"x": 3, "n": 0}


@pytest.mark.parametrize("jacobian", [rf.jacfwd, rf.jacrev])
def test_a_jacobian_nests_like_the_result_and_then_the_arguments(jacobian):
    def f(x, p):
        return {"u": x * p["a"], "v": rf.sum(x)}, ("note", x)

    x = np.array([1.0, 2])
    got = rf.jit(lambda *args: jacobian(f, (0, 1), has_aux=True)(*args)[0])(x, {"a": 3.0})
    assert_close([got["u"][0], got["u"][1]["a"], got["v"][0], got["v"][1]["a"]], [3 * np.eye(2), x, np.ones(2), 0])


@pytest.mark.parametrize("jacobian", [rf.jacfwd, rf.jacrev])
@pytest.mark.parametrize("size", [0, 5, 2100])
def test_a_jacobian_of_any_size_keeps_an_infinite_slope_to_its_element(jacobian, size):
    x = np.arange(float(size)) ** 2
    with np.errstate(divide="ignore"):
        want = np.diag(0.5 / np.sqrt(x))
    program = rf.jit(jacobian(rf.sqrt)).program(func.ShapeDtypeStruct([None], "float64"))
    assert_close([jacobian(rf.sqrt)(x), rf.Executor().run(program, {program.inputs[0]: x}, "output")], [want] * 2)


def test_jvp_and_vjp_take_arrays_and_aux():
    def f(x):
        return x**2, x + 1

    x, v = np.array([1.0, 2]), np.array([3.0, 4])
    assert_close(func.jvp(f, (x,), (v,), has_aux=True), [x**2, 2 * x * v, x + 1])
    y, pull, aux = func.vjp(f, x, has_aux=True)
    assert_close([y, aux], [x**2, x + 1])
    x += 5
    assert_close(pull(v), [[6, 16]])


def test_a_pull_is_that_of_the_function_as_it_was():
    pulls = []
    for scale in (2.0, 3.0):
        weight = np.ones(2)
        pulls.append(func.vjp(lambda x: scale * weight * x, np.ones(2))[1])
        weight *= 5
    assert [pull(np.ones(2))[0].tolist() for pull in pulls] == [[2, 2], [3, 3]]
    assert_close(rf.vmap(pulls[0])(np.eye(2)), [2 * np.eye(2)])
    y, pull = func.vjp(lambda x: x * rf.random.uniform(2), np.ones(2))
    assert_close(pull(np.ones(2)), [y])
    with pytest.raises(rf.Error, match="has draws"):
        rf.vmap(pull)(np.eye(2))


def test_habits_from_jax_and_numpy():
    assert rf.grad(lambda x: (np.sum(x * x) + np.mean(x), "note"), has_aux=True)(1.0) == (3, "note")
    assert func.fori_loop(0, 1, lambda i, x: 0.5, 0) == 0.5
    assert func.tree_map(lambda x, more: x + sum(more), {"a": 1}, {"a": [2, 3]}) == {"a": 6}


def test_loops_and_branches_take_arrays_and_containers():
    last, ys = func.scan(lambda c, x: (c + x["a"], {"c": c}), 0, {"a": np.array([0.5, 2])}, reverse=True)
    assert (last, ys["c"].tolist()) == (2.5, [2, 0])
    assert func.fori_loop(1, np.int64(4), lambda i, p: Point(p.x + i, p.y * 2), Point(0, 1.0)) == (6, 8)
    assert func.fori_loop(3, 1, lambda i, x: x + 1, 7) == 7
    assert func.while_loop(lambda x: x < 9, lambda x: 2 * x + 0.5, 1) == 11.5
    assert func.cond(0, lambda p: {"y": p.x}, lambda p: {"y": -p.y}, Point(1.0, 2.0)) == {"y": -2}
    branches = [lambda x, k=k: x * k for k in range(5)]
    assert rf.vmap(lambda i: func.switch(i, branches, 1.0))(np.arange(-1, 7)).tolist() == [0, 0, 1, 2, 3, 4, 4, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.jit(lambda x, mode: x)(1.0, "fast"), "mode is of type str.*static_argnums"),
        (lambda: rf.jit(lambda x: x)(dataclasses.make_dataclass("D", ["a"])(1)), "register_dataclass"),
        (lambda: rf.jit(lambda x: x)(np.ones(2, complex)), "real numbers"),
        (lambda: rf.jit(lambda x: "done")(1.0), "output is of type str"),
        (lambda: rf.jit(lambda x: x, static_argnums=0)([1]), "hashable"),
        (lambda: rf.jit(lambda x: x, static_argnames="y"), "no argument 'y'"),
        (lambda: rf.jit(lambda x: x)({1: 1.0, "a": 2.0}), "keys must be of one kind"),
        (lambda: rf.jit(rf.mean)(np.ma.array([1.0, 100], mask=[0, 1])), "masked array"),
        (lambda: rf.grad(lambda x: x * x)(3), "'x'.*it is int64"),
        (lambda: rf.jit(3), "needs a function"),
        (lambda: rf.grad(lambda x: x)(np.ones(2)), r"grad at test_func.py.*one float with no axes.*\(2,\)"),
        (lambda: rf.grad(lambda x: x, 1)(1.0), "argnums is 1"),
        (lambda: rf.grad(lambda x: x, has_aux=True)(1.0), "must return a pair"),
        (lambda: func.jvp(rf.sin, (np.ones(2),), (1.0,)), r"tangents.0 has the shape \(\)"),
        (lambda: func.scan(lambda c, _: ([c], None), 1.0, length=2), r"nest like the initial one, which is \*"),
        (lambda: func.cond(True, lambda: 1.0, lambda: (1.0,)), "what each branch returns"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(call, message):
    with pytest.raises(rf.Error, match=message):
        call()


def test_a_container_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(rf.Error, match="hold itself"):
        rf.jit(lambda x: x)(endless)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("concatenate", "Use concat"),
        ("outer", "Use linalg.outer"),
        ("logsumexp", "Use special.logsumexp"),
        ("linalg.norm", "vector_norm or matrix_norm"),
        ("random.randn", "Use normal"),
        ("zeroes", "Did you mean 'zeros'"),
    ],
)
def test_a_name_that_is_spelled_otherwise_gets_a_hint(name, hint):
    with pytest.raises(AttributeError, match=hint):
        eval(f"rf.{name}")


def test_a_variable_gives_its_namespace():
    assert rf.jit(lambda x: x.__array_namespace__(api_version="2024.12").sum(x))(np.ones(3)) == 3
