"""The hooks through which pip builds Refluent. `./dev wheel` does the work."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

import package_metadata
from package_metadata import ROOT


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """pip hides itself from a build, so ./dev could not install its fallback."""
    has_installer = any(shutil.which(installer) for installer in ("micromamba", "mamba", "conda"))
    return [] if has_installer else ["py-rattler==0.26.*"]


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise SystemExit(f"Refluent builds on Linux x86_64, and this is {platform.system()} {platform.machine()}.")
    environment = os.environ | {"REFLUENT_BOOTSTRAP_PYTHON": sys.executable}
    dev = ["bash", str(ROOT / "dev")]
    with tempfile.TemporaryDirectory() as folder:
        try:
            subprocess.run([*dev, "wheel", folder], env=environment, check=True)
        finally:
            # Bazel's server would outlive the installation by hours.
            subprocess.run([*dev, "bazel", "shutdown"], env=environment, cwd=ROOT, check=False)
        (wheel,) = Path(folder).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Packs the files that git tracks."""
    name = f"{package_metadata.stem()}.tar.gz"
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for file in filter(None, listing.split("\0")):
            archive.add(ROOT / file, f"{package_metadata.stem()}/{file}")
        metadata = package_metadata.render().encode()
        entry = tarfile.TarInfo(f"{package_metadata.stem()}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, BytesIO(metadata))
    return name
