"""`to_torch` and the back end of `torch.compile`, on tensors that lie on the GPU."""

from collections.abc import Iterator

import foreign
import numpy as np
import pytest
import refluent as rf
from device import assert_agree, on_cuda

torch = pytest.importorskip("torch")
pytestmark = on_cuda


@pytest.fixture
def place(monkeypatch: pytest.MonkeyPatch) -> Iterator[str]:
    """PyTorch's name for the GPU. If it has none, every tensor claims to lie there, and DLPack alone can read one."""
    if torch.cuda.is_available():
        yield "cuda"
        return
    to_numpy, taken = torch.Tensor.numpy, []

    def lend(tensor, **options):
        assert not tensor.requires_grad and "dl_device" not in options
        return foreign.Tensor(to_numpy(tensor)).__dlpack__(**options)

    def take(array):
        taken.append(array)
        return torch.from_numpy(foreign.Tensor.cloned_from(array).on_host())

    def refuse(tensor, **options):
        assert tensor.dtype == torch.uint8 or not options, "a tensor has been copied to the host"
        return to_numpy(tensor)

    for name, value in {
        "is_cuda": property(lambda tensor: True),
        "is_cpu": property(lambda tensor: False),
        "__dlpack_device__": lambda tensor: (foreign.CUDA, 0),
        "__dlpack__": lend,
        "numpy": refuse,
    }.items():
        monkeypatch.setattr(torch.Tensor, name, value)
    monkeypatch.setattr(torch, "from_dlpack", take)
    yield "cpu"
    assert taken


def derivatives(function, x, w) -> list[np.ndarray]:
    y = function(x, w)
    [slope] = torch.autograd.grad(y.sum(), x, create_graph=True)
    results = [y, slope, *torch.autograd.grad(slope.square().sum(), [x, w])]
    assert {each.device for each in results} == {x.device}
    return [np.array(each.tolist()) for each in results]


def operands(place: str) -> list:
    rng = np.random.default_rng(0)
    # The first is not dense.
    x, w = torch.tensor(rng.standard_normal((3, 4)), device=place).T, torch.tensor(rng.random((3, 2)), device=place)
    return [x.requires_grad_(), w.requires_grad_()]


def layer(x, w):
    return torch.tanh(x @ w)


def test_to_torch_follows_its_tensors_to_the_gpu(place: str) -> None:
    ours = rf.to_torch(lambda x, w: rf.tanh(x @ w))
    for got, want in zip(derivatives(ours, *operands(place)), derivatives(layer, *operands(place)), strict=True):
        assert_agree(got, want)
    with pytest.raises(rf.Error, match="a tensor is on a GPU, but the function was given device='cpu'"):
        rf.to_torch(rf.matmul, device="cpu")(*operands(place))


def test_a_modules_weights_reach_the_scope_on_the_gpu(place: str) -> None:
    module, scope = torch.nn.Linear(3, 2).to(place), rf.Scope()
    with rf.Program() as program:
        y = rf.from_torch(module, scope)(rf.data("x", [None, 3]))
    x = torch.ones(4, 3, device=place)
    got = torch.from_dlpack(rf.Executor("cuda").run(program, {"x": x}, y, scope, on_device=True))
    assert_agree(np.array(got.tolist(), "float32"), np.array(module(x).tolist(), "float32"))


def test_the_back_end_follows_its_tensors_to_the_gpu(place: str) -> None:
    from refluent._torch.backend import compile_graph

    graph = torch.fx.symbolic_trace(layer)
    ours = compile_graph(graph, operands(place)) if place == "cpu" else torch.compile(layer, backend="refluent")
    for got, want in zip(derivatives(ours, *operands(place)), derivatives(layer, *operands(place)), strict=True):
        assert_agree(got, want)
    torch.set_autocast_enabled("cuda", True)
    try:
        with pytest.raises(rf.Error, match="does not follow CUDA's autocast"):
            compile_graph(graph, operands(place))
    finally:
        torch.set_autocast_enabled("cuda", False)
