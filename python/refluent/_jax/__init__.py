"""`from_jax`. The rest of this package needs JAX, and is imported on first use."""

import importlib.util
from collections.abc import Sequence

from refluent import _core
from refluent._pickling import remembered
from refluent._tracing import Function, require_function


@remembered
def from_jax(fun: Function, *, shapes: Sequence[object] | None = None, order: int | None = None) -> Function:
    """A JAX function as a function of variables, which works in any program and under any transform.

    Arguments and results keep JAX's containers. Variables and arrays are traced, and anything else reaches `fun` as it
    is. Loops, stops, custom rules, checkpoints and random keys mean what they do in JAX.

    `shapes` names the sizes that only a run decides, for each positional argument, as in `["batch, _", "batch"]`.
    `order` is how many derivatives the custom rules must serve. By default that is 2, or as many as the transforms
    around the call take.
    """
    require_function(fun, "from_jax")
    if order is not None and (type(order) is not int or order < 0):
        _core._refuse("from_jax", f"order must be a number of derivatives, not {order!r}")
    if importlib.util.find_spec("jax") is None:
        _core._refuse("from_jax", "it needs JAX. Install it with `pip install jax`")
    from refluent._jax.function import imported

    return imported(fun, shapes, order)
