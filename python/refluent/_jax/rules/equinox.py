"""What Equinox does to get round limits of JAX's that a program does not have."""

import inspect
from pathlib import PurePath

import refluent as rf
from refluent._jax.checks import guarded
from refluent._jax.custom_rules import defined_by
from refluent._jax.graph import Node
from refluent._jax.importer import SPECIAL_CASES, Call, Rule, Variables, rule
from refluent._jax.places import is_machinery
from refluent._jax.private import frames_of, function_of_callback
from refluent._jax.rules.definitions import call_graph

# The custom rules that are passed over, by the file and function that call them. Each gives the true derivative of its
# body: one since JAX cannot reverse a while loop, and the other since it cannot differentiate a callback.
_PASSED_OVER = {
    ("equinox/internal/_loop/checkpointed.py", "checkpointed_while_loop"),
    ("equinox/_errors.py", "branched_error_if_impl"),
}


def _is_passed_over(node: Node) -> bool:
    for code, _ in frames_of(node.equation):
        path = PurePath(code.co_filename)
        if not is_machinery(code.co_filename) and not path.match("equinox/_ad.py"):
            return any(path.match(file) and code.co_name == name for file, name in _PASSED_OVER)
    return False


def _raising_callback(node: Node) -> Node | None:
    """Of a cond that is an `error_if`."""
    for inner in node.graph(node.params["branches"][-1]).nodes:
        function = function_of_callback(inner.equation) if inner.name == "pure_callback" else None
        if (getattr(function, "__module__", ""), getattr(function, "__name__", "")) == ("equinox._errors", "raises"):
            return inner
    return None


def _error_if(call: Call, failed: rf.Variable, *operands: rf.Variable) -> Variables:
    callback = _raising_callback(call.node)
    assert callback is not None
    messages = inspect.getclosurevars(function_of_callback(callback.equation)).nonlocals["msgs"]
    sound, failing = map(call.node.graph, call["branches"])

    def complain() -> rf.Variable:
        [index] = call.importer.run(failing.giving(callback.inputs), operands)
        for number, message in enumerate(messages):
            index = rf.check(index, index != number, message)
        return (index >= 0) & (index < len(messages))

    is_sound = rf.cond(failed != 0, complain, lambda: rf.asarray(True))
    return [
        guarded(x, is_sound, "error_if was given the number of no message") for x in call.importer.run(sound, operands)
    ]


def _special_case(node: Node) -> Rule | None:
    if node.name in ("custom_jvp_call", "custom_vjp_call") and _is_passed_over(node):
        return defined_by(call_graph, differentiated_by_jax=False)
    if node.name == "cond" and _raising_callback(node):
        return Rule(_error_if, lambda _: [])
    return None


SPECIAL_CASES.append(_special_case)


@rule("nontraceable")
def _nontraceable(call: Call, x: rf.Variable) -> rf.Variable:
    return rf.forbid_gradient(x, f"Equinox forbids a derivative of {call['name']}")
