"""Lazy Adam leaves alone the rows that have no gradient. It is compared with PyTorch's SparseAdam in tests/peers."""

import numpy as np
import pytest
import refluent as rf
from programs import kernels_of

ROWS = 200
LOOKUPS = {
    "once": lambda table, ids: rf.nn.embedding(ids, table, padding_idx=1),
    "twice": lambda table, ids: table[ids] * table[-1 - ids[::-1]],
    "tied": lambda table, ids: table[ids] * rf.mean(table[:3]),
    "in_loop": lambda table, ids: rf.scan(lambda _, each: ([], [table[each[0]]]), [], [ids])[1][0],
}


def training(lookup, rows=ROWS, shape=(4,), dtype="float64", **options):
    with rf.Program() as program:
        table = rf.parameter("table", [rows, *shape], dtype, init=rf.init.normal())
        scale = rf.parameter("scale", shape, dtype, init=1.0)
        loss = rf.sum(rf.sin(lookup(table, rf.data("ids", [None, 2], "int64")) * scale))
        rf.optim.AdamW(lr=0.1, **{"lazy": True} | options).minimize(loss)
    return program


def trained(program, batches, **options):
    scope, executor = rf.Scope(), rf.Executor(**options)
    for ids in batches:
        executor.run(program, {"ids": ids}, scope=scope)
    return {name: scope[name] for name in scope}


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize(("shape", "dtype"), [((4,), "float64"), ((3,), "float32")])
@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "clip_norm": 0.5}], ids=str)
def test_a_plan_that_visits_few_rows_gives_what_the_definition_does(lookup, shape, dtype, options):
    rng = np.random.default_rng(0)
    batches = [rng.integers(0, 9, (count, 2)) for count in (3, 5, 1, 0, 150, 4)]
    program = training(LOOKUPS[lookup], shape=shape * (2 if lookup == "twice" else 1), dtype=dtype, **options)
    got = trained(program, batches)
    for name, want in trained(program, batches, device="reference").items():
        np.testing.assert_allclose(got[name], want, *[1e-10 if dtype == "float64" else 1e-4] * 2, err_msg=name)


def test_only_the_used_rows_of_a_table_move_and_they_move_as_in_adam():
    first, second = np.array([[0, 5], [5, 1]]), np.array([[5, 7]])
    lazy, dense = (training(LOOKUPS["once"], lazy=lazy) for lazy in (True, False))
    before, after = trained(lazy, [first]), trained(lazy, [first, second])
    for name in ("table", "table@AdamW.exp_avg", "table@AdamW.exp_avg_sq"):
        assert np.flatnonzero((before[name] != after[name]).any(axis=1)).tolist() == [5, 7]
        np.testing.assert_allclose(after[name][5], trained(dense, [first, second])[name][5], rtol=1e-12)
    assert not before["table@AdamW.exp_avg"][1].any()


def test_a_parameter_that_is_no_table_steps_even_with_no_gradient():
    with rf.Program() as program:
        w, table = (rf.parameter(name, [9], "float64", init=1.0) for name in ("w", "table"))
        rf.optim.AdamW(lr=0.1, weight_decay=1, lazy=True).minimize(
            0 * rf.sum(w) + rf.sum(table[rf.data("ids", [2], "int64")])
        )
    state = trained(program, [[2, 2]])
    np.testing.assert_allclose(state["w"], 0.9)
    np.testing.assert_allclose(state["table"], [1, 1, 0.8, 1, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("lookup", ["once", "twice"])
@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_a_step_makes_nothing_of_the_size_of_the_table(lookup, clip_norm):
    rows, feed = 100_000, {"ids": np.arange(6).reshape(3, 2)}
    program = training(LOOKUPS[lookup], rows, dtype="float32", clip_norm=clip_norm)
    assert rf.profile(program, feed, steps=1).peak_bytes < 3.1 * rows * 4 * 4
    assert kernels_of(program, feed).count(["set_at"]) == 3


def test_an_index_out_of_range_is_blamed_on_its_lookup_and_changes_nothing():
    program, scope, executor = training(LOOKUPS["once"]), rf.Scope(), rf.Executor()
    executor.run(program, {"ids": [[2, 3]]}, scope=scope)
    before = {name: scope[name] for name in scope}
    with pytest.raises(rf.Error, match=f"embedding at .*index {ROWS} is out of range"):
        executor.run(program, {"ids": [[2, ROWS]]}, scope=scope)
    np.testing.assert_equal({name: scope[name] for name in scope}, before)
