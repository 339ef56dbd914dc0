"""Loops, branches and checkpoints."""

import refluent as rf
from refluent._jax.importer import Call, Variables, rule


@rule("scan")
def _scan(call: Call, *operands: rf.Variable) -> Variables:
    constants, rest = operands[: call["num_consts"]], operands[call["num_consts"] :]
    count = call["num_carry"]

    def step(carries: Variables, slices: Variables) -> tuple[Variables, Variables]:
        results = call.run(call["jaxpr"], *constants, *carries, *slices)
        return results[:count], results[count:]

    last, stacks = rf.scan(step, list(rest[:count]), list(rest[count:]), call.size(call["length"]), call["reverse"])
    return [*last, *stacks]


@rule("while")
def _while(call: Call, *operands: rf.Variable) -> Variables:
    first, second = call["cond_nconsts"], call["cond_nconsts"] + call["body_nconsts"]

    def test(*carries: rf.Variable) -> rf.Variable:
        return call.run(call["cond_jaxpr"], *operands[:first], *carries)[0]

    def step(*carries: rf.Variable) -> Variables:
        return call.run(call["body_jaxpr"], *operands[first:second], *carries)

    if not call["cond_jaxpr"].out_avals[0].shape:
        return list(rf.while_loop(test, step, list(operands[second:])))

    # Under JAX's vmap each member has a flag, and one that is done keeps its values.
    def step_of_members(flags: rf.Variable, *carries: rf.Variable) -> Variables:
        kept = [
            rf.where(rf.expand_dims(flags, tuple(range(flags.ndim, old.ndim))), new, old)
            for new, old in zip(step(*carries), carries)
        ]
        return [test(*kept), *kept]

    initial = [test(*operands[second:]), *operands[second:]]
    return list(rf.while_loop(lambda flags, *_: rf.any(flags), step_of_members, initial))[1:]


@rule("cond")
def _cond(call: Call, index: rf.Variable, *operands: rf.Variable) -> Variables:
    branches = [lambda jaxpr=jaxpr: call.run(jaxpr, *operands) for jaxpr in call["branches"]]
    results: Variables = rf.func.switch(index, branches)
    return results


@rule("remat2")
def _checkpoint(call: Call, *operands: rf.Variable) -> Variables:
    return list(rf.recompute(lambda given: call.run(call["jaxpr"], *given), list(operands)))
