"""Checks of `all_reduce` that every rank of a job runs. test_all_reduce.py starts it."""

import os

import numpy as np
import pytest
import refluent as rf

DEVICE = os.environ.get("REFLUENT_DEVICE", "cpu")
RANK, SIZE = rf.process_index(), rf.process_count()
RANKS = np.arange(SIZE)


def run(program, feed, fetch, device=DEVICE, scope=None):
    return rf.Executor(device, threads=1).run(program, feed, fetch, scope or rf.Scope())


def check_sums_of_every_type():
    for dtype in ["float32", "float64", "int32", "int64"]:
        with rf.Program() as program:
            y = rf.all_reduce(rf.data("x", [2, -1], dtype).T)
        for device in [DEVICE, "reference"]:
            x = np.arange(6).reshape(2, 3)
            expected = (x.T * SIZE + RANKS.sum()).astype(dtype)
            np.testing.assert_array_equal(run(program, {"x": x + RANK}, y, device), expected, strict=True)


def check_sums_that_travel_during_later_products():
    with rf.Program() as program:
        x, fails = rf.data("x", [300, 300], "float64"), rf.data("fails", [], "bool")
        powers = [x]
        for _ in range(3):
            powers.append(
                rf.check(powers[-1] @ x, ~fails, "between the halves") if len(powers) == 2 else powers[-1] @ x
            )
        sums = [rf.all_reduce(2 * power) for power in powers]
    executor, feed = rf.Executor(DEVICE, threads=1), {x: (RANK + 1) * np.eye(300)}
    for _ in range(2):
        with pytest.raises(rf.Error, match="between the halves"):
            executor.run(program, feed | {fails: True}, sums)
        for exponent, total in enumerate(executor.run(program, feed | {fails: False}, sums), 1):
            np.testing.assert_array_equal(total, 2 * ((RANKS + 1) ** exponent).sum() * np.eye(300))


def check_a_constant_is_not_folded():
    with rf.Program() as program:
        y = rf.all_reduce(rf.asarray(RANK + 1))
    assert run(program, {}, y) == (RANKS + 1).sum()


def check_a_rank_with_no_rows_merges_and_drops_nothing():
    """On rank 0 both sums simplify to one constant, and nothing needs the third."""
    with rf.Program() as program:
        x = rf.data("x", [-1], "float64")
        fetch = [rf.all_reduce(rf.sum(x)), rf.all_reduce(rf.sum(x * x)), x * rf.all_reduce(rf.sum(x + 1))]
        fetch.append(rf.all_reduce(rf.sum(x * 5)))
    rows = RANKS.sum()
    first, second, scaled, last = run(program, {"x": np.full(RANK, 2.0)}, fetch)
    assert (first, second, last) == (2 * rows, 4 * rows, 10 * rows)
    assert scaled.tolist() == [6 * rows] * RANK


def check_loops_and_branches_keep_their_collectives():
    """On rank 0 the operand is the same at every step, so it could leave the loop."""
    with rf.Program() as program:
        xs, flag = rf.data("xs", [4, -1], "float64"), rf.data("flag", [], "bool")

        def step(carries, slices):
            total = rf.all_reduce(rf.sum(slices[0]))
            return [carries[0] + rf.cond(flag, lambda: rf.all_reduce(total), lambda: total)], [total]

        (last,), (totals,) = rf.scan(step, [rf.zeros((), dtype="float64")], [xs])
        (grown,) = rf.while_loop(lambda n: n < 20, lambda n: [rf.all_reduce(n) + 1], [rf.asarray(1)])
    steps = np.arange(4.0)
    expected = 1
    while expected < 20:
        expected = expected * SIZE + 1
    for flag in [False, True]:
        found = run(program, {"xs": np.tile(steps[:, None], RANK), "flag": flag}, [last, totals, grown])
        np.testing.assert_array_equal(found[1], steps * RANKS.sum())
        assert (found[0], found[2]) == (found[1].sum() * (SIZE if flag else 1), expected)


def check_a_size_may_come_from_other_ranks():
    with rf.Program() as program:
        x = rf.data("x", [-1], "float64")
        early = rf.all_reduce(rf.sum(x))
        y = rf.all_reduce(rf.ones((rf.all_reduce(rf.shape(x)[0]),))) + rf.astype(early, "float32")
    np.testing.assert_array_equal(run(program, {"x": np.ones(RANK)}, y), np.full(RANKS.sum(), SIZE + RANKS.sum()))


def check_the_gradient_is_that_of_all_targets():
    with rf.Program() as program:
        x, weight = rf.data("x", [], "float64"), rf.data("weight", [], "float64")
        (gradient,) = rf.gradients(rf.all_reduce(x * x) * weight, x)
    assert run(program, {"x": RANK + 1.0, "weight": RANK}, gradient) == 2 * (RANK + 1) * RANKS.sum()


def check_a_mask_on_one_rank_hides_nothing_from_another():
    with rf.Program() as program:
        x, flag = rf.data("x", [], "float64"), rf.data("flag", [], "bool")
        (gradient,) = rf.gradients(rf.where(flag, 3 * rf.all_reduce(x), 0), x)
    assert run(program, {"x": 1.0, "flag": RANK == 1}, gradient) == 3


def check_third_derivatives_through_a_loop():
    with rf.Program() as program:
        x = rf.data("x", [3, -1], "float64")
        step = lambda h, row: ([rf.tanh(rf.all_reduce(rf.sum(rf.sin(row[0] * h[0]))))], [])  # noqa: E731
        (h,), _ = rf.scan(step, [rf.ones((), dtype="float64")], [x])
        target = h * rf.sum(x)
    feed = {"x": np.random.default_rng(RANK).uniform(0, 0.5, (3, RANK + 1))}
    assert max(rf.check_gradients(program, target, [x], feed, order=3)) <= 1


def check_ranks_initialise_alike_and_draw_apart():
    with rf.Program() as program:
        w = rf.parameter("w", [50], "float64", init=rf.init.normal())
        mask = rf.nn.dropout(rf.ones((50,), dtype="float64"), 0.5)
        place = rf.astype(rf.arange(SIZE) == RANK, "float64")[:, None]
        fetch = [rf.all_reduce(place * w), rf.all_reduce(place * mask)]
    weights, masks = run(program, {}, fetch)
    assert (len(np.unique(weights, axis=0)), len(np.unique(masks, axis=0))) == (1, SIZE)


def check_every_rank_learns_where_a_nan_arose():
    with rf.Program() as program:
        x = rf.data("x", [], "float64")
        fetch = [[rf.all_reduce(rf.log(x))], [rf.log(x), rf.all_reduce(x)]]
    for values in fetch:
        with pytest.raises(rf.Error, match="on rank 1, the first NaN comes from log"):
            rf.Executor(DEVICE, threads=1, check_numerics=True).run(
                program, {"x": -1 if RANK == 1 else 1}, values, rf.Scope()
            )


def check_data_parallel_stores_the_step_of_the_whole_batch():
    """Rank 0 has no rows, and the labels' weights differ between the others."""
    with rf.Program() as program:
        x, labels = rf.data("x", [-1, 2], "float64"), rf.data("labels", [-1], "int64")
        loss = rf.nn.cross_entropy(x @ rf.parameter("w", [2, 3], "float64"), labels, rf.asarray(np.array([1, 5, 0.2])))
        rf.optim.SGD(lr=0.5, clip_norm=0.3).minimize(loss)
    owners = np.repeat(RANKS, 2 * RANKS)
    whole = {"x": np.random.default_rng(0).normal(size=(len(owners), 2)), "labels": np.arange(len(owners)) % 3}
    own = {name: array[owners == RANK] for name, array in whole.items()}
    np.testing.assert_allclose(run(rf.data_parallel(program, [x, labels]), own, "w"), run(program, whole, "w"), 1e-12)


if __name__ == "__main__":
    checks = [check for name, check in list(globals().items()) if name.startswith("check_")]
    for check in checks:
        check()
    if RANK == 0:
        print(f"{len(checks)} checks on {SIZE} ranks")
