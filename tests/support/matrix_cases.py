"""Cases for each factorisation, and what is built on those. Squares and products hide the signs that one may choose."""

import numpy as np
from op_cases import Case, N, real, sampler

MATRIX_CASES = []
# Far from singular, with singular values well apart.
regular = sampler(
    lambda rng, shape: 0.3 * rng.uniform(-1, 1, shape) + np.flip(np.eye(*shape[-2:]) * np.arange(2, 2 + shape[-1]), -2)
)
definite = sampler(lambda rng, shape: (lambda a: a @ a.mT)(regular(*shape)(rng, 0)) / 4)


def cases(expressions, *inputs, **options):
    MATRIX_CASES.extend(
        Case(each.strip().replace("L.", "xp.linalg."), inputs, **options) for each in expressions.split(";")
    )


for stack in [(), (2,)]:
    square, symmetric = regular(*stack, N, N), definite(*stack, N, N)
    cases("L.inv(x); L.det(x) / 9; L.slogdet(x); L.matrix_power(x, -3); L.matrix_exp(x / 2)", square)
    cases("L.matrix_exp(2 * (x - x.mT) - 6 * (x @ x.mT) / (1 + xp.sum(x * x)))", square)
    cases("L.cholesky(x); L.cholesky(x, upper=True); L.eigvalsh(x); L.eigh(x)[0]; L.eigh(x)[1] ** 2", symmetric)
    for sides in [(N,), (N, 2), (2, N, 1), (3, 1, N, 2)]:
        cases("L.solve(x, y)", square, real(*sides))
    for options in ["True", "False", "True, transpose=True", "False, transpose=True, unit_diagonal=True"]:
        for sides in [(N,), (N, 2)]:
            cases(f"L.solve_triangular(x, y, upper={options})", symmetric, real(*sides))
    for shape in [(N, N), (N, 5), (4, N)]:
        matrices = regular(*stack, *shape)
        cases("L.lu(x); L.qr(x); L.qr(x, mode='complete')[1]; L.pinv(x); L.svdvals(x); L.svd(x)[1]", matrices)
        cases("[part ** 2 for part in L.svd(x, full_matrices=False)]; L.matrix_norm(x, ord='nuc')", matrices)
        cases("L.svd(x, full_matrices=False)[0] ** 2; L.svd(x, full_matrices=False)[2] ** 2", matrices)
        cases("L.matrix_rank(x); L.matrix_rank(x, rtol=0.7); L.qr(x, mode='complete')", matrices, differentiable=False)
cases("L.matrix_norm(x, ord=2); L.matrix_norm(x, ord=-2, keepdims=True); L.pinv(x, rtol=0.01)", regular(N, 3, 4))
