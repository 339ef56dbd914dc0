"""Pickles, copies and DLPack."""

import copy
import functools
import operator
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import refluent as rf

DUPLICATES = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def cubed(x):
    return rf.sum(x**3)


@rf.jit(static_argnames="power")
def counted(x, power):
    calls = rf.parameter("calls", [])
    return x**power + rf.assign(calls, calls + 1)


@rf.jit
@rf.grad
def slope(x):
    return rf.sum(x**3)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_copy_of_a_program_and_its_scope_trains_on_alike_and_apart(duplicate):
    with rf.Program(seed=3) as program:
        rf.optim.Adam(lr=0.1).minimize(rf.sum(rf.nn.dropout(rf.parameter("w", [2, 3]), 0.5) ** 2, name="loss"))
    executor, parent = rf.Executor(), rf.Scope()
    parent["inherited"], scope = np.arange(3), parent.new_scope()
    executor.run(program, scope=scope)
    other, other_scope = duplicate(program), duplicate(scope)
    assert other != program and str(other) == str(program) and other_scope.keys() == scope.keys()
    steps = [
        [executor.run(*pair, "w", state) for _ in range(3)]
        for *pair, state in [(program, {}, scope), (other, {}, other_scope)]
    ]
    np.testing.assert_array_equal(*steps)
    with other:
        rf.data("more", [])
    assert program.inputs == [] and duplicate(rf.Scope()).keys() == []


def test_a_damaged_pickle_of_a_program_is_refused():
    with rf.Program() as program:
        rf.data("needle", [])
    with pytest.raises(rf.Error, match="checksum"):
        pickle.loads(pickle.dumps(program).replace(b"needle", b"noodle"))


def test_a_scope_is_copied_between_runs():
    with rf.Program() as program:
        for name in "ab":
            rf.assign(rf.parameter(name, [1000]), rf.parameter(name, [1000]) + 1)
    executor = rf.Executor()
    executor.run(program)
    trainer = threading.Thread(target=lambda: [executor.run(program) for _ in range(2000)])
    trainer.start()
    copies = [copy.copy(executor.scope) for _ in range(500)]
    trainer.join()
    assert all(each["a"][0] == each["b"][-1] for each in copies)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_jitted_function_keeps_its_options_and_its_state(duplicate):
    counted.scope["calls"] = np.float32(10)
    other = duplicate(counted)
    assert other(np.float32(2), 3) == 8 + 11
    assert counted.scope["calls"] == (11 if duplicate is copy.copy else 10)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_transforms_within_a_jitted_function_are_kept(duplicate):
    x = np.array([1.0, 2])
    np.testing.assert_array_equal(duplicate(slope)(x), [3, 12])
    np.testing.assert_array_equal(duplicate(rf.jit(rf.vmap(rf.grad(fun=rf.grad(cubed)))))(x), [6, 12])
    np.testing.assert_array_equal(duplicate(rf.jit(rf.func.hessian(rf.jit(cubed))))(x), [[6, 0], [0, 12]])


def test_a_function_that_pickle_cannot_find_is_refused_but_can_be_copied():
    gradient = rf.grad(cubed)
    doubled = rf.jit(functools.wraps(gradient)(lambda x: 2 * gradient(x)))
    with pytest.raises(pickle.PicklingError):
        pickle.dumps(doubled)
    assert copy.deepcopy(doubled)(1.0) == 6


def test_another_process_runs_a_pickled_gradient():
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(0.0))"
    pickled = pickle.dumps(rf.jit(rf.grad(functools.partial(operator.mul, 0.25))))
    assert subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True).stdout == b"0.25\n"


class Foreign:
    """An array of some other library, which speaks only DLPack."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, dl_device=None, **options):
        if self.device != (1, 0) and dl_device != (1, 0):
            raise BufferError("it lies on a GPU")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "int8", "uint32", "uint64", "bool"])
def test_dlpack_feeds_runs_functions_and_scopes(dtype):
    array, scope = np.arange(6).reshape(2, 3).astype(dtype), rf.Scope()
    array.flags.writeable = False
    with rf.Program() as program:
        y = rf.data("x", [None, None]) + 1
    identity = rf.jit(lambda x: x)
    for given in [array, array.T, array[:, ::-2], array[:0]]:
        for foreign in [Foreign(given), Foreign(given, device=(2, 0))]:
            np.testing.assert_array_equal(rf.Executor().run(program, {"x": foreign}, y), given.astype("float32") + 1)
            np.testing.assert_array_equal(identity(foreign), identity(given), strict=True)
            scope["x"] = foreign
            np.testing.assert_array_equal(scope["x"], given)


def test_a_dense_feed_is_not_copied_and_a_result_is_its_owners_to_change():
    class Changing(Foreign):
        def __dlpack__(self, **options):
            array[:] = 7  # The feed before this one has been taken by now.
            return super().__dlpack__(**options)

    array, executor = np.zeros(3, "float32"), rf.Executor()
    with rf.Program() as program:
        x, _ = rf.data("x", [3]), rf.data("later", [1])
    result = np.from_dlpack(executor.run(program, {"x": Foreign(array), "later": Changing(np.ones(1))}, x), copy=False)
    assert result.tolist() == [7, 7, 7]
    result += 1
    executor.run(program, {"x": array}, x)
    assert array.tolist() == [7, 7, 7] and result.tolist() == [8, 8, 8]


def test_what_dlpack_cannot_give_is_refused_with_the_cause():
    with pytest.raises(rf.Error, match="DLPack.*native byte order"):
        rf.Scope()["x"] = Foreign(np.ones(2, ">f4"))
    with pytest.raises(rf.Error, match="real numbers"):
        rf.Scope()["x"] = Foreign(np.ones(2, "complex64"))
