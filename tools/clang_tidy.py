"""Runs clang-tidy on the given sources, skipping each that has passed with the same inputs before."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PREFIX = Path(sys.prefix)
NANOBIND = Path(sysconfig.get_path("purelib"), "nanobind")
FLAGS = [
    "-std=c++20",
    "-DPy_LIMITED_API=0x030C0000",
    # Highway compiles a file once for each instruction set, and one is enough to check.
    "-DHWY_COMPILE_ONLY_STATIC",
    "--target=x86_64-conda-linux-gnu",
    f"--sysroot={PREFIX}/x86_64-conda-linux-gnu/sysroot",
    f"--gcc-toolchain={PREFIX}",
    "-iquote.",
    "-isystembazel-bin",
    f"-isystem{PREFIX}/include",
    f"-isystem{sysconfig.get_path('include')}",
    f"-isystem{NANOBIND}/include",
    f"-isystem{NANOBIND}/ext/robin_map/include",
]
# Library headers change only with environment.yml.
SETTINGS = [Path(".clang-tidy"), Path("environment.yml"), Path("tools/clang_tidy.py")]


def fingerprint(source: Path) -> str:
    """A hash of the settings, the source and every header of ours that it includes, directly or not."""
    digest = hashlib.sha256()
    files = [*SETTINGS, source]
    for file in files:
        content = file.read_bytes()
        digest.update(f"{file} {len(content)} ".encode() + content)
        for name in re.findall(r'#\s*include "(.+?)"', content.decode(errors="replace")):
            header = Path(name.replace(".pb.h", ".proto"))
            if header.exists() and header not in files:
                files.append(header)
    return digest.hexdigest()


def check(source: Path, passed: Path) -> bool:
    mark = passed / fingerprint(source)
    if mark.exists():
        return True
    done = subprocess.run(["clang-tidy", "--quiet", source, "--", *FLAGS], capture_output=True, text=True)
    if done.returncode == 0:
        mark.touch()
    else:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="*", help="relative to the root, which is the current folder")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: check(source, arguments.cache), arguments.sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
