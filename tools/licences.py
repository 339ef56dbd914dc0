"""The licences that go with Refluent's binaries: its own, and those of the libraries that NOTICE lists."""

import json
import sys
from pathlib import Path

from package_metadata import PROJECT, ROOT

PREFIX = Path(sys.prefix)
PACKAGES = [
    "cli11",
    "fmt",
    "libabseil",
    "libhwy",
    "libopenblas",
    "libprotobuf",
    "libzlib",
    "miniz",
    "nanobind",
    "nlohmann_json",
    "onednn",
    "xbyak",
]


def package_licences(package: str) -> Path:
    """Installers leave a package's licences in their cache, and do not copy them to the environment."""
    (record,) = PREFIX.glob(f"conda-meta/{package}-[0-9]*.json")
    folder = Path(json.loads(record.read_text(encoding="utf-8"))["extracted_package_dir"], "info/licenses")
    if not folder.is_dir():
        raise SystemExit(f"The licence of {package} is gone from {folder}. Remove {PREFIX}, and ./dev remakes both.")
    return folder


def files() -> dict[str, Path]:
    """Each file, by the name that it is given."""
    folders = {package: package_licences(package) for package in PACKAGES}
    folders["libstdc++"] = PREFIX / "share/licenses/libstdc++"
    return {name: ROOT / name for name in PROJECT["license-files"]} | {
        f"{package}/{file.relative_to(folder)}": file
        for package, folder in folders.items()
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    }
