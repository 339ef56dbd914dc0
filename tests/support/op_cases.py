"""Cases for every array op. Each is one expression, which runs with `xp` as Refluent and as NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import refluent as rf
import scipy.linalg
import scipy.special

N = "n"  # A size that the tests vary, down to 0.


def sampler(draw):
    def of_shape(*shape):
        return lambda rng, n: np.asarray(draw(rng, [n if size == N else size for size in shape]))

    return of_shape


def between(low, high, dtype="float64"):
    return sampler(lambda rng, shape: rng.uniform(low, high, shape).astype(dtype))


def integers(low, high, dtype="int64"):
    return sampler(lambda rng, shape: rng.integers(low, high, shape).astype(dtype))


def exactly(values):
    return lambda rng, n: np.asarray(values)


real = sampler(lambda rng, shape: rng.uniform(0.3, 1.7, shape) * rng.choice([-1, 1], shape))
positive, unit, whole, flags = between(0.3, 2), between(-0.8, 0.8), integers(-9, 10), integers(0, 2, "bool")
SPECIAL = np.array([-np.inf, -1e200, -2.5, -1, -0.0, 0, 1e-200, 0.5, 1, 1.5, 1e200, np.inf, np.nan])


@dataclass
class Case:
    expression: str
    inputs: tuple[Callable, ...]
    # Whether the result has a gradient with respect to every float input, and is smooth there.
    differentiable: bool = True
    # Whether the elements of the inputs decide the shape of the result.
    data_decides_shape: bool = False

    def __call__(self, xp, *values):
        at = (lambda x, method, index, given: getattr(x.at[index], method)(given)) if xp is rf else _at
        result = eval(self.expression, {"xp": xp, "np": np, "at": at, **dict(zip("xyz", values, strict=False))})
        return list(result) if isinstance(result, list | tuple) else [result]

    def sample(self, n=3, dtype="float64"):
        rng = np.random.default_rng(0)
        values = [draw(rng, n) for draw in self.inputs]
        return [value.astype(dtype) if value.dtype.kind == "f" else value for value in values]


CASES = []


def cases(expressions, *inputs, **options):
    CASES.extend(Case(expression.strip(), inputs, **options) for expression in expressions.split(";"))


def each(names, pattern):
    return ";".join(pattern.format(name) for name in names.split())


def _top_k(x, k, axis=-1, largest=True):
    if k > x.shape[axis]:
        raise ValueError("k is too large")
    indices = np.take(np.argsort(-x if largest else x, axis=axis, kind="stable"), np.arange(k), axis=axis)
    return np.take_along_axis(x, indices, axis), indices


def _scatter_add(x, indices, updates, axis=0):
    places = list(np.indices(x.shape, sparse=True))
    places[axis] = indices
    result = x.copy()
    np.add.at(result, tuple(places), updates)
    return result


def _argsort(x, axis=-1, descending=False):
    return np.argsort(-x if descending else x, axis=axis, kind="stable")


def _each_matrix(function, *stacks):
    """SciPy refuses some empty arrays and stacks."""
    shape = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    stacks = [np.broadcast_to(stack, shape + stack.shape[-2:]) for stack in stacks]
    results = [function(*(stack[i] for stack in stacks)) for i in np.ndindex(shape)]
    return np.reshape(results, shape + results[0].shape)


def _solve_triangular(a, b, upper, transpose=False, unit_diagonal=False):
    triangle = np.triu(a) if upper else np.tril(a)
    if unit_diagonal:
        triangle = np.where(np.eye(a.shape[-1], dtype=bool), 1, triangle)
    return np.linalg.solve(triangle.mT if transpose else triangle, b)


def _lu(a):
    def factors(matrix):
        rows, columns = matrix.shape
        empty = np.eye(rows), np.zeros((rows, 0)), np.zeros((0, columns))
        return [part.astype(a.dtype) for part in (scipy.linalg.lu(matrix) if matrix.size else empty)]

    return [_each_matrix(lambda matrix: factors(matrix)[part], a) for part in range(3)]


_LINALG = vars(np.linalg) | {
    "lu": _lu,
    "matrix_exp": lambda a: _each_matrix(scipy.linalg.expm, a.astype("float64")).astype(a.dtype),
    "solve_triangular": _solve_triangular,
}
_SPECIAL = vars(scipy.special) | {"polygamma": lambda n, x: scipy.special.polygamma(n, x).astype(x.dtype)}


def _at(x, method, index, values):
    result = x.copy()
    getattr(np, {"max": "maximum", "min": "minimum"}.get(method, method)).at(result, index, values)
    return result


# NumPy, with the ops that it lacks or spells in another way.
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in dir(rf) if name in dir(np) and not name.startswith("_")}
    | {
        "argsort": _argsort,
        "check": lambda x, condition, message: x,
        "empty": np.zeros,
        "empty_like": np.zeros_like,
        "erfc": lambda x: np.vectorize(math.erfc, otypes=[x.dtype])(x),
        "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
        "identity": np.copy,
        "interp": lambda x, *points, **ends: np.interp(x, *points, **ends).astype(x.dtype),
        "linalg": SimpleNamespace(**_LINALG),
        "special": SimpleNamespace(**_SPECIAL),
        "unique_values": lambda x: np.unique(x, equal_nan=False),
        "relu": lambda x: np.maximum(x, 0),
        "scatter_add": _scatter_add,
        "shape": lambda x: np.array(x.shape, "int64"),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "sort": lambda x, axis=-1, descending=False: np.take_along_axis(x, _argsort(x, axis, descending), axis),
        "stop_gradient": np.copy,
        "top_k": _top_k,
    }
)

# Elementwise.
SMOOTH = "abs asinh atan cos cosh erf erfc exp expm1 identity negative positive reciprocal relu sigmoid sin sinh"
SMOOTH += " square tanh"
STEPPED = "ceil floor isfinite isinf isnan logical_not round sign signbit stop_gradient trunc"
BINARY = "add atan2 divide hypot logaddexp maximum minimum multiply subtract"
TESTS = "equal greater greater_equal less less_equal logical_and logical_or logical_xor not_equal"
cases(each(SMOOTH, "xp.{}(x)"), real(N, 4))
cases(each("log log10 log1p log2 sqrt", "xp.{}(x)"), positive(N, 4))
cases(each("acos asin atanh tan", "xp.{}(x)"), unit(N, 4))
cases("xp.acosh(x)", between(1.3, 3)(N, 4))
cases(each(STEPPED, "xp.{}(x)"), real(N, 4), differentiable=False)
cases(each(BINARY + " remainder", "xp.{}(x, y)"), real(N, 1), real(4))
cases(each(TESTS + " copysign floor_divide nextafter", "xp.{}(x, y)"), real(N, 1), real(4), differentiable=False)
cases("xp.pow(x, y)", positive(N, 1), real(4))
cases("x**2; x**3; x**4; x**-1; 2**x; xp.copysign(x, -1); -x; +x; abs(x); 1 - x; 2 / x; 3 % x", real(N, 4))
cases("x**0.5; x**1.5", positive(N))
cases("xp.clip(x, -1, 1); xp.clip(x, min=0.5); xp.clip(x, max=0.5); xp.where(x > 0, x, 2.5)", real(N, 4))
cases("xp.clip(x, y, z)", real(N, 4), between(-1, 0)(4), between(0, 1)(N, 1))
cases("xp.where(x, y, z)", flags(N, 4), real(4), real(N, 1))
cases("xp.check(x, x == x, 'a NaN'); xp.astype(x, x.dtype)", real(N, 4))
cases(each("int32 int64 bool float32", "xp.astype(3 * x, '{}')"), real(N, 4), differentiable=False)

UNARY = SMOOTH + " " + STEPPED + " log log10 log1p log2 sqrt acos asin atanh acosh"
cases(each(UNARY, "xp.{}(x)") + "; xp.clip(x, -1, 1); xp.clip(x, min=np.nan)", exactly(SPECIAL), differentiable=False)
cases(
    each(f"{BINARY} {TESTS} copysign nextafter pow", "xp.{}(x, y)"),
    exactly(SPECIAL[:, None]),
    exactly(SPECIAL),
    differentiable=False,
)

cases(each("abs bitwise_invert ceil floor isfinite isinf isnan negative relu round sign square", "xp.{}(x)"), whole(N))
cases(each("+ - * // % & | ^ == != < <= > >=", "x {} y"), whole(N, 1), integers(-4, 5, "int32")(6))
cases("x << y; x >> y; x**y; xp.bitwise_left_shift(x, y); xp.bitwise_right_shift(x, y)", whole(N), integers(0, 4)(N))
cases(
    each("add multiply maximum bitwise_and bitwise_or bitwise_xor less", "xp.{}(x, y)") + "; ~x", flags(N, 1), flags(6)
)

# Creation.
cases(each("zeros ones empty", "xp.{}((xp.shape(x)[0], 2), dtype='int32')"), whole(N))
cases(each("zeros_like ones_like empty_like", "xp.{}(x)") + "; xp.full_like(x, 7); xp.shape(x)", whole(N, 2))
cases("xp.full(xp.shape(x), y, dtype=y.dtype); xp.full_like(xp.astype(x, y.dtype), y)", whole(N, 2), real())
cases("xp.asarray(x); xp.asarray([x[:, 0], x[:, 1]])", real(N, 2))
cases("xp.asarray([[0.1, 2]], dtype='float64'); xp.asarray([1, 2]); xp.asarray(True); xp.full((2,), 3)")
cases("xp.arange(5); xp.arange(-2); xp.arange(2, 11, 3); xp.arange(5, -4, -2); xp.arange(0, 1, 0.3, dtype='float64')")
cases("xp.linspace(-1, 2, 7, dtype='float64'); xp.linspace(0, 1, 4, endpoint=False, dtype='float64')")
cases("xp.linspace(2, 3, 1, dtype='float64'); xp.eye(3, dtype='bool'); xp.eye(2, 4, k=1, dtype='int32')")
cases("xp.arange(xp.shape(x)[0]); xp.eye(xp.shape(x)[0], 2, k=-1, dtype='float64')", whole(N))
cases("xp.arange(x, y, z)", exactly(7), exactly(-3), exactly(-3), data_decides_shape=True)
cases("xp.arange(x, 2.0, y, dtype=x.dtype)", exactly(0.25), exactly(0.5), data_decides_shape=True)
cases("xp.linspace(x, y, xp.shape(z)[0])", real(), real(), whole(N))
cases("xp.tril(x); xp.triu(x); xp.tril(x, k=-1); xp.triu(x, k=2)", real(2, N, 4))
cases("xp.meshgrid(x, y, z); xp.meshgrid(x, y, z, indexing='ij')", real(N), real(2), real(4))

# Manipulation.
cases(
    """xp.reshape(x, (-1, 4)); xp.reshape(x, (xp.shape(x)[0], 8)); xp.reshape(x, -1);
    xp.broadcast_to(x, (2, xp.shape(x)[0], 2, 4)); xp.expand_dims(x, axis=1); xp.expand_dims(x, axis=(0, -1));
    xp.permute_dims(x, (2, 0, 1)); xp.moveaxis(x, 0, -1); xp.moveaxis(x, (0, 1), (2, 0)); x.T; x.mT;
    xp.matrix_transpose(x); xp.flip(x); xp.flip(x, axis=0); xp.flip(x, axis=(1, -1));
    xp.roll(x, 5); xp.roll(x, -4, axis=0); xp.roll(x, (1, 7), axis=(0, 2)); xp.roll(x, 1, axis=(1, 2));
    xp.repeat(x, 2); xp.repeat(x, 3, axis=0); xp.repeat(x, 0, axis=1); xp.repeat(x, np.array([2, 0, 1, 3]), axis=2);
    xp.repeat(x, np.array([2]), axis=0); xp.tile(x, (2,)); xp.tile(x, (2, 1, 3)); xp.tile(x, (2, 1, 1, 2));
    xp.split(x, 2, axis=2)""",
    real(N, 2, 4),
)
cases(
    "xp.unstack(xp.reshape(x, (-1, 2)), axis=1); xp.squeeze(x, axis=1); xp.squeeze(x, axis=(1, -1))", real(N, 1, 2, 1)
)
cases("xp.repeat(x, y, axis=0)", real(N, 2), integers(0, 4)(N), data_decides_shape=True)
cases("xp.broadcast_arrays(x, y, z)", real(N, 1), real(4), real(2, 1, 1))
cases("xp.concat([x, y]); xp.concat([y, x, y], axis=None)", real(N, 4), real(2, 4))
cases("xp.concat([x, y], axis=-1); xp.stack([x, y]); xp.stack([x, y, x], axis=-1)", real(N, 4), real(N, 4))
cases("xp.pad(x, 1); xp.pad(x, (0, 2), constant_values=1.5); xp.pad(x, ((1, 0), (2, 3)))", real(N, 4))
cases(each("reflect edge wrap", "xp.pad(x, ((1, 2), (0, 0), (9, 7), (1, 2)), mode='{}')"), real(N, 2, 4, 1))
cases("xp.pad(x, 2, constant_values=y)", real(N), real())
cases("xp.pad(x, 1); xp.tril(x); xp.flip(x); xp.concat([x, x]); xp.diff(x); xp.max(x, axis=1)", flags(N, 4))

# Indexing.
cases("xp.take(x, y, axis=1); xp.take(x, y, axis=-1); x[:, y]; x[..., y, y]", real(2, 4, 5), integers(-4, 4)(N, 2))
cases("xp.take(x, y)", real(2, 4), integers(-8, 8, "int32")(N))
cases("xp.take_along_axis(x, y, axis=1)", real(N, 4, 2), integers(-4, 4)(N, 6, 2))
cases("xp.take_along_axis(x, y, axis=0)", real(4, 1, N), integers(-4, 4)(2, 5, 1))
cases("xp.scatter_add(x, y, z, axis=1)", real(N, 4, 2), integers(-4, 4)(N, 6, 1), real(6, 2))
cases("x[1:]; x[::-2]; x[-1]; x[:, None, 1]; x[..., -3:-1]; x[[0, 0, 2], 1:]", real(N, 4))
cases("x[x > 0]; x[y]; x[y, 1:]", real(N, 4), flags(N), data_decides_shape=True)

# Reductions.
for options in ["", ", axis=0", ", axis=(0, -1), keepdims=True", ", axis=1", ", axis=()"]:
    cases(each("sum prod max min mean", "xp.{}(x" + options + ")"), real(N, 2, 4))
    cases(each("all any count_nonzero sum", "xp.{}(x" + options + ")"), flags(N, 2, 2))
cases(each("var std", "xp.{0}(x); xp.{0}(x, axis=0, correction=1); xp.{0}(x, axis=-1, keepdims=True)"), real(N, 4))
cases(
    "xp.sum(x); xp.prod(x, axis=1); xp.sum(x, dtype='int32'); xp.cumulative_sum(x, axis=0)",
    integers(-3, 4, "int32")(N, 4),
)
cases("xp.prod(x, axis=1); xp.cumulative_prod(x, axis=1)", exactly([[2.0, 0, 1.5], [0, 0, 0.5], [0, 0, 0]]))
cases(each("cumulative_sum cumulative_prod", "xp.{0}(x, axis=0); xp.{0}(x, axis=-1, include_initial=True)"), real(N, 4))
cases("xp.diff(x); xp.diff(x, axis=0, n=2); xp.diff(x, n=0); xp.diff(x, prepend=x[:, :2], append=x[:, :1])", real(N, 4))
cases("xp.diff(x, prepend=0, append=y)", whole(N), whole())
for order in ["2", "1", "3", "4", "0.5", "-1", "np.inf", "-np.inf"]:
    cases(f"xp.linalg.vector_norm(x, axis=1, ord={order})", real(N, 4))
cases("xp.linalg.vector_norm(x); xp.linalg.vector_norm(x, axis=(0, 2), keepdims=True)", real(N, 2, 4))
cases(each("0 -1 0.5", "xp.linalg.vector_norm(x, ord={})"), exactly([0.0, 2, -1]), differentiable=False)

# Searching and sorting.
cases(each("argmax argmin", "xp.{0}(x); xp.{0}(x, keepdims=True); xp.{0}(x, axis=1); xp.{0}(x, axis=0)"), whole(N, 9))
cases("xp.argmax(x); xp.argmin(x); xp.sort(xp.flip(x)); xp.max(x); xp.min(x)", exactly(SPECIAL), differentiable=False)
cases("xp.nonzero(x)", integers(0, 2)(N, 2, 4), data_decides_shape=True)
cases("xp.argsort(x); xp.argsort(x, axis=0); xp.argsort(x, descending=True); xp.top_k(x, 5)", integers(0, 4)(N, 20))
cases(
    "xp.sort(x); xp.sort(x, axis=0, descending=True); xp.top_k(x, 2); xp.top_k(x, 1, axis=0, largest=False)", real(N, 4)
)
cases(
    "xp.searchsorted(xp.sort(x), y); xp.searchsorted(x, y, side='right', sorter=xp.argsort(x))",
    integers(0, 3)(N),
    integers(-1, 4)(2, 6),
)

# Products.
for left, right in [
    ((N, 4), (4, 2)),
    ((2, N), (N, 4)),
    ((N,), (N,)),
    ((4,), (4, N)),
    ((N, 2, 4), (4,)),
    ((N, 2, 4), (4, 5)),
    ((4,), (N, 4, 2)),
    ((2, 4), (N, 4, 5)),
    ((2, 1, 5, 4), (N, 4, 2)),
]:
    cases("xp.matmul(x, y)", real(*left), real(*right))
cases(
    "x @ y; xp.vecdot(x, y.T); xp.einsum('ij,jk', x, y)", integers(-3, 4, "int32")(N, 4), integers(-3, 4, "int32")(4, 1)
)
cases(
    "xp.tensordot(x, y); xp.tensordot(x, y, axes=0); xp.tensordot(x, y, axes=([2, 1], [1, 0]))",
    real(2, N, 4),
    real(N, 4, 5),
)
cases("xp.vecdot(x, y); xp.vecdot(x, y, axis=-2)", real(2, N, 4), real(N, 4))
cases(each("iij iij->ji iij-> ii...->...i ijk ikj->kj", "xp.einsum('{}', x)"), real(N, N, 2))
cases("xp.einsum('iii->i', x); xp.einsum('iji', x); xp.einsum('cBa', x)", real(N, N, N))
cases(
    each("bij,bjk->bik bij,bjk bij,bjk->kb ...ij,...jk bij,ckl->il", "xp.einsum('{}', x, y)"),
    real(N, 2, 4),
    real(N, 4, 5),
)
cases("xp.einsum('...i,...i->...', x, y); xp.einsum('abi, bi -> bia', x, y)", real(2, 1, 4), real(N, 4))
cases("xp.einsum('ij,jk,k->i', x, y, z); xp.einsum('ij,jk,k,k,ij->ki', x, y, z, z, x)", real(N, 4), real(4, 2), real(2))
cases("xp.einsum(',i->i', x, y)", real(), real(N))
cases("xp.linalg.outer(x, y)", real(N), real(4))
cases("xp.linalg.cross(x, y); xp.linalg.cross(x.T, y[:, None], axis=-2)", real(N, 3), real(3))
cases(each("0 1 -2 9 -9", "xp.linalg.diagonal(x, offset={0}); xp.linalg.trace(x, offset={0})"), real(2, N, 4))
cases(each("0 1 6", "xp.linalg.matrix_power(x / 2, {}) * x"), real(2, N, N))
cases(each("'fro' 1 -1 np.inf -np.inf", "xp.linalg.matrix_norm(x, ord={})"), real(N, 2, 4))

# Sets, interpolation and updates.
cases(each("all counts inverse values", "xp.unique_{}(x)"), integers(0, 4)(N, 3), data_decides_shape=True)
cases("xp.unique_values(x)", real(N, 2), data_decides_shape=True)
cases("xp.unique_counts(x)", exactly([np.nan, 1, np.nan, 1]), data_decides_shape=True, differentiable=False)
cases("xp.interp(x, xp.cumulative_sum(y) - 2, z)", real(N, 4), positive(4), real(4))
cases("xp.interp(x, y, z, left=-7, right=7)", exactly(SPECIAL), exactly([-1.0, 0, 0, 1]), real(4), differentiable=False)
cases(each("multiply max min", "at(x, '{}', y, z)"), real(3, N), integers(-3, 3)(7), real(7, N))
cases("at(x, 'multiply', (y, y), z); at(x, 'max', 1, z)", real(3, 3), integers(-3, 3)(N), real())

# Methods.
cases(each("sum() prod(0) max(axis=1) min() mean(axis=0) std() var() cumsum() cumprod(1) copy()", "x.{}"), real(N, 4))
cases(each("reshape(-1,2) reshape((4,-1)) ravel() flatten() transpose() transpose(1,0)", "x.{}"), real(N, 4))
cases("x.swapaxes(0, -1); x.clip(-1, 1); x[None].squeeze(0); x.repeat(2, 0); x.take([0, 2], 1)", real(N, 4))
cases(each("all() any(0) argmax() argmin(1) astype('float32') round()", "x.{}"), whole(N, 4))

# Special functions.
cases(each("gammaln digamma", "xp.special.{}(x)") + "; xp.special.polygamma(2, x)", between(0.7, 3)(N, 2))
cases("xp.special.gammaln(x); xp.special.digamma(x); xp.special.polygamma(1, x)", between(-2.7, -2.3)(N))
cases(each("erf erfc expit ndtr log_ndtr i0e i1e", "xp.special.{0}(x); xp.special.{0}(20 * x)"), real(N, 2))
cases(each("erfinv erfcinv ndtri logit", "xp.special.{}(x)"), between(0.1, 0.9)(N, 2))
cases(each("betaln xlogy xlog1py", "xp.special.{0}(x, y); xp.special.{0}(x, 9 * y)"), positive(N, 2), positive(2))
cases("xp.special.logsumexp(xp.pad(x, 1), axis=(0, 2)); xp.special.logsumexp(x, axis=-1, keepdims=True)", real(2, N, 4))
