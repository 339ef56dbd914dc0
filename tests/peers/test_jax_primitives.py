"""Each family of JAX's primitives gives JAX's values and derivatives, with sizes known and unknown, and under vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import refluent as rf
from jax import lax, random
from jax.scipy import linalg, special
from jax_support import ours, same

X = np.random.default_rng(0).uniform(0.2, 2, (5, 4)) * np.resize([1, 1, -1], (5, 4))
I = np.array([3, -1, 9, 0, 3, -7])  # noqa: E741

# Of x[n, 4] and i[6], for any n.
ANY_LENGTH = [
    "jnp.abs(x - x[0]) + jnp.clip(x, -0.5, 1) + lax.clamp(x[::-1], x, 1.5) + jnp.cbrt(x) + jnp.exp2(x) + x**-3",
    "jnp.fmod(x, 0.7) + x % -0.3 + x * lax.round(x * 0 + 2.5) + x * jnp.round(x)",
    "jax.nn.softmax(x, 0) + jax.nn.gelu(x) + jax.nn.relu(x) * jax.nn.softplus(x) + jax.nn.standardize(x, 0)",
    "special.logsumexp(x, 0) * special.xlogy(x[0], x[1] ** 2) + special.log_ndtr(x).sum(0)",
    "special.gammaln(x**2), special.polygamma(2, x**2), special.polygamma(i[:4] % 3, x**2)",
    "x[::-1].T.reshape(2, -1), x[1:, ::2], jnp.tile(x, (2, 1)), jnp.roll(x, 1, 0), jnp.split(x, [1], 1), jnp.tril(x)",
    "jnp.pad(x, ((1, 2), (0, 1)), constant_values=x[0, 0]), lax.pad(x, 1.0, [(-1, 2, 1), (1, -1, 2)])",
    "x * jnp.arange(x.shape[0])[:, None] / x.shape[0], jnp.concatenate([x, x]).max(1), jnp.stack([x, -x], 1).prod(1)",
    "x.at[i].get(mode='clip'), x.at[i].get(mode='fill', fill_value=2), x[:, i % 4], x[i % 2, i % 3], x[-1]",
    "x.at[i].add(x[0]), x.at[i[:4]].set(x[0] * i[:4, None]), x.at[i[2]].set(x[0])",
    "x.at[0, i[:2] - 1].subtract(x[0, 0])",
    "x.at[i, 1].max(x[0, 0] + i / 7), x.at[i].min(0.7), x.at[i[:3]].multiply(x[0], unique_indices=True)",
    "lax.dynamic_slice(x, (i[2], i[1]), (1, 2)), lax.dynamic_update_slice(x, x[:1, :2] ** 2, (i[0], i[2]))",
    "jax.ops.segment_sum(x[0] ** 2, i[:4], 4), jnp.take_along_axis(x, jnp.argsort(x, 1)[:, :2], 1)",
    "jnp.cumsum(x, 0), lax.cumprod(x, 1, reverse=True), lax.cummax(x, 1), lax.cumlogsumexp(x, 1, reverse=True)",
    "jnp.sort(x, 0), lax.top_k(x, 2), lax.sort((x > 0, x, -x), 0, num_keys=2), x.argmax(0), (x > 0).all(1)",
    "x @ x.T, jnp.einsum('ij,ik->ikj', x, x), jnp.einsum('ij,ij->i', x, x), x[0] @ x[1 % 1]",
    "lax.conv_general_dilated(x[None, None], jnp.ones((2, 1, 2, 3)) * x[0, :3], (1, 2), 'SAME')",
    "lax.reduce_window(x[None], -jnp.inf, lax.max, (1, 2, 2), (1, 1, 2), ((0, 0), (1, 1), (0, 1)))",
    "lax.reduce_window(x, 0.0, lax.add, (1, 3), (1, 1), 'SAME'), lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (1,))",
    "lax.scan(lambda h, row: (jnp.tanh(h + row), h @ row), x[0], x, reverse=True)",
    "jnp.linalg.solve(x.T @ x + jnp.eye(4), x.T), jnp.linalg.slogdet(x.T @ x + jnp.eye(4))[1]",
    "x * random.normal(random.key(i[0]), x.shape), random.bits(random.key(1), x.shape, jnp.uint32)",
]
FIXED_LENGTH = [
    "x.at[i[:3], i[3:]].get(mode='fill', fill_value=0), x[i[:2, None] % 5, i[None, :3] % 4], x[None][:, i % 5, 1:3]",
    "jax.vmap(lambda row, k: (lax.dynamic_slice(row, (k,), (2,)), row.at[k].set(row[0] ** 2)))(x, i[:5])",
    "x.reshape(5, 2, 2).at[i[:2], :, i[3] + 1].set(x[0, :2]), x.reshape(5, 2, 2)[i[:2], :, i[3:5] % 2]",
    "x[:3].at[i].add(x[0] * i[:, None]), x[0, :2].at[i - 2].max(x[1, 0] * i), x[:3].at[i[1:]].set(x)",
    "jnp.interp(x, jnp.arange(5.0) - 2, x[:, 0]), jnp.median(x, 0), jnp.searchsorted(jnp.sort(x[0]), x)",
    "lax.conv_transpose(x.reshape(1, 5, 4), x.reshape(5, 4, 1), (2,), 'SAME'), jnp.convolve(x[0], x[:, 1])",
    "lax.conv(x.reshape(1, 1, 5, 2, 2), x[:2].reshape(2, 1, 2, 1, 2), (2, 1, 1), 'SAME')",
    "jax.grad(lambda y: (lax.reduce_window(y, jnp.inf, lax.min, (2, 2), (1, 1), 'SAME') ** 3).sum())(x)",
    "jnp.linalg.cholesky(x.T @ x + jnp.eye(4)), linalg.solve_triangular(x[:4], x.T, trans=1), jnp.linalg.inv(x[1:])",
    "jnp.linalg.eigvalsh(x[:4] + x[:4].T), jnp.linalg.svd(x, compute_uv=False), jnp.linalg.qr(x), jnp.linalg.pinv(x)",
    "jnp.linalg.det(x[1:]), lax.linalg.lu(x), lax.linalg.lu(x.T), linalg.expm(x[:4] / 3)",
    "jnp.linalg.eigh(x[:4] + x[:4].T)[1] ** 2, jnp.linalg.svd(x, full_matrices=False)[2] ** 2",
    "special.gammainc(2.5, x**2), special.betainc(2.0, 3.0, jax.nn.sigmoid(x)), special.i0e(x), special.erfinv(x / 3)",
    "jax.vmap(lambda a: lax.cond(a > 0, jnp.sqrt, jnp.sin, jnp.where(a > 0, a, a - 1)))(x[0])",
    "lax.associative_scan(jnp.multiply, x), lax.map(jnp.sin, x, batch_size=2), jax.checkpoint(jnp.tanh)(x)",
    "lax.custom_root(lambda y: y**3 - x[0, 0], 1.0, lambda f, y: jnp.cbrt(-f(0.0)), lambda g, y: y / g(1.0))",
]
# These have no derivative, in JAX.
VALUES = [
    "lax.div(i, jnp.roll(i, 1)), lax.rem(i, jnp.roll(i, 1)), i // -2, i % 4",
    "lax.div(i.astype('uint32'), jnp.uint32(3)), i.astype('uint64') / 2",
    "lax.population_count(i), lax.clz(i.astype('int32')), lax.clz(i.astype('uint8')), lax.shift_right_logical(i, 60)",
    "i.astype('int8') * 50, i.astype('uint16') >> 3, (x * 200).astype('int8'), jnp.packbits(x > 0)",
    "lax.bitcast_convert_type(x, 'uint32'), lax.bitcast_convert_type(i.astype('int16').reshape(3, 2), 'int32')",
    "lax.reduce_precision(x * 1e5, 5, 3), jnp.frexp(x), jnp.signbit(x), jnp.nextafter(x, 0), jnp.bitwise_xor.reduce(i)",
    "x.at[i].apply(jnp.sin), jnp.unique(i, size=5), jnp.bincount(i, length=5), jnp.nonzero(x > 0, size=3)",
    "jnp.linalg.cholesky(x[:4]), jnp.linalg.eigvalsh(x[:4] * jnp.nan), jnp.isfinite(jnp.linalg.inv(x[:4] * 0))",
    "jnp.linalg.qr(x, 'raw'), jnp.linalg.qr(jnp.stack([x.T, jnp.triu(x.T)]), 'raw')",
    "lax.linalg.householder_product(x, x[0, :3])",
    "(k := random.split(random.key(1), 3)) == k[::-1], k != k[0], jnp.cbrt(i**3.0), jnp.linalg.inv(x[:0, :0])",
    "lax.linalg.tridiagonal_solve(x[0].at[0].set(0), x[1] + 9, x[2].at[-1].set(0), x.T)",
    "jax.vmap(lambda a: lax.while_loop(lambda y: y < 9, lambda y: y + a, a))(x[0] ** 2)",
    "[random.permutation(k := random.key(i[0]), 9), random.categorical(k, x), random.randint(k, (7,), -3, 1000)]",
    "[random.gamma(k := random.PRNGKey(i[2]), x**2), random.poisson(k, 9 * x**2), random.choice(k, 9, (4,), False)]",
    "random.key_data(jax.vmap(random.fold_in, (0, 0))(random.split(random.key(2), 6)[i % 6], i).reshape(2, 3).T[1:])",
    "random.key_data(jnp.where(i[:2] > 0, k := random.split(random.key(i[0])), k[::-1]).at[i[3]].set(random.key(4)))",
]


def function_of(text):
    names = {"jax": jax, "jnp": jnp, "lax": lax, "random": random, "linalg": linalg, "special": special}
    return lambda x, i: jax.tree.leaves(eval(text, {**names, "x": x, "i": i}))


def with_derivatives(grad, function):
    def total(inner):
        def mixed(x, i):
            floats = [y for y in inner(x, i) if y.dtype == "float64"]
            return sum((y * (1 + y / (5 + number))).sum() for number, y in enumerate(floats))

        return lambda x, i: [grad(mixed)(x, i)]

    return lambda x, i: [*function(x, i), *total(function)(x, i), *total(total(function))(x, i)]


@pytest.mark.parametrize("text", ANY_LENGTH + FIXED_LENGTH)
def test_values_and_two_derivatives(text):
    function = function_of(text)
    want = jax.jit(with_derivatives(jax.grad, function))(X, I)
    tower = with_derivatives(rf.grad, rf.from_jax(function))
    same(rf.jit(tower)(X, I), want, 1e-7)
    same([y[1] for y in rf.jit(rf.vmap(tower))(np.stack([X * 0.9, X]), np.stack([I[::-1], I]))], want, 1e-7)
    if text in ANY_LENGTH:
        program = rf.jit(tower).program(rf.func.ShapeDtypeStruct((None, 4), "float64"), I)
        same(rf.Executor("reference").run(program, {"x": X, "i": I}, program.outputs), want, 1e-7)


@pytest.mark.parametrize("text", VALUES)
def test_values(text):
    want = jax.jit(function_of(text))(X, I)
    for device in ("cpu", "reference"):
        same(ours(function_of(text), device)(X, I), want)


def test_the_older_random_streams():
    function = function_of("random.uniform(random.split(random.key(i[0]), 3)[2], (5,))")
    with jax.threefry_partitionable(False):
        same(ours(function)(X, I), function(X, I), 0)
