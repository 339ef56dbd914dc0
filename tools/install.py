"""Installs the binary, the C++ library, its headers and a CMake package under a prefix, which may then be moved."""

import argparse
import re
import shutil
from pathlib import Path

import licences
from package_metadata import PROJECT, ROOT
from private_libraries import PrivateLibraries, output_of

INCLUDE = re.compile(r'^#include "(.+?)"', re.MULTILINE)
# The user's code and ours pass strings and exceptions to each other, so they must have one C++ library.
CPP_LIBRARY = "libstdc++.so.6"


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def install_headers(folder: Path) -> None:
    """refluent.h and all that it includes. The rest go in refluent/, since names such as graph/ are anyone's."""
    headers = ["refluent.h"]
    for header in headers:
        text = (ROOT / header).read_text(encoding="utf-8")
        headers += [name for name in INCLUDE.findall(text) if name not in headers]
        place = folder if header == "refluent.h" else folder / "refluent"
        write(place / header, INCLUDE.sub(r'#include "refluent/\1"', text))


def install_binaries(prefix: Path, cache: Path) -> None:
    stage, private = ROOT / "build/stage", prefix / "lib/refluent"
    binary, library = stage / "bin/refluent", ROOT / "bazel-bin/librefluent.so"
    lapack = stage / "librefluent_lapack.so"
    libraries = PrivateLibraries([binary, library, lapack], cache, shared={CPP_LIBRARY})
    private.mkdir(parents=True)
    (prefix / "bin").mkdir(exist_ok=True)
    libraries.relink(binary, prefix / "bin/refluent", ["$ORIGIN/../lib/refluent"])
    libraries.relink(library, prefix / "lib" / library.name, ["$ORIGIN/refluent"])
    libraries.relink(lapack, private / lapack.name, ["$ORIGIN"])
    for file in libraries.files():
        shutil.copy(file, private)
    if (plugin := stage / "librefluent_mpi.so").exists():
        # The user's MPI: one on LD_LIBRARY_PATH, or else in the prefix's lib/.
        output_of("patchelf", "--set-rpath", "$ORIGIN/..", "--output", private / plugin.name, plugin)
    if (plugin := stage / "librefluent_cuda.so").exists():
        libraries.relink(plugin, private / plugin.name, ["$ORIGIN"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="where rewritten libraries are kept")
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()
    licence_files = licences.files()

    try:
        # An earlier release may have left files here that this one does not have.
        for own in (prefix / "include/refluent", prefix / "lib/refluent"):
            if own.exists():
                shutil.rmtree(own)
        install_headers(prefix / "include")
        install_binaries(prefix, arguments.cache)
        for file in (ROOT / "tools/cmake").iterdir():
            text = file.read_text(encoding="utf-8").replace("@VERSION@", PROJECT["version"])
            write(prefix / "lib/cmake/Refluent" / file.name, text)
        for name, file in licence_files.items():
            write(prefix / "share/licenses/refluent" / name, file.read_text(encoding="utf-8"))
    except OSError as error:
        raise SystemExit(f"Cannot install in {prefix}: {error}") from error
    print(f"Installed in {prefix}. For CMake, pass -DCMAKE_PREFIX_PATH={prefix}")


if __name__ == "__main__":
    main()
