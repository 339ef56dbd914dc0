"""Solves and factorisations on the device, against LAPACK's."""

import itertools

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, RUNS_TO_REPLAY, Inputs, assert_agree, compare, on_cuda, python, thinned
from matrix_cases import MATRIX_CASES
from refluent import linalg

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("size", "dtype"), [(3, "float64"), (3, "float32"), (0, "float64")])
def test_every_function_and_its_gradient(size: int, dtype: str) -> None:
    for cases in itertools.batched(thinned(MATRIX_CASES), 40):
        fetch = []
        with rf.Program() as program:
            declare = Inputs()
            for case in cases:
                # An empty matrix has no greatest singular value.
                if size == 0 and "ord=" in case.expression:
                    continue
                inputs = [declare(value) for value in case.sample(size, dtype)]
                results = list(case(rf, *inputs))
                if case.differentiable and (size, dtype) == (3, "float64"):
                    results += rf.gradients([rf.sin(y) for y in results], inputs, allow_unused=True)
                fetch += [(case.expression, y) for y in results]
        compare(program, declare.feed, fetch, tolerance=1e-9 if dtype == "float64" else 1e-4)


@pytest.mark.parametrize("shape", [(2, 37, 37), (70, 9), (33, 35)])
def test_matrices_of_several_panels_have_the_same_factors_and_signs(shape: tuple[int, ...]) -> None:
    with rf.Program() as program:
        declare = Inputs()
        a = declare(RNG.standard_normal(shape))
        gram = a @ a.mT / 100 + rf.eye(shape[-2], dtype="float64")
        square = declare(RNG.standard_normal(gram.shape))
        results = {
            "lu": linalg.lu(a),
            "qr": linalg.qr(a, mode="complete"),
            "svd": linalg.svd(a, full_matrices=False),
            "eigh": linalg.eigh(square[..., :21, :21]),
            "cholesky": [linalg.cholesky(gram)],
            "solve": [linalg.solve(square, a), *rf.gradients(linalg.solve(square, a), [a]), *linalg.slogdet(square)],
            "triangles": [
                linalg.solve_triangular(gram, a, upper=upper, transpose=transpose, unit_diagonal=upper and transpose)
                for upper, transpose in itertools.product([False, True], repeat=2)
            ],
        }
    compare(program, declare.feed, [(name, y) for name, ys in results.items() for y in ys], tolerance=1e-9)


@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 5), (9, 10)])
def test_low_ranks_equal_values_and_extreme_scales(shape: tuple[int, int]) -> None:
    plain = [np.zeros(shape), np.ones(shape), np.eye(*shape), np.outer(*map(RNG.standard_normal, shape))]
    scales = np.array([1, 1, 1, 1, 1e-300, 1e300])[:, None, None]
    stack = np.stack([*plain, *RNG.standard_normal((2, *shape))]) * scales
    side = min(shape)
    corner = stack[:, :side, :side]
    factor = rf.jit(lambda a, b: (linalg.svd(a), linalg.qr(a, mode="complete"), linalg.eigh(b)), device=DEVICE)
    (u, s, vh), (q, r), (values, vectors) = factor(stack, corner)
    for basis in (u, vh, q, vectors):
        assert_agree(basis @ basis.mT, np.broadcast_to(np.eye(basis.shape[-1]), basis.shape))
    assert_agree(s / scales[:, 0], np.linalg.svd(stack / scales, compute_uv=False))
    assert_agree((u[..., :side] * s[:, None] / scales) @ vh[:, :side], stack / scales)
    assert_agree(q @ (r / scales), stack / scales)
    assert_agree((vectors * values[:, None] / scales) @ vectors.mT, (corner + corner.mT) / 2 / scales)


def spoiled(side: int, place: int, value: float) -> np.ndarray:
    matrix = np.eye(side)
    matrix[place, place] = value
    return matrix


@pytest.mark.parametrize("side", [3, 34])
def test_a_matrix_that_will_not_do_gives_the_cpus_error(side: int) -> None:
    refusals = [
        (linalg.cholesky, [-1, 0, np.inf]),
        (linalg.inv, [0]),
        (lambda a: linalg.solve_triangular(a, a[..., :0], upper=True), [0]),
        (linalg.eigvalsh, [np.nan]),
        (linalg.svdvals, [np.inf]),
    ]
    for function, values in refusals:
        on_device, on_cpu = (rf.jit(function, device=device) for device in (DEVICE, "cpu"))
        for value in values:
            late, early, sound = spoiled(side, side - 1, value), spoiled(side, 0, value), np.eye(side)
            for matrix in (late, np.stack([sound, late, early])):
                with pytest.raises(rf.Error) as wanted:
                    on_cpu(matrix)
                with pytest.raises(rf.Error) as found:
                    on_device(matrix)
                assert (found.type, str(found.value).split(": ", 1)[1]) == (
                    wanted.type,
                    str(wanted.value).split(": ", 1)[1],
                )
                assert str(found.value).split(" ")[0] == str(wanted.value).split(" ")[0]
        assert_agree(on_device(sound), on_cpu(sound))


def test_a_lenient_factor_is_all_nan_only_where_its_matrix_will_not_do() -> None:
    for side in (3, 34):
        stack = np.stack([spoiled(side, 1, value) for value in (4, -1, 0, np.nan)])
        factors = rf.jit(lambda a: linalg.cholesky(a, check=False), device=DEVICE)(stack)
        assert_agree(factors[0], spoiled(side, 1, 2))
        assert np.isnan(factors[1:]).all()


def test_solves_in_a_loop_under_vmap() -> None:
    def member(a: rf.Variable) -> rf.Variable:
        step = lambda x, _: (linalg.solve(a @ a.T + rf.eye(3, dtype=a.dtype), rf.sin(x)), None)  # noqa: E731
        return rf.func.scan(step, a[0], None, length=4)[0].sum() + linalg.slogdet(a)[1]

    with rf.Program() as program:
        values, slopes = rf.vmap(rf.value_and_grad(member))(rf.data("a", [5, 3, 3], "float64"))
    feed = {"a": RNG.standard_normal((5, 3, 3))}
    compare(program, feed, [("values", values), ("slopes", slopes)], RUNS_TO_REPLAY, tolerance=1e-9)


@on_cuda
def test_a_large_matrix_that_one_block_factors_is_said_to_be_slow() -> None:
    code = "import numpy, refluent as rf; rf.jit(rf.linalg.qr, device='cuda')(numpy.ones((9000, 2)))"
    assert "will be slow: one block of threads factors" in python(code).stderr
