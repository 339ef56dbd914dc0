"""Whole programs on the device, over enough runs that their graphs replay."""

import numpy as np
import pytest
import refluent as rf
from backends import BACKENDS
from device import DEVICE, RUNS_TO_REPLAY, assert_agree, compare, thinned
from random_programs import KINDS, random_program
from workloads import WORKLOADS

# The benchmark's workloads, at sizes that the emulator can afford.
SMALL = {
    "attention_rnn": (5, 3, 8),
    "lstm_lm": (7, 6, 8, 11),
    "long_scan": (9, 2, 4),
    "ode_while": (2, 3, 4),
    "wgan_gp": (2, 2),
    "wdsr": (2, 6, 4, 1),
    "encoder_train": (2, 5, 8, 1),
    "saliency_cond": (1, 5, 8, 1),
    "pinn": (9, 4, 2),
    "mlp": (4, 8),
}

# Without "native", the host drives even a small loop, as it does any large one.
BOTH_WAYS = pytest.mark.parametrize("disabled", [[], ["native"]], ids=["whole", "driven"])


@pytest.mark.parametrize("seed", thinned(range(200)))
def test_a_random_program_trains_as_on_the_reference(seed: int) -> None:
    program, feed = random_program(seed, trains=True)
    names = ["target", *(f"slope.{i}" for i in range(len(KINDS)))]
    disabled = ["native"] if seed % 3 == 2 else []
    compare(program, feed, [(name, name) for name in names], RUNS_TO_REPLAY + 1, 1e-9, disabled)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_of_the_benchmark(name: str) -> None:
    results = []
    for device in (DEVICE, "reference"):
        step, _ = BACKENDS["refluent"](WORKLOADS[name](*SMALL[name]), device)
        results.append(np.stack([step() for _ in range(RUNS_TO_REPLAY + 1)]))
    # Adam magnifies rounding.
    assert_agree(*results, tolerance=1e-4)


@BOTH_WAYS
def test_recordings_follow_changing_flags_lengths_and_feeds(disabled: list[str]) -> None:
    with rf.Program() as program:
        xs, limit = rf.data("xs", [-1, 3], "float64"), rf.data("limit", [], "float64")

        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
            mixed = carries[0] + slices[0]
            h = rf.cond(rf.sum(mixed) > 0, lambda: rf.tanh(mixed) / rf.sum(mixed), lambda: mixed * rf.max(mixed))
            return [h], [h]

        (h,), (hs,) = rf.scan(step, [rf.zeros((3,), dtype="float64")], [xs])
        (total,), _ = rf.scan(lambda c, x: ([rf.sin(c[0]) + rf.sum(x[0])], []), [rf.sum(h)], [hs], reverse=True)
        grow = lambda y: ([y + 1 + rf.sum(h * h) / 1000], [y * h])  # noqa: E731
        _, (trail,) = rf.while_loop(lambda y: y < limit, grow, [rf.sin(total)], collect=True)
        fetch = [hs, total, trail, *rf.gradients(rf.sum(trail) + total, [xs])]
    rng = np.random.default_rng(0)
    device, reference = rf.Executor(DEVICE, disabled_passes=disabled), rf.Executor("reference")
    for run in range(24):
        feed = {"xs": rng.uniform(-1, 1, (4 + run % 2, 3)), "limit": [-2.0, 40.0, 40.0][run % 3]}
        for got, want in zip(device.run(program, feed, fetch), reference.run(program, feed, fetch), strict=True):
            assert_agree(got, want, f"run {run}", tolerance=1e-9)


@pytest.mark.parametrize("recompute", [False, True])
@BOTH_WAYS
def test_each_step_of_a_recorded_scan_draws_its_own_mask(recompute: bool, disabled: list[str]) -> None:
    with rf.Program() as program:
        xs = rf.data("xs", [7, 20], "float64")
        step = lambda h, x: ([rf.nn.dropout(rf.sin(h[0] + x[0]), 0.3)], h)  # noqa: E731
        _, (hs,) = rf.scan(step, [xs[0]], [xs], recompute=recompute)
        fetch = [("steps", hs), ("gradient", rf.gradients(hs * hs, xs)[0])]
    feed = {"xs": np.random.default_rng(0).uniform(-1, 1, (7, 20))}
    compare(program, feed, fetch, RUNS_TO_REPLAY + 1, disabled_passes=disabled)


def test_rows_of_a_carry_and_of_a_parameter_are_updated_in_place() -> None:
    with rf.Program() as program:
        table = rf.parameter("table", [50, 3], "float64", init=rf.init.normal())
        ids = rf.data("ids", [2, 40], "int64")
        step = lambda h, i: ([h[0].at[i[0]].add(rf.sin(h[0][i[0]])).at[i[0][:3]].set(table[:3])], [])  # noqa: E731
        (last,), _ = rf.scan(step, [rf.stop_gradient(table)], [ids])
        loss = rf.sum(rf.nn.embedding(ids % 50, table) ** 2)
        rf.optim.SGD(lr=0.01).minimize(loss)
    feed = {"ids": np.random.default_rng(0).integers(-9, 9, (2, 40))}
    compare(program, feed, [("last", last), ("loss", loss)], RUNS_TO_REPLAY + 1)


def test_a_value_inside_a_loop_can_be_fetched() -> None:
    with rf.Program() as program:
        xs = rf.data("xs", [3, 64, 64], "float64")
        step = lambda h, x: ([rf.tanh(rf.matmul(h[0], x[0], name="inner"))], [])  # noqa: E731
        (h,), _ = rf.scan(step, [xs[0]], [xs])
    feed = {"xs": np.random.default_rng(0).uniform(-0.2, 0.2, (3, 64, 64))}
    compare(program, feed, [("inner", "inner"), ("last", h)])


def test_each_member_of_a_batch_draws_its_own_numbers_and_stops_at_its_own_step() -> None:
    def member(x: rf.Variable) -> rf.Variable:
        def step(y: rf.Variable) -> rf.Variable:
            return y * x + rf.special.gammaln(2 + rf.random.uniform(3, dtype="float64")).sum()

        return rf.func.while_loop(lambda y: y < 20, step, x)

    with rf.Program() as program:
        values, slopes = rf.vmap(rf.value_and_grad(member))(rf.data("xs", [4], "float64"))
    compare(program, {"xs": np.array([1.5, 3, 25, 2])}, [("values", values), ("slopes", slopes)], RUNS_TO_REPLAY)
