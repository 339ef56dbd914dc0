"""Measures the gradient of a long tanh RNN with and without `recompute=True`, each in a fresh process.

Usage: ./dev python benchmarks/recompute.py [--steps N] [--repeats N] [--threads N] [--loss carry|stacked]
"""

import argparse
import multiprocessing
import resource
import statistics
import time
from dataclasses import dataclass

import numpy as np
import refluent as rf
from numpy.typing import NDArray

BATCH, WIDTH = 32, 128
LOSSES = ["carry", "stacked"]


@dataclass
class Measurement:
    seconds: float
    peak_bytes: int
    gradient: NDArray[np.float32]


def build(steps: int, loss: str, recompute: bool) -> rf.Program:
    """The loss is the sum of every step's squared state, added up in a carry or over the stacked states."""
    with rf.Program() as program:
        w, u = rf.parameter("w", [WIDTH, WIDTH]), rf.parameter("u", [1, WIDTH])

        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
            h = rf.tanh(carries[0] @ w + slices[0] * u)
            return [h, carries[1] + rf.sum(h * h)], [h]

        start = [rf.zeros((BATCH, WIDTH)), rf.zeros(())]
        [_, total], [states] = rf.scan(step, start, [rf.data("x", [steps, BATCH, 1])], recompute=recompute)
        rf.append_backward(rf.identity(total if loss == "carry" else rf.sum(states * states), name="loss"))
    return program


def measure(steps: int, loss: str, recompute: bool, threads: int | None) -> Measurement:
    program = build(steps, loss, recompute)
    rng = np.random.default_rng(0)
    scope = rf.Scope()
    # A contraction, so that the gradient is finite and rounding errors do not grow from step to step.
    scope["w"] = rng.normal(scale=0.8 / WIDTH**0.5, size=(WIDTH, WIDTH)).astype(np.float32)
    feed = {"x": rng.standard_normal((steps, BATCH, 1), dtype=np.float32)}
    executor = rf.Executor(threads=threads)
    # The second run is timed: the first also compiles, and waits for the kernel to hand out fresh memory.
    for _ in range(2):
        start = time.perf_counter()
        _, gradient, _ = executor.run(program, feed, ["loss", "w@GRAD", "u@GRAD"], scope)
        seconds = time.perf_counter() - start
    return Measurement(seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, gradient)


def in_fresh_process(steps: int, loss: str, recompute: bool, threads: int | None) -> Measurement:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (steps, loss, recompute, threads))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--loss", choices=LOSSES)
    arguments = parser.parse_args()

    print("| Loss | Peak, stored | Peak, recomputed | Time, stored | Time, recomputed | Ratio | Gradients differ by |")
    print("|---|---|---|---|---|---|---|")
    for loss in [arguments.loss] if arguments.loss else LOSSES:
        pairs = [
            [in_fresh_process(arguments.steps, loss, recompute, arguments.threads) for recompute in (False, True)]
            for _ in range(arguments.repeats)
        ]
        peaks = [max(run.peak_bytes for run in runs) / 1e6 for runs in zip(*pairs)]
        times = [statistics.median(run.seconds for run in runs) for runs in zip(*pairs)]
        stored, recomputed = (run.gradient for run in pairs[0])
        difference = np.linalg.norm(recomputed - stored) / np.linalg.norm(stored)
        print(
            f"| {loss} | {peaks[0]:,.0f} MB | {peaks[1]:,.0f} MB | {times[0]:.2f} s | {times[1]:.2f} s "
            f"| {times[1] / times[0]:.2f} | {difference:.1e} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
