"""Makes a conda environment with py-rattler, on a machine that has no conda installer.

Usage: create_environment.py SPECIFICATION PREFIX
"""

import asyncio
import sys
from pathlib import Path

import rattler


def dependencies(specification: Path) -> list[str]:
    """The list items of an environment file. Ours have no other list in block style, so this needs no YAML parser."""
    lines = (line.partition("#")[0].strip() for line in specification.read_text(encoding="utf-8").splitlines())
    return [line.removeprefix("- ") for line in lines if line.startswith("- ")]


async def create(specification: Path, prefix: Path) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], dependencies(specification), virtual_packages=machine)
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
