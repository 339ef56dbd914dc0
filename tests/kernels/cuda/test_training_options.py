"""Autocast and the lazy Adam on the GPU."""

import numpy as np
import refluent as rf
from device import assert_agree, on_cuda

pytestmark = on_cuda


def test_the_lazy_adam_takes_the_cpus_steps() -> None:
    with rf.Program() as program:
        rows = rf.nn.embedding(rf.data("ids", [None], "int64"), rf.parameter("table", [500, 4]))
        rf.optim.Adam(lr=0.1, lazy=True).minimize(rf.sum(rows**2))
    tables = []
    for executor in rf.Executor("cuda"), rf.Executor("cpu"):
        scope = rf.Scope()
        for ids in [3, 7, 3], [7, 499, 0]:
            executor.run(program, {"ids": np.array(ids)}, [], scope)
        tables.append(scope["table"])
    assert_agree(*tables)


def test_autocast_rounds_a_products_operands_and_its_result() -> None:
    with rf.Program() as program:
        x, w = rf.data("x", [8, 8]), rf.data("w", [8, 8])
        with rf.autocast("bfloat16"):
            y = x @ w
        [slope] = rf.gradients(rf.sum(y), [w])
    # In bfloat16 the first is 1, so every sum is exact.
    got = rf.Executor("cuda").run(program, {"x": np.full((8, 8), 1.001), "w": np.full((8, 8), 3.0)}, [y, slope])
    np.testing.assert_array_equal(got, [np.full((8, 8), 24), np.full((8, 8), 8)])
