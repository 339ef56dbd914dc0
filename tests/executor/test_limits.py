"""Input past a stated limit is refused by name, and in little memory. Just below the limit, it works."""

import resource
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest
import refluent as rf


def nested(x, depth):
    return x * 2 if depth == 0 else rf.cond(x > 0, lambda: nested(x, depth - 1), lambda: x)


def test_blocks_nest_64_deep_and_no_deeper():
    with rf.Program() as program:
        x = rf.data("x", [])
        y = nested(x, 64)
        with pytest.raises(rf.Error, match="64"):
            nested(x, 65)
        (slope,) = rf.gradients(y, [x])
    assert rf.Executor().run(program, {"x": 3}, [y, slope]) == [6, 2]


def test_ranks_go_up_to_12():
    with rf.Program() as program:
        x = rf.data("x", [2] * 12)
        (slope,) = rf.gradients(rf.sum(rf.permute_dims(x, range(11, -1, -1)) * x), [x])
        for too_many in [lambda: rf.data("y", [1] * 13), lambda: x[None], lambda: rf.stack([x, x])]:
            with pytest.raises(rf.Error, match="12"):
                too_many()
    values = np.arange(4096.0).reshape([2] * 12)
    np.testing.assert_array_equal(rf.Executor().run(program, {"x": values}, slope), 2 * values.T)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: rf.broadcast_to(x, (n, n, n, 2)),
        lambda x, n: rf.reshape(x, (n, n, n)),
        lambda x, n: rf.tile(x, (n, n, n)),
        lambda x, n: rf.zeros((n, n)) + x[0],
        lambda x, n: rf.random.uniform((n, n)),
        lambda x, n: rf.scan(lambda carries, _: (carries, [rf.zeros((n,))]), [x], [], length=n)[1][0],
    ],
)
def test_sizes_that_overflow_are_refused_when_they_become_known(build, device):
    with rf.Program() as program:
        x = rf.data("x", [2])
        y = build(x, rf.data("n", [], "int64"))
        with pytest.raises(rf.Error):
            rf.Executor(device).run(program, {"x": [1, 2]}, build(x, 2**40))
    with pytest.raises(rf.Error, match=r"too (large|many)|out of memory"):
        rf.Executor(device).run(program, {"x": [1, 2], "n": 2**40}, y)


@pytest.mark.parametrize("name", ["big.pb", "big.pbtxt", "big.onnx", "big.pdmodel"])
def test_a_file_above_2_gib_is_refused_unread(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        file.truncate(2**31 + 1)
    status, error, peak = run_measured(["refluent", "show", name], tmp_path)
    assert status == 1 and name in error and "2 GiB" in error
    assert peak < 100e6


def run_measured(command, folder, address_space=None):
    """Its status, its errors and its peak memory. A small process starts it, since a child inherits a peak."""
    script = f"""
        import resource, subprocess
        if {address_space}:
            resource.setrlimit({resource.RLIMIT_AS}, ({address_space},) * 2)
        print(subprocess.run({command}).returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=folder, capture_output=True, text=True)
    status, kilobytes = map(int, done.stdout.split()[-2:])
    return status, done.stderr, 1024 * kilobytes


@pytest.mark.parametrize(("elements", "address_space"), [(2**42, None), (2**30, 2**31)])
def test_a_run_that_needs_too_much_memory_is_refused_before_it_starts(tmp_path, elements, address_space):
    with rf.Program() as program:
        rf.sum(rf.cumulative_sum(rf.random.uniform((elements,))), name="y")
    program.save(tmp_path / "big.pb")
    status, error, peak = run_measured(["refluent", "run", "big.pb", "--fetch", "y"], tmp_path, address_space)
    assert status == 1 and "out of memory" in error
    assert peak < 100e6


def test_an_archive_that_needs_too_much_memory_is_refused_before_it_is_unpacked(tmp_path):
    with rf.Program() as program:
        rf.sum(rf.data("x", [None]), name="y")
    program.save(tmp_path / "sum.pb")
    size = 2**30
    archive = zipfile.ZipFile(tmp_path / "x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (size // 4,)})
        for _ in range(64):
            file.write(bytes(size // 64))
    status, error, peak = run_measured(["refluent", "run", "sum.pb", "--feed", "x.npz", "--fetch", "y"], tmp_path, size)
    assert status == 1 and "x.npz" in error and "memory" in error
    assert peak < 100e6


def test_a_long_chain_needs_no_deep_stack(tmp_path):
    script = """
        import threading, refluent as rf

        def work():
            with rf.Program() as program:
                x = y = rf.data("x", [], "float64")
                for _ in range(10_000):
                    y = y * 1.0001 + 0.5
                rf.identity(rf.gradients(y, [x])[0], name="slope")
            program.clone().save("chain.pb")
            for device in ["cpu", "reference"]:
                print(rf.Executor(device).run(rf.Program.load("chain.pb"), {"x": 1}, "slope"))

        threading.stack_size(256 * 1024)
        threading.Thread(target=work).start()
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path)
    assert [float(word) for word in printed.split()] == pytest.approx([1.0001**10_000] * 2)
