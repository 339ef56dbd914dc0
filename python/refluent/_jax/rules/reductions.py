"""Reductions, running totals and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import refluent as rf
from refluent._jax.importer import RULES, Call, Rule, Variables, rule
from refluent._jax.rules.bits import in_total_order
from refluent._jax.rules.shapes import permuted
from refluent._jax.types import cast, extreme, sizes_of

type Combine = Callable[..., Sequence[rf.Variable]]

RULES.update(
    {
        "argmax": Rule(lambda call, x: rf.argmax(x, axis=call["axes"][0])),
        "argmin": Rule(lambda call, x: rf.argmin(x, axis=call["axes"][0])),
        "reduce_prod": Rule(lambda call, x: rf.prod(x, axis=tuple(call["axes"]))),
        "reduce_sum": Rule(lambda call, x: rf.sum(x, axis=tuple(call["axes"]))),
    }
)


@rule("reduce_max", "reduce_min")
def _extremum(call: Call, x: rf.Variable) -> rf.Variable:
    is_max = call.node.name == "reduce_max"
    if any(x.shape[axis] == 0 for axis in call["axes"]):
        return rf.full(call.shape, rf.asarray(extreme(call.dtype, not is_max), dtype=x.dtype))
    return (rf.max if is_max else rf.min)(x, axis=tuple(call["axes"]))


def folded(
    combine: Combine, arrays: Sequence[rf.Variable], initial: Sequence[rf.Variable], axes: Sequence[int]
) -> Variables:
    """Applies a function of scalars, from totals and elements to totals, to each element along the axes in turn."""
    arrays = [permuted(x, axes) for x in arrays]
    sizes = sizes_of(arrays[0])
    count, rest = math.prod(sizes[: len(axes)]), sizes[len(axes) :]
    members = math.prod(rest)

    def step(totals: Variables, elements: Variables) -> tuple[Variables, Variables]:
        return list(rf.vmap(combine)(*totals, *elements)), []

    starts = [rf.broadcast_to(x, [members]) for x in initial]
    totals, _ = rf.scan(step, starts, [rf.reshape(x, (count, members)) for x in arrays])
    return [rf.reshape(total, rest) for total in totals]


@rule("reduce")
def _reduce(call: Call, *operands: rf.Variable) -> Variables:
    count = len(operands) // 2
    return folded(
        lambda *given: call.run(call["jaxpr"], *given), operands[:count], operands[count:], call["dimensions"]
    )


@rule("reduce_and", "reduce_or", "reduce_xor")
def _reduce_bits(call: Call, x: rf.Variable) -> rf.Variable:
    name, axes = call.node.name.removeprefix("reduce_"), tuple(call["axes"])
    if x.dtype == rf.bool:
        return rf.sum(x, axis=axes) % 2 == 1 if name == "xor" else (rf.all if name == "and" else rf.any)(x, axis=axes)
    zero, combine = rf.zeros((), dtype=x.dtype), getattr(rf, f"bitwise_{name}")
    return folded(lambda a, b: [combine(a, b)], [x], [~zero if name == "and" else zero], axes)[0]


@rule("cumsum", "cumprod")
def _running_total(call: Call, x: rf.Variable) -> rf.Variable:
    total, axis = rf.cumulative_sum if call.node.name == "cumsum" else rf.cumulative_prod, call["axis"]
    return rf.flip(total(rf.flip(x, axis=axis), axis=axis), axis=axis) if call["reverse"] else total(x, axis=axis)


@rule("cummax", "cummin", "cumlogsumexp")
def _running_extremum(call: Call, x: rf.Variable) -> rf.Variable:
    combine: Any = {"cummax": rf.maximum, "cummin": rf.minimum, "cumlogsumexp": rf.logaddexp}[call.node.name]
    rows = rf.moveaxis(x, call["axis"], 0)
    start = rf.broadcast_to(rf.asarray(extreme(x.dtype, call.node.name == "cummin"), dtype=x.dtype), sizes_of(rows)[1:])

    def step(carries: Variables, row: Variables) -> tuple[Variables, Variables]:
        total = [combine(carries[0], row[0])]
        return total, total

    _, [totals] = rf.scan(step, [start], [rows], reverse=call["reverse"])
    return rf.moveaxis(totals, 0, call["axis"])


def _sortable(x: rf.Variable) -> rf.Variable:
    return cast(x, rf.int32) if x.dtype == rf.bool else x


@rule("sort")
def _sort(call: Call, *operands: rf.Variable) -> Variables:
    axis, arrays = call["dimension"], list(operands)
    # Each sort is stable, so the last, by the first key, leaves its ties in the order of the later keys.
    for key in reversed(range(call["num_keys"])):
        order = rf.argsort(_sortable(arrays[key]), axis=axis)
        arrays = [rf.take_along_axis(x, order, axis=axis) for x in arrays]
    return arrays


@rule("top_k")
def _top_k(call: Call, x: rf.Variable) -> Sequence[rf.Variable]:
    axis = call.node.params.get("axis", -1)
    _, places = rf.top_k(in_total_order(_sortable(x)), call.size(call["k"]), axis=axis)
    return rf.take_along_axis(x, places, axis=axis), places
