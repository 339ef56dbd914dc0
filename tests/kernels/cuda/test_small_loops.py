"""Loops that run as one kernel, with all that is nested in them."""

import signal
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, RUNS_TO_REPLAY, Inputs, assert_agree, compare, emulator_count, on_emulator, thinned
from random_loops import random_loop

Build = Callable[..., list[rf.Variable]]


def built(build: Build, *values: Any) -> tuple[rf.Program, dict[str, np.ndarray], list[rf.Variable]]:
    with rf.Program() as program:
        declare = Inputs()
        return program, declare.feed, build(*map(declare, values))


def check(build: Build, *values: Any, runs: int = 1) -> None:
    program, feed, fetch = built(build, *values)
    compare(program, feed, [(f"result {i}", value) for i, value in enumerate(fetch)], runs, tolerance=1e-9)


@pytest.mark.parametrize("seed", thinned(range(200)))
def test_a_random_loop_gives_exactly_what_the_reference_does(seed: int) -> None:
    program, feed, fetch = random_loop(seed)
    compare(program, feed, [(f"result {i}", value) for i, value in enumerate(fetch)], 2, tolerance=0)


def nested(x: rf.Variable, limit: rf.Variable) -> list[rf.Variable]:
    """Loops in a branch in a loop, whose gradient stacks the steps of each."""

    def climb(y: rf.Variable, steps: rf.Variable) -> rf.Variable:
        return rf.while_loop(lambda i, y: i < steps, lambda i, y: [i + 1, y + 0.01 * rf.sin(y) * rf.mean(y)], [0, y])[1]

    def step(i: rf.Variable, y: rf.Variable) -> list[rf.Variable]:
        z = rf.cos(y)
        return [
            i + 1,
            z * 0.1 + rf.cond(i % 3 == 0, lambda: climb(y * 0.9, 2 * i), lambda: climb(z, limit - i) + y / 2),
        ]

    _, last = rf.while_loop(lambda i, y: i < limit, step, [0, x])
    return [last, *rf.gradients(rf.sum(last), [x])]


@pytest.mark.parametrize("limit", [0, 1, 20])
def test_stacks_grow_at_every_depth(limit: int) -> None:
    check(nested, np.arange(3.0), limit, runs=2)


@on_emulator
@pytest.mark.parametrize(("disabled", "least", "most"), [([], 1, 5), (["native"], 100, 10_000)])
def test_nested_loops_and_branches_do_not_wait_at_each_step(disabled: list[str], least: int, most: int) -> None:
    program, feed, fetch = built(nested, np.arange(3.0), 8)
    executor = rf.Executor(DEVICE, disabled_passes=disabled)
    executor.run(program, feed, fetch)
    before = emulator_count("waits")
    executor.run(program, feed, fetch)
    assert least <= emulator_count("waits") - before <= most


@pytest.mark.parametrize("length", [4, 5])
def test_carries_too_large_for_shared_memory_end_where_they_are_read(length: int) -> None:
    def build(x: rf.Variable, y: rf.Variable) -> list[rf.Variable]:
        last, _ = rf.scan(lambda c, _: ([rf.flip(c[0]) * c[1][0], c[1] + c[0][:3]], []), [x, y], length=length)
        return [*last, last[0] * 2]

    check(build, np.linspace(0, 1, 2500), np.ones(3), runs=RUNS_TO_REPLAY)


def test_a_small_loop_inside_a_large_one() -> None:
    def build(xs: rf.Variable, w: rf.Variable) -> list[rf.Variable]:
        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
            h = rf.tanh(carries[0] @ w)
            (scale,), _ = rf.scan(lambda c, x: ([rf.sin(c[0] + x[0])], []), [h[0, 0]], [slices[0]])
            count, _ = rf.while_loop(lambda i, y: y < 3, lambda i, y: [i + 1, y * 1.5], [0, 1 + scale * scale])
            return [h * scale], [count]

        return [value for values in rf.scan(step, [w], [xs]) for value in values]

    rng = np.random.default_rng(0)
    check(build, rng.uniform(size=(3, 5)), rng.uniform(-0.1, 0.1, (70, 70)), runs=RUNS_TO_REPLAY)


def flights(meeting: Callable[[rf.Variable], rf.Variable]) -> Build:
    """Each member has a vector and a matrix, and all have one clock."""

    def build(start: rf.Variable, turns: rf.Variable, pushes: rf.Variable) -> list[rf.Variable]:
        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
            x, clock = carries
            turned = (turns @ meeting(x)[:, :, None])[:, :, 0]
            x = rf.stack(
                [turned[:, 1] * clock, rf.sin(turned[:, 0]) + slices[0], rf.sum(turned * x, axis=1) / 9], axis=1
            )
            return [x, rf.cos(clock)], [x[:, 0], clock]

        (last, clock), (xs, clocks) = rf.scan(step, [start, pushes[0]], [pushes])
        return [last, clock, xs, clocks, *rf.gradients(rf.sum(last) + rf.sum(xs), [start, turns])]

    return build


def flight_values(members: int, steps: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape) for shape in [(members, 3), (members, 3, 3), steps]]


MEETINGS = {
    "never": lambda x: x,
    "with a neighbour": lambda x: rf.concat([x[1:], x[:1]]),
    "with an opposite": lambda x: rf.flip(x, axis=0),
    "with the first": lambda x: x * x[:1],
    "in a mean": lambda x: x - rf.mean(x, axis=0),
    "in another shape": lambda x: rf.reshape(x, (3, -1)).T,
}


@pytest.mark.parametrize("steps", [3, 4])
@pytest.mark.parametrize("meeting", MEETINGS)
def test_blocks_share_out_members_only_if_they_never_meet(meeting: str, steps: int) -> None:
    check(flights(MEETINGS[meeting]), *flight_values(301, steps), runs=2)


@on_emulator
def test_a_loop_over_many_members_is_one_launch() -> None:
    def launches(steps: int) -> int:
        before = emulator_count("launches")
        rf.Executor(DEVICE).run(*built(flights(MEETINGS["never"]), *flight_values(5000, steps)))
        return emulator_count("launches") - before

    assert launches(3) == launches(5)


@on_emulator
def test_many_members_stop_and_go_on_together() -> None:
    """The scan is long enough for the kernel to stop on its way, with the clock in its shared memory."""

    def launches(length: int) -> int:
        step = lambda c, _: ([rf.sin(rf.cos(rf.sin(rf.cos(c[0])))) / 9 + c[0] + c[1], c[1] + 1e-3], [])  # noqa: E731
        x = np.linspace(0, 1, 1028).reshape(2, -1)
        run = built(lambda x: rf.scan(step, [x, x[0, 0]], length=length)[0], x)
        before = emulator_count("launches")
        for got, want in zip(rf.Executor(DEVICE).run(*run), rf.Executor().run(*run), strict=True):
            assert_agree(got, want, tolerance=1e-6)
        return emulator_count("launches") - before

    assert 1 <= launches(35_001) - launches(3) <= 3


def error_of(device: str, build: Build, *values: Any) -> str:
    with pytest.raises(rf.Error) as error:
        rf.Executor(device).run(*built(build, *values))
    return str(error.value)


@pytest.mark.parametrize("use", [lambda x, i: x + x[i], lambda x, i: x.at[i].set(1.0), lambda x, i: x.at[i].add(x[0])])
def test_the_first_index_out_of_range_is_an_error_with_its_line(use: Callable[..., rf.Variable]) -> None:
    def build(x: rf.Variable, indices: rf.Variable) -> list[rf.Variable]:
        return rf.scan(lambda carries, slices: ([use(carries[0], slices[0])], []), [x], [indices])[0]

    message = error_of(DEVICE, build, np.ones(4), np.array([0, -4, -5, 2**62, 1]))
    assert f"test_small_loops.py:{use.__code__.co_firstlineno}" in message and "index -5 " in message


@pytest.mark.parametrize("length", [-1, 2])
def test_a_wrong_length_of_an_inner_loop_is_an_error(length: int) -> None:
    def build(xs: rf.Variable, lengths: rf.Variable) -> list[rf.Variable]:
        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
            return rf.scan(lambda c, x: ([rf.sin(c[0] + x[0])], []), carries, [xs], length=slices[0])[0], []

        return rf.scan(step, [xs[0]], [lengths])[0]

    values = np.ones(3), np.array([3, length])
    assert error_of(DEVICE, build, *values) == error_of("cpu", build, *values)


def endless(x: rf.Variable) -> list[rf.Variable]:
    """A step is costly, so that the kernel stops after few."""
    return rf.while_loop(lambda x: x[0] < 2, lambda x: [rf.cos(rf.sin(rf.cos(rf.sin(x))))], [x])


def test_a_signal_stops_a_loop_that_would_never_end() -> None:
    program, feed, fetch = built(endless, np.full(2000, 3.0))
    executor = rf.Executor(DEVICE)
    assert_agree(executor.run(program, feed, fetch)[0], np.full(2000, 3.0))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            executor.run(program, {"x0": np.ones(2000)}, fetch)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_agree(executor.run(program, feed, fetch)[0], np.full(2000, 3.0))
