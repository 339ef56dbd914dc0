"""Models from other libraries, and the special functions that they call, on the device."""

from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, RUNS_TO_REPLAY, Inputs, assert_agree, compare

RNG = np.random.default_rng(0)


def test_an_onnx_model(tmp_path: Path) -> None:
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        net (float[N, 2, 6, 6] x, float[4, 2, 3, 3] filter, float[4, 3] w) => (float[N, 3] y, int64[N] best) {
            features = Conv<pads = [0, 1, 1, 1]>(x, filter)
            curved = Erf(features)
            pooled = GlobalMaxPool(curved)
            flat = Flatten(pooled)
            scores = MatMul(flat, w)
            y = Softmax(scores)
            best = ArgMax<axis = 1, keepdims = 0>(scores)
        }""")
    onnx.save(model, tmp_path / "net.onnx")
    program = rf.load_onnx(tmp_path / "net.onnx", rf.Scope())
    shapes = {"x": (5, 2, 6, 6), "filter": (4, 2, 3, 3), "w": (4, 3)}
    feed = {name: RNG.standard_normal(shape, "float32") / 4 for name, shape in shapes.items()}
    compare(program, feed, [(y.name, y) for y in program.outputs], RUNS_TO_REPLAY)


def test_a_pytorch_module_trains_as_it_does_in_pytorch() -> None:
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        nn.Conv1d(3, 4, 3, bias=False),
        nn.BatchNorm1d(4),
        nn.TransformerEncoderLayer(8, 2, 6, 0, batch_first=True),
    ]
    module, x, scope = nn.Sequential(*layers).double(), RNG.standard_normal((2, 3, 10)), rf.Scope()
    with rf.Program() as program:
        loss = rf.mean(rf.sin(rf.from_torch(module, scope)(rf.data("x", x.shape, x.dtype))))
        rf.optim.SGD(lr=0.1).minimize(loss)
    executor, optimizer = rf.Executor(DEVICE), torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(RUNS_TO_REPLAY):
        optimizer.zero_grad()
        (wanted := module(torch.from_numpy(x)).sin().mean()).backward()
        optimizer.step()
        assert_agree(executor.run(program, {"x": x}, loss, scope), wanted.detach().numpy(), tolerance=1e-9)


def test_a_jax_function_has_its_value_and_its_gradient() -> None:
    jax = pytest.importorskip("jax")

    def function(x):
        def step(carry, row):
            return carry.at[1].add(jax.scipy.special.digamma(2 + row**2).sum() * carry[0]), jax.numpy.sort(row * carry)

        last, rows = jax.lax.scan(step, x[0], x)
        return jax.numpy.linalg.norm(rows) + jax.vmap(jax.nn.logsumexp)(x * last).sum()

    x = RNG.standard_normal((4, 3), "float32")
    got = rf.jit(rf.value_and_grad(rf.from_jax(function)), device=DEVICE)(x)
    with jax.default_device(jax.devices("cpu")[0]):
        for ours, theirs in zip(got, jax.value_and_grad(function)(x), strict=True):
            assert_agree(np.asarray(ours), np.asarray(theirs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_special_function_and_its_gradient(dtype: str) -> None:
    with rf.Program() as program:
        declare = Inputs()
        x = declare(np.array([0.001, 0.2, 0.5, 0.93], dtype))
        arguments = {"polygamma": (2, 30 * x), "betaln": (x, 9 * x), "xlogy": (x, x), "xlog1py": (x, x)}
        fetch = []
        for name in (name for name in dir(rf.special) if not name.startswith("_")):
            y = getattr(rf.special, name)(*arguments.get(name, [x]))
            fetch += [(name, y), (f"the gradient of {name}", rf.gradients(y, [x])[0])]
    assert len(fetch) >= 2 * 18
    compare(program, declare.feed, fetch)
