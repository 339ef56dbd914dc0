#!/usr/bin/env python3
"""Times imported models against ONNX Runtime, once their outputs agree.

    python inference.py MODEL[,TWIN.onnx]:SHAPE ... [--threads N] [--at-most 1.5]

SHAPE, such as 1x3x48x192, is that of every input. ONNX Runtime runs the twin of a Paddle model, which paddle2onnx
writes. The two take turns in short rounds, so a noisy machine slows them alike.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import onnxruntime
import refluent as rf
from PIL import Image, ImageDraw

ROUNDS, ROUND_SECONDS = 5, 0.3
# Long enough for the other system's idle threads to stop spinning.
PAUSE_SECONDS = 0.2


def printed_page(height: int, width: int) -> np.ndarray:
    """Values from -1 to 1. A text detector answers noise with zeros, which would leave nothing to compare."""
    page = Image.new("L", (width, height), "white")
    lines = "\n".join(["A gradient is right, or it is refused with the reason."] * (1 + height // 48))
    ImageDraw.Draw(page).text((4, 4), lines, fill="black", font_size=24, spacing=24)
    return np.asarray(page) / 127.5 - 1


def sample(declared: rf.Variable, shape: list[int]) -> np.ndarray:
    rng = np.random.default_rng(0)
    if declared.dtype.kind == "f" and len(shape) == 4:
        return np.broadcast_to(printed_page(*shape[2:]), shape).astype(declared.dtype, order="C")
    if declared.dtype.kind == "f":
        return rng.normal(size=shape).astype(declared.dtype)
    # Token ids vary. Masks and segment ids are ones.
    return (rng.integers(1000, 2000, shape) if declared.name == "input_ids" else np.ones(shape)).astype(declared.dtype)


def one_round(step: Callable[[], object]) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while len(times) < 3 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times[1:]


def compare(case: str, threads: int) -> float:
    files, _, sizes = case.rpartition(":")
    path, _, twin = files.partition(",")
    scope, executor = rf.Scope(), rf.Executor(threads=threads)
    program = (rf.load_onnx if path.endswith(".onnx") else rf.load_paddle)(path, scope)
    feed = {x.name: sample(x, [int(size) for size in sizes.split("x")]) for x in program.inputs}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(twin or path, options)
    outputs = program.outputs
    steps = [lambda: executor.run(program, feed, outputs, scope), lambda: session.run(None, feed)]

    error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(steps[0](), steps[1](), strict=True))
    if not error <= 1e-3:
        sys.exit(f"{path}: the outputs differ by {error:.1e} of their norm")
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for step, own in zip(steps, times):
            own += one_round(step)
    ours, theirs = (1e3 * statistics.median(own) for own in times)
    print(f"{path} {sizes}: {ours:.2f} ms, ONNX Runtime {theirs:.2f} ms, ratio {ours / theirs:.2f}, error {error:.0e}")
    return ours / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="MODEL[,TWIN.onnx]:SHAPE")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--at-most", type=float, default=float("inf"), help="fail if a ratio is greater")
    arguments = parser.parse_args()
    return int(max(compare(case, arguments.threads) for case in arguments.cases) > arguments.at_most)


if __name__ == "__main__":
    sys.exit(main())
