"""`./dev install`, used as the manual says, with the system's compiler."""

import re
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
    included.remove("<stdint.h>")
    assert all(name[1:-1].replace("_", "").isalpha() or (prefix / "include" / name[1:-1]).exists() for name in included)
    assert not (prefix / "include/refluent/graph/ir.h").exists()


def declared_names(header):
    """Yields each namespace, class, constant and function of a header, and whether the library must define it."""
    text = re.sub(r'//.*|^#(.*\\\n)*.*|"[^"\n]*"|= \{[^{}]*\}', "", header.read_text(), flags=re.MULTILINE)
    scopes = []  # None stands for a function's body.
    for statement, end in re.findall(r"([^;{}]*)([;{}])", text):
        if end == "}":
            scopes.pop()
            continue
        opened = end == "{" and re.search(r"\b(?:namespace|class|struct) ([\w:]+)[^()]*$", statement)
        name = opened or re.search(r"(operator(?:[^\w\s(]+| \w+)(?=\()|(?<![\w<])~?\w+(?=\()|\bk[A-Z]\w*)", statement)
        if name and None not in scopes:
            is_declaration = end == ";" and re.search(r"\)( const)?( override)?$", statement)
            yield "::".join([*scopes, name[1]]), bool(is_declaration) and "using " not in statement
        if end == "{":
            scopes.append(opened[1] if opened else None)


def symbols_of(file, *options):
    return set(subprocess.check_output(["nm", "--just-symbols", *options, file], text=True).splitlines())


def exports(prefix, *options):
    """The public ones. The others are for the module and the binary."""
    symbols = symbols_of(prefix / "lib/librefluent.so", "--dynamic", "--defined-only", *options)
    return {symbol.removesuffix("@@REFLUENT_0.1") for symbol in symbols if symbol.endswith("@@REFLUENT_0.1")}


def qualified_name(symbol):
    """Of a mangled name. A constructor or an operator gives its scope."""
    parts, rest = [], re.sub(r"^_Z(T[ISV])?NK?", "", symbol)
    while length := re.match(r"\d+", rest):
        stop = length.end() + int(length[0])
        parts.append(rest[length.end() : stop])
        rest = rest[stop:]
    return "::".join(parts) or symbol


def test_the_library_exports_what_the_headers_declare_and_no_more(prefix):
    names = [entry for header in prefix.glob("include/refluent/**/*.h") for entry in declared_names(header)]
    public = [entry for entry in names if "::ir" not in entry[0]] + [("refluent::ir::refuse_dtype", True)]
    public += [(name, True) for name in re.findall(r"(refluent_\w+)\(", (prefix / "include/refluent_c.h").read_text())]
    needed = {name for name, is_defined in public if is_defined}
    assert {"refluent::tanh", "refluent::Program::load", "refluent::optim::SGD::update"} < needed
    demangled = exports(prefix, "--demangle")
    assert needed - {re.sub(r"\[abi:\w+\]|<\d+>|\(.*", "", symbol) for symbol in demangled} == set()
    assert {"typeinfo for refluent::Error", "typeinfo for refluent::optim::Optimizer"} < demangled
    assert {qualified_name(symbol) for symbol in exports(prefix)} - {name for name, _ in public} == set()


@pytest.mark.skipif(not shutil.which("g++"), reason="needs GCC")
def test_every_inline_function_of_the_headers_links(prefix, tmp_path):
    (tmp_path / "all.cc").write_text("#include <refluent.h>\n")
    compiler = ["g++", "-std=c++20", "-fkeep-inline-functions", f"-I{prefix}/include", "-c", "all.cc"]
    subprocess.run(compiler, cwd=tmp_path, check=True)
    called = {symbol for symbol in symbols_of(tmp_path / "all.o", "--undefined-only") if "8refluent" in symbol}
    assert called and called <= exports(prefix)


def test_the_licences_go_with_the_binaries(prefix):
    (in_wheel,) = (ROOT / "build/peers").glob("refluent-*.dist-info/licenses")
    for folder in [in_wheel, prefix / "share/licenses/refluent"]:
        assert "Apache License" in (folder / "LICENSE").read_text()
        assert "Google" in (folder / "libprotobuf/LICENSE").read_text()
        assert (folder / "onednn/THIRD-PARTY-PROGRAMS").exists()
