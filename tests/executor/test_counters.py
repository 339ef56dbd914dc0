"""Step counts that are equal are advanced as one, and each still has its own name and can go its own way."""

import numpy as np
import pytest
import refluent as rf
from programs import kernels_of

NAMES = "abcd"


def training(names=NAMES, shape=(300,), around=lambda step: step()):
    with rf.Program() as program:
        weights = [rf.parameter(name, shape, init=1.0) for name in names]
        optimizer = rf.optim.AdamW(lr=0.1)

        def step(*_):
            optimizer.minimize(sum(rf.sum(rf.sin(w)) for w in weights))
            return [], []

        around(step)
    return program


def in_branch(step):
    rf.cond(rf.data("flag", [], "bool"), lambda: step()[0], list)


def in_loop(step):
    rf.scan(step, [], [], length=3)


def counts(scope):
    return [int(scope[f"{name}@AdamW.step"]) for name in NAMES]


def state_after(history, **options):
    scope, executor = rf.Scope(), rf.Executor(**options)
    history(executor, scope)
    return {name: scope[name] for name in scope}


def assert_as_without_sharing(history):
    shared, apart = state_after(history), state_after(history, disabled_passes=["share_counters"])
    np.testing.assert_equal(shared, apart)
    for name, value in state_after(history, device="reference").items():
        np.testing.assert_allclose(shared[name], value, rtol=1e-4, strict=True)
    return shared


@pytest.mark.parametrize("around", [lambda step: step(), in_branch, in_loop])
def test_the_bias_corrections_are_computed_once_for_all_parameters(around):
    feed = {"flag": True} if around is in_branch else {}
    one, four = (
        sum("pow" in ops for ops in kernels_of(training(names, (90_000,), around), feed)) for names in ("a", NAMES)
    )
    assert one == four > 0


@pytest.mark.parametrize("size", [200, 2000])
def test_every_update_is_written_in_place(size):
    with rf.Program() as program:
        pairs = [(rf.parameter(f"w{i}", [size]), rf.data(f"g{i}", [size])) for i in range(20)]
        rf.optim.AdamW().apply_gradients(pairs)
    peak = rf.profile(program, {gradient: np.ones(size) for _, gradient in pairs}).peak_bytes
    assert peak < 20 * 4 * size * 4 + 3000  # A gradient, the weights and two moments for each, and some scalars.


def test_parameters_that_miss_steps_keep_their_own_counts():
    everything, some, others = training(), training("bd"), training("ab")

    def history(executor, scope):
        for program in (some, everything, everything, others, everything, some, everything):
            executor.run(program, scope=scope)

    assert counts(assert_as_without_sharing(history)) == [5, 7, 4, 6]


def test_branches_and_loops_count_the_steps_that_they_take():
    with rf.Program() as mixed:
        a, b, c, d = (rf.parameter(name, [300], init=1.0) for name in NAMES)
        optimizer = rf.optim.AdamW(lr=0.1)
        in_branch(lambda: [optimizer.minimize(rf.sum(a * b), [a, b]) and []])
        in_loop(lambda *_: (optimizer.minimize(rf.sum(b * c * d), [b, c, d]) and [], []))
    branching, looping = training(around=in_branch), training(around=in_loop)

    def history(executor, scope):
        for flag in (True, False, True):
            executor.run(branching, {"flag": flag}, scope=scope)
            executor.run(looping, scope=scope)
            executor.run(mixed, {"flag": not flag}, scope=scope)

    assert counts(assert_as_without_sharing(history)) == [12, 21, 20, 20]


def test_a_count_can_be_fetched_set_saved_and_left_alone(tmp_path):
    program = training()

    def history(executor, scope):
        assert executor.run(program, fetch=["c@AdamW.step", "a@AdamW.step"], scope=scope) == [1, 1]
        scope["a@AdamW.step"] = np.int64(10)
        assert counts(scope) == [10, 1, 1, 1]
        executor.run(program, scope=scope)
        assert executor.run(program, fetch="d@AdamW.step", scope=scope, commit=False) == 3
        scope.save(tmp_path / "state.safetensors")
        child = scope.new_scope()
        child["c@AdamW.step"] = scope["c@AdamW.step"]
        executor.run(program, scope=child)
        assert (counts(child), counts(scope)) == ([12, 3, 3, 3], [12, 3, 2, 3])
        scope.load(tmp_path / "state.safetensors")
        executor.run(program, scope=scope)

    assert counts(assert_as_without_sharing(history)) == [12, 3, 3, 3]


def test_an_update_in_place_of_one_count_leaves_the_others():
    with rf.Program() as doubling:
        count = rf.parameter("b@AdamW.step", [], "int64")
        rf.assign(count, 2 * count)
    scope, executor, program = rf.Scope(), rf.Executor(), training()
    for each in (program, program, doubling):
        executor.run(each, scope=scope)
    assert counts(scope) == [2, 4, 2, 2]


def test_counters_that_start_or_move_differently_stay_apart():
    with rf.Program() as program:
        for name, start, stride in (("a", 0, 1), ("b", 5, 1), ("c", 0, 2), ("d", 0, 1)):
            count = rf.parameter(f"{name}@AdamW.step", [], "int64", init=start)
            rf.assign(count, count + stride)
        total = rf.check(count, rf.data("succeeds", [], "bool"), "it was told to fail")
    scope, executor = rf.Scope(), rf.Executor()
    for _ in range(3):
        executor.run(program, {"succeeds": True}, total, scope)
        with pytest.raises(rf.Error, match="told to fail"):
            executor.run(program, {"succeeds": False}, total, scope)
    assert counts(scope) == [3, 8, 6, 3]
