"""Thread counts, and results that repeat."""

import os
import subprocess
import sys

import numpy as np
import pytest
import refluent as rf

COUNT_THREADS = """
import os, sys, numpy, refluent as rf
with rf.Program() as program:
    x = rf.data("x", [512, 512])
    y = x @ x
before = len(os.listdir("/proc/self/task"))
executor = rf.Executor(threads=int(sys.argv[1]) or None)
executor.run(program, {"x": numpy.ones((512, 512))}, [y])
print(1 + len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.parametrize(("asked", "processors"), [(0, 1), (0, 2), (1, 2), (3, 1)])
def test_the_thread_count_follows_the_option_or_else_the_affinity(asked, processors):
    allowed = sorted(os.sched_getaffinity(0))[:processors]
    command = ["taskset", "--cpu-list", ",".join(map(str, allowed)), sys.executable, "-c", COUNT_THREADS, str(asked)]
    assert int(subprocess.check_output(command)) == (asked or len(allowed))


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_training_repeats_bit_for_bit(threads):
    with rf.Program() as program:
        x = rf.nn.conv2d(rf.data("x", [16, 8, 24, 24]), rf.parameter("filter", [32, 8, 3, 3]), padding=1)
        rows = rf.reshape(rf.nn.dropout(rf.nn.gelu(x), 0.1), (512, 576))
        loss = rf.mean(rf.nn.softmax(rows @ rf.parameter("w", [576, 200]), axis=0) ** 2)
        rf.optim.Adam().minimize(loss)
    feed = {"x": np.random.default_rng(0).normal(size=(16, 8, 24, 24))}

    def trained():
        executor = rf.Executor(threads=threads)
        return [array.tobytes() for _ in range(3) for array in executor.run(program, feed, [loss, "filter", "w"])]

    assert trained() == trained() == trained()
