"""Checks that hold in a run which fetches only a gradient, and so may have no use for the value."""

import refluent as rf
from refluent._floats import is_float


def guarded(x: rf.Variable, condition: rf.Variable, message: str) -> rf.Variable:
    if not is_float(x.dtype):
        return rf.check(x, condition, message)
    checked: list[rf.Variable] = rf.custom_gradient(
        lambda given: [rf.check(given[0], given[1], message)],
        lambda given, _, gradients: [rf.check(gradients[0], given[1], message), given[1]],
        [x, condition],
    )
    return checked[0]
