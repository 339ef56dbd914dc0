"""bfloat16 and float16 from PyTorch and JAX, and to ONNX."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
import refluent as rf
import torch
from torch import nn

TYPES = [torch.bfloat16, torch.float16]


def assert_near(got, want, dtype, places=4):
    """Within so many last places, in norm."""
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        ours = ours.detach().double().numpy() if torch.is_tensor(ours) else ours.astype("float64")
        theirs = theirs.detach().double().numpy()
        assert np.linalg.norm(ours - theirs) <= places * torch.finfo(dtype).eps * np.linalg.norm(theirs), place


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


class Network(nn.Module):
    def __init__(self, autocast=None):
        super().__init__()
        torch.manual_seed(0)
        self.autocast = autocast
        self.images = nn.Sequential(nn.Conv1d(3, 8, 3, bias=False), nn.BatchNorm1d(8), nn.GELU())
        self.table = nn.Embedding(6, 8)
        self.norm, self.mixing, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 5)

    def forward(self, x):
        with torch.autocast("cpu", self.autocast, enabled=self.autocast is not None):
            h = self.norm(self.images(x).mT + self.table(torch.arange(6)) * 0.1)
            return self.head(nn.functional.scaled_dot_product_attention(*self.mixing(h).chunk(3, -1)) + h)


def eager(module, x):
    y = module(x)
    return [y, *torch.autograd.grad(y.float().sin().sum(), list(module.parameters()))]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("by_autocast", [False, True])
def test_a_module_keeps_its_types(dtype, by_autocast):
    module = Network(dtype) if by_autocast else Network().to(dtype)
    x, scope = torch.randn(4, 3, 8).to(module.head.weight.dtype), rf.Scope()
    model = rf.from_torch(module, scope)
    assert scope["head.weight"].dtype.name == name_of(x.dtype)
    with rf.Program() as program:
        y = model(rf.data("x", [None, 3, 8], name_of(x.dtype)))
        weights = [program.var(name) for name, _ in module.named_parameters()]
        fetch = [y, *rf.gradients(rf.sum(rf.sin(rf.astype(y, "float32"))), weights)]
    got, want = rf.Executor().run(program, {"x": x.float().numpy()}, fetch, scope), eager(module, x)
    assert [each.dtype.name for each in got] == [name_of(each.dtype) for each in want]
    assert_near(got, want, dtype)
    state = model.state_dict()
    assert state["head.weight"].dtype == x.dtype
    assert_near([state["images.1.running_var"]], [module.images[1].running_var], dtype)


@pytest.mark.parametrize("how", ["weights", "inside", "around"])
def test_the_back_end_takes_narrow_modules_and_autocast(how):
    torch.compiler.reset()
    dtype = torch.bfloat16
    module = Network().to(dtype) if how == "weights" else Network(dtype) if how == "inside" else Network().images
    x = torch.randn(4, 3, 8).to(dtype if how == "weights" else torch.float32)
    compiled = torch.compile(copy.deepcopy(module), backend="refluent", fullgraph=True)
    for is_cast in [how == "around", False]:
        with torch.autocast("cpu", enabled=is_cast):
            got, want = eager(compiled, x), eager(module, x)
        assert [each.dtype for each in got] == [each.dtype for each in want]
        assert_near(got, want, dtype)


@pytest.mark.parametrize("dtype", TYPES)
def test_an_operator_rounds_once_as_pytorchs_does(dtype):
    def function(x):
        return [
            x * 0.1,
            torch.addcmul(x, x, x, value=0.3),
            x.lerp(x * x, 0.7),
            (x / 0).nan_to_num(),
            x + torch.ones(9).to(dtype),
        ]

    x = torch.randn(9, generator=torch.Generator().manual_seed(0)).to(dtype)
    for got, want in zip(torch.compile(function, backend="refluent")(x), function(x), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", TYPES)
def test_to_torch_takes_narrow_tensors(dtype):
    x = torch.randn(5, 5).to(dtype).requires_grad_()
    got, want = rf.to_torch(lambda x: rf.tanh(x @ x))(x), torch.tanh(x @ x)
    assert got.dtype == dtype
    assert_near([got, *torch.autograd.grad(got.sum(), x)], [want, *torch.autograd.grad(want.sum(), x)], dtype)


def test_to_torch_follows_our_autocast():
    square, x = rf.to_torch(lambda x: x @ x), torch.randn(5, 5)
    wide = square(x)
    with rf.autocast():
        narrow = square(x)
    assert torch.equal(narrow, narrow.bfloat16().float()) and not torch.equal(narrow, wide)
    assert torch.equal(square(x), wide)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_jax_function_has_the_narrow_types_that_it_names(dtype):
    def function(x):
        y = jnp.tanh(x.astype(dtype) @ x.astype(dtype))
        return jnp.max(y, 0) + jnp.sort(y[0]) + jax.lax.reduce_precision(y[1], 5, 3)

    def total(x):
        return function(x).astype("float32").sum()

    x, eps = np.random.default_rng(0).standard_normal((4, 4), "float32") / 2, float(jnp.finfo(dtype).eps)
    got = rf.jit(rf.from_jax(function))(x)
    assert got.dtype == dtype
    np.testing.assert_allclose(got.astype("float32"), function(x).astype("float32"), atol=4 * eps)
    np.testing.assert_allclose(rf.jit(rf.grad(rf.from_jax(total)))(x), jax.grad(total)(x), atol=8 * eps)


def test_jax_draws_the_same_bfloat16_numbers():
    def function(x):
        return jax.random.uniform(jax.random.key(0), x.shape, jnp.bfloat16), x.view("uint16")

    x = np.array([1.5, -2, 0.1], jnp.bfloat16)
    for got, want in zip(rf.jit(rf.from_jax(function))(x), function(jnp.asarray(x)), strict=True):
        np.testing.assert_array_equal(got.astype("float32"), want.astype("float32"))


def test_export_refuses_a_narrow_type_by_name_or_writes_it_as_float32(tmp_path):
    scope, x = rf.Scope(), np.float32([[1, 2], [3, 4]])
    with rf.Program() as program:
        w = rf.parameter("w", [2, 2], "bfloat16")
        program.outputs = [rf.astype(rf.data("x", [2, 2]), "bfloat16") @ w + rf.ones(2, "bfloat16")]
    scope[w] = x.astype(rf.bfloat16)
    with pytest.raises(rf.Error, match=r"bfloat16, in which few runtimes compute\. The option float32"):
        rf.save_onnx(program, tmp_path / "model.onnx", scope)
    rf.save_onnx(program, tmp_path / "model.onnx", scope, float32=True)
    [got] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(got, x @ x + 1, strict=True)
