"""Paddle's files, its control flow and its refusals, and imported models on the command line."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from paddle_files import normal, op, variable, write_model
from programs import evaluate

ROOT = Path(__file__).parents[2]
SLANET = Path(os.environ.get("REFLUENT_MODELS", "models")) / "paddle/slanet_while"
WEIGHTS = {"w": normal(3, 2), "b": normal(2).astype("float16")}


def dense(folder, **options):
    ops = [op("mul", {"X": "x", "Y": "w"}, "y"), op("elementwise_add", {"X": "y", "Y": "b"}, "y", axis=1)]
    return write_model(folder, {"x": [-1, 3]}, ["y"], ops, weights=WEIGHTS, **options)


def run(folder, **feed):
    """The outputs, once their first and second derivatives have been checked."""
    scope = rf.Scope()
    program = rf.load_paddle(folder, scope)
    rf.check_gradients(program, program.outputs[0], program.inputs + program.parameters, feed, order=2, scope=scope)
    return rf.Executor().run(program, feed, program.outputs, scope)


def close(got, want):
    np.testing.assert_allclose(got, np.float32(want), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("combined", [True, False])
def test_both_layouts_of_parameters(tmp_path, combined):
    x = normal(4, 3)
    close(run(dense(tmp_path, combined=combined), x=x)[0], x @ WEIGHTS["w"] + WEIGHTS["b"])
    scope = rf.Scope()
    rf.load_paddle(tmp_path, scope, prefix="p.")
    assert list(scope) == ["p.b", "p.w"]


def test_a_narrow_weight_can_be_kept(tmp_path):
    x, scope = normal(4, 3), rf.Scope()
    program = rf.load_paddle(dense(tmp_path), scope, keep_narrow=True)
    assert (scope["b"].dtype, scope["w"].dtype) == (rf.float16, rf.float32)
    close(rf.Executor().run(program, {"x": x}, program.outputs[0], scope), x @ WEIGHTS["w"] + WEIGHTS["b"])


def test_damaged_files_are_refused(tmp_path):
    file, scope = dense(tmp_path) / "model.pdiparams", rf.Scope()
    whole = file.read_bytes()
    for data in [*(whole[:end] for end in range(len(whole))), whole + b"\0"]:
        file.write_bytes(data)
        with pytest.raises(rf.Error, match="model.pdiparams"):
            rf.load_paddle(tmp_path, scope)
    assert not list(scope)


def test_missing_weights_are_never_made_up(tmp_path):
    (dense(tmp_path) / "model.pdiparams").unlink()
    program = rf.load_paddle(tmp_path, rf.Scope())
    with pytest.raises(rf.Error, match="no value for the parameter"):
        rf.Executor().run(program, {"x": normal(1, 3)}, "y")


def test_one_error_lists_everything_unsupported(tmp_path):
    ops = [op("crf_decoding", {"X": "x"}, "a")] * 2 + [
        op("relu", {"X": "x", "Extra": "x"}, "b", fuse_activation="gelu", tilt=1),
        op("cast", {"X": "x"}, "y", out_dtype=20),
    ]
    with pytest.raises(rf.Error) as refusal:
        rf.load_paddle(write_model(tmp_path, {"x": [2]}, ["y"], ops), rf.Scope())
    assert [line.strip() for line in str(refusal.value).splitlines()[1:]] == [
        "relu with fuse_activation=gelu (1 time)",
        "relu with the attribute tilt (1 time)",
        "relu with the input Extra (1 time)",
        "the op crf_decoding (2 times)",
        "the type uint8 (1 time)",
    ]


def test_json_programs_are_recognised(tmp_path):
    (tmp_path / "inference.json").write_text('{"base_code": {"magic": "pir"}, "program": {}}')
    with pytest.raises(rf.Error, match="Paddle 3.*paddle2onnx"):
        rf.load_paddle(tmp_path, rf.Scope())


def test_a_loop_rewrites_names_and_fills_an_array(tmp_path):
    test = op("less_than", {"X": "i", "Y": "n"}, "go")
    root = [
        variable("steps"),
        op("fill_constant", {}, "i", shape=[1], dtype=3, value=0.0),
        op("fill_constant", {}, "n", shape=[1], dtype=3, str_value="3"),
        op("assign", {"X": "x"}, "h"),
        op("write_to_array", {"X": "h", "I": "i"}, "steps"),
        test,
        op("while", {"Condition": "go", "X": "h w"}, "h i go steps", sub_block=1),
        op("tensor_array_to_tensor", {"X": "steps"}, "all", axis=0, use_stack=True),
    ]
    body = [
        op("elementwise_mul", {"X": "h", "Y": "w"}, "h"),
        op("sin", {"X": "h"}, "h"),
        op("increment", {"X": "i"}, "i", step=1.0),
        op("write_to_array", {"X": "h", "I": "i"}, "steps"),
        test,
    ]
    steps, w = [normal(4, 2)], normal(2)
    for _ in range(3):
        steps.append(np.sin(steps[-1] * w))
    got = run(write_model(tmp_path, {"x": [-1, 2]}, ["all", "h"], root, body, weights={"w": w}), x=steps[0])
    close(got[0], np.stack(steps))
    close(got[1], steps[-1])


@pytest.mark.parametrize("sign", [1, -1])
def test_if_and_else(tmp_path, sign):
    root = [
        op("mean", {"X": "x"}, "level"),
        op("fill_zeros_like", {"X": "level"}, "zero"),
        op("greater_than", {"X": "level", "Y": "zero"}, "p"),
        op("logical_not", {"X": "p"}, "q"),
        op("conditional_block", {"Cond": "p", "Input": "x"}, "a", sub_block=1, is_scalar_condition=True),
        op("conditional_block", {"Cond": "q", "Input": "x"}, "b", sub_block=2, is_scalar_condition=True),
        op("cast", {"X": "p"}, "mask", out_dtype=2),
        op("select_input", {"X": "b a", "Mask": "mask"}, "y"),
    ]
    x = sign * np.float32([1, 2, 3])
    write_model(tmp_path, {"x": [-1]}, ["y"], root, [op("log", {"X": "x"}, "a")], [op("exp", {"X": "x"}, "b")])
    close(run(tmp_path, x=x)[0], np.log(x) if sign > 0 else np.exp(x))


def test_recurrent_in_reverse(tmp_path):
    inputs = {"inputs": "x", "initial_states": "h0"}
    root = [op("recurrent", inputs, {"outputs": "h"}, sub_block=1, ex_states=["old"], states=["h"], reverse=True)]
    body = [op("elementwise_add", {"X": "x", "Y": "old"}, "sum"), op("tanh", {"X": "sum"}, "h")]
    x, states = normal(4, 2), [normal(2)]
    got = run(write_model(tmp_path, {"x": [-1, 2], "h0": [2]}, ["h"], root, body), x=x, h0=states[0])
    for row in x[::-1]:
        states.append(np.tanh(row + states[-1]))
    close(got[0], states[:0:-1])


def test_a_window_may_hang_over_a_short_axis(tmp_path):
    ops = [op("pool2d", {"X": "x"}, "y", ksize=[2, 2], strides=[2, 2], paddings=[0, 0], pooling_type="avg")]
    x = normal(1, 1, 1, 4)
    close(run(write_model(tmp_path, {"x": [1, 1, -1, -1]}, ["y"], ops), x=x)[0], x.reshape(1, 1, 1, 2, 2).mean(-1))


LOWEST = np.finfo("float32").min


@pytest.mark.parametrize("width", [3, -1])
@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("pool2d", {"pooling_type": "max", "paddings": [0, 1], "ceil_mode": True}, [1, 3, LOWEST]),
        ("pool2d", {"pooling_type": "avg", "paddings": [0, 1], "ceil_mode": True}, [1, 2.5, 0]),
        ("pool2d", {"pooling_type": "avg", "padding_algorithm": "SAME", "exclusive": False}, [1.5, 3]),
        ("bilinear_interp_v2", {"scale": [1.2, 1.2], "align_corners": False}, [1, 2, 3]),
        ("bicubic_interp_v2", {"out_h": 1, "out_w": 1, "align_corners": False}, [1 - 3 / 32]),
    ],
)
def test_windows_and_samples_at_odd_sizes(tmp_path, width, kind, attributes, expected):
    window = {"ksize": [1, 2], "strides": [1, 2]} if kind == "pool2d" else {}
    write_model(tmp_path, {"x": [1, 1, 1, width]}, ["y"], [op(kind, {"X": "x"}, "y", **window, **attributes)])
    close(rf.Executor().run(rf.load_paddle(tmp_path, rf.Scope()), {"x": [[[[1, 2, 3]]]]}, "y"), [[[expected]]])


def test_a_transposed_convolution_takes_same_padding_from_its_input(tmp_path):
    node = op(
        "conv2d_transpose", {"Input": "x", "Filter": "w"}, {"Output": "y"}, strides=[1, 2], padding_algorithm="SAME"
    )
    write_model(tmp_path, {"x": [1, 1, 1, -1]}, ["y"], [node], weights={"w": np.float32([[[[1, 10, 100]]]])})
    close(run(tmp_path, x=np.float32([[[[1, 2, 3]]]]))[0], [[[[10, 102, 20, 203, 30]]]])
    close(run(tmp_path, x=np.float32([[[[1, 2]]]]))[0], [[[[1, 10, 102, 20]]]])


def test_adaptive_pooling_in_three_axes_of_a_shape_given_at_import(tmp_path):
    node = op("pool3d", {"X": "x"}, "y", pooling_type="avg", adaptive=True, ksize=[2, 1, 2])
    write_model(tmp_path, {"x": [1, 1, 1, 1, 1]}, ["y"], [node])
    x, program = normal(2, 3, 4, 5, 6), rf.load_paddle(tmp_path, rf.Scope(), shapes={"x": [None, 3, 4, 5, 6]})
    close(rf.Executor().run(program, {"x": x}, "y"), x.reshape(2, 3, 2, 2, 1, 5, 2, 3).mean(axis=(3, 5, 7)))


def test_an_optimizer_joins_a_model_whose_weights_are_still_never_made_up(tmp_path):
    scope, feed = rf.Scope(), {"x": np.ones((1, 3))}
    with rf.load_paddle(dense(tmp_path), scope) as program:
        rf.optim.Adam(lr=0.5).minimize(rf.sum(program.outputs[0]))
    close(rf.Executor().run(program, feed, "w", scope), WEIGHTS["w"] - 0.5)
    with pytest.raises(rf.Error, match="never makes one up"):
        rf.Executor().run(program, feed, "w", rf.Scope())


def test_a_loop_reads_back_the_latest_item_of_an_array(tmp_path):
    test = op("less_than", {"X": "i", "Y": "n"}, "go")
    write = op("write_to_array", {"X": "x", "I": "i"}, "states")
    root = [
        variable("states"),
        op("fill_constant", {}, "i", shape=[1], dtype=3, value=0.0),
        op("fill_constant", {}, "n", shape=[1], dtype=3, value=2.0),
        op("fill_constant", {}, "undefined_var_0", shape=[1], dtype=3, value=0.0),
        write,
        test,
        op("while", {"Condition": "go", "X": "states"}, "states", sub_block=1),
        op("tensor_array_to_tensor", {"X": "states"}, "all", axis=0),
    ]
    body = [
        op("read_from_array", {"X": "states", "I": "i"}, "undefined_var_0"),
        op("exp", {"X": "undefined_var_0"}, "x"),
        op("increment", {"X": "i"}, "i"),
        write,
        test,
    ]
    x = normal(2)
    got = run(write_model(tmp_path, {"x": [2]}, ["all", "undefined_var_0"], root, body), x=x)
    close(got[0], np.concatenate([x, np.exp(x), np.exp(np.exp(x))]))
    close(got[1], np.exp(x))


def with_row(x, row):
    return np.concatenate([x[:, :1], np.broadcast_to(row, x[:, :1].shape), x[:, 2:]], 1)


SLICE = {"axes": [1], "starts": [1], "ends": [2]}
NEAREST = {"scale": [2.0, 1.5], "align_corners": False}


@pytest.mark.parametrize(
    ("kind", "attributes", "expected"),
    [
        ("scale", {"scale": 2.0, "bias": 1.0, "bias_after_scale": False}, lambda x: 2 * (x + 1)),
        ("dropout", {"dropout_prob": 0.25}, lambda x: 0.75 * x),
        ("dropout", {"dropout_prob": 0.25, "dropout_implementation": "upscale_in_train"}, lambda x: x),
        ("reshape2", {"shape": [0, -1, 0]}, lambda x: x.reshape(2, -1, 4)),
        ("squeeze2", {"axes": [1]}, lambda x: x),
        ("unsqueeze2", {"axes": [0, 2]}, lambda x: x[None, :, None]),
        ("expand_v2", {"shape": [2, -1, -1, -1, -1]}, lambda x: np.stack([x, x])),
        ("slice", {"axes": [1], "starts": [-1], "ends": [0], "decrease_axis": [1]}, lambda x: x[:, -1]),
        ("strided_slice", {"axes": [3], "starts": [99], "ends": [-1], "strides": [-1]}, lambda x: x[..., ::-1]),
        ("set_value", SLICE | {"decrease_axes": [1], "shape": [1], "fp32_values": [7.0]}, lambda x: with_row(x, 7)),
        ("reduce_mean", {"dim": [1], "reduce_all": True}, np.mean),
        ("nearest_interp_v2", NEAREST, lambda x: x.repeat(2, 2)[..., [0, 0, 1, 2, 2, 3]]),
        (
            "pad2d",
            {"paddings": [1, 0, 0, 2], "mode": "edge"},
            lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], "edge"),
        ),
        (
            "pool2d",
            {"pooling_type": "max", "global_pooling": True, "data_format": "NHWC"},
            lambda x: x.max((1, 2), keepdims=True),
        ),
    ],
)
def test_ops(tmp_path, kind, attributes, expected):
    x, slot = normal(2, 3, 4, 4), "Input" if kind in ("slice", "strided_slice", "set_value") else "X"
    close(
        run(write_model(tmp_path, {"x": [-1, 3, 4, -1]}, ["y"], [op(kind, {slot: "x"}, "y", **attributes)]), x=x)[0],
        expected(x),
    )


@pytest.mark.skipif(not SLANET.exists(), reason="REFLUENT_MODELS names no folder")
def test_gradient_through_the_decoder_of_slanet():
    scope, rng = rf.Scope(), np.random.default_rng(0)
    program = rf.load_paddle(SLANET, scope)
    for p in program.parameters:
        if len(p.shape) == 1:  # A batch norm's w_0 is its scale, and its w_2 its variance.
            value = rng.normal(p.name.endswith(("w_0", "w_2")), 0.1, p.shape)
        else:
            value = rng.normal(0, 1.5 / np.sqrt(np.prod(p.shape[1:]) if len(p.shape) == 4 else p.shape[0]), p.shape)
        scope[p] = value.astype("float32")
    # Any narrower, and the decoder would have a single place to attend to.
    feed, (x,) = {"x": normal(1, 3, 32, 64)}, program.inputs
    with program:
        target = sum(rf.sum(y * normal(*y.shape[1:])) for y in program.outputs)
    inputs = [x, program.var("linear_0.w_0"), program.var("gru_cell_0.w_1")]
    slopes = rf.Executor().run(program, feed, rf.gradients(target, inputs), scope)
    assert all(np.abs(slope).max() > 1e-3 for slope in slopes)
    rf.check_gradients(program, target, inputs, feed, order=1, scope=scope)


def command(*arguments):
    return subprocess.run(["refluent", *map(str, arguments)], capture_output=True, text=True)


def test_commands_take_a_model_and_convert_it(tmp_path):
    model, program, state = dense(tmp_path), tmp_path / "p.pb", tmp_path / "s.safetensors"
    assert "matmul" in command("show", model).stdout
    assert command("profile", model, "--feed", "x=[[1,2,3]]").returncode == 0
    assert command("explain", model, "--of", "y", "--feed", "x=[[1,2,3]]").returncode == 0
    assert command("convert", model, "--out", program, "--save-state", state).returncode == 0
    for source in [[model], [model / "model.pdmodel"], [program, "--state", state]]:
        done = command("run", *source, "--feed", "x=[[1,2,3]]", "--out", tmp_path / "y.npy")
        assert done.returncode == 0, done.stderr
        close(np.load(tmp_path / "y.npy"), [[1, 2, 3]] @ WEIGHTS["w"] + WEIGHTS["b"])


def test_convert_loses_nothing(tmp_path):
    model, out = dense(tmp_path), tmp_path / "p.pb"
    before = {file: file.read_bytes() for file in model.iterdir()}
    for options in [
        ["--out", out],
        ["--out", out, "--save-state", out],
        ["--out", out, "--save-state", tmp_path / "missing/s.safetensors"],
        ["--out", out, "--save-state", model / "model.pdiparams"],
        ["--out", model / "model.pdmodel", "--save-state", tmp_path / "s.safetensors"],
    ]:
        assert command("convert", model, *options).returncode == 1
        assert {file: file.read_bytes() for file in model.iterdir()} == before


@pytest.mark.parametrize(("format", "heading"), [("onnx", "ONNX ops"), ("paddle", "Paddle ops")])
def test_the_manual_lists_the_supported_ops(format, heading):
    section = (ROOT / "docs/import.md").read_text("utf-8").split(f"## {heading}\n")[1]
    assert re.search(r"```text\n(.*?)```", section, re.DOTALL)[1].split() == list(rf.supported_ops(format))


@pytest.mark.parametrize(
    ("kind", "attributes", "layer"),
    [
        ("layer_norm", {"begin_norm_axis": 3}, lambda x, w: rf.nn.layer_norm(x, (4,), w)),
        ("group_norm", {"groups": 2}, lambda x, w: rf.nn.group_norm(x, 2, w)),
        ("instance_norm", {}, lambda x, w: rf.nn.instance_norm(x, weight=w)),
        ("batch_norm", {}, lambda x, w: rf.nn.batch_norm(x, w, w, w)),
    ],
)
def test_a_norm_becomes_the_call_of_nn(tmp_path, kind, attributes, layer):
    x, w, scope = normal(2, 4, 3, 4), np.abs(normal(4)), rf.Scope()
    inputs = {"X": "x", "Scale": "w"} | ({"Mean": "w", "Variance": "w"} if kind == "batch_norm" else {})
    norm = op(kind, inputs, {"Y": "y"}, **attributes)
    program = rf.load_paddle(write_model(tmp_path, {"x": [-1, 4, 3, 4]}, ["y"], [norm], weights={"w": w}), scope)
    assert f'"{kind}"' in str(program)
    close(rf.Executor().run(program, {"x": x}, program.outputs, scope)[0], evaluate(layer, x, w))
