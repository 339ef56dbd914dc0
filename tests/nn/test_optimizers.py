"""The optimizers' state, names and refusals. Their formulas are compared with PyTorch's in tests/peers."""

import numpy as np
import pytest
import refluent as rf


def trained(program, runs=1, **feed):
    scope, executor = rf.Scope(), rf.Executor()
    for _ in range(runs):
        executor.run(program, feed=feed, fetch=[], scope=scope)
    return scope


def weight(name="w", shape=()):
    return rf.parameter(name, shape, "float64", init=1.0)


def test_default_names_count_within_the_program_and_avoid_given_ones():
    for _ in range(2):
        with rf.Program() as program:
            w = weight()
            for optimizer in (rf.optim.Adam(), rf.optim.Adam(name="Adam_2"), rf.optim.Adam(), rf.optim.AdamW()):
                optimizer.minimize(w * w)
        scope = trained(program, 2)
        assert [scope[f"w@{name}.step"] for name in ("Adam", "Adam_2", "Adam_3", "AdamW")] == [2, 2, 2, 2]
        assert [parameter.name for parameter in program.parameters] == ["w"]


def test_one_optimizer_used_twice_or_in_a_loop_takes_the_steps_that_two_runs_take():
    def build(repeat):
        with rf.Program() as program:
            w, optimizer = weight(), rf.optim.Adam(lr=0.3)

            def step(*_):
                optimizer.minimize(w**4)
                return [], []

            repeat(step)
        return program

    want = trained(build(lambda step: step()), 2)
    for repeat in (lambda step: (step(), step()), lambda step: rf.scan(step, [], [], length=2)):
        got = trained(build(repeat))
        for name in ("w", "w@Adam.step", "w@Adam.exp_avg", "w@Adam.exp_avg_sq"):
            np.testing.assert_allclose(got[name], want[name], rtol=1e-12)


def test_apply_gradients_takes_changed_gradients_and_reads_everything_first():
    with rf.Program() as program:
        rate, a, b = weight("rate"), weight("a", [2]), weight("b", [2])
        ((_, gradient),) = rf.append_backward(rf.sum(3 * a), [a])
        rf.optim.SGD(lr=rate).apply_gradients([(rate, rate / 2), (a, rf.sign(gradient)), (b, a)])
    scope = trained(program)
    assert [scope[name].tolist() for name in ("rate", "a", "b")] == [0.5, [0, 0], [0, 0]]


def test_a_fed_rate_serves_parameters_of_both_precisions_clipped_together():
    with rf.Program() as program:
        loss = 3 * weight("a") + 4 * rf.parameter("b", [], "float32", init=1.0)
        rf.optim.SGD(lr=rf.data("lr", [1]), clip_norm=1.0).minimize(loss)
    scope = trained(program, lr=np.array([0.5], "float32"))
    np.testing.assert_allclose([scope["a"], scope["b"]], [0.7, 0.6], rtol=1e-6)


def test_a_gradient_whose_unknown_size_is_wrong_fails_the_run():
    with rf.Program() as program:
        rf.optim.SGD().apply_gradients([(weight(shape=[3]), rf.data("g", [None], "float64"))])
    with pytest.raises(rf.Error, match="apply_gradients"):
        trained(program, g=np.ones(1))


@pytest.mark.parametrize(
    ("pairs", "reason"),
    [
        (lambda w, x: [], "no gradients"),
        (lambda w, x: [(w, x), (x, w)], "'x' is not a parameter"),
        (lambda w, x: [(w, x), (w, x)], "twice"),
        (lambda w, x: [(w, x), (weight("row", [2]), x)], r"f64\[2\].*f64\[\]"),
    ],
)
def test_refused_pairs_leave_the_program_as_it_was(pairs, reason):
    with rf.Program() as program:
        given = pairs(weight(), rf.data("x", [], "float64"))
        before = str(program)
        with pytest.raises(rf.Error, match=reason):
            rf.optim.Adam().apply_gradients(given)
    assert str(program) == before


def test_a_refused_minimize_changes_nothing_and_uses_up_no_name():
    with rf.Program():
        foreign = rf.optim.Adam(lr=rf.data("lr", []))
    with rf.Program() as program:
        w = weight()
        good, cut = w * w, rf.floor(w)
        before = str(program)
        for optimizer, loss, reason in ((rf.optim.Adam(), cut, "floor"), (foreign, good, "program")):
            with pytest.raises(rf.Error, match=reason):
                optimizer.minimize(loss)
        assert str(program) == before
        rf.optim.Adam().minimize(good)
    assert trained(program)["w@Adam.step"] == 1


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: rf.optim.SGD(lr=-1), "lr is -1"),
        (lambda: rf.optim.SGD(lr=float("nan")), "lr is nan"),
        (lambda: rf.optim.SGD(lr=rf.data("lr", [2])), "one element"),
        (lambda: rf.optim.SGD(nesterov=True), "momentum"),
        (lambda: rf.optim.Adam(betas=(0.9, 1.0)), "less than 1"),
        (lambda: rf.optim.AdamW(clip_norm=0), "AdamW.*clip_norm"),
        (lambda: rf.init.uniform(1, 0), "in order"),
        (lambda: rf.init.normal(std=-1), "negative"),
        (lambda: rf.init.kaiming_normal(nonlinearity="gelu"), "gelu.*relu"),
        (lambda: rf.parameter("bias", [3], init=rf.init.xavier_normal()), r"two axes.*\[3\]"),
    ],
)
def test_wrong_options_are_refused(make, reason):
    with rf.Program(), pytest.raises(rf.Error, match=reason):
        make()


def test_constant_initialisers():
    with rf.Program() as program:
        rules = rf.init.zeros(), rf.init.ones(), rf.init.constant(2.5)
        fetch = [rf.parameter(f"p{i}", [2], init=rule) for i, rule in enumerate(rules)]
    np.testing.assert_array_equal(
        rf.Executor().run(program, fetch=fetch, scope=rf.Scope()), [[0, 0], [1, 1], [2.5] * 2]
    )
