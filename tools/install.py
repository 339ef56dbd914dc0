"""Installs the binary, the library and what a build needs under a prefix, which may then be moved."""

import argparse
import shutil
from pathlib import Path

import development_files
import licences
from package_metadata import ROOT
from private_libraries import PrivateLibraries, output_of


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def install_binaries(prefix: Path, cache: Path) -> None:
    stage, private = ROOT / "build/stage", prefix / "lib/refluent"
    binary, library = stage / "bin/refluent", stage / "refluent/lib/librefluent.so"
    lapack = stage / "librefluent_lapack.so"
    libraries = PrivateLibraries([library, lapack], cache)
    private.mkdir(parents=True)
    (prefix / "bin").mkdir(exist_ok=True)
    libraries.relink(binary, prefix / "bin/refluent", ["$ORIGIN/../lib", "$ORIGIN/../lib/refluent"])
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
        install_binaries(prefix, arguments.cache)
        for name, text in development_files.texts().items():
            write(prefix / name, text)
        for name, file in licence_files.items():
            write(prefix / "share/licenses/refluent" / name, file.read_text(encoding="utf-8"))
    except OSError as error:
        raise SystemExit(f"Cannot install in {prefix}: {error}") from error
    print(f"Installed in {prefix}. For CMake, pass -DCMAKE_PREFIX_PATH={prefix}")


if __name__ == "__main__":
    main()
