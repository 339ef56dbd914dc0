"""Writes the package's type stubs. Usage: write_stubs.py COMPILED_MODULE LIBRARY STUB..."""

import importlib
import re
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from nanobind.stubgen import StubGen

# The package has an element type and ops with these names, which would hide Python's own in its annotations.
HIDDEN_BUILTINS = re.compile(r"(?<=[:>|\[,] )bool\b|(?<=\[)bool\b")


def stub_of(module: ModuleType) -> str:
    # It only gives hints, and a type checker would take it to mean that every name exists.
    vars(module).pop("__getattr__", None)
    generator = StubGen(module, include_external_imports=True)
    generator.put(module)
    text: str = generator.get()
    if hasattr(module, "bool"):
        # It is made on first use.
        text = re.sub(r"^float16\b.*\n", lambda line: f"{line[0]}\nb{line[0]}", text, flags=re.MULTILINE)
        text = HIDDEN_BUILTINS.sub("builtins.bool", text).replace("\nimport ", "\nimport builtins\nimport ", 1)
    # `==` builds an op, as in NumPy, where `object.__eq__` gives a bool.
    return re.sub(r"(def __(eq|ne)__.*-> Variable: \.\.\.)", r"\1  # type: ignore[override]", text)


def main() -> None:
    compiled, library, *stubs = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        package = shutil.copytree(Path(__file__).parent / "refluent", Path(scratch, "refluent"))
        shutil.copy(compiled, package)
        (package / "lib").mkdir()
        (package / "lib" / library.name).symlink_to(library.resolve())
        sys.path.insert(0, scratch)
        for stub in stubs:
            name = "refluent" if stub.stem == "__init__" else f"refluent.{stub.stem}"
            stub.write_text(stub_of(importlib.import_module(name)))


if __name__ == "__main__":
    main()
