"""Every array op against NumPy, and its derivatives against finite differences."""

import re
import warnings

import numpy as np
import op_cases
import pytest
import refluent as rf
from matrix_cases import MATRIX_CASES
from op_cases import NUMPY
from programs import DEVICES, declare, derivatives, evaluate

CASES = op_cases.CASES + MATRIX_CASES
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


def expected(case, values):
    """NumPy's results, or None if it refuses."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return [np.asarray(result) for result in case(NUMPY, *values)]
        except (ValueError, IndexError):
            return None


def label(case):
    return case.expression


@pytest.mark.parametrize("case", CASES, ids=label)
@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (3, "float32"), (1, "float64"), (0, "float64")])
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
def test_an_op_agrees_with_numpy(case, n, dtype, known):
    with np.errstate(over="ignore"):
        values = case.sample(n, dtype)
    wanted = expected(case, values)
    if wanted is None:
        assert n < 3, "only too small an array may be refused"
        for device in DEVICES:
            with pytest.raises(rf.Error):
                evaluate(lambda *inputs: case(rf, *inputs), *values, known=known, device=device)
        return

    with rf.Program() as program:
        inputs, feed = declare(values, known)
        results = case(rf, *inputs)
    for result, want in zip(results, wanted, strict=True):
        assert all(result is not x for x in inputs)
        assert result.dtype == want.dtype
        assert all(size in (None, true) for size, true in zip(result.shape, want.shape, strict=True))
        assert not known or case.data_decides_shape or result.shape == want.shape
    for device in DEVICES:
        for got, want in zip(rf.Executor(device).run(program, feed, results), wanted, strict=True):
            tolerance = TOLERANCE.get(want.dtype.name, 0)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True, err_msg=device)


def has_floats(case):
    return any(value.dtype.kind == "f" for value in case.sample())


@pytest.mark.parametrize("case", [case for case in CASES if case.differentiable and has_floats(case)], ids=label)
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
def test_an_op_has_the_right_derivatives_to_third_order(case, known):
    values, rng = case.sample(), np.random.default_rng(1)
    with rf.Program() as program:
        inputs, feed = declare(values, known)
        pairs = zip(case(rf, *inputs), expected(case, values), strict=True)
        # Distinct weights tell the elements apart, and the sine gives even a linear op higher derivatives.
        terms = [rf.sum(rf.sin(y * rng.uniform(0.1, 0.5, like.shape))) for y, like in pairs if y.dtype == rf.float64]
        target = sum(terms)
    rf.check_gradients(program, target, [x for x in inputs if x.dtype == rf.float64], feed, order=3)


def test_every_public_op_has_a_case():
    def functions(module):
        return {name for name, value in vars(module).items() if type(value) is type(rf.sum)}

    def is_op(name):
        return "name: refluent.typing.Name" in getattr(rf, name, rf.sum).__doc__

    tested_elsewhere = {"all_reduce", "assign", "cond", "custom_gradient", "recompute", "scan", "while_loop"}
    tested_elsewhere |= {"gradients", "hessian", "jacobian", "jvp", "bitcast", "forbid_gradient"}
    ops = set(filter(is_op, functions(rf) | functions(rf.linalg) | functions(rf.special))) - tested_elsewhere
    used = {name for case in CASES for name in re.findall(r"xp\.(?:linalg\.|special\.)?(\w+)", case.expression)}
    assert len(ops) > 100
    assert ops - used == set()


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("f32 + f64", "float64"),
        ("i32 + i64", "int64"),
        ("i64 + f32", "float32"),
        ("flag + i32", "int32"),
        ("i32 + 1", "int32"),
        ("flag + 1", "int64"),
        ("i64 * 0.5", "float32"),
        ("f32 * np.float64(2)", "float32"),
        ("f32 * np.ones(2)", "float64"),
        ("np.ones(2, 'uint8') + i32", "int32"),
        ("f64 * [0.1, 0.2]", "float64"),
        ("f32 * [0.1, 0.2]", "float32"),
        ("i64 / i64", "float32"),
        ("rf.exp(i64)", "float32"),
        ("rf.mean(i32)", "float32"),
        ("rf.where(flag, 1, 0.5)", "float32"),
        ("rf.concat([i32, f64])", "float64"),
        ("rf.add(1, 2)", "int64"),
        ("rf.asarray(0.5)", "float32"),
        ("rf.arange(0.0, 2)", "float32"),
    ],
)
def test_promotion(expression, dtype):
    types = {"f32": "float32", "f64": "float64", "i32": "int32", "i64": "int64", "flag": "bool"}
    with rf.Program():
        result = eval(expression, {"rf": rf, "np": np} | {k: rf.data(k, [2], v) for k, v in types.items()})
        assert result.dtype == dtype
        assert rf.result_type(result, 1 if dtype != "bool" else True, rf.bool) == dtype


def test_numbers_keep_their_digits():
    assert evaluate(lambda x: x * [0.1] + 0.1, [1.0]) == 0.2
    assert evaluate(lambda x: x < 16777217.5, [16777217, 16777218]).tolist() == [True, False]
    assert evaluate(lambda x: rf.logaddexp(x, -40.0), 0.0) == pytest.approx(np.exp(-40), rel=1e-12, abs=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_are_exact_at_the_powers_of_their_base(dtype):
    assert evaluate(rf.log2, (2.0 ** np.arange(-60, 60)).astype(dtype)).tolist() == list(range(-60, 60))
    assert evaluate(rf.log10, (10.0 ** np.arange(10)).astype(dtype)).tolist() == list(range(10))


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (rf.linalg.vector_norm, [0.0, 0.0], [[0, 0], [0, 0]]),
        (lambda x: rf.linalg.vector_norm(x, ord=3), [0.0, 0.0], [[0, 0], [0, 0]]),
        (lambda x: rf.linalg.vector_norm(x, ord=0.5), [0.0, 4.0], [[0, 1]]),
        (lambda x: rf.linalg.vector_norm(x, ord=-1), [0.0, 4.0], [[0, 0]]),
        (lambda x: rf.hypot(x, 0), 0.0, [0, 0]),
        (lambda x: rf.hypot(x, 4e200), 3e200, [0.6]),
        (rf.std, [0.1, 0.1, 0.1], [[0, 0, 0], [0, 0, 0]]),
        (lambda x: rf.clip(x, -1, 1), [-2.0, -1.0, 1.0, 2.0], [[0, 1, 1, 0]]),
        (lambda x: rf.logaddexp(x, 1), 1.0, [0.5, 0.25, 0, -0.125]),
        (lambda x: rf.logaddexp(x, -np.inf), 1.0, [1, 0, 0]),
        (lambda x: rf.maximum(x, 1), 1.0, [0.5]),
        (rf.prod, [2.0, 0.0, 3.0], [[0, 6, 0], [3, 5, 2]]),
    ],
)
def test_derivatives_at_singular_points(function, point, want):
    np.testing.assert_allclose(evaluate(derivatives(function, len(want)), point), want, atol=1e-12)


def test_sizes_that_are_known_stay_known():
    with rf.Program():
        x = rf.data("x", [None, 3, 4])
        rows, columns, _ = rf.shape(x)
        assert rf.zeros((rows, columns)).shape == (None, 3)
        assert rf.zeros((columns * 4 + 1) // 2 - 1).shape == (5,)
        assert rf.zeros(rf.shape(x)).shape == (None, 3, 4)
        assert rf.reshape(x, (rows, -1)).shape == (None, 12)
        assert rf.roll(x, rows, axis=1).shape == (None, 3, 4)
        assert x[:, np.array([True, False, True])].shape == (None, 2, 4)
        assert rf.squeeze(x[:, :1]).shape == (None, 4)


REFUSALS = [
    ("rf.sum(x, axis=2)", r"sum at <string>:1: .*axis 2"),
    ("rf.sum(x, axis=(0, -2))", "axis 0 is given twice"),
    ("rf.sum(x, axis='rows')", "axis must be an integer, not 'rows'"),
    ("x + x.T", r"add at .*\[2, ?3\].*\[3, ?2\]"),
    ("x @ x", r"axis 1 of \[2, 3\] and axis 0 of \[2, 3\]"),
    ("x @ 2", "multiply"),
    ("rf.where(x, 1, 0)", "must be bool"),
    ("(x > 0) - (x > 1)", "not bool"),
    ("x & 1", "float"),
    ("rf.astype(x, 'int32') + 2**40", "1099511627776"),
    ("x + 2**70", "range of int64"),
    ("x + np.ones(3, complex)", "real numbers"),
    ("rf.astype(x, 'int8')", "float32, float64, bfloat16, float16, int32, int64, uint32, uint64 or bool, not 'int8'"),
    ("rf.reshape(x, (4, -1))", r"reshape"),
    ("rf.zeros((None, 2))", r"refluent\.shape"),
    ("rf.zeros((-1, 2))", "cannot be negative"),
    ("rf.squeeze(x, 0)", "must have size 1"),
    ("rf.stack([x, x.T])", "one shape"),
    ("rf.concat(x)", "must be a list"),
    ("rf.data('y', None)", "must be a list"),
    ("rf.asarray([2**40], dtype='int32')", "range of int32"),
    ("rf.concat([])", "at least one"),
    ("rf.split(x, 2, axis=1)", "2 equal sections"),
    ("rf.pad(x, -1)", "cannot be negative"),
    ("rf.pad(x, 1, mode='mirror')", "one of 'constant', 'reflect', 'edge', 'wrap', not 'mirror'"),
    ("rf.arange(0, 5, 0)", "step cannot be zero"),
    ("rf.arange(0, np.inf)", "finite"),
    ("rf.top_k(x, 4)", "k, which is 4"),
    ("rf.cumulative_sum(x)", "needs an axis"),
    ("rf.take(x, x)", "must be integers"),
    ("rf.einsum('ij,ij', x, x.T)", "'i' has size 2 in one array, and 3"),
    ("rf.einsum('ij->k', x)", "'k' is in no input"),
    ("rf.einsum('i', x)", "do not fit"),
    ("rf.einsum('i.j', x)", "letters"),
    ("rf.einsum('ij,jk', x)", "for 2 arrays"),
    ("x[2]", "index 2 is out of range for axis 0"),
    ("x[0, 0, 0]", "too many indices"),
    ("x[..., ...]", "one ellipsis"),
    ("x[0.5]", "must be an integer"),
    ("x[::0]", "cannot be zero"),
    ("x[np.ones(3, bool)]", r"mask of shape \[3\]"),
    ("rf.astype(x, 'int32').at[0].set(x[1])", "int32 cannot hold values of float32"),
    ("rf.random.uniform(2, dtype='int32')", "random.integers"),
    ("rf.random.integers(2, 3, 3)", "less than high"),
]


@pytest.mark.parametrize(("expression", "message"), REFUSALS)
def test_a_mistake_is_refused_with_its_cause(expression, message):
    with rf.Program(), pytest.raises(rf.Error, match=message):
        eval(expression, {"rf": rf, "np": np, "x": rf.data("x", [2, 3])})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("rf.check(x, x < 0, 'it is not négatif')", "it is not négatif"),
        ("rf.reshape(rf.check(x, rf.shape(x)[0] == 1, 'one row only'), 3)", "^check at <string>:1: one row only$"),
        ("rf.squeeze(x, 0)", "must have size 1"),
        ("rf.vecdot(x, x[:, :1])", "one size"),
        ("rf.top_k(x, 4)", "cannot exceed"),
        ("rf.repeat(x, -rf.shape(x), axis=0)", "cannot be negative"),
        ("x[5]", "5"),
        ("x[[0], [3]]", "3"),
        ("x[x[0] > 0]", "mask"),
        ("x.at[x[:1] > 0].set(0)", "mask"),
    ],
)
def test_a_mistake_in_unknown_sizes_is_refused_by_the_run(expression, message, device):
    with pytest.raises(rf.Error, match=message):
        evaluate(lambda x: eval(expression, {"rf": rf, "x": x}), np.ones((2, 3)), known=False, device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_a_check_that_must_fail_is_harmless_in_a_block_that_does_not_run(device):
    def build(x, flag, steps):
        (looped,), _ = rf.scan(lambda c, _: ([c[0] + rf.sum(rf.squeeze(x, 0))], []), [np.zeros(())], length=steps)
        return looped, rf.cond(flag, lambda: rf.sum(rf.squeeze(x, 0)), lambda: 7.0)

    assert evaluate(build, np.ones(2), False, 0, known=False, device=device) == [0, 7]
