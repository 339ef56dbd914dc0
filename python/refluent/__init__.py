"""A static-graph compiler and executor whose gradients are right, or refused with the reason."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from numpy import finfo as finfo
from numpy import iinfo as iinfo
from numpy import isdtype as isdtype
from numpy import newaxis as newaxis


def _load() -> dict[str, object]:
    """Loads the compiled module, and gives its public names."""
    import importlib

    core = importlib.import_module("refluent._core")
    importlib.import_module("refluent.typing")
    return {name: value for name, value in vars(core).items() if not name.startswith("_")}


globals().update(_load())
del _load
