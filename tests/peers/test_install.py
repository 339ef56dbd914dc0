"""`./dev install`, used as the manual says, with the system's compiler."""

import shutil
import subprocess

import numpy as np
import pytest
import refluent as rf
from manual import PAGES, ROOT, blocks

# What the manual's fragments take for granted.
FRAGMENT = """
void fragment_{}(rf::Variable x, rf::Variable images, rf::Variable filters, rf::Variable logits, rf::Variable labels) {{
{}}}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([ROOT / "dev", "install", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved here")


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("c++")), reason="needs CMake and a C++ compiler")
def test_a_cmake_project_builds_and_runs_the_samples(prefix, tmp_path):
    (example,) = blocks("docs/cpp.md", "cpp")
    fragments = [block for page in PAGES for block in blocks(page, "cpp") if block != example]
    (tmp_path / "example.cc").write_text(example + "".join(FRAGMENT.format(*item) for item in enumerate(fragments)))
    (tmp_path / "CMakeLists.txt").write_text(*blocks("docs/cpp.md", "cmake"))

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})

    for arguments in [["-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"], ["--build", "build"]]:
        done = run(shutil.which("cmake"), *arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    printed = run("build/example").stdout
    np.save(tmp_path / "x.npy", np.ones((5, 8, 10)))
    loss = rf.Executor().run(rf.Program.load(tmp_path / "train.pb"), {"x": np.ones((5, 8, 10))}, "loss")
    assert float(printed.removeprefix("loss ")) == pytest.approx(loss, rel=1e-5)
    run(prefix / "bin/refluent", "run", "train.pb", "--feed", "x=x.npy", "--fetch", "loss", "--out", "out.npz")
    assert np.load(tmp_path / "out.npz")["loss"] == pytest.approx(loss, rel=1e-5)

    # An error crosses from the library to the user's code.
    (tmp_path / "train.pb").unlink()
    (tmp_path / "train.pb").mkdir()
    done = run("build/example")
    assert done.returncode == 1 and done.stderr.startswith("cannot write 'train.pb'")


def test_the_headers_need_only_the_standard_library(prefix):
    lines = [line for header in prefix.glob("include/**/*.h") for line in header.read_text().splitlines()]
    included = {line.split()[1] for line in lines if line.startswith("#include")}
    assert all(name[1:-1].replace("_", "").isalpha() or (prefix / "include" / name[1:-1]).exists() for name in included)
    assert not (prefix / "include/refluent/graph/ir.h").exists()


def test_the_licences_go_with_the_binaries(prefix):
    (in_wheel,) = (ROOT / "build/peers").glob("refluent-*.dist-info/licenses")
    for folder in [in_wheel, prefix / "share/licenses/refluent"]:
        assert "Apache License" in (folder / "LICENSE").read_text()
        assert "Google" in (folder / "libprotobuf/LICENSE").read_text()
        assert (folder / "onednn/THIRD-PARTY-PROGRAMS").exists()
