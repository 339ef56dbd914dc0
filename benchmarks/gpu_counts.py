"""Prints what a steady step of each workload asks of a GPU, as the emulator counts it. These are not times.

    ./dev emulate python benchmarks/gpu_counts.py [WORKLOAD...]

A launch is a kernel that runs, a library's too, and inside a graph too. A copy is one from the GPU's memory to its own.
"""

import argparse
import contextlib
import ctypes
import inspect
from collections.abc import Callable, Iterator

import simulations
import workloads
from backends import BACKENDS
from workloads import Workload

WORKLOADS: dict[str, Callable[..., Workload]] = workloads.WORKLOADS | simulations.WORKLOADS
# What these launch depends on what they compute. The others' kernels need not run, which would take the emulator hours.
STEERED = {"ode_while", "saliency_cond", "shooting"}
FIGURES = ["launches", "waits", "copies"]
# The first step allocates, the second settles the addresses, the third records and the fourth replays.
STEPS_TO_SETTLE = 4


def count(name: str) -> int:
    read = ctypes.CDLL(None).emulator_count
    read.restype = ctypes.c_int64
    return int(read(name.encode()))


@contextlib.contextmanager
def only_counting(is_enough: bool) -> Iterator[None]:
    ctypes.CDLL(None).emulator_skip_launches(is_enough)
    try:
        yield
    finally:
        ctypes.CDLL(None).emulator_skip_launches(False)


def steady_counts(name: str, *sizes: int) -> dict[str, int]:
    step, _ = BACKENDS["refluent"](WORKLOADS[name](*sizes), "cuda")
    with only_counting(name not in STEERED):
        for _ in range(STEPS_TO_SETTLE):
            step()
        before = {figure: count(figure) for figure in FIGURES}
        step()
    return {figure: count(figure) - before[figure] for figure in FIGURES}


def kernels_for_new_lengths(name: str, *lengths: int) -> int | None:
    """How many are compiled after the workload's own length has run. By default the new one is about 3/4 of it."""
    parameters = inspect.signature(WORKLOADS[name]).parameters
    size = next((size for size in ("length", "steps") if size in parameters), None)
    if size is None:
        return None
    usual = parameters[size].default
    kept, loaded = [], []  # A kernel is unloaded with the last plan that has it.
    with only_counting(name not in STEERED):
        for length in (usual, *(lengths or [usual * 3 // 4 - 5])):
            kept.append(BACKENDS["refluent"](WORKLOADS[name](**{size: length}), "cuda")[0])
            kept[-1]()
            loaded.append(count("kernels loaded"))
    return loaded[-1] - loaded[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    names = parser.parse_args().names or ["long_scan", "ode_while", "ensemble", "encoder_train"]
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"there is no workload '{unknown[0]}'")
    if not hasattr(ctypes.CDLL(None), "emulator_count"):
        parser.error("it needs the emulator: run it under `./dev emulate`")
    print("| Workload | Launches | Waits | Copies | Kernels compiled for a new length |\n|---|--:|--:|--:|--:|")
    for name in names:
        figures = [*steady_counts(name).values(), kernels_for_new_lengths(name)]
        print(f"| `{name}` |", *("|" if figure is None else f"{figure:,} |" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
