"""Signals, threads and tasks. Whatever may crash or hang runs in a process of its own."""

import asyncio
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import refluent as rf

PRELUDE = """
import signal, threading, time
import numpy as np, pytest, refluent as rf

def soon(handler, every=0):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, every)

# A run adds 1 to "count", but ends only if "limit" is finite.
with rf.Program() as program:
    limit, count = rf.parameter("limit", [], "float64", init=rf.inf), rf.parameter("count", [], init=0.0)
    (steps,) = rf.while_loop(lambda n: n < limit, lambda n: [n + 1], [rf.zeros((), dtype="float64")])
    rf.assign(count, count + 1)
executor = rf.Executor()
scope = executor.scope
scope["limit"], scope["count"] = np.array(np.inf), np.float32(0)

def start_endless_run():
    started = threading.Event()
    def run():
        started.set()
        executor.run(program, fetch=steps)
    threading.Thread(target=run, daemon=True).start()
    started.wait()
    time.sleep(0.2)
"""


def succeeds(source):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_handler_sees_the_scope_from_before_the_run(tmp_path):
    succeeds(f"""
        def handler(*_):
            scope.save("{tmp_path}/state")
            raise KeyboardInterrupt
        soon(handler)
        with pytest.raises(KeyboardInterrupt):
            executor.run(program, fetch=steps)
    """)
    saved = rf.Scope()
    saved.load(tmp_path / "state")
    assert saved["count"] == 0


def test_a_run_follows_what_a_handler_does_with_its_scope_and_executor():
    succeeds("""
        def handler(*_):
            scope["limit"] = np.array(3.0)
            assert executor.run(program, fetch=steps) == 3
            scope["limit"] = np.array(5.0)
        soon(handler)
        assert executor.run(program, fetch=steps) == 5 and scope["count"] == 2
    """)


def test_a_handler_that_never_lets_a_run_end_is_named():
    succeeds("""
        soon(lambda *_: scope.__setitem__("flag", np.array(1.0)), every=0.01)
        with pytest.raises(rf.Error, match="handler changed the scope during each"):
            executor.run(program, fetch=steps)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert scope["count"] == 0
    """)


def test_ctrl_c_stops_a_wait_and_python_exits_beside_a_daemons_run():
    succeeds("""
        start_endless_run()
        for wait in [lambda: scope["count"], lambda: executor.run(program, scope=rf.Scope())]:
            soon(signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                wait()
    """)


def test_python_exits_while_daemons_go_in_and_out_of_runs():
    succeeds("""
        scope["limit"] = np.array(1.0)
        def serve():
            while True:
                executor.run(program)
        for _ in range(3):
            threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)
    """)


def test_ctrl_c_stops_a_compilation_and_a_check():
    succeeds("""
        with rf.Program() as chain:
            y = x = rf.data("x", [], "float64")
            for _ in range(20_000):
                y = rf.sin(y)
            # Only a run that was never interrupted gets as far as to fail.
            y = rf.check(y, x < 0, "it ran")
        for work in [lambda: executor.run(chain, {x: 1}, y), lambda: rf.check_gradients(chain, y, [x], {x: 1})]:
            soon(signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt) as caught:
                work()
            assert caught.value.__context__ is None
        assert executor.run(chain, {x: -1e-9}, y) == pytest.approx(-1e-9)
    """)


def test_a_program_may_grow_while_another_thread_runs_it():
    with rf.Program() as program:
        count = rf.parameter("count", [], "int64", init=0)
        rf.assign(count, count + 1)
    executor = rf.Executor()
    thread = threading.Thread(target=lambda: [executor.run(program) for _ in range(200)])
    thread.start()
    with program:
        for number in range(2000):
            last = rf.parameter(f"p{number}", [], init=float(number)) + 1
    thread.join()
    assert executor.scope["count"] == 200 and executor.run(program, fetch=last) == 2000


def test_each_task_builds_its_own_program():
    async def build(name):
        with rf.Program() as program:
            await asyncio.sleep(0)
            rf.data(name, [1])
        return [variable.name for variable in program.inputs]

    async def both():
        return await asyncio.gather(build("a"), build("b"))

    assert asyncio.run(both()) == [["a"], ["b"]]
    with pytest.raises(rf.Error, match="no program is open"):
        rf.asarray(np.ones(2))
