"""Autocast, against the same conversions written by hand."""

import numpy as np
import pytest
import refluent as rf
from jobs import records, state, train
from programs import DEVICES, evaluate

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32") / 2


def by_hand(product, dtype="bfloat16"):
    return lambda a, b: rf.astype(product(rf.astype(a, dtype), rf.astype(b, dtype)), "float32")


def tower(y, inputs):
    first = rf.gradients(rf.sum(rf.sin(y)), inputs)
    return [y, *first, *rf.gradients(sum(rf.sum(slope**2) for slope in first), inputs)]


def distance(got, want):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(got, want, strict=True))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("product", "left", "right"),
    [
        (rf.matmul, (2, 5, 7), (7, 3)),
        (rf.nn.linear, (150, 140), (130, 140)),
        (lambda a, b: rf.einsum("bij,bkj->bik", a, b), (2, 5, 7), (2, 3, 7)),
        (rf.nn.conv2d, (2, 3, 6, 6), (4, 3, 3, 3)),
        (rf.nn.conv_transpose1d, (2, 3, 6), (3, 4, 3)),
    ],
)
def test_products_are_narrow_at_every_order(product, left, right, dtype):
    def cast(a, b):
        with rf.autocast(dtype):
            y = product(a, b)
        return tower(y, [a, b])

    values = normal(*left), normal(*right)
    got = evaluate(cast, *values)
    assert {each.dtype for each in got} == {rf.float32}
    for ours, want in zip(
        got, evaluate(lambda a, b: tower(by_hand(product, dtype)(a, b), [a, b]), *values), strict=True
    ):
        np.testing.assert_array_equal(ours, want)
    assert 1e-5 < distance(got, evaluate(lambda a, b: tower(product(a, b), [a, b]), *values)) < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [4, 140])
def test_loops_branches_and_transforms_follow(device, width):
    def model(product, xs, w):
        def step(carries, slices):
            h = rf.cond(slices[0][0, 0] > 0, lambda: product(carries[0], w), lambda: carries[0])
            return [rf.tanh(rf.vmap(lambda row: product(row, w))(h + slices[0]))], []

        return rf.scan(step, [rf.zeros((2, width))], [xs])[0][0]

    def all_of(product, xs, w):
        y = model(product, xs, w)
        return [*tower(y, [xs, w]), rf.func.jvp(lambda w: model(product, xs, w), [w], [w])[1]]

    values = normal(5, 2, width), normal(width, width) / np.float32(width**0.5)
    with rf.autocast():
        got = evaluate(lambda xs, w: all_of(rf.matmul, xs, w), *values, device=device)
    assert distance(got, evaluate(lambda xs, w: all_of(by_hand(rf.matmul), xs, w), *values, device=device)) == 0
    assert 1e-4 < distance(got, evaluate(lambda xs, w: all_of(rf.matmul, xs, w), *values)) < 3e-2


def test_the_innermost_block_decides_even_for_gradients_that_are_built_outside_it():
    def build(a):
        with rf.autocast():
            with rf.autocast(enabled=False):
                wide = a @ a
            return [*tower(wide, [a]), a @ a]

    a = normal(6, 6)
    want = evaluate(lambda a: [*tower(a @ a, [a]), by_hand(rf.matmul)(a, a)], a)
    assert distance(evaluate(build, a), want) == 0


def test_float64_pooling_and_linear_algebra_keep_their_digits():
    def build(a):
        double = rf.astype(a, "float64")
        return [double @ double, rf.nn.avg_pool1d(a, 3), rf.linalg.pinv(a), rf.linalg.matrix_exp(a), rf.linalg.inv(a)]

    a = normal(6, 6)
    with rf.autocast():
        got = evaluate(build, a)
    assert distance(got, evaluate(build, a)) == 0


def test_a_loss_that_is_taken_in_chunks_adds_up_their_gradients_in_float32():
    with rf.Program() as program, rf.autocast():
        x, w = rf.data("x", [16384, 2]), rf.data("w", [2, 1024])
        [slope] = rf.gradients(rf.nn.cross_entropy(x @ w, rf.zeros(16384, "int64")), [w])
    # Every chunk gives the same part, so only their sum can round.
    feed = {"x": np.tile(normal(1, 2), (16384, 1)), "w": normal(2, 1024)}
    got, want = (rf.Executor(disabled_passes=off).run(program, feed, slope) for off in ([], ["chunk_logits"]))
    assert distance([got], [want]) < 1e-3


def test_a_compiled_function_is_traced_for_each_setting():
    square, a = rf.jit(lambda a: a @ a), normal(6, 6)
    wide = square(a)
    with rf.autocast():
        np.testing.assert_array_equal(square(a), evaluate(lambda a: by_hand(rf.matmul)(a, a), a))
    np.testing.assert_array_equal(square(a), wide)


def test_another_type_is_refused_and_an_error_ends_the_block():
    with pytest.raises(rf.Error, match="autocast takes bfloat16 or float16, not float32"), rf.autocast("float32"):
        pass
    with pytest.raises(KeyError), rf.autocast():
        raise KeyError
    with rf.Program() as program:
        x = rf.data("x", [2, 2])
        rf.matmul(x, x)
    assert "bf16" not in str(program)


@pytest.mark.parametrize("has_optimizer", [False, True])
def test_a_job_narrows_the_products_of_a_saved_program(tmp_path, monkeypatch, has_optimizer):
    def write(is_narrow):
        with rf.Program() as program, rf.autocast(enabled=is_narrow):
            hidden = rf.tanh(rf.data("x", [None, 8]) @ rf.parameter("u", [8, 8]))
            loss = rf.mean((hidden @ rf.parameter("v", [8], init=1.0) - 1) ** 2, name="loss")
            if has_optimizer:
                rf.optim.SGD(lr=0.1).minimize(loss)
        program.save("model.pb")

    def trained(name, more=""):
        train(f"{options} --checkpoint {name} --log {name}.jsonl {more}")
        return [np.array([step["loss"] for step in records("step", f"{name}.jsonl")]), state(name)["u"]]

    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", x=normal(40, 8))
    options = "--batch-size 10" + ("" if has_optimizer else " --loss loss --optimizer sgd --lr 0.1")
    write(False)
    wide, narrowed = trained("wide"), trained("narrowed", "--autocast bfloat16")
    assert "had --autocast bfloat16" in train(f"{options} --checkpoint narrowed --resume --epochs 2").stderr
    assert "does not scale its loss" in train(f"{options} --autocast float16", status=1).stderr
    write(True)
    assert distance(narrowed, trained("built")) < 1e-6 < distance(narrowed, wide) < 1e-2
