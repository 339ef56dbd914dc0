"""The installed wheel, beside libraries that bring their own protobuf, oneDNN and libstdc++."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
import safetensors.numpy

# Uses protobuf, oneDNN and C++ exceptions on each side.
WORK = """
import numpy as np, onnx, refluent as rf, torch

with rf.Program() as program:
    x = rf.data("x", [256, 256])
    rf.sum(x @ x, name="y")
program.save("program.pbtxt")
feed = {"x": np.ones((256, 256), "float32")}
assert rf.Executor().run(rf.Program.load("program.pbtxt"), feed=feed, fetch=["y"], scope=rf.Scope()) == [256**3]
try:
    rf.Program.load("missing.pb")
except rf.Error:
    print("refused")
assert rf.jit(rf.linalg.det)(np.eye(500)) == np.linalg.det(np.eye(500)) == torch.linalg.det(torch.eye(500))

assert torch.conv2d(torch.ones(8, 16, 32, 32), torch.ones(16, 16, 3, 3)).max() == 144
x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "graph", [x], [y])
onnx.checker.check_model(onnx.helper.make_model(graph))
"""


@pytest.mark.parametrize(
    "imports",
    [
        "import refluent, torch, onnx, onnxruntime",
        "import onnxruntime, onnx, torch, refluent",
        "import ctypes, sys; ctypes.CDLL(sys.prefix + '/lib/libprotobuf.so', ctypes.RTLD_GLOBAL); import refluent",
    ],
)
def test_the_module_works_in_any_order_of_imports(tmp_path, imports):
    done = subprocess.run([sys.executable, "-c", imports + WORK], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "refused\n"), done.stderr


def test_the_binary_needs_nothing_but_the_wheel_and_the_system():
    binary, package = Path(shutil.which("refluent")), Path(rf.__file__).parent
    assert binary.read_bytes().startswith(b"\x7fELF")
    assert subprocess.run([binary, "--help"], env={}, capture_output=True).returncode == 0
    for file in [binary, *package.glob("*.so")]:
        listing = subprocess.run(["ldd", file], capture_output=True, text=True, check=True).stdout
        for path in (
            os.path.normpath(line.split("=> ")[1].rsplit(" (")[0]) for line in listing.splitlines() if "=>" in line
        ):
            assert path.startswith((str(package), "/lib", "/usr/lib"))


def test_the_binary_finds_lapack(tmp_path):
    rf.jit(lambda x: rf.linalg.cholesky(x)).program(np.eye(1)).save(tmp_path / "root.pb")
    np.save(tmp_path / "x.npy", [[9.0]])
    command = [shutil.which("refluent"), "run", "root.pb", "--feed", "x=x.npy", "--out", "y.npy"]
    subprocess.run(command, cwd=tmp_path, env={}, check=True)
    assert np.load(tmp_path / "y.npy") == 3


def test_the_wheel_asks_no_more_of_the_system_than_its_tag_allows():
    """manylinux_2_28 promises glibc 2.28 and the libgcc of GCC 7."""
    package, newest = Path(rf.__file__).parent, {"GLIBC": (2, 28), "GCC": (7, 0, 0)}
    needs = set()
    for file in [shutil.which("refluent"), *package.rglob("*.so*")]:
        listing = subprocess.run(["ldd", "-v", file], capture_output=True, text=True, check=True).stdout
        own = listing.partition(f"\t{file}:\n")[2].partition(":\n")[0]
        needs |= set(re.findall(r"\((GLIBC|GCC)_([\d.]+)\) => /(?:usr/)?lib", own))
    assert {family for family, _ in needs} == newest.keys()
    for family, version in needs:
        assert tuple(map(int, version.split("."))) <= newest[family]


def test_scopes_and_the_safetensors_package_read_each_others_files(tmp_path):
    arrays = {
        dtype: np.arange(6).reshape(2, 3).astype(dtype) for dtype in ["bool", "int32", "int64", "float32", "float64"]
    }
    arrays |= {"empty": np.zeros((0, 2)), '"中"/..\n': np.array(1.5)}
    safetensors.numpy.save_file(arrays, tmp_path / "theirs", metadata={"made": "elsewhere"})
    scope = rf.Scope()
    scope.load(tmp_path / "theirs")
    scope.save(tmp_path / "ours")
    loaded = safetensors.numpy.load_file(tmp_path / "ours")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)
