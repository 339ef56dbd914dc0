"""What the Python layer itself does: arguments, results, names, places, threads and signals."""

import inspect
import subprocess
import sys
import textwrap
import threading
import warnings

import numpy as np
import pytest
import refluent as rf
from programs import evaluate


def run_script(source):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=120)


def doubling(dtype="float32"):
    with rf.Program() as program:
        rf.multiply(rf.data("x", [None, None], dtype), 2, name="y")
    return program


def test_an_error_names_the_callers_file_and_line_even_in_a_callback():
    with rf.Program():
        x = rf.data("x", [2, 3])
        line = inspect.currentframe().f_lineno + 2
        with pytest.raises(rf.Error, match=rf"^matmul at test_module.py:{line}: "):
            rf.cond(x[0, 0] > 0, lambda: x @ x, lambda: x)


def test_a_call_that_does_not_fit_the_signature_is_a_type_error():
    with rf.Program():
        x = rf.data("x", [2])
        for call, message in [
            (lambda: rf.sum(), "needs a value for 'x'"),
            (lambda: rf.sum(x, dim=0), "no parameter 'dim'"),
            (lambda: rf.sum(x, 0, axis=0), "two values for 'axis'"),
            (lambda: rf.exp(x, "name"), "at most 1"),
            (lambda: x + "text", "unsupported operand"),
        ]:
            with pytest.raises(TypeError, match=message):
                call()


def test_a_variable_describes_itself():
    with rf.Program() as program:
        x = rf.data("größe", [-1, 3], np.float64)
    assert (x.name, x.dtype, x.shape, x.ndim, x.size, x.program) == ("größe", rf.float64, (None, 3), 2, None, program)
    assert repr(x) == "<Variable 'größe': float64 [?, 3]>"
    assert (np.ones(3) + x).program == (np.ones((2, 1)) @ x[:1]).program == program


def test_a_variable_is_a_dictionary_key_however_it_was_reached():
    with rf.Program() as program:
        w = rf.parameter("w", [2])
        gradients = dict(rf.append_backward(rf.sum(w * w)))
    assert program.var("w") is program.parameters[0] is w
    assert gradients[w].shape == (2,)


@pytest.mark.parametrize(
    ("use", "remedy"),
    [
        (bool, "cond"),
        (float, "Executor.run"),
        (np.asarray, "Executor.run"),
        (list, "scan"),
        (lambda x: x.__setitem__(0, 1), r"\.at"),
    ],
)
def test_reading_or_changing_a_variable_points_at_the_remedy(use, remedy):
    with rf.Program(), pytest.raises(rf.Error, match=remedy):
        use(rf.data("x", [None]))


def test_several_results_share_a_name_or_take_one_each():
    with rf.Program():
        x = rf.data("x", [4])
        assert [part.name for part in rf.split(x, 2, name="half")] == ["half.0", "half.1"]
        assert [part.name for part in rf.top_k(x, 1, name=["best", "place"])] == ["best", "place"]
        with pytest.raises(rf.Error, match="each of the 2 results"):
            rf.top_k(x, 1, name=["best"])


def test_any_byte_but_zero_is_a_true_bool():
    mask = np.array([0, 255, 2], "uint8").view(bool)
    with rf.Program() as program:
        fetch = [rf.sum(rf.data("mask", [3], "bool")), rf.sum(~rf.asarray(mask))]
    assert rf.Executor().run(program, {"mask": mask}, fetch) == [2, 1]


def test_each_thread_has_its_own_open_programs():
    errors = []

    def declare():
        with pytest.raises(rf.Error, match="no program is open") as error:
            rf.zeros(2)
        errors.append(error)

    with rf.Program() as outer:
        with rf.Program() as inner:
            thread = threading.Thread(target=declare)
            thread.start()
            thread.join()
            assert rf.zeros(2).program == inner
        assert rf.zeros(2).program == outer
    assert len(errors) == 1


VALUES = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    "fed",
    [
        *(VALUES.astype(dtype) for dtype in ["f2", "f4", "f8", "g", ">f4", ">i8", "i1", "u1", "u4", "u8", "?"]),
        VALUES.tolist(),
        np.asfortranarray(VALUES),
        VALUES[::-1, ::2],
        np.broadcast_to(np.float32(3), (2, 2)),
        np.frombuffer(b"\0" + VALUES.astype("f4").tobytes(), "f4", offset=1).reshape(2, 3),
        memoryview(VALUES),
        np.zeros((0, 3)),
    ],
    ids=lambda fed: f"{type(fed).__name__}-{np.asarray(fed).dtype.str}",
)
def test_any_real_array_can_be_fed(fed):
    got = rf.Executor().run(doubling(), {"x": fed}, "y")
    np.testing.assert_array_equal(got, 2 * np.asarray(fed, "float32"), strict=True)


@pytest.mark.parametrize(
    "fed", [[["a"]], [[1j]], [[1], [1, 2]], None, np.full((1, 1), 2**63, "u8"), [[0.5]], [[2**40]]]
)
def test_a_feed_that_does_not_fit_is_refused_by_name(fed):
    with pytest.raises(rf.Error, match="'x'"):
        rf.Executor().run(doubling("int32"), {"x": fed}, "y")


def test_results_nest_like_the_fetch_list():
    got = rf.Executor().run(doubling(), {"x": [[1]]}, {"both": ("x", ["y"]), "none": []})
    assert got == {"both": [1, [2]], "none": []}


def test_results_constants_and_scopes_share_no_memory_with_the_caller():
    source, scope, executor = np.ones(2, "float32"), rf.Scope(), rf.Executor()
    with rf.Program() as program:
        fetch = [rf.data("x", [2]), rf.asarray(source), rf.parameter("w", [2], init=source), rf.parameter("v", [2])]
    scope["v"] = source
    source[:] = 2
    for _ in range(2):
        results = executor.run(program, {"x": source}, fetch + fetch, scope)
        for result, want in zip([*results, scope["w"]], [2, 1, 1, 1] * 2 + [1], strict=True):
            assert result.tolist() == [want] * 2
            result[:] = 9


def test_an_executor_keeps_a_scope_for_runs_that_name_none():
    with rf.Program() as program:
        count = rf.parameter("count", [], "int64")
        rf.assign(count, count + 1)
    executor = rf.Executor()
    for commit in (True, False, True):
        executor.run(program, commit=commit)
    assert dict(executor.scope) == {"count": 2}
    assert count in executor.scope


def test_cond_gives_the_structure_of_its_branches_and_types_their_numbers():
    def build(flag, x):
        assert rf.cond(flag, lambda: None, lambda: None) is None
        result = rf.cond(flag, lambda: (0.1, {"b": x}), lambda: (x, {"b": 0.3}))
        assert isinstance(result, tuple)
        with pytest.raises(rf.Error, match="nested like"):
            rf.cond(flag, lambda: [x], lambda: x)
        return result

    assert evaluate(build, True, 5.0) == [0.1, {"b": 5}]
    assert evaluate(build, False, 5.0) == [5, {"b": 0.3}]


def test_loops_take_numbers_and_arrays():
    def build(xs):
        (total, _), _ = rf.scan(lambda c, x: ([c[0] + x[0], 1], []), [0.1, 0.0], [xs])
        count, doubled = rf.while_loop(lambda i, _: i < 3, lambda i, v: (i + 1, 2 * v), [0, np.ones(1)])
        return total, count, doubled

    assert evaluate(build, [1.0, 2.0]) == [3.1, 3, 8]


def test_an_exception_in_a_block_passes_through_and_leaves_the_program_usable():
    def build(x):
        with pytest.raises(ZeroDivisionError):
            rf.scan(lambda *_: 1 / 0, [x], length=2)
        with pytest.raises(ZeroDivisionError), rf.StaticRNN().step():
            _ = 1 / 0
        return x + 1

    assert evaluate(build, 1.0) == 2


def test_recompute_and_custom_gradient_take_lists():
    def build(a, b):
        listed = rf.recompute(lambda args: [args[0] * args[1]], [a, b])[0]
        spread = rf.recompute(lambda u, v: u * v, [a, b])
        custom = rf.custom_gradient(lambda args: args[0] * args[1], lambda args, _, g: [7 * g[0], None], [a, b])
        return [rf.gradients(y, [a, b]) for y in (listed, spread, custom)]

    assert evaluate(build, 2.0, 3.0) == [[3, 2], [3, 2], [7, 0]]


def test_a_warning_can_be_an_error():
    with rf.Program(), warnings.catch_warnings(action="error"):
        rf.parameter("forgotten", [])
        with pytest.raises(rf.GradientWarning, match="forgotten"):
            rf.append_backward(rf.parameter("w", []) ** 2)


def test_other_threads_go_on_during_a_run_and_a_signal_stops_it():
    done = run_script("""
        import os, signal, threading
        import refluent as rf

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with rf.Program() as program:
            (x,) = rf.while_loop(lambda x: x < 2, lambda x: [rf.sin(x)], [rf.data("x", [])])
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            rf.Executor().run(program, {"x": 1}, x)
        except KeyboardInterrupt:
            print("stopped")
    """)
    assert (done.stdout, done.stderr) == ("stopped\n", "")


def test_submodules_import_and_the_process_ends_quietly():
    done = run_script("""
        import refluent.nn, refluent.random
        from refluent.optim import Adam
        import refluent as rf

        program = rf.Program().__enter__()
        w = rf.parameter("w", [2, 2], init=rf.init.xavier_uniform())
        Adam().minimize(rf.sum(w.at[0].set(1)))
        kept = rf.Executor().run(program, fetch=w)
        print(type(w).__module__, Adam.__module__)
    """)
    assert (done.stdout, done.stderr, done.returncode) == ("refluent refluent.optim\n", "", 0)
