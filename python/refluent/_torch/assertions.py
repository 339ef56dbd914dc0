"""Tells an assertion from a branch: one whose other way only raises an exception can be left to each run."""

import dis
import functools
import os
import sys
from types import CodeType
from typing import Any, Literal

_PACKAGE = os.path.dirname(__file__)


def _only_raises(instructions: list[dis.Instruction], start: int) -> bool:
    for instruction in instructions[start:]:
        if instruction.opname == "RAISE_VARARGS":
            return True
        if instruction.opcode in dis.hasjrel or instruction.opname.startswith(("RETURN", "YIELD")):
            break
    return False


@functools.lru_cache(maxsize=256)
def _passing_answer(code: CodeType, offset: int) -> bool | Literal["returned"] | None:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]

    def place_of(offset: int) -> int:
        return next(place for place, each in enumerate(instructions) if each.offset >= offset)

    place = place_of(offset)
    place += instructions[place].opname.startswith(("COMPARE_OP", "CALL"))
    place += instructions[place].opname == "TO_BOOL"
    if instructions[place].opname == "RETURN_VALUE":
        return "returned"
    jumps_if = {"POP_JUMP_IF_TRUE": True, "POP_JUMP_IF_FALSE": False}.get(instructions[place].opname)
    if jumps_if is None:
        return None
    if _only_raises(instructions, place + 1):
        return jumps_if
    return not jumps_if if _only_raises(instructions, place_of(instructions[place].argval)) else None


def asserted_answer() -> bool | None:
    """For the truth value that Python is asking for: the one with which it goes on, if the other makes it raise."""
    frame: Any = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_code.co_name == "__bool__":
        frame = frame.f_back
    # A helper may return the truth value for its caller to test.
    while frame is not None and (answer := _passing_answer(frame.f_code, frame.f_lasti)) == "returned":
        frame = frame.f_back
    return answer if isinstance(answer, bool) else None
