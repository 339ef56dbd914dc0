#!/usr/bin/env python3
"""Times two simulations beside the plain C++ of by_hand.cc, whose derivatives are written by hand.

./dev bazel build //benchmarks:libby_hand.so && ./dev python benchmarks/by_hand.py bazel-bin/benchmarks/libby_hand.so
"""

import argparse
import ctypes
import statistics
import time
from collections.abc import Callable

import backends
import numpy as np
import simulations


def in_cpp(library: ctypes.CDLL, name: str, arrays: list[np.ndarray], results: int) -> Callable[[], np.ndarray]:
    """The function takes the arrays, the length of the last, and room for its results."""
    result = np.empty(results)
    arguments = [*(array.ctypes for array in arrays), ctypes.c_int64(len(arrays[-1])), result.ctypes]

    def step() -> np.ndarray:
        library[name](*arguments)
        return result

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library")
    library = ctypes.CDLL(parser.parse_args().library)
    for name, inputs in {"rigid_body": "wrt rotation spin torque", "shooting": "drag gravity aim distance"}.items():
        work = simulations.WORKLOADS[name]()
        ours, _ = backends.refluent(work, "cpu")
        arrays = [(work.params | work.batch)[key] for key in inputs.split()]
        theirs = in_cpp(library, name, arrays, ours().size)
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
        times: tuple[list[float], list[float]] = ([], [])
        for _ in range(500):
            for step, own in zip((ours, theirs), times, strict=True):
                start = time.perf_counter()
                step()
                own.append(time.perf_counter() - start)
        refluent, by_hand = (1e6 * statistics.median(own) for own in times)
        print(f"{name:12} Refluent {refluent:7.0f} us   by hand {by_hand:7.0f} us   ratio {refluent / by_hand:.1f}")


if __name__ == "__main__":
    main()
