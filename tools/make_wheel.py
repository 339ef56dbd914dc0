"""Packs the built module, the `refluent` binary, their libraries and the headers into a wheel, and prints its path."""

import argparse
import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import development_files
import licences
import package_metadata
from package_metadata import ROOT
from private_libraries import PrivateLibraries, output_of
from wheel.wheelfile import WheelFile

# Python's stable ABI from 3.12 on, and the glibc of the environment's sysroot.
TAG = "cp312-abi3-manylinux_2_28_x86_64"


def binary_search_path() -> list[str]:
    """Where an installer may put the package, seen from where it puts the binary."""
    schemes = ["lib/python3.{}/site-packages", "lib64/python3.{}/site-packages", "lib/python3.{}/dist-packages"]
    sites = [scheme.format(minor) for minor in range(12, 25) for scheme in schemes]
    # The last two are for `pip install --home` and `--target`.
    return [f"$ORIGIN/../{site}/refluent/lib" for site in [*sites, "lib/python", "."]]


def make_wheel(stage: Path, path: Path, cache: Path, compression: int) -> None:
    stem = package_metadata.stem()
    module, binary = stage / "refluent/_core.abi3.so", stage / "bin/refluent"
    core, lapack = stage / "refluent/lib/librefluent.so", stage / "librefluent_lapack.so"
    libraries = PrivateLibraries([core, lapack], cache)
    with tempfile.TemporaryDirectory() as scratch, WheelFile(path, "w", compression) as wheel:

        def add_relinked(file: Path, name: str, search_path: list[str]) -> None:
            copy = Path(scratch, file.name)
            libraries.relink(file, copy, search_path)
            wheel.write(str(copy), name)

        for file in sorted((stage / "refluent").rglob("*")):
            if file.suffix in (".py", ".pyi", ".typed"):
                wheel.write(str(file), str(file.relative_to(stage)))
        add_relinked(module, f"refluent/{module.name}", ["$ORIGIN/lib"])
        add_relinked(binary, f"{stem}.data/scripts/refluent", binary_search_path())
        add_relinked(core, f"refluent/lib/{core.name}", ["$ORIGIN"])
        add_relinked(lapack, f"refluent/lib/{lapack.name}", ["$ORIGIN"])
        for name, text in development_files.texts().items():
            wheel.writestr(f"refluent/{name}", text)
        for library in libraries.files():
            wheel.write(str(library), f"refluent/lib/{library.name}")
        if (plugin := stage / "librefluent_mpi.so").exists():
            copy = Path(shutil.copyfile(plugin, Path(scratch, plugin.name)))
            # The user's MPI: one on LD_LIBRARY_PATH, or else in the lib/ of the environment that holds the package.
            output_of("patchelf", "--set-rpath", "$ORIGIN/../../../..", copy)
            wheel.write(str(copy), f"refluent/lib/{plugin.name}")
        if (plugin := stage / "librefluent_cuda.so").exists():
            # NVIDIA's own wheels come first, because PyTorch in the same process would load those.
            nvidia = [f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cu13", "cudnn", "nccl")]
            add_relinked(plugin, f"refluent/lib/{plugin.name}", ["$ORIGIN", *nvidia])
        for name, file in licences.files().items():
            wheel.writestr(f"{stem}.dist-info/licenses/{name}", file.read_bytes())
        wheel.writestr(f"{stem}.dist-info/METADATA", package_metadata.render())
        wheel.writestr(f"{stem}.dist-info/entry_points.txt", package_metadata.entry_points())
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="where rewritten libraries are kept")
    parser.add_argument("--stored", action="store_true", help="do not compress: quicker, for local use")
    arguments = parser.parse_args()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    path = arguments.folder / f"{package_metadata.stem()}-{TAG}.whl"
    with tempfile.TemporaryDirectory(dir=arguments.folder) as drafts:
        draft = Path(drafts, path.name)
        compression = zipfile.ZIP_STORED if arguments.stored else zipfile.ZIP_DEFLATED
        make_wheel(ROOT / "build/stage", draft, arguments.cache, compression)
        os.replace(draft, path)
    print(path)


if __name__ == "__main__":
    main()
