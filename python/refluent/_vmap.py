"""`vmap`, over nested containers."""

from collections.abc import Hashable
from typing import Any

import refluent as rf
from refluent import _core
from refluent._given_types import stand_for
from refluent._pickling import remembered
from refluent._tracing import (
    Function,
    anywhere,
    as_variable,
    as_variables,
    current_program,
    leaf_names,
    named_like,
    require_function,
)
from refluent._trees import Structure, spread, tree_flatten, tree_leaves


@remembered
def vmap(
    fun: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable | None = None,
    axis_size: int | rf.Variable | None = None,
) -> Function:
    """A function that applies `fun` to each member of a batch, with each op done once for them all.

    `in_axes` gives the axis that the members lie along, or None for what they share: one for all positional arguments,
    or nested like them, as deep as need be. Keyword arguments are mapped along axis 0. `out_axes` does the same for the
    results. Each member takes its own branches, stops at its own step and draws its own random numbers.

    No op reads `axis_name`. `axis_size` is needed if the members share every argument.
    """
    require_function(fun, "vmap")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten((args, kwargs))
        names = leaf_names(fun, (args, kwargs))
        axes = spread(in_axes, args, "vmap", "in_axes") + [0] * len(tree_leaves(kwargs))
        places = [place for place, axis in enumerate(axes) if axis is not None]
        batches = [as_variable(leaves[place], "vmap", names[place]) for place in places]
        for place, batch in zip(places, batches):
            if isinstance(axes[place], int) and not -batch.ndim <= axes[place] < batch.ndim:
                reason = f"{names[place]} has the shape {batch.shape}, so it has no axis {axes[place]} to map"
                _core._refuse("vmap", f"{reason}. Give None in in_axes for what the members share")
        returned: list[Structure] = []

        def one(members: list[rf.Variable]) -> tuple[list[rf.Variable], list[Any]]:
            stand_for(members, (leaves[place] for place in places))
            own = dict(zip(places, members))
            args, kwargs = structure.unflatten(own.get(place, leaf) for place, leaf in enumerate(leaves))
            result = fun(*args, **kwargs)
            values, nesting = as_variables(result, "vmap", "output")
            returned.append(nesting)
            return values, spread(out_axes, result, "vmap", "out_axes")

        results = _core._vmap(current_program(), one, batches, [axes[place] for place in places], axis_size)
        return returned[0].unflatten(results)

    return anywhere(named_like(fun, mapped))
