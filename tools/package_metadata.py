"""What pyproject.toml says about the package, in the forms that wheels and source archives need."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def stem() -> str:
    """Such as "refluent-0.1.0"."""
    return f"{PROJECT['name']}-{PROJECT['version']}"


def entry_points() -> str:
    """The text of entry_points.txt."""
    groups = PROJECT["entry-points"].items()
    return "".join(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()) for group, entries in groups)


def render() -> str:
    """The text of METADATA and PKG-INFO."""
    extras = PROJECT["optional-dependencies"]
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", PROJECT["name"]),
        ("Version", PROJECT["version"]),
        ("Summary", PROJECT["description"]),
        ("License-Expression", PROJECT["license"]),
        *(("License-File", name) for name in PROJECT["license-files"]),
        ("Requires-Python", PROJECT["requires-python"]),
        *(("Requires-Dist", dependency) for dependency in PROJECT["dependencies"]),
        *(("Provides-Extra", extra) for extra in extras),
        *(("Requires-Dist", f'{needed}; extra == "{extra}"') for extra in extras for needed in extras[extra]),
        ("Description-Content-Type", "text/markdown"),
    ]
    readme = ROOT / PROJECT["readme"]
    description = readme.read_text(encoding="utf-8") if readme.exists() else ""
    return "".join(f"{name}: {value}\n" for name, value in fields) + "\n" + description
