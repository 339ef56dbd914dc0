"""Measures how time grows with a program's size, and memory with the number of runs and of shapes.

Usage: ./dev python benchmarks/growth.py
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import refluent as rf


def chain_seconds(ops: int) -> list[float]:
    """The times to build a chain, to differentiate it, and to compile and run it."""
    marks = [time.perf_counter()]
    with rf.Program() as program:
        x = y = rf.data("x", [4])
        for _ in range(ops // 2):
            y = rf.sin(y) + x
        marks.append(time.perf_counter())
        slope = rf.gradients(y, [x])
        marks.append(time.perf_counter())
    rf.Executor().run(program, {"x": np.ones(4)}, slope)
    return list(np.diff([*marks, time.perf_counter()]))


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def memory_over_runs(runs: int, shapes: int) -> list[float]:
    """Resident memory after a tenth of the training steps, and after all."""
    with rf.Program() as program:
        x = rf.data("x", [None, None, 4])
        loss = rf.mean(rf.tanh(x @ rf.parameter("w", [4, 4])))
        rf.optim.Adam().minimize(loss)
    executor, sizes = rf.Executor(), []
    # Shuffled, so that the later shapes are no larger than the earlier ones.
    order = np.random.default_rng(0).permutation(shapes)
    for run in range(1, runs + 1):
        rows, columns = divmod(order[run % shapes], 100)
        executor.run(program, {"x": np.ones((1 + rows, 1 + columns, 4), np.float32)}, loss)
        if run in (runs // 10, runs):
            sizes.append(resident_megabytes())
    return sizes


def in_fresh_process(function: Callable[..., list[float]], *arguments: int) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    short, long = (
        np.median([in_fresh_process(chain_seconds, ops) for _ in range(3)], axis=0) for ops in (20_000, 200_000)
    )
    for stage, few, many in zip(["build", "differentiate", "run", "all"], [*short, sum(short)], [*long, sum(long)]):
        print(f"{stage:14} 20,000 ops {few:.3f} s, 200,000 ops {many:.3f} s, ratio {many / few:.1f}")
    for runs, shapes in [(1_000_000, 1), (10_000, 10_000)]:
        early, late = in_fresh_process(memory_over_runs, runs, shapes)
        print(f"{runs:,} runs over {shapes:,} shapes: {early:.1f} MB after a tenth, {late:.1f} MB after all")


if __name__ == "__main__":
    main()
