"""A wheel in a clean virtual environment is all that the system's compilers need."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT, blocks

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["cc", "c++"])), reason="needs C and C++ compilers")

# It has a C++ library and an `operator new` of its own, and takes a string and an exception from ours.
CPP_CALLER = r"""
#include <cstdlib>
#include <iostream>
#include <refluent.h>

void* operator new(size_t bytes) { return static_cast<char*>(std::malloc(bytes + 16)) + 16; }
void operator delete(void* memory) noexcept { if (memory) std::free(static_cast<char*>(memory) - 16); }
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }

int main() {
  const rf::Program program;
  const auto x = program.data("x", {2, 2});
  const auto slope = rf::gradients({rf::linalg::det(x)}, {x})[0];
  const auto fed = rf::Array::of<float>({1, 2, 3, 4}, {2, 2});
  std::cout << to_string(rf::Executor().run(program, {{"x", fed}}, {round(slope)}, rf::Scope())[0]) << '\n';
  try {
    program.var("y");
  } catch (const std::exception& error) {
    std::cout << (dynamic_cast<const rf::Error*>(&error) != nullptr) << std::uncaught_exceptions() << '\n';
  }
}
"""


class Environment:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (wheel,) = (ROOT / "build/wheel").glob("*.whl")
        pip = [sys.executable, "-m", "pip", "--isolated", "--quiet", "--python", folder / "bin/python"]
        subprocess.run([*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel], env={}, check=True)
        (self.package,) = folder.glob("lib/python*/site-packages/refluent")
        (self.package.parent / "numpy").symlink_to(Path(np.__file__).parent)

    def run(self, script, folder):
        variables = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "VIRTUAL_ENV": str(self.folder)}
        done = subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linking") / "venv"
    yield Environment(folder)
    shutil.rmtree(folder)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_the_example_conserves_energy(environment, tmp_path):
    shutil.copytree(ROOT / "examples/c", tmp_path / "examples/c")
    (script,) = (block for block in blocks("docs/c.md", "sh") if "ctest" in block)
    printed = environment.run(script, tmp_path)
    assert f"0 tests failed out of {2 if shutil.which('gfortran') else 1}" in printed


@pytest.mark.parametrize("finder", ["refluent config", "pkg-config"])
def test_the_manuals_sample_is_plain_c99(environment, tmp_path, finder):
    if finder == "pkg-config" and not shutil.which(finder):
        pytest.skip("needs pkg-config")
    (tmp_path / "cube.py").write_text("import refluent as rf\n" + blocks("docs/c.md", "python")[0])
    (tmp_path / "main.c").write_text(*blocks("docs/c.md", "c"))
    flags = {
        "refluent config": "$(refluent config --cflags --libs)",
        "pkg-config": "$(PKG_CONFIG_PATH=$(refluent config --pkg-config-dir) pkg-config --cflags --libs refluent)",
    }
    script = f"python cube.py; cc -std=c99 -pedantic -Wall -Wextra -Werror main.c {flags[finder]}; env -i ./a.out"
    assert environment.run(script, tmp_path) == blocks("docs/c.md", "text")[0]


def test_cpp_shares_strings_and_exceptions_with_the_library(environment, tmp_path):
    (tmp_path / "main.cc").write_text(CPP_CALLER)
    printed = environment.run("c++ -std=c++20 main.cc $(refluent config --cflags --libs); env -i ./a.out", tmp_path)
    assert printed == "[[4, -3], [-2, 1]]\n10\n"


def test_the_module_and_the_binary_have_no_core_of_their_own(environment, tmp_path):
    library = environment.package / "lib/librefluent.so"
    files = [library, environment.package / "_core.abi3.so", environment.folder / "bin/refluent"]
    assert [b"there is no pass '{}'" in file.read_bytes() for file in files] == [True, False, False]
    assert shlex.split(environment.run("refluent config --libs", tmp_path))[0] == f"-L{library.parent.resolve()}"


def test_the_fortran_module_has_every_name_of_the_header():
    header, module = (
        set(re.findall(r"\b(?:refluent_\w+(?=\()|REFLUENT_\w+)", (ROOT / file).read_text()))
        for file in ["refluent_c.h", "c_api/refluent_c.f90"]
    )
    assert header ^ module == {"REFLUENT_C_H", "refluent_check"}
