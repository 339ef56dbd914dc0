"""Where in the user's source an equation comes from."""

import functools
import sysconfig
import traceback
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax

from refluent._jax.private import frames_of


class Place(NamedTuple):
    file: str
    line: int
    is_default: bool = False  # It only stands in for the lines of a function that has none.

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@functools.cache
def is_machinery(file: str) -> bool:
    """Whether the file is JAX's, ours or Python's own."""
    path, standard = Path(file), sysconfig.get_path("stdlib")
    if path.is_relative_to(standard) and "site-packages" not in path.parts:
        return True
    return any(path.is_relative_to(home) for home in (Path(jax.__file__).parent, Path(__file__).parent.parent))


@functools.cache
def _holds_packages(folder: Path) -> bool:
    return any(folder.glob("*.dist-info"))


@functools.cache
def _is_users(file: str) -> bool:
    return not is_machinery(file) and not any(map(_holds_packages, Path(file).parents[1:]))


@functools.lru_cache(maxsize=4096)
def _line_at(code: CodeType, offset: int) -> int:
    return next((line for start, end, line in code.co_lines() if start <= offset < end and line), code.co_firstlineno)


def place_of(equation: Any, outer: Place) -> Place:
    """The innermost line of the user's own. Failing that it is `outer`, of the equation around it, or a library's."""
    in_library = None
    for code, offset in frames_of(equation):
        if _is_users(code.co_filename):
            return Place(code.co_filename, _line_at(code, offset))
        if outer.is_default and not is_machinery(code.co_filename):
            in_library = Place(code.co_filename, _line_at(code, offset))
    return in_library or outer


def place_of_caller() -> Place:
    frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    return Place(*next((frame for frame in frames if not is_machinery(frame[0])), ("<python>", 0)), is_default=True)
