"""Derivatives that are JAX's to define: custom_jvp, custom_vjp, and primitives that only JAX has a derivative of.

JAX traces the rule, and its transpose becomes the gradient block of a call. Most rules get their value by calling their
own function, which the block reads from the call's results, so that one import serves every order. Whatever else in a
rule has a rule of its own uses up one order, and past the last a derivative is refused.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core

import refluent as rf
from refluent._jax.graph import Atom, Graph, Node, Signatures, trace
from refluent._jax.importer import Call, Importer, Rule, Variables, what_is_missing
from refluent._jax.types import is_float

type Body = Callable[[Importer, Sequence[rf.Variable]], Variables]

_OUT_OF_ORDERS = "its rule was not imported to so high an order. Pass a higher order= to from_jax"


@dataclasses.dataclass
class _Traced:
    moving: list[int]  # The operands that the rule serves.
    values: Graph  # From the operands to the results, as the rule computes them.
    gradients: Graph  # From the operands and the float results' gradients to the moving operands' gradients.


def _floats(atoms: Sequence[Atom]) -> list[int]:
    return [i for i, atom in enumerate(atoms) if is_float(atom.aval)]


def _as_function(equation: Any) -> Callable[..., Any]:
    operands = [core.Var(operand.aval) for operand in equation.invars]
    results = [core.Var(result.aval) for result in equation.outvars]
    equations = [equation.replace(invars=operands, outvars=results)]
    debug_info = jax.make_jaxpr(lambda: None)().jaxpr.debug_info._replace(arg_names=None, result_paths=None)
    jaxpr = core.Jaxpr([], operands, results, equations, equation.effects, debug_info)
    function: Callable[..., Any] = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))
    return function


def _trace_rule(node: Node, moving: list[int]) -> _Traced:
    apply, count, floats = _as_function(node.equation), len(node.inputs), _floats(node.outputs)

    def values_and_gradients(*arguments: Any) -> Any:
        def moved(*values: Any) -> Any:
            given = dict(zip(moving, values))
            results = apply(*(given.get(i, operand) for i, operand in enumerate(arguments[:count])))
            return [results[i] for i in floats], results

        _, pull, results = jax.vjp(moved, *(arguments[i] for i in moving), has_aux=True)
        return results, pull(list(arguments[count:]))

    avals = [operand.aval for operand in node.equation.invars] + [node.outputs[i].aval for i in floats]
    graph = trace(values_and_gradients, avals, node.place)
    values, gradients = graph.outputs[: len(node.outputs)], graph.outputs[len(node.outputs) :]
    return _Traced(moving, graph.giving(values), graph.giving(gradients))


def _try_rule(node: Node, moving: list[int]) -> _Traced | str:
    """The rule, or why there is none."""
    try:
        traced = _trace_rule(node, moving)
    except (jax.errors.TracerArrayConversionError, jax.errors.UnexpectedTracerError):
        return "its rule closes over a traced value. Pass that as an argument of the function, or as a residual"
    except Exception as error:  # A rule is the user's code, and JAX would not run it until a derivative was asked for.
        return f"JAX cannot reverse its rule. {type(error).__name__}: {str(error).strip().partition('\n')[0]}"
    missing = what_is_missing(traced.gradients)
    return f"its rule uses what cannot be imported:\n{missing}" if missing else traced


def _find_rule(node: Node, candidates: list[int]) -> tuple[_Traced | None, dict[int, str]]:
    """The rule for as many operands as it serves, and why it does not serve each of the others."""
    whole = _try_rule(node, candidates)
    if isinstance(whole, _Traced):
        return whole, {}
    # JAX remembers a rule's traces only in part, so no set of operands may be tried twice.
    best, reasons = None, {}
    for i in candidates:
        moving = [*(best.moving if best else ()), i]
        found = whole if moving == candidates else _try_rule(node, moving)
        if isinstance(found, str):
            reasons[i] = found
        else:
            best = found
    return best, reasons


def _source_of(node: Node) -> object:
    jaxpr = node.params.get("call_jaxpr")
    return node.name if jaxpr is None else jaxpr.jaxpr.debug_info.func_src_info


def _has_rule(other: Node, traced: _Traced) -> bool:
    """Whether a call of the same body has that rule too, which a static argument might have changed."""
    if "call_jaxpr" not in other.params:
        return True
    own, signatures = _try_rule(other, traced.moving), Signatures()
    if isinstance(own, str):
        return False
    for graph in (traced.gradients, own.gradients):
        signatures.name_inputs(graph, signatures.all_of(traced.gradients.inputs))
        signatures.add(graph.nodes)
    return signatures.all_of(traced.gradients.outputs) == signatures.all_of(own.gradients.outputs)


@dataclasses.dataclass
class _Likeness:
    """How the values that a rule computes relate to those of its function."""

    own_calls: list[Node]  # Of the function itself, on the same operands.
    calls_itself: bool  # For every float result.
    repeats_body: bool

    @staticmethod
    def of(node: Node, traced: _Traced, body: Graph | None, order: int) -> "_Likeness":
        signatures = Signatures()
        operands = signatures.all_of(node.inputs)
        signatures.add([node])
        signatures.name_inputs(traced.values, operands)
        signatures.add(traced.values.nodes)
        floats = _floats(node.outputs)

        def gives_values(outputs: list[Atom]) -> bool:
            return all(signatures.of(outputs[i]) == signatures.of(traced.values.outputs[i]) for i in floats)

        results = signatures.all_of(node.outputs)
        alike = [other for other in traced.values.nodes if signatures.all_of(other.outputs) == results]
        own_calls = [other for other in alike if _source_of(other) == _source_of(node)]
        # The call's own rule matters only from the second order on.
        own_calls = [other for other in own_calls if order < 2 or _has_rule(other, traced)]
        calls_itself = len(own_calls) == len(alike) and gives_values(node.outputs)
        if calls_itself or body is None:
            return _Likeness(own_calls, calls_itself, False)
        signatures.name_inputs(body, operands)
        signatures.add(body.nodes)
        return _Likeness(own_calls, False, gives_values(body.outputs))


def _forbidding(operands: Sequence[rf.Variable], reasons: dict[int, str]) -> Variables:
    return [rf.forbid_gradient(x, reasons[i]) if i in reasons else x for i, x in enumerate(operands)]


def _as_differentiated(call: Call, traced: _Traced, body: Body, operands: Variables) -> Variables:
    """The function's own values. Their derivative is that of the values in its rule, as JAX's second one is."""
    lower = call.importer.at_order(call.importer.order - 1)
    if lower.order == 0 or (missing := what_is_missing(traced.values)):
        reason = f"its rule uses what cannot be imported:\n{missing}" if lower.order else _OUT_OF_ORDERS
        return body(lower.at_order(0), _forbidding(operands, dict.fromkeys(traced.moving, reason)))
    floats = _floats(call.node.outputs)

    def backward(operands: Variables, _: Variables, gradients: Variables) -> Variables:
        copies = [rf.identity(x) for x in operands]
        values = lower.run(traced.values, copies)
        targets, weights = [values[i] for i in floats], [gradients[i] for i in floats]
        return _for_each(
            operands, traced.moving, rf.gradients(targets, [copies[i] for i in traced.moving], weights, True)
        )

    try:
        return list(rf.custom_gradient(functools.partial(body, lower.at_order(0)), backward, operands))
    except rf.GradientError as error:
        return body(lower.at_order(0), _forbidding(operands, dict.fromkeys(traced.moving, str(error))))


def _for_each(operands: Variables, moving: list[int], gradients: Variables) -> Variables:
    found = dict(zip(moving, gradients))
    return [found[i] if i in found else rf.zeros_like(x) for i, x in enumerate(operands)]


def with_jax_derivative(call: Call, given: Sequence[rf.Variable], body: Body, graph: Graph | None = None) -> Variables:
    """`body` of the operands, differentiated by JAX's rule for the node. `graph` is what `body` builds, if any."""
    node, importer = call.node, call.importer
    floats, plain = _floats(node.outputs), importer.at_order(0)
    candidates = [i for i in _floats(node.inputs) if node.inputs[i].moves]
    if not floats or not candidates:
        return body(plain, given)
    traced, reasons = None, dict.fromkeys(candidates, _OUT_OF_ORDERS)
    if importer.order > 0:
        traced, reasons = node.kept("derivative", lambda: _find_rule(node, candidates))
    operands = _forbidding(given, reasons)
    if traced is None:
        return body(plain, operands)
    likeness = node.kept(("likeness", importer.order), lambda: _Likeness.of(node, traced, graph, importer.order))
    lower = importer.at_order(importer.order - 1)

    def backward(operands: Variables, results: Variables, gradients: Variables) -> Variables:
        arguments = [*operands, *(gradients[i] for i in floats)]
        found = lower.run(traced.gradients, arguments, dict.fromkeys(likeness.own_calls, results))
        return _for_each(operands, traced.moving, found)

    if not likeness.calls_itself:
        differentiated = functools.partial(_as_differentiated, call, traced, body)
        forward = functools.partial(body, lower) if likeness.repeats_body else differentiated
        return list(rf.custom_gradient(forward, backward, operands, once=True))

    # Where the rule lets nothing through at any order, a gradient must be refused, and not be zero in silence.
    own, weights = traced.gradients.inputs[: len(operands)], traced.gradients.inputs[len(operands) :]
    read = {atom for each in traced.gradients.nodes if each not in likeness.own_calls for atom in each.inputs}
    read.update(traced.gradients.outputs)
    reached = traced.gradients.following(weights)
    for i, gradient in zip(traced.moving, traced.gradients.outputs):
        if gradient not in reached and own[i] not in read:
            operands[i] = rf.stop_gradient(operands[i])
    unread = {i for i, weight in zip(floats, weights) if weight not in read}
    results = rf.custom_gradient(functools.partial(body, plain), backward, operands)
    return [rf.stop_gradient(y) if i in unread else y for i, y in enumerate(results)]


def defined_by(graph_of: Callable[[Node], Graph], differentiated_by_jax: bool = True) -> Rule:
    """The rule of a node whose values are those of a graph."""

    def build(call: Call, *operands: rf.Variable) -> Variables:
        graph = graph_of(call.node)
        if not differentiated_by_jax:
            return call.importer.run(graph, operands)
        return with_jax_derivative(call, operands, lambda importer, values: importer.run(graph, values), graph)

    return Rule(build, lambda node: [graph_of(node)])
