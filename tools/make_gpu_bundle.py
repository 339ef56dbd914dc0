"""Packs a wheel, the tests and the benchmark for a machine that has a GPU but no build tools, and prints the path."""

import argparse
import importlib.util
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import package_metadata
from make_wheel import make_wheel
from package_metadata import ROOT
from private_libraries import PrivateLibraries, dependencies

MOST_BYTES = 50 << 20
SOURCES = [
    "pyproject.toml",
    "benchmarks/*.py",
    "tests/acceptance/*.py",
    "tests/kernels/cuda/*.py",
    "tests/ops/test_unsigned.py",
    "tests/support/*.py",
]
# pytest and what it imports. All are plain Python.
TEST_RUNNER = ["pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments"]


def add_package(site: Path, cache: Path) -> None:
    """Installs a wheel as `pip install --target` would, and the tests' binaries beside its own."""
    stage, wheel = ROOT / "build/stage", site.with_name(f"{package_metadata.stem()}-py3-none-any.whl")
    make_wheel(stage, wheel, cache, zipfile.ZIP_STORED)
    shutil.unpack_archive(wheel, site, "zip")
    wheel.unlink()
    data = site / f"{package_metadata.stem()}.data"
    (data / "scripts").rename(site / "bin")
    data.rmdir()
    (site / "bin/refluent").chmod(0o755)
    libraries = PrivateLibraries([stage / "refluent/lib/librefluent.so", stage / "librefluent_lapack.so"], cache)
    tests = ROOT / "bazel-bin/tests/kernels/kernels_test"
    libraries.relink(tests, site / "bin" / tests.name, ["$ORIGIN", "$ORIGIN/../refluent/lib"])
    counter = ROOT / "bazel-bin/tests/kernels/cuda/counter/libcounter.so"
    shutil.copyfile(counter, site / "bin" / counter.name)
    for name, path in dependencies([tests]).items():
        if name.startswith("libCatch2"):
            libraries.relink(path, site / "bin" / name, ["$ORIGIN", "$ORIGIN/../refluent/lib"])


def add_module(site: Path, name: str) -> None:
    specification = importlib.util.find_spec(name)
    assert specification is not None and specification.origin is not None
    file = Path(specification.origin)
    if file.name == "__init__.py":
        shutil.copytree(file.parent, site / name, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(file, site)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="where rewritten libraries are kept")
    arguments = parser.parse_args()

    arguments.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.path.parent) as scratch:
        bundle, draft = Path(scratch, "gpu-bundle"), Path(scratch, arguments.path.name)
        for file in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
            (bundle / file.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, bundle / file.relative_to(ROOT))
        shutil.copy(ROOT / "tools/run_gpu_bundle.py", bundle / "run")
        add_package(bundle / "site", arguments.cache)
        for name in TEST_RUNNER:
            add_module(bundle / "site", name)
        with tarfile.open(draft, "w:xz", preset=1) as archive:
            archive.add(bundle, bundle.name)
        if (size := draft.stat().st_size) >= MOST_BYTES:
            raise SystemExit(f"The bundle has {size >> 20} MiB, and must stay under {MOST_BYTES >> 20} MiB.")
        draft.replace(arguments.path)
    print(arguments.path)


if __name__ == "__main__":
    main()
