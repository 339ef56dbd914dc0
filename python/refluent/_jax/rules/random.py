"""Keys. Each is held as its words, and its generator's own functions say what becomes of them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

import refluent as rf
from refluent._jax.custom_rules import defined_by
from refluent._jax.graph import Graph, Node, trace
from refluent._jax.importer import RULES, Call, Rule, Variables, rule
from refluent._jax.private import generator_of
from refluent._jax.types import held_shape, is_key


def _on_words(for_one_key: Callable[..., Any]) -> Rule:
    """The rule of a primitive that does `for_one_key(generator, params, *operands)` for each of its keys."""

    def graph_of(node: Node) -> Graph:
        avals = [operand.aval for operand in node.equation.invars]
        generator = generator_of(next(filter(is_key, [*avals, node.outputs[0].aval])))
        batch = jax.numpy.broadcast_shapes(*(aval.shape for aval in avals))

        def for_all_keys(*operands: Any) -> Any:
            function = functools.partial(for_one_key, generator, node.params)
            for _ in batch:
                function = jax.vmap(function)
            return function(*(jax.numpy.broadcast_to(x, batch + x.shape[a.ndim :]) for x, a in zip(operands, avals)))

        held = [jax.ShapeDtypeStruct(held_shape(aval), rf.uint32) if is_key(aval) else aval for aval in avals]
        return trace(for_all_keys, held, node.place)

    return defined_by(lambda node: node.kept("words", lambda: graph_of(node)), differentiated_by_jax=False)


RULES.update(
    {
        "random_bits": _on_words(
            lambda generator, params, key: generator.random_bits(key, params["bit_width"], params["shape"])
        ),
        "random_fold_in": _on_words(lambda generator, _, key, data: generator.fold_in(key, data)),
        "random_seed": _on_words(lambda generator, _, seed: generator.seed(seed)),
        "random_split": _on_words(lambda generator, params, key: generator.split(key, params["shape"])),
        "random_unwrap": Rule(lambda _, key: key),
        "random_wrap": Rule(lambda _, words: words),
    }
)


def _joined(high: rf.Variable, low: rf.Variable) -> rf.Variable:
    return (rf.astype(high, rf.int64) << 32) | rf.astype(low, rf.int64)


@rule("threefry2x32")
def _threefry(_: Call, *words: rf.Variable) -> Variables:
    bits = rf.random.threefry(_joined(*words[:2]), _joined(*words[2:]))
    return [bits >> 32, bits]


@rule("iota_2x32_shape")
def _counters(call: Call) -> Variables:
    shape = call.shape
    counters = rf.reshape(rf.arange(math.prod(shape), dtype=rf.int64), shape)
    return [counters >> 32, counters]
