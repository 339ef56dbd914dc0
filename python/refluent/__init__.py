"""A static-graph compiler and executor whose gradients are right, or refused with the reason."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from numpy import finfo as finfo
from numpy import iinfo as iinfo
from numpy import isdtype as isdtype
from numpy import newaxis as newaxis


def _load() -> None:
    """Adds the public names of the compiled module, and then those of the Python that is written on it."""
    import importlib
    import sys

    core = importlib.import_module("refluent._core")
    globals().update({name: value for name, value in vars(core).items() if not name.startswith("_")})
    importlib.import_module("refluent.typing")
    globals()["autocast"] = importlib.import_module("refluent._autocast").autocast
    func = importlib.import_module("refluent.func")
    globals().update({name: vars(func)[name] for name in ("grad", "jacfwd", "jacrev", "jit", "value_and_grad", "vmap")})
    globals()["from_jax"] = importlib.import_module("refluent._jax").from_jax
    pytorch = importlib.import_module("refluent._torch")
    globals().update(from_torch=pytorch.from_torch, to_torch=pytorch.to_torch)
    importlib.import_module("refluent._hints").add_hints(sys.modules[__name__])


_load()
del _load
