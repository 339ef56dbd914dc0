"""Exported programs give in ONNX Runtime what they give here. REFLUENT_SEEDS and REFLUENT_THINNING=1 try more."""

import os
import re
import subprocess

import nn_cases
import numpy as np
import onnx
import onnxruntime
import op_cases
import pytest
import refluent as rf
from programs import declare
from random_programs import random_program

SEEDS = range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:40").split(":")))
THINNING = int(os.environ.get("REFLUENT_THINNING", "5"))
# The ops and layers that are made of primitives which ONNX lacks.
LACKING = re.compile(r"gammaln|gamma\(|betaln|erfc?inv|ndtri|nextafter")
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype("float32")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def session_of(path="model.onnx"):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, {each.name: np.asarray(feed[each.name]) for each in session.get_inputs()})


def assert_same(got, want, tolerance):
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, strict=True, err_msg=f"output {index}")
        if b.dtype.kind != "f":
            np.testing.assert_array_equal(a, b, err_msg=f"output {index}")


def compare(program, *feeds, tolerance=1e-4):
    """Gives the types of the model's nodes."""
    executor = rf.Executor("reference")
    feeds = [{getattr(key, "name", key): value for key, value in feed.items()} for feed in feeds]
    wanted = [executor.run(program, feed, program.outputs) for feed in feeds]
    rf.save_onnx(program, "model.onnx", executor.scope)
    run = session_of()
    for feed, want in zip(feeds, wanted):
        assert_same(run(feed), want, tolerance)
    return [node.op_type for node in onnx.load("model.onnx").graph.node]


def with_derivatives(results, inputs):
    """The results, and two orders of the gradient of a function of them."""
    outputs, latest = list(results), results
    for _ in range(2):
        floats = [rf.sum(rf.sin(y)) for y in latest if y.dtype.kind == "f"]
        latest = rf.gradients(floats, inputs, allow_unused=True) if floats and inputs else []
        outputs += latest
    return outputs


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_and_its_gradients(seed):
    program, feed = random_program(seed, "float32")
    program.outputs = [program.var(name) for name in ["target", *(f"slope.{i}" for i in range(4))]]
    compare(program.clone(for_test=True), feed, feed | {"rows": feed["rows"][:1]}, tolerance=1e-3)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("case", op_cases.CASES[::THINNING], ids=lambda case: case.expression)
def test_an_op(case, known):
    values = case.sample(dtype="float32")
    with rf.Program() as program:
        inputs, feed = declare(values, known)
        try:
            results = case(rf, *inputs)
        except rf.Error:
            if known:
                raise
            pytest.skip("it needs known sizes")
        floats = [x for x in inputs if x.dtype.kind == "f" and case.differentiable]
        program.outputs = with_derivatives(results, floats)
    if LACKING.search(case.expression):
        with pytest.raises(rf.Error, match="ONNX cannot express"):
            rf.save_onnx(program, "model.onnx")
        return
    feeds = [feed]
    # ONNX Runtime's MatMul refuses to broadcast against an empty batch.
    for size in [] if known else [1] if "matmul" in case.expression else [1, 0]:
        other = dict(zip(inputs, case.sample(size, "float32")))
        try:
            rf.Executor("reference").run(program, other, program.outputs)
        except rf.Error:
            continue  # Such as the maximum of nothing.
        feeds.append(other)
    compare(program, *feeds, tolerance=1e-3)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("case", nn_cases.CASES[::THINNING], ids=str)
def test_a_layer(case, known):
    feed = case.feed("float32")
    with rf.Program() as program:
        inputs, results = case.build(feed, unknown=() if known else ["arg0"])
        program.outputs = with_derivatives(results, [inputs[key] for key in case.active])
    compare(program.clone(for_test=True), feed, tolerance=1e-3)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_integers_wrap_and_never_trap(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [least, least + 1, -7, -1, 0, 1, 2, 31, 33, 63, 2**31 + 5, 2**32 + 1, most - 1, most]
    values = np.array([n for n in numbers if least <= n <= most], dtype)
    with rf.Program() as program:
        x, y, z = rf.data("x", [None, 1], dtype), rf.data("y", [None], dtype), rf.data("z", [None])
        program.outputs = [x // y, x % y, x**y, x << y, x >> y, x * y, -x, abs(x), rf.sign(x), rf.astype(z, dtype)]
        program.outputs += [rf.maximum(x, y), rf.minimum(x, y), rf.max(x ^ y, axis=0), rf.min(x ^ y, axis=1)]
        program.outputs += [rf.argmax(x ^ y, axis=0), rf.sort(x ^ y), rf.sum(x ^ y, axis=0), rf.cumulative_sum(y)]
    floats = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 2**31, -(2**31), 2**63, -2.7, 2.7], "float32")
    compare(program, {"x": values[:, None], "y": values, "z": floats})


def test_small_results_keep_their_digits():
    x = np.concatenate([np.geomspace(1e-30, 0.9, 40), np.linspace(1, 9, 40)]).astype("float32")
    with rf.Program() as program:
        v = rf.data("x", [None])
        program.outputs = [rf.expm1(v), rf.expm1(-v), rf.log1p(v), rf.special.erfc(v), rf.special.log_ndtr(-v)]
    rf.save_onnx(program, "model.onnx")
    for got, want in zip(session_of()({"x": x}), rf.Executor().run(program, {"x": x}, program.outputs)):
        np.testing.assert_allclose(got, want, rtol=1e-5)


def test_layers_are_onnxs_own_ops_for_any_batch():
    def weight(name, *shape):
        return rf.parameter(name, shape, init=RNG.uniform(0.5, 1, shape) / np.prod(shape[1:]))

    with rf.Program() as program:
        x = rf.data("x", [None, 2, 12, 12])
        h = rf.nn.conv2d(x, weight("filters", 4, 2, 3, 3), weight("bias", 4), padding=1)
        h = rf.nn.relu(rf.nn.batch_norm(h, *(weight(name, 4) for name in ["mean", "variance", "scale", "shift"])))
        h = rf.nn.avg_pool2d(rf.nn.max_pool2d(h, 3, stride=2, padding=1), 2)
        h = rf.nn.layer_norm(rf.reshape(h, (-1, 36)), [36], weight("gain", 36), weight("offset", 36))
        program.outputs = [rf.nn.log_softmax(rf.nn.linear(h, weight("head", 3, 36), weight("prior", 3)), name="y")]
    ops = compare(program, {"x": normal(3, 2, 12, 12)}, {"x": normal(0, 2, 12, 12)})
    layers = "Conv BatchNormalization Relu MaxPool AveragePool Reshape LayerNormalization Gemm LogSoftmax"
    assert [op for op in ops if op not in ("Constant", "Identity")] == layers.split()


def test_convolutions_have_gradients_for_any_size_of_image():
    with rf.Program() as program:
        x, w = rf.data("x", [None, 4, None, None]), rf.parameter("w", [6, 2, 3, 2])
        y = rf.nn.conv2d(x, w, stride=(2, 3), padding=(3, 1), dilation=(2, 1), groups=2)
        program.outputs = with_derivatives([y], [x, w])
    shapes = [(2, 4, 5, 7), (1, 4, 6, 8), (3, 4, 1, 9), (0, 4, 5, 5)]
    compare(program, *({"x": normal(*shape)} for shape in shapes), tolerance=1e-3)


@pytest.mark.parametrize("length", [None, 0])
def test_a_loop_of_no_steps_keeps_the_sizes_of_its_stacks(length):
    with rf.Program() as program:
        xs, h = rf.data("xs", [length, None, 2]), rf.data("h", [None, 2])

        def step(carries, slices):
            both = rf.concat([carries[0], slices[0]])
            return [rf.tanh(carries[0] + slices[0])], [both @ both.T, rf.reshape(both, -1)[1:]]

        last, stacks = rf.scan(step, [h], [xs], reverse=True)
        program.outputs = with_derivatives(last + stacks, [xs, h])
    feeds = [{"xs": normal(steps, 3, 2), "h": normal(3, 2)} for steps in ([2, 0] if length is None else [0])]
    compare(program, *feeds, tolerance=1e-3)


def test_what_fails_here_fails_there():
    with rf.Program() as program:
        x, y, i = rf.data("x", [None]), rf.data("y", [None]), rf.data("i", [], "int64")
        [total], _ = rf.scan(lambda c, s: ([c[0] + s[0] * s[1]], []), [0.0], [rf.check(x, x > 0, "x is negative"), y])
        program.outputs = [total + x[i]]
    good = {"x": np.ones(2, "float32"), "y": np.ones(2, "float32"), "i": np.array(-2)}
    compare(program, good)
    faults = {"x is negative": {"x": -good["x"]}, "another length": {"y": normal(3)}, "out of": {"i": np.array(2)}}
    for message, fault in faults.items():
        with pytest.raises(Exception, match=message):
            session_of()(good | fault)


def test_a_branch_that_is_bound_to_fail_does_so_only_if_it_runs():
    with rf.Program() as program:
        x = rf.data("x", [2])
        program.outputs = [rf.cond(x[0] > 0, lambda: 2 * x, lambda: rf.check(x, rf.asarray(False), "not that way"))]
    compare(program, {"x": np.ones(2, "float32")})
    with pytest.raises(Exception, match="not that way"):
        session_of()({"x": np.zeros(2, "float32")})


def test_a_mapped_hessian_of_a_loop_whose_length_differs_between_members():
    def halved(x):
        return rf.sum(rf.func.while_loop(lambda y: rf.sum(y * y) > 0.1, lambda y: rf.sin(y) / 2, x) ** 3)

    function = rf.jit(rf.vmap(rf.func.hessian(halved)))
    program = function.program(rf.func.ShapeDtypeStruct([None, 2], "float32"))
    compare(program, {"x": np.array([[0.1, 0.2], [0.5, -0.4], [1.5, 1]], "float32")}, {"x": normal(1, 2)})


def test_a_model_has_the_inputs_that_its_outputs_need_and_a_name_for_each_output():
    with rf.Program() as program:
        x, w, _ = rf.data("x", [None]), rf.parameter("w", [1], init=2.0), rf.data("labels", [None])
        y = rf.multiply(x, w, name="Mul_1")
        program.outputs = [y, x, w, y, x, rf.ones(2, name="ones")]
    compare(program, {"x": normal(3)})
    graph = onnx.load("model.onnx").graph
    assert [each.name for each in graph.input] == ["x"]
    assert [each.name for each in graph.output] == ["Mul_1", "x", "w", "Mul_1_2", "x_2", "ones"]


def test_one_error_lists_all_that_onnx_lacks(tmp_path):
    with rf.Program() as program:
        x, w = rf.data("x", [2, 2]), rf.parameter("w", [])
        roots = rf.cond(w > 0, lambda: rf.linalg.cholesky(x), lambda: rf.special.gammaln(x))
        program.outputs = [rf.nn.dropout(roots, 0.5)]
        rf.linalg.eigh(x)  # No output needs it.
        rf.assign(w, w + 1)
    with pytest.raises(rf.Error, match="ONNX cannot express") as error:
        rf.save_onnx(program, "model.onnx")
    lines = str(error.value).splitlines()[1:]
    assert len(lines) == 4 and "updates of 'w'" in lines[0]
    for line, call in zip(lines[1:], ["cholesky", "gammaln", "dropout"]):
        assert re.search(rf"{call} at test_onnx_export.py:\d+", line)
    assert not list(tmp_path.iterdir())


def test_weights_are_never_made_up():
    scope = rf.Scope()
    with rf.Program() as program:
        y = rf.parameter("w", [2], "float64") * 2
    with pytest.raises(rf.Error, match="no outputs"):
        rf.save_onnx(program, "model.onnx", scope)
    program.outputs = [y]
    with pytest.raises(rf.Error, match="no value for 'w'"):
        rf.save_onnx(program, "model.onnx", scope)
    for value, message in [(np.ones(3), r"in the scope is f64\[3\]"), (np.full(2, 1e100), "float32 cannot hold")]:
        scope["w"] = value
        with pytest.raises(rf.Error, match=message):
            rf.save_onnx(program, "model.onnx", scope, float32=True)


def test_float64_is_kept_unless_it_is_narrowed():
    with rf.Program(default_dtype="float64") as program:
        x = rf.data("x", [None, 4])
        y = rf.nn.rms_norm(rf.tanh(x @ rf.parameter("w", [4, 4])), [4])
        program.outputs = [y, *rf.gradients(y[:, 0], [x])]
    feed, executor = {"x": RNG.standard_normal((3, 4))}, rf.Executor()
    compare(program, feed, tolerance=1e-12)
    want = executor.run(program, feed, program.outputs)
    rf.save_onnx(program, "model.onnx", executor.scope, float32=True)
    assert_same(session_of()({"x": feed["x"].astype("float32")}), [each.astype("float32") for each in want], 1e-4)


def test_the_command_line_writes_a_gradient_with_external_data(tmp_path):
    with rf.Program() as program:
        x = rf.data("x", [None, 30])
        program.outputs = [rf.sum(rf.tanh(x @ rf.parameter("v", [30, 20]) @ rf.parameter("w", [20, 30])), name="y")]
    program.save("model.pb")
    with program:
        program.outputs += rf.gradients(program.var("y"), [x])
    feed, executor = {"x": normal(2, 30)}, rf.Executor()
    want = executor.run(program, feed, program.outputs)
    executor.scope.save("state.safetensors")
    (tmp_path / "first").mkdir()
    command = "refluent grad model.pb --state state.safetensors --of y --wrt x --external-data --out first/model.onnx"
    subprocess.run(command.split(), check=True)
    moved = (tmp_path / "first").rename(tmp_path / "second")
    assert (moved / "model.onnx").stat().st_size < 2400 and (moved / "model.onnx.data").stat().st_size == 4096 + 2400
    assert_same(session_of(moved / "model.onnx")(feed), want, 1e-5)
    imported = rf.load_onnx(moved / "model.onnx", scope := rf.Scope())
    assert_same(executor.run(imported, feed, imported.outputs, scope), want, 1e-5)
