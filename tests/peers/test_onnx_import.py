"""What ONNX's node tests leave out: weights, control flow, functions, files and refusals, against ONNX Runtime."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import refluent as rf
import torch
from manual import ROOT, blocks, run_python_samples
from onnx import numpy_helper
from onnx_cases import inputs_of, node_cases

MODELS = Path(os.environ.get("REFLUENT_MODELS", "models"))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


@pytest.fixture
def save(tmp_path):
    def write(text, opset=18, **initializers):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
        model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in initializers.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


def agrees(path, **feed):
    scope = rf.Scope()
    program = rf.load_onnx(path, scope)
    feed = {name: np.asarray(value) for name, value in feed.items()}
    expected = onnxruntime.InferenceSession(path).run(None, feed)
    for got, want in zip(rf.Executor().run(program, feed, program.outputs, scope), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
    return program, scope


def test_weights_are_told_from_constants(save):
    path = save(
        """g (float[N,2,3,3] x) => (float[N,2,6,6] y) {
            slope = Constant<value = float[1] {0.25}>()
            shift = Constant<value = float[2,1,1] {0.5, -1.5}>()
            mask = Constant<value = float[3] {0, 1, 1}>()
            a = BatchNormalization(x, gain, offset, mean, variance)
            b = PRelu(a, slope)
            c = Add(b, shift)
            d = Mul(c, mask)
            e = Mul(d, half)
            y = Resize(e, , scales)
        }""",
        **dict.fromkeys(["gain", "offset", "mean", "variance"], np.float32([1, 2])),
        half=np.float32(0.5),
        scales=np.float32([1, 1, 2, 2]),
    )
    program, scope = agrees(path, x=normal(4, 2, 3, 3))
    trainable = {"gain": True, "offset": True, "mean": False, "variance": False, "slope": True, "shift": True}
    trainable["half"] = False
    assert {p.name: p.trainable for p in program.parameters} == trainable
    assert set(scope) == set(trainable)
    assert program.outputs[0].shape == (None, 2, 6, 6)
    rf.load_onnx(path, scope, prefix="copy.")
    assert "copy.gain" in scope


def test_half_precision_weights_are_widened_unless_they_are_to_be_kept(save):
    weight = normal(3, 2).astype("float16")
    path = save("g (float[N,3] x) => (float[N,2] y) { v = Cast<to = 1>(w)\n y = MatMul(x, v) }", w=weight)
    _, scope = agrees(path, x=normal(2, 3))
    np.testing.assert_array_equal(scope["w"], weight.astype("float32"), strict=True)
    program, x = rf.load_onnx(path, scope, keep_narrow=True), normal(2, 3)
    [got] = rf.Executor().run(program, {"x": x}, program.outputs, scope)
    np.testing.assert_allclose(got, x @ weight.astype("float32"), rtol=1e-5, strict=True)
    np.testing.assert_array_equal(scope["w"], weight, strict=True)


def test_one_error_lists_everything_unsupported(save):
    path = save(
        """g (float[4] x, uint8[4] bytes) => (float[4] y, string[4] d, uint8[4] e) {
            e = Add(bytes, bytes)
            a = local.Mystery(x)
            b = local.Mystery(a)
            c = Pad<mode = "diagonal">(b, pads)
            d = Cast<to = 8>(c)
            y = Relu<slope = 2>(c)
        }""",
        w=normal(4),
    )
    scope = rf.Scope()
    with pytest.raises(rf.Error) as refusal:
        rf.load_onnx(path, scope)
    assert [line.strip() for line in str(refusal.value).splitlines()[1:]] == [
        "Add of uint8 (1 time)",
        "Pad with mode=diagonal (1 time)",
        "Relu with the attribute slope (1 time)",
        "the op local.Mystery (2 times)",
        "the type string (2 times)",
    ]
    assert not list(scope)


def test_an_error_names_the_node_and_leaves_the_scope_alone(save):
    scope = rf.Scope()
    with pytest.raises(rf.Error, match=r"MatMul at model\.onnx:2"):
        rf.load_onnx(
            save("g (float[2,3] x) => (float[2,2] y) { a = Relu(x)\n y = MatMul(a, w) }", w=normal(4, 2)), scope
        )
    assert not list(scope)


@pytest.mark.parametrize("opset", [6, 29])
def test_other_opsets_are_refused(save, opset):
    with pytest.raises(rf.Error, match=f"opset {opset}"):
        rf.load_onnx(save("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset), rf.Scope())


def test_functions_take_attributes_and_call_each_other(save):
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    path = save(f"""g (float[N] x) => (float[N] y) {{ a = local.Twice<k = 0.5>(x)\n y = local.Leak(a) }}
        {header} Leak <slope: float = 0.1> (x) => (y) {{ y = LeakyRelu<alpha: float = @slope>(x) }}
        {header} Twice <k> (x) => (y) {{ a = local.Leak<slope: float = @k>(x)
            y = local.Leak<slope: float = @k>(a) }}""")
    program = rf.load_onnx(path, rf.Scope())
    np.testing.assert_allclose(rf.Executor().run(program, {"x": [-4, 2]}, "y"), [-0.1, 2], rtol=1e-6)
    with pytest.raises(rf.Error, match="calls itself"):
        rf.load_onnx(
            save(f"g (float x) => (float y) {{ y = local.F(x) }} {header} F (x) => (y) {{ y = local.F(x) }}"),
            rf.Scope(),
        )


@pytest.mark.parametrize("x", [[0.3, 0.2], [-0.5, 0.1]])
def test_a_branch_in_a_loop_has_gradients(save, x):
    path = save(
        """g (float[2] x, int64 most) => (float[2] y, float[T,2] ys) {
            go = Constant<value = bool {1}>()
            y, ys = Loop(most, go, x) <body = b (int64 i, bool c, float[2] h) => (bool more, float[2] n, float[2] o) {
                zero = Constant<value = float {0}>()
                limit = Constant<value = float {9}>()
                total = ReduceSum<keepdims = 0>(h)
                positive = Greater(total, zero)
                n = If(positive) <then_branch = t () => (float[2] r) { r = Mul(h, w) },
                                  else_branch = e () => (float[2] r) { r = Cos(h) }>
                more = Less(total, limit)
                o = Sin(n)
            }>
        }""",
        w=np.float32([1.7, 2.1]),
    )
    feed = {"x": np.float32(x), "most": np.int64(20)}
    program, scope = agrees(path, **feed)
    rf.check_gradients(program, "ys", ["x", "w"], feed, order=2, scope=scope)


def test_scan_with_axes_and_directions(save):
    path = save("""g (float[2] s, float[2,T] x) => (float[2] y, float[2,T] ys) {
        y, ys = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
            scan_input_directions = [1], scan_output_directions = [1],
            body = b (float[2] h, float[2] v) => (float[2] n, float[2] o) { n = Sub(v, h)\n o = Tanh(n) }>
    }""")
    agrees(path, s=normal(2), x=normal(2, 5))


def test_of_branches_that_differ_in_rank_the_one_that_fits_is_kept(save):
    path = save("""g (float[N,M] x) => (float[M,N] y) {
        one = Constant<value = int64[1] {1}>()
        width = Shape<start = 1>(x)
        narrow = Equal(width, one)
        a = If(narrow) <then_branch = t () => (r) { r = Squeeze(x, one) }, else_branch = e () => (r) { r = Neg(x) }>
        y = Transpose<perm = [1, 0]>(a)
    }""")
    program = rf.load_onnx(path, rf.Scope())
    np.testing.assert_array_equal(rf.Executor().run(program, {"x": normal(2, 3)}, "y"), -normal(2, 3).T)
    with pytest.raises(rf.Error, match="only its else branch was imported"):
        rf.Executor().run(program, {"x": normal(2, 1)}, "y")


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("LSTM", 4, "clip = 0.7"),
        ("LSTM", 4, "input_forget = 1"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("GRU", 3, "clip = 0.9"),
        ("RNN", 1, 'activations = ["Relu", "Sigmoid"]'),
    ],
)
def test_recurrent_layers_in_both_directions_with_lengths(save, op, gates, attributes):
    path = save(
        f"""g (float[T,N,3] x, int32[N] lengths, float[2,N,4] h) => (float[T,2,N,4] y, float[2,N,4] last) {{
            y, last = {op}<hidden_size = 4, direction = "bidirectional", {attributes}>(x, w, r, b, lengths, h) }}""",
        w=normal(2, 4 * gates, 3),
        r=normal(2, 4 * gates, 4),
        b=normal(2, 8 * gates),
    )
    agrees(path, x=normal(5, 3, 3), lengths=np.int32([5, 1, 3]), h=normal(2, 3, 4))


@pytest.mark.parametrize("size", [(7, 8), (6, 5)])
@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)',
        'Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(x, w)',
        'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)',
        "ConvTranspose<pads = [1, 0, 0, 2], strides = [2, 3], output_padding = [1, 1]>(x, w)",
        'MaxPool<auto_pad = "SAME_LOWER", kernel_shape = [3, 2], strides = [2, 2]>(x)',
        'AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]>(x)',
        "AveragePool<ceil_mode = 1, kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)",
        'Resize<mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel">(x, , scales)',
        'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)',
        "Resize(x, , scales)",
        'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scales)',
        "Pad(x, pads)",
    ],
)
def test_images_of_unknown_size(save, node, size):
    constants = {
        "w": normal(2, 2, 3, 3),
        "scales": np.float32([1, 1, 2, 1.5]),
        "pads": np.int64([0, 0, -1, 2, 0, 0, 1, -2]),
    }
    agrees(save(f"g (float[N,C,H,W] x) => (float[A,B,D,E] y) {{ y = {node} }}", **constants), x=normal(2, 2, *size))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("scale", [0.5, 1.5])
def test_an_exported_module_keeps_its_values_and_its_parameters(tmp_path, scale):
    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.temperature = torch.nn.GroupNorm(2, 4, affine=False), torch.nn.Parameter(torch.tensor(1.3))

        def forward(self, x):
            x = self.norm(x) / self.temperature
            return torch.nn.functional.interpolate(x, scale_factor=scale, mode="bilinear", align_corners=True)

    torch.onnx.export(Module(), torch.zeros(1, 4, 9, 11), tmp_path / "model.onnx", input_names=["x"], dynamo=False)
    program, _ = agrees(tmp_path / "model.onnx", x=normal(1, 4, 9, 11))
    assert {p.name: p.trainable for p in program.parameters} == {"temperature": False}


def test_a_state_that_names_none_of_the_parameters_is_refused(save, tmp_path):
    path = save("g (float[2] x) => (float[2] y) { y = Mul(x, w) }", w=np.float32([1, 2]))

    def run_with(name):
        scope = rf.Scope()
        scope[name] = np.float32([70, 80])
        scope.save(tmp_path / "state")
        command = ["refluent", "run", path, "--feed", "x=[1,1]", "--state", tmp_path / "state"]
        return subprocess.run(command, capture_output=True, text=True)

    assert "80" in run_with("w").stdout
    assert "none of the model's parameters, such as 'w'. It has 'trunk.w'" in run_with("trunk.w").stderr


def test_the_samples_of_the_manual_run(save, tmp_path, monkeypatch):
    save(
        """g (float[N,3,224,224] x) => (float[N,5] y) {
            colours = ReduceMean<keepdims = 0>(x, axes)
            pooled = MatMul(colours, w)
            y = MatMul(pooled, head)
        }""",
        axes=np.array([2, 3]),
        w=normal(3, 512),
        head=normal(512, 5),
    )
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", normal(1, 3, 224, 224))
    run_python_samples("docs/import.md", names := {"rf": rf, "image": np.load("x.npy")})
    assert [parameter.name for parameter in names["program"].parameters] == ["trunk.w", "head"]
    subprocess.run(["bash", "-e", "-c", blocks("docs/import.md", "sh")[0]], check=True)
    assert rf.Program.load("model.pb").inputs[0].name == "x"


def test_external_data_stays_in_the_folder(save, tmp_path):
    model = onnx.load(save("g (float[N,3] x) => (float[N,2] y) { y = MatMul(x, w) }", w=normal(3, 2)))
    folder = tmp_path / "inner"
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    agrees(folder / "m.onnx", x=normal(1, 3))

    (tmp_path / "w.bin").write_bytes((folder / "w.bin").read_bytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "short.bin").write_bytes(b"123")
    reasons = {"../w.bin": "outside", str(tmp_path / "w.bin"): "outside", "link.bin": "outside"}
    for location, reason in (reasons | {"short.bin": "cut off", "none.bin": "missing"}).items():
        model.graph.initializer[0].external_data[0].value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(rf.Error, match=reason):
            rf.load_onnx(folder / "m.onnx", rf.Scope())


def test_damaged_files_are_refused_or_imported(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "damaged.onnx", 0
    for case in node_cases():
        data = bytearray(case.model.SerializeToString())
        data[rng.integers(len(data))] = rng.integers(8)
        path.write_bytes(data)
        try:
            rf.load_onnx(path, rf.Scope())
        except rf.Error:
            refused += 1
    assert refused > 500


class Encoder(torch.nn.Module):
    """A small text encoder, with the names that BERT gives its inputs and its embeddings."""

    def __init__(self):
        super().__init__()
        self.embeddings = Embeddings()
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, ids, mask, types):
        return self.layer(self.embeddings(ids, types), src_key_padding_mask=mask == 0)


class Embeddings(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.word_embeddings = torch.nn.Embedding(8, 8)

    def forward(self, ids, types):
        return self.word_embeddings(ids) + types[..., None]


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.filterwarnings("ignore")
def test_the_saliency_example_agrees_with_pytorch(tmp_path):
    torch.manual_seed(0)
    encoder, ids = Encoder().eval(), torch.tensor([[0, 3, 4, 2, 1]])
    inputs, names = (
        (ids, torch.ones_like(ids), torch.zeros_like(ids)),
        ["input_ids", "attention_mask", "token_type_ids"],
    )
    (tmp_path / "onnx").mkdir()
    torch.onnx.export(encoder, inputs, tmp_path / "onnx/model.onnx", input_names=names, dynamo=False)
    (tmp_path / "vocab.txt").write_text("[CLS]\n[SEP]\n[UNK]\ncat\n##s\ndog\n")
    lines = output_of(
        sys.executable, ROOT / "examples/token_saliency.py", tmp_path, "Cats!", "dog dog cat"
    ).splitlines()

    def meaning(ids):
        return torch.nn.functional.normalize(encoder(ids, *inputs[1:]).mean(1))

    (meaning(ids) * meaning(torch.tensor([[0, 5, 5, 3, 1]])).detach()).sum().backward()
    expected = encoder.embeddings.word_embeddings.weight.grad[ids[0]].norm(dim=-1)
    assert [line.split()[0] for line in lines[1:]] == ["[CLS]", "cat", "##s", "[UNK]", "[SEP]"]
    np.testing.assert_allclose([float(line.split()[1]) for line in lines[1:]], expected, atol=6e-4)


@pytest.mark.skipif(not MODELS.exists(), reason="REFLUENT_MODELS names no folder")
def test_the_fine_tuning_example_moves_only_the_head():
    lines = output_of(sys.executable, ROOT / "examples/fine_tune.py", MODELS / "onnx/mnist8/mnist.onnx").splitlines()
    assert float(lines[0].split()[-1]) > 0.9
    assert lines[1] == "frozen weights that moved: 0 of 6"


@pytest.mark.parametrize(
    ("node", "call"),
    [
        ("Softmax(x)", "softmax"),
        ("LogSoftmax<axis = 1>(x)", "log_softmax"),
        ("LayerNormalization(x, w, b)", "layer_norm"),
        ("LayerNormalization<axis = 1>(x, w, b)", "layer_norm"),
        ("RMSNormalization(x, w)", "rms_norm"),
        ("BatchNormalization(x, w, b, b, w)", "batch_norm"),
        ("InstanceNormalization(x, w, b)", "instance_norm"),
        ("GroupNormalization<num_groups = 2>(x, w, b)", "group_norm"),
    ],
)
def test_a_norm_becomes_the_call_of_nn(save, node, call):
    path = save(f"g (float[N,4,4] x) => (float[N,4,4] y) {{ y = {node} }}", 23, w=np.abs(normal(4)), b=normal(4))
    program, _ = agrees(path, x=normal(3, 4, 4))
    assert f'"{call}"' in str(program)


def test_an_instance_norm_may_have_planes_of_one_pixel(save):
    path = save("g (float[1,4,L] x) => (float[1,4,L] y) { y = InstanceNormalization(x, w, w) }", w=normal(4))
    agrees(path, x=normal(1, 4, 1))


@pytest.mark.parametrize("order", [0, 1])
def test_pooling_with_padding_that_only_a_run_decides(save, order):
    window = 'auto_pad = "SAME_LOWER", kernel_shape = [3, 2], strides = [2, 2]'
    path = save(
        f"""g (float[2,3,H,W] x) => (float[2,3,A,B] y, int64[2,3,A,B] places, float[2,3,A,B] z) {{
            y, places = MaxPool<{window}, storage_order = {order}>(x)
            z = AveragePool<{window}>(x)
        }}"""
    )
    agrees(path, x=normal(2, 3, 6, 5))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizing_spreads_no_nan_by_a_weight_of_zero(save, mode):
    resize = f'Resize<mode = "{mode}", coordinate_transformation_mode = "align_corners">(x, , , sizes)'
    program = rf.load_onnx(save(f"g (float[3] x) => (float[5] y) {{ y = {resize} }}", sizes=np.array([5])), rf.Scope())
    (y,) = rf.Executor().run(program, {"x": np.float32([1, np.nan, 2])}, program.outputs)
    np.testing.assert_array_equal(y, [1, np.nan, np.nan, np.nan, 2])


@pytest.mark.parametrize("node", ["LpPool<kernel_shape = [2]>(x)", "GlobalLpPool(x)", "ReduceL2(x)"])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_sum_of_powers_stays_in_range(save, node, size):
    program = rf.load_onnx(save(f"g (float[1,1,2] x) => (float[1,1,1] y) {{ y = {node} }}"), rf.Scope())
    (y,) = rf.Executor().run(program, {"x": np.float32([[[3 * size, -4 * size]]])}, program.outputs)
    np.testing.assert_allclose(y, 5 * size, rtol=1e-6)


def test_what_converters_leave_behind_is_tidied(save):
    path = save(
        """g (float[2] x, bool flag, string[1] note) => (float[2] y) {
            y = If(flag) <
                then_branch = t () => (float[2] u) { u = Neg(v)  v = Add(a, a) },
                else_branch = e () => (float[2] w) { w = Identity(x) }>
            unused = local.Mystery(x, complex)
            a = Relu(x)
        }""",
        complex=np.complex64([1j]),
    )
    program = rf.load_onnx(path, rf.Scope())
    assert rf.Executor().run(program, {"x": [-1, 2], "flag": True}, "y").tolist() == [0, -4]


def test_narrow_integers_are_moved_and_cast_as_they_would_be(save):
    path = save(
        """g (uint8[2,2] x, int32[3] n) => (float[2,2] y, int32[3] z) {
            t = Transpose(x)
            c = Gather(table, zero)
            m = Max(t, c)
            y = Cast<to = 1>(m)
            b = Cast<to = 3>(n)
            z = Cast<to = 6>(b)
        }""",
        table=np.uint8([130, 7]),
        zero=np.array(0),
    )
    agrees(path, x=np.uint8([[0, 255], [200, 3]]), n=np.int32([127, 128, -300]))


def test_an_inputs_sizes_can_be_freed_and_fixed(save, tmp_path):
    path = save("g (float[1,N] x) => (float[1,N] y) { y = Relu(x) }")
    assert rf.load_onnx(path, rf.Scope(), shapes={"x": [None, 3]}).outputs[0].shape == (None, 3)
    for shapes, complaint in [({"z": [1]}, "Did you mean 'x'"), ({"x": [1]}, "cannot be")]:
        with pytest.raises(rf.Error, match=complaint):
            rf.load_onnx(path, rf.Scope(), shapes=shapes)
    command = ["refluent", "run", path, "--shape", "x=-1,1", "--feed", "x=[[1],[-2]]", "--out", tmp_path / "y.npy"]
    subprocess.run(command, check=True)
    assert np.load(tmp_path / "y.npy").tolist() == [[1], [0]]


def test_a_backward_slice_starts_no_earlier_than_the_first_element(save):
    path = save(
        "g (float[N] x, int64[1] s) => (float[M] y) { y = Slice(x, s, e, a, t) }",
        e=np.array([-200]),
        a=np.array([0]),
        t=np.array([-1]),
    )
    for start in [-100, -3, -2, 100]:
        agrees(path, x=normal(3), s=[start])


def test_recurrent_activations_take_their_parameters_in_order(save):
    names = '"HardSigmoid", "LeakyRelu", "tanh", "sigmoid", "ScaledTanh", "Elu"'
    attributes = f"activations = [{names}], activation_alpha = [0.3, 0.1, 1.5, 0.7], activation_beta = [0.4, 0.6]"
    node = f'y = LSTM<hidden_size = 2, direction = "bidirectional", {attributes}>(x, w, r)'
    path = save(f"g (float[3,1,2] x) => (float[3,2,1,2] y) {{ {node} }}", w=normal(2, 8, 2), r=normal(2, 8, 2) / 2)
    agrees(path, x=normal(3, 1, 2))


class Restless(torch.nn.Module):
    """It has a batch norm, and constants of every kind."""

    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)

    def forward(self, x):
        return self.norm(self.linear(x @ torch.eye(3).mul(0.7))) * torch.tensor([0.1, 0.2])


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("inlined", [False, True])
def test_an_exported_module_trains_as_it_does_in_pytorch(tmp_path, caplog, opset, inlined):
    torch.manual_seed(0)
    module, x, path, scope = Restless(), torch.randn(5, 3), tmp_path / "model.onnx", rf.Scope()
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "opset_version": opset}
    torch.onnx.export(module, (x,), path, input_names=["x"], dynamo=False, **options)
    with caplog.at_level("INFO", "refluent"):
        program = rf.load_onnx(path, scope)
    assert "trainable: 4, with 12 numbers" in caplog.text
    module.load_state_dict(
        {name: torch.from_numpy(scope[name]) for name in scope if name in module.state_dict()}, False
    )
    if inlined:
        model = program
        with rf.Program() as program:
            program.outputs = rf.inline(model, rf.data("x", [5, 3]))
    with program:
        rf.optim.SGD(lr=0.5, momentum=0.9).minimize(rf.sum((program.outputs[0] - x[:, :2].numpy()) ** 2))
    optimizer = torch.optim.SGD(module.parameters(), lr=0.5, momentum=0.9)
    for _ in range(3):
        rf.Executor().run(program, {"x": x.numpy()}, scope=scope)
        optimizer.zero_grad()
        ((module(x) - x[:, :2]) ** 2).sum().backward()
        optimizer.step()
    got = rf.Executor().run(program.clone(for_test=True), {"x": x.numpy()}, program.outputs[0], scope)
    np.testing.assert_allclose(got, module.eval()(x).detach(), rtol=1e-4, atol=1e-5)


def test_dropout_is_off_in_a_test_clone(save):
    path = save(
        "g (float[N] x) => (float[N] y, bool[N] m) { y, m = Dropout<seed = 1>(x, p, on) }",
        p=np.float32(0.5),
        on=np.array(True),
    )
    program, feed = rf.load_onnx(path, rf.Scope()), {"x": np.ones(100)}
    y, mask = rf.Executor().run(program, feed, program.outputs)
    assert y.tolist() == (2 * mask).tolist() and 20 < mask.sum() < 80
    y, mask = rf.Executor().run(program.clone(for_test=True), feed, program.outputs)
    assert (y == 1).all() and mask.all()


def test_a_state_that_covers_part_of_a_model_is_named(save, tmp_path):
    path = save("g (float[2] x) => (float[2] y) { a = Mul(x, w)  y = Add(a, b) }", w=normal(2), b=normal(2))
    np.savez(tmp_path / "state.npz", **{"model.w": [1, 1], "b": [0, 0]})
    command = ["refluent", "run", path, "--feed", "x=[1,1]", "--state", tmp_path / "state.npz"]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "lacks 'w', which will keep the model's own" in errors and "holds 'model.w'" in errors


def test_attention_agrees_with_the_node_tests(tmp_path):
    cases = [case for case in node_cases() if "attention" in case.name and "expanded" not in case.name]
    cases = [case for case in cases if case.data_sets[0][1][0].dtype == np.float32]
    assert len(cases) > 80
    for case in cases:
        onnx.save(case.model, tmp_path / "model.onnx")
        if case.model.graph.node[0].domain:
            continue
        program = rf.load_onnx(tmp_path / "model.onnx", rf.Scope())
        for got, want in zip(rf.Executor().run(program, inputs_of(case), program.outputs), case.data_sets[0][1]):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5, err_msg=case.name)


def test_the_types_of_ml_dtypes_can_be_fed():
    with rf.Program() as program:
        fetch = [rf.data("x", [2]), rf.data("n", [2], "int32")]
    feed = {"x": np.array([1.5, -2], ml_dtypes.bfloat16), "n": np.array([7, -8], ml_dtypes.int4)}
    assert [array.tolist() for array in rf.Executor().run(program, feed, fetch)] == [[1.5, -2], [7, -8]]


def test_what_pytorch_computed_or_uses_as_a_mask_is_not_trained(save):
    tensors = {"val_12": normal(2), "val_scale": normal(2), "mask": np.float32([0, -np.inf])}
    path = save("g (float[2] x) => (float[2] y) { y = Sum(x, val_12, val_scale, mask) }", **tensors)
    model = onnx.load(path)
    model.producer_name = "pytorch"
    onnx.save(model, path)
    assert [p.name for p in rf.load_onnx(path, rf.Scope()).parameters if p.trainable] == ["val_scale"]
