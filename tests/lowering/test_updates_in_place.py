"""Whatever is written over in place, every reader sees the value that the program gave it."""

import os
import random

import numpy as np
import pytest
import refluent as rf
from programs import assert_close, weight

ROWS = 12
SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:60").split(":")))


def random_steps(draw, arrays, row, depth=0):
    """Adds arrays that are updates or views of earlier ones, and returns a number that reads some of them."""
    total = 0 * arrays[0][0, 0]

    def some():
        return arrays[-1] if draw.random() < 0.7 else draw.choice(arrays)

    def block(array, index):
        inside = [*arrays[-2:], array]
        read = random_steps(draw, inside, index, depth + 1)
        return inside[-1], read

    def looped(x):
        def step(carries, slices):
            array, read = block(carries[0], (row + slices[0]) % ROWS)
            return [array, carries[1] + read], []

        return rf.scan(step, [x, total], [rf.arange(draw.choice([0, 1, 3]))])[0]

    def repeated(x):
        return rf.while_loop(lambda i, *_: i < row % 3, lambda i, y, _: [i + 1, *block(y, i)], [0, x, total])[1:]

    changes = [
        lambda x: (x.at[row].set(rf.sin(some()[row - 1])), total),
        lambda x: (x.at[rf.stack([row, row, 0 * row])].add(some()[:3]), total),
        lambda x: (x.at[rf.stack([row, 1 + 0 * row, row])].set(some()[2:5]), total),
        lambda x: (x.at[row, 1].set(total), total),
        lambda x: (x.at[row : row + 2].add(1.0), total),
        lambda x: (x, total + rf.sum(rf.cos(some()))),
        lambda x: (x, total + some()[row, 0] + rf.sum(some().mT[1, ::2])),
        lambda x: (rf.concat([x, some()])[ROWS - 1 : 2 * ROWS - 1], total),
        lambda x: (rf.reshape(x.mT, x.shape), total),
        lambda x: (rf.tanh(x), total),
    ]
    if depth < 2:
        changes += [looped, repeated, lambda x: rf.cond(row % 2 == 0, lambda: block(x, row), lambda: (x, total))] * 2
    for _ in range(draw.randint(1, 5 - depth)):
        array, total = draw.choice(changes)(some())
        arrays.append(array)
    return total


@pytest.mark.parametrize("seed", SEEDS)
def test_random_updates_agree_with_the_reference(seed):
    draw, start = random.Random(seed), np.random.default_rng(seed).normal(size=(2, ROWS, 2))
    with rf.Program() as program:
        w, x, row = weight("w", start[0]), rf.data("x", [ROWS, 2], "float64"), rf.data("row", [], "int64")
        arrays = draw.sample([w, x], 2)
        total = random_steps(draw, arrays, row)
        fetch = [total, draw.choice(arrays)]
        if seed % 2:
            fetch += rf.gradients(total + rf.sum(rf.sin(arrays[-1])), [w, x], allow_unused=True)
        rf.assign(w, rf.stop_gradient(arrays[-1]))
    results = []
    for device in ("cpu", "reference"):
        executor, scope, fed = rf.Executor(device), rf.Scope(), start[1].copy()
        results.append([v for i in (4, 11, 5) for v in executor.run(program, {x: fed, row: i}, fetch, scope)])
        results[-1] += [scope["w"], fed]
    assert_close(*results)


def sparse_training():
    with rf.Program() as program:
        table, ids = weight("table", np.arange(400.0).reshape(100, 4) / 100), rf.data("ids", [None], "int64")
        loss = rf.sum(rf.nn.embedding(ids, table) ** 2) + rf.sum(rf.nn.embedding(ids[:2], table))
        rf.optim.SGD(lr=0.125).minimize(loss)
    return program


def test_a_step_on_a_few_rows_is_the_dense_step():
    program, tables = sparse_training(), []
    for disabled in ([], ["sparse_updates"]):
        executor, scope = rf.Executor(disabled_passes=disabled), rf.Scope()
        for ids in ([3, 7, 3, 99], [7, 0, 1, 2, 7]):
            executor.run(program, {"ids": ids}, [], scope)
        tables.append([scope["table"]])
    assert_close(*tables)


def test_an_index_out_of_range_leaves_the_parameter_whole():
    with rf.Program() as program:
        w = weight("w", np.zeros((50, 2)))
        rf.assign(w, w.at[rf.data("rows", [2], "int64")].set(1.0))
    executor, scope = rf.Executor(), rf.Scope()
    executor.run(program, {"rows": [0, -1]}, [], scope)
    with pytest.raises(rf.Error, match=r"test_updates_in_place.py:\d+: index 50 is out of range"):
        executor.run(program, {"rows": [1, 50]}, [], scope)
    assert np.flatnonzero(scope["w"][:, 0]).tolist() == [0, 49]
