"""Every node test of ONNX that imports, and has float inputs and outputs, has the gradient that differences give."""

import numpy as np
import onnx
import pytest
import refluent as rf
from onnx_cases import inputs_of, node_cases

# These decide sizes or choose elements, so they are kept as they are. A step in them is a kink.
SETTINGS = {"scales", "roi", "depth", "indices", "start", "limit", "delta", "r"}


def check_case(case, path):
    """Checks one case, and says whether it had anything to check."""
    scope, rng = rf.Scope(), np.random.default_rng(0)
    onnx.save(case.model, path)
    try:
        program = rf.load_onnx(path, scope)
        stored = inputs_of(case)
        feed = {x.name: stored[x.name].astype(x.dtype) for x in program.inputs}
        rf.Executor().run(program, feed, program.outputs, scope, commit=False)
    except rf.Error:
        return False
    inputs = [x for x in program.inputs if x.dtype.kind == "f" and x.name not in SETTINGS]
    outputs = [y for y in program.outputs if y.dtype.kind == "f"]
    if not inputs or not outputs:
        return False
    # The stored inputs are often whole numbers, with ties and zeros, so this moves them off the kinks.
    for x in inputs:
        feed[x.name] = (feed[x.name] * rng.uniform(0.9, 0.98, x.shape) + rng.uniform(0.003, 0.01, x.shape)).astype(
            x.dtype
        )
    values = rf.Executor().run(program, feed, outputs, scope, commit=False)
    with program:
        target = sum(rf.sum(rf.where(np.isfinite(v), y, 0) * rng.normal(size=v.shape)) for y, v in zip(outputs, values))
        differentiable = []
        for x in inputs:
            try:
                rf.gradients(target, x)
                differentiable.append(x)
            except rf.GradientError:
                assert not changes_with(program, target, x, feed, scope), f"{x.name} is refused, but has an effect"
    if differentiable:
        rf.check_gradients(program, target, differentiable, feed, order=1, scope=scope)
    return bool(differentiable)


def changes_with(program, target, x, feed, scope):
    nudged = feed | {x.name: feed[x.name] * (1 + 1e-5)}
    before, after = (rf.Executor().run(program, values, target, scope, commit=False) for values in (feed, nudged))
    return before != after


def test_gradients_of_the_node_tests(tmp_path):
    checked, failures = 0, []
    for case in node_cases():
        try:
            checked += check_case(case, tmp_path / "model.onnx")
        except (rf.Error, AssertionError) as error:
            failures.append(f"{case.name}: {error}")
    print(f"{checked} cases checked")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert checked >= 1200
