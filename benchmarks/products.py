#!/usr/bin/env python3
"""Gives the share of the machine's peak that the products of a transformer reach, beside PyTorch's.

./dev bazel build //benchmarks:libpeak.so && ./dev peers python benchmarks/products.py bazel-bin/benchmarks/libpeak.so
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import refluent as rf
import torch

# The shape of each operand as it is stored, and whether it is then transposed.
PRODUCTS = {
    "A dense layer on 384 tokens": ((384, 768), False, (3072, 768), True),
    "Its input's gradient": ((384, 3072), False, (3072, 768), False),
    "Its weight's gradient": ((384, 3072), True, (384, 768), False),
    "A dense layer on 48 tokens": ((48, 768), False, (3072, 768), True),
}
LAYERS = 8  # So many operands do not fit in a cache, as a model's do not.
ROUNDS = 9


def at_peak(library: ctypes.CDLL) -> Callable[[], int]:
    library.multiply_and_add.restype = ctypes.c_int64
    cores = len(os.sched_getaffinity(0))
    pool = ThreadPoolExecutor(cores)

    def on_one_core(_: int) -> int:
        return int(library.multiply_and_add(ctypes.c_int64(20_000_000), ctypes.byref(ctypes.c_float(0.5))))

    return lambda: sum(pool.map(on_one_core, range(cores)))


def products(a: tuple[int, int], turns_a: bool, b: tuple[int, int], turns_b: bool) -> list[Callable[[], int]]:
    """Ours and PyTorch's. Each gives the number of floating-point operations that it did."""
    rng, scope, executor = np.random.default_rng(0), rf.Scope(), rf.Executor()
    tensors, results = [], []
    with rf.Program() as program:
        for layer in range(LAYERS):
            scope[f"a{layer}"], scope[f"b{layer}"] = (rng.standard_normal(shape, "float32") for shape in (a, b))
            x, y = rf.parameter(f"a{layer}", a), rf.parameter(f"b{layer}", b)
            results.append((x.T if turns_a else x) @ (y.T if turns_b else y))
            left, right = (torch.from_numpy(scope[f"{name}{layer}"]) for name in "ab")
            tensors.append((left.T if turns_a else left, right.T if turns_b else right))
        corners = [result[0, 0] for result in results]
    operations = 2 * LAYERS * a[0] * a[1] * b[0 if turns_b else 1]
    room = tensors[0][0] @ tensors[0][1]

    def ours() -> int:
        executor.run(program, {}, corners, scope)
        return operations

    def theirs() -> int:
        for left, right in tensors:
            torch.mm(left, right, out=room)
        return operations

    return [ours, theirs]


def rate(work: Callable[[], int]) -> float:
    time.sleep(0.1)  # The other side's idle threads spin for a while after its turn.
    work()
    start = time.perf_counter()
    return work() / (time.perf_counter() - start) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library")
    peak = at_peak(ctypes.CDLL(parser.parse_args().library))
    for name, operands in PRODUCTS.items():
        sides = [peak, *products(*operands)]
        rounds = [[rate(side) for side in sides] for _ in range(ROUNDS)]
        most, ours, theirs = (statistics.median(rates) for rates in zip(*rounds, strict=True))
        print(f"{name:30} peak {most:4.0f} GFLOP/s   Refluent {ours / most:4.0%}   PyTorch {theirs / most:4.0%}")


if __name__ == "__main__":
    main()
