"""Private copies of the environment's shared libraries, for a wheel or an installation to carry.

PyTorch and ONNX load their own protobuf, Abseil, oneDNN and libstdc++, and the dynamic linker matches libraries and
symbols by name across the whole process. So each copy gets a name of its own, and so does every symbol that it
defines. Then neither side can bind to the other, in any order of imports and under any dlopen flags.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

PREFIX = Path(sys.prefix).resolve()
# A process must have one unwinder, and glibc uses the system's. So this library's symbols keep their names, and our own
# binaries ask for the system's copy, which is then searched first. Ours supplies the arithmetic that an old one lacks.
UNWINDER = "libgcc_s.so.1"
# A C++ caller has its own libstdc++, and catches our exceptions and frees our strings. So the process must also have
# one record of the exceptions in flight, and one `operator new` and `delete`: those of whichever library comes first.
PROCESS_WIDE = re.compile(r"__cxa_get_globals(_fast)?|_Zn[wa]m.*|_Zd[la]Pv.*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def dependencies(binaries: Iterable[Path]) -> dict[str, Path]:
    """Every library that the binaries load, directly or not, by the name that they ask for."""
    listing = output_of("ldd", *binaries)
    if missing := re.findall(r"(\S+) => not found", listing):
        raise SystemExit(f"These libraries were not found: {', '.join(missing)}")
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (.+) \(0x", listing)}


def defined_symbols(libraries: Iterable[Path]) -> set[str]:
    listing = output_of("x86_64-conda-linux-gnu-nm", "--dynamic", "--defined-only", "--portability", *libraries)
    # Kind A marks the name of a symbol version.
    return {name for name, kind in re.findall(r"^([^@\s]+)\S* ([A-Za-z]) ", listing, re.MULTILINE) if kind != "A"}


class PrivateLibraries:
    """The libraries that `binaries` need. They are rewritten once, and kept under `cache`."""

    def __init__(self, binaries: Iterable[Path], cache: Path) -> None:
        found = dependencies(binaries)
        self._originals = {name: path for name, path in sorted(found.items()) if path.is_relative_to(PREFIX)}
        self._names = {name: name.replace(".so", "-refluent.so", 1) for name in found}
        recipe = repr([(self._names[name], path) for name, path in self._originals.items()])
        self._folder = cache / hashlib.sha256(recipe.encode() + Path(__file__).read_bytes()).hexdigest()[:12]
        if not self._folder.exists():
            renamed = self._originals.keys() - {UNWINDER}
            self._build([path for name, path in found.items() if name not in renamed])

    def files(self) -> list[Path]:
        return [self._folder / self._names[name] for name in self._originals]

    def relink(self, binary: Path, copy: Path, search_path: list[str]) -> None:
        """Writes a copy of `binary` that uses the private libraries, and looks for them along `search_path`."""
        self._rewrite(binary, copy, self._folder, self._originals.keys() - {UNWINDER})
        output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(search_path), copy)

    def _rewrite(self, binary: Path, copy: Path, folder: Path, libraries: Iterable[str]) -> None:
        output_of("x86_64-conda-linux-gnu-strip", "--strip-unneeded", "-o", copy, binary)
        copy.chmod(0o755)
        output_of("patchelf", "--rename-dynamic-symbols", folder / "symbols.txt", copy)
        renames = (word for name in sorted(libraries) for word in ("--replace-needed", name, self._names[name]))
        output_of("patchelf", *renames, copy)

    def _build(self, unrenamed: list[Path]) -> None:
        self._folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self._folder.parent))
        try:
            symbols = defined_symbols(self._originals.values()) - defined_symbols(unrenamed)
            symbols = {name for name in symbols if not PROCESS_WIDE.fullmatch(name)}
            # The part after a dot is one that demanglers accept.
            (draft / "symbols.txt").write_text("".join(f"{name} {name}.refluent\n" for name in sorted(symbols)))
            for name, path in self._originals.items():
                copy = draft / self._names[name]
                self._rewrite(path, copy, draft, self._originals)
                output_of("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", copy)
                output_of("patchelf", "--set-soname", copy.name, copy)
            draft.rename(self._folder)
        except OSError:
            # Another checkout may have finished the same work first.
            if not self._folder.exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)
