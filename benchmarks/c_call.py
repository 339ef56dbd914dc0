#!/usr/bin/env python3
"""Times a tiny program's prepared call from C beside the same call from Python.

./dev peers python benchmarks/c_call.py
"""

import shlex
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
import refluent as rf

ROUNDS, CALLS = 5, 10_000


def main() -> None:
    function = rf.jit(rf.grad(lambda x: rf.sum(rf.tanh(x) * x)))
    x = np.arange(1, 5, dtype="float32")
    program, executor = function.program(x), rf.Executor()
    from_python = {"rf.jit": lambda: function(x), "Executor.run": lambda: executor.run(program, {"x": x}, "output")}
    times: dict[str, list[float]] = {name: [] for name in ["C", *from_python]}
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "tiny.pb"))
        flags = shlex.split(subprocess.check_output(["refluent", "config", "--cflags", "--libs"], text=True))
        subprocess.run(["cc", "-O2", Path(__file__).resolve().with_suffix(".c"), *flags], cwd=folder, check=True)
        for _ in range(ROUNDS):
            time, *results = map(float, subprocess.check_output(["./a.out", "tiny.pb"], cwd=folder).split())
            times["C"].append(time)
            for name, call in from_python.items():
                np.testing.assert_array_equal(np.float32(results), call())
                times[name].append(1e9 * timeit.timeit(call, number=CALLS) / CALLS)
    medians = {name: statistics.median(own) for name, own in times.items()}
    for name, median in medians.items():
        print(f"{name:14}{median:7.0f} ns   C takes {medians['C'] / median:.3f} of that")


if __name__ == "__main__":
    main()
