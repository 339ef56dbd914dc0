"""Linear algebra at singular points, at sizes where LAPACK works in blocks, and where it is refused."""

import itertools

import numpy as np
import pytest
import refluent as rf
import scipy.linalg
from programs import assert_close, evaluate
from refluent import linalg

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(2, 150, 150), (170, 70), (70, 170)])
def test_large_factors_multiply_back(shape, dtype):
    def products(a):
        (p, lower, upper), (q, r) = linalg.lu(a), linalg.qr(a, mode="complete")
        u, s, vh = linalg.svd(a, full_matrices=False)
        gram = a @ a.mT / 100 + rf.eye(shape[-2])
        factor, (values, vectors) = linalg.cholesky(gram), linalg.eigh(gram)
        whitened = linalg.solve_triangular(factor, a, upper=False)
        spectral = (vectors * values[..., None, :]) @ vectors.mT
        return [
            p @ lower @ upper,
            q @ r,
            (u * s[..., None, :]) @ vh,
            spectral @ linalg.solve(gram, a),
            factor @ whitened,
        ]

    a = RNG.standard_normal(shape).astype(dtype)
    for product in rf.jit(products)(a):
        np.testing.assert_allclose(product, a, atol=1000 * np.finfo(dtype).eps, rtol=0, strict=True)


def leibniz(a):
    side = a.shape[-1]
    orders = np.array(list(itertools.permutations(range(side))))
    signs = np.round(np.linalg.det(np.eye(side)[orders]))
    return rf.sum(signs * rf.prod(a[np.arange(side), orders], axis=1))


@pytest.mark.parametrize(("side", "rank"), [*((4, rank) for rank in range(5)), *((5, rank) for rank in range(2, 6))])
@pytest.mark.parametrize("noise", [0, 1e-13, 1e-11, 1e-7, 1e-4])
def test_a_determinant_has_every_derivative_at_any_rank(side, rank, noise):
    rng = np.random.default_rng([side, rank])
    # Beyond four rows, the manual promises less of a row or a column that is tiny but not zero.
    choices = [-2, -1, 0, 1, 2] if side == 4 or noise == 0 else [-2.3, -1.1, 0.7, 1.9]
    a = rng.choice(choices, (side, rank)) @ rng.choice(choices, (rank, side)) + noise * rng.normal(size=(side, side))
    direction = rng.standard_normal((side, side))

    def tower(determinant):
        functions = [lambda t: determinant(a + t * direction)]
        for _ in range(3):
            functions.append(rf.grad(functions[-1]))
        return rf.jit(lambda t: [f(t) for f in functions])(0.0)

    np.testing.assert_allclose(tower(linalg.det), tower(leibniz), atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e6), ("float32", 1e-6), ("float64", 1e15)])
@pytest.mark.parametrize("side", [4, 5])
def test_rows_and_columns_of_any_size_keep_the_digits_of_each_cofactor(dtype, scale, side):
    plain, ones, sizes = np.eye(side) + 1, np.ones(side), np.array([scale, *np.ones(side - 1)])
    for rows, columns in [(sizes, ones), (ones, sizes), (sizes, sizes)]:
        factors = np.outer(rows, columns)
        want = np.linalg.det(plain) * np.linalg.inv(plain) * rows.prod() * columns.prod() / factors
        got = rf.grad(linalg.det)((plain * factors).astype(dtype))
        np.testing.assert_allclose(got, want, rtol=100 * np.finfo(dtype).eps)


def test_a_gradient_is_in_range_where_only_the_determinant_is_not():
    np.testing.assert_allclose(rf.grad(linalg.det)(1e8 * np.eye(5, dtype="float32")), 1e32 * np.eye(5), rtol=1e-6)


def test_a_stiff_exponential_keeps_its_slow_part():
    assert rf.jit(linalg.matrix_exp)(np.diag(np.float32([-1e8, -1])))[1, 1] == pytest.approx(np.exp(-1))


def test_a_tiny_determinant_keeps_the_digits_of_its_derivatives():
    x = np.linspace(0, 3, 12)
    kernel, direction = np.exp(-((x[:, None] - x) ** 2)), np.eye(12)
    inverse = np.linalg.inv(kernel)
    slope = rf.grad(lambda t: rf.log(linalg.det(kernel + t * direction)))
    np.testing.assert_allclose([slope(0.0), rf.grad(slope)(0.0)], [np.trace(inverse), -np.sum(inverse**2)], rtol=1e-6)


def test_a_singular_matrix_spoils_no_other_determinant_of_its_stack():
    diagonals = np.array([[2.0, 0, 3, 1], [1e-9, 1e-9, 1, 1], [1e-9, 0, 1e-9, 1e-9]])
    stack = diagonals[:, None] * np.eye(4)
    want = np.array([[0, 6, 0, 0], [1e-9, 1e-9, 1e-18, 1e-18], [0, 1e-27, 0, 0]])[:, None] * np.eye(4)
    for got in (rf.grad(lambda a: rf.sum(linalg.det(a)))(stack), rf.vmap(rf.grad(linalg.det))(stack)):
        np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-40)
    assert evaluate(lambda a: list(linalg.slogdet(a)), stack[0]) == [0, -np.inf]


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (lambda a: rf.sum(rf.log(linalg.eigvalsh(a))), 2 * np.eye(2), np.eye(2) / 2),
        (lambda a: linalg.matrix_norm(a, ord="nuc"), np.eye(2), np.eye(2)),
        (lambda a: linalg.matrix_norm(a, ord=2), np.eye(2), np.eye(2) / 2),
        (lambda a: linalg.pinv(a)[0, 1], np.eye(2), [[0, -1], [0, 0]]),
        (lambda a: linalg.eigh(a)[1][1, 0], np.diag([1.0, 3, 3]), [[0, -0.25, 0], [-0.25, 0, 0], [0, 0, 0]]),
    ],
)
def test_equal_values_do_not_spoil_a_gradient_that_exists(function, point, want):
    assert_close([rf.grad(function)(point)], [want])


def test_a_jacobian_goes_in_reverse_where_forward_mode_would_be_refused():
    assert evaluate(lambda t: rf.jacobian(rf.log(linalg.eigvalsh(t * np.eye(2))).sum(), t), 2.0) == pytest.approx(1)


ROTATED = (lambda q: q @ np.diag([1.0, 3, 3]) @ q.T)(np.linalg.qr(RNG.standard_normal((3, 3)))[0])


@pytest.mark.parametrize("transform", [rf.grad, rf.jacfwd, rf.func.hessian])
@pytest.mark.parametrize(
    ("function", "point", "message"),
    [
        (lambda a: linalg.eigh(a)[1][0, 2], ROTATED, "eigh at test_matrices.py.*eigenvalues are equal"),
        (lambda a: linalg.eigvalsh(a)[2], ROTATED, "eigvalsh at test_matrices.py.*eigenvalues are equal"),
        (lambda a: linalg.eigvalsh(a) @ np.array([1e9, 1, 0]), ROTATED, "eigenvalues are equal"),
        (lambda a: linalg.pinv(a, rtol=0.3).sum(), np.diag([1, 0.2]), "pinv at test_matrices.py.*rtol"),
        (lambda a: linalg.svd(a)[0][0, 0], ROTATED, "svd at test_matrices.py.*singular values are equal"),
        (lambda a: linalg.svd(a, full_matrices=False)[0][0, 1], np.eye(3, 2) * [1, 0], "singular value is zero"),
        (lambda a: linalg.svd(a)[0][0, 0], np.eye(3, 2) * [1, 2], "full_matrices=False"),
        (lambda a: linalg.qr(a, mode="complete")[0][0, 0], np.eye(3, 2), "mode='reduced'"),
    ],
)
def test_a_derivative_that_cannot_be_had_is_refused(transform, function, point, message):
    with pytest.raises(rf.Error, match=message):
        transform(function)(point)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (linalg.cholesky, [[1.0, 2], [2, 1]], "cholesky at .*not positive definite: its leading 2 x 2"),
        (linalg.cholesky, [np.eye(2), -np.eye(2)], "number 1 of the 2 in the stack"),
        (linalg.cholesky, [[np.nan, 0], [0, 1]], "NaN|not positive definite"),
        (linalg.inv, [[1.0, 2], [2, 4]], "inv at .*singular"),
        (lambda a: linalg.solve_triangular(a, a, upper=True), [[1.0, 2], [2, 0]], "singular: pivot 1"),
        (linalg.eigvalsh, [[np.inf, 0], [0, 1]], "NaN or an infinity"),
        (linalg.svdvals, [[np.nan, 0], [0, 1]], "NaN or an infinity"),
        (linalg.inv, np.ones((2, 3)), "square"),
        (linalg.det, np.ones(2), "needs a matrix"),
        (lambda a: linalg.solve(a, np.ones(3)), np.eye(2), "does not fit"),
        (lambda a: linalg.matrix_norm(a, ord=3), np.eye(2), "ord must be"),
    ],
)
def test_a_matrix_that_will_not_do_is_an_error_even_if_only_the_gradient_is_fetched(device, function, matrix, message):
    for known in (True, False):
        for build in (function, lambda a: rf.gradients(function(a), [a])):
            with pytest.raises(rf.Error, match=message):
                evaluate(build, matrix, known=known, device=device)


def test_a_factorisation_in_a_branch_or_a_loop_that_does_not_run_cannot_fail():
    def build(a, steps):
        looped = rf.scan(lambda c, _: ([c[0] + linalg.cholesky(a)], []), [a], length=steps)[0][0]
        return looped + rf.cond(steps > 0, lambda: linalg.cholesky(-np.eye(2)), lambda: a)

    assert_close([evaluate(build, -np.eye(2), 0)], [-2 * np.eye(2)])


@pytest.mark.parametrize("scale", [0, 1e-9, 1, 40])
def test_the_exponential_and_its_derivative_at_any_scale(scale):
    a, e = RNG.standard_normal((2, 5, 5))
    for got, want in zip(rf.func.jvp(linalg.matrix_exp, (scale * a,), (e,)), scipy.linalg.expm_frechet(scale * a, e)):
        np.testing.assert_allclose(got, want, atol=1e-12 * np.abs(want).max())


def test_vectors_have_one_sign_and_results_have_names():
    found = rf.jit(lambda a: (linalg.eigh(a), linalg.svd(-a)))(np.array([[2.0, 1], [1, 2]]))
    assert_close([found[0].eigenvectors * 2**0.5, found[1].Vh * 2**0.5], [[[1, 1], [-1, 1]], [[1, 1], [1, -1]]])
