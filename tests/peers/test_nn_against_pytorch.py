"""Every nn function agrees with PyTorch in value and in first gradient."""

import numpy as np
import pytest
import refluent as rf
import torch
from nn_cases import ACTIVATIONS, CASES, OVER_LISTS, Case, labels, normal, positive
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides", "ignore:Using padding='same'")

TOLERANCE = {"float64": 1e-10, "float32": 2e-5}


def row_by_row(cell, xs, states, weights, lengths, reverse):
    """Steps one of PyTorch's cells along each row, for that row's length."""
    steps, batch, hidden = xs.shape[0], xs.shape[1], weights[1].shape[1]
    states = [(xs.new_zeros(hidden) if s is None else s).expand(batch, hidden) for s in states]
    hs, last = xs.new_zeros(steps, batch, hidden), []
    for row in range(batch):
        state, length = [s[row : row + 1] for s in states], steps if lengths is None else int(lengths[row])
        for step in reversed(range(length)) if reverse else range(length):
            state = cell(xs[step, row : row + 1], state, *weights)
            hs[step, row] = state[0][0]
        last.append(state)
    return hs, *(torch.cat(rows) for rows in zip(*last, strict=True))


def lstm(xs, h0, c0, w_ih, w_hh, bias=None, lengths=None, reverse=False):
    return row_by_row(torch.lstm_cell, xs, [h0, c0], [w_ih, w_hh, bias], lengths, reverse)


def gru(xs, h0, w_ih, w_hh, b_ih=None, b_hh=None, lengths=None, reverse=False):
    def cell(x, state, *weights):
        return [torch.gru_cell(x, state[0], *weights)]

    return row_by_row(cell, xs, [h0], [w_ih, w_hh, b_ih, b_hh], lengths, reverse)


TWINS = {
    "lstm": lstm,
    "gru": gru,
    "clip_by_norm": lambda x, limit: x * limit / x.norm().clamp(min=limit),
    "hardsigmoid": lambda x: functional.relu6(x + 3) / 6,  # PyTorch's own rounds its slope to float32.
}


def compare(case, dtype="float64", unknown=(), device="cpu"):
    """Compares the results, and their gradients under random weights. PyTorch always computes in float64."""
    feed = case.feed(dtype)
    tensors = {k: torch.tensor(v.astype(case.arrays[k].dtype), requires_grad=k in case.active) for k, v in feed.items()}
    want = case.call(TWINS.get(case.function) or getattr(functional, case.function), tensors)
    floats = [i for i, value in enumerate(want) if value.is_floating_point()]
    weights = [np.random.default_rng(i).standard_normal(want[i].shape).astype(dtype) for i in floats]
    with rf.Program() as program:
        inputs, fetch = case.build(feed, unknown)
        for variable, value in zip(fetch, want, strict=True):
            assert all(size == known or (size is None and unknown) or case.function == "one_hot"
                       for size, known in zip(variable.shape, value.shape, strict=True))  # fmt: skip
        if case.active:
            seeds = [rf.asarray(weight) for weight in weights]
            fetch += rf.gradients([fetch[i] for i in floats], [inputs[k] for k in case.active], seeds)
            seeds = [torch.tensor(weight).double() for weight in weights]
            want += torch.autograd.grad([want[i] for i in floats], [tensors[k] for k in case.active], seeds)
    got = rf.Executor(device).run(program, feed=feed, fetch=fetch, scope=rf.Scope())
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, dtype if theirs.is_floating_point() else "int64")
        limit = TOLERANCE[dtype]
        np.testing.assert_allclose(ours, theirs.detach().numpy(), limit, limit, err_msg=f"result {index}")


def test_every_function_has_a_case():
    assert {name for name in dir(rf.nn) if not name.startswith("_")} == {case.function for case in CASES} | OVER_LISTS


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize(("dtype", "device"), [("float64", "reference"), ("float64", "cpu"), ("float32", "cpu")])
def test_known_sizes(case, dtype, device):
    compare(case, dtype, device=device)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_unknown_sizes(case):
    compare(case, unknown=["arg0"])
    if case.arguments.get("padding") != "same":  # That needs the kernel's size.
        compare(case, "float32", unknown=case.arrays)


KINKS = np.array([-3.0, -1.0, 0.0, 1.0, 3.0, 6.0])
EXTREMES = np.array([-1e4, -200.0, -30.0, 30.0, 200.0, 1e4])
TIES = np.array([[[[1.0, 2, 2, 0, 2], [2, 2, 1, 2, 2], [0, 2, 2, 2, 1]]]])
EDGES = [
    *(Case(function, x) for function in ACTIVATIONS for x in (KINKS, EXTREMES)),
    *(Case(function, KINKS, np.zeros(6)) for function in ("l1_loss", "smooth_l1_loss", "huber_loss")),
    *(Case(function, np.array([[1e4, 0, -1e4], [-np.inf, 1, 2]]), 1) for function in ("softmax", "log_softmax")),
    Case("prelu", KINKS, np.array([0.2])),
    Case("binary_cross_entropy_with_logits", np.append(EXTREMES, 0), np.array([0, 1, 0.5, 0, 1, 1, 0.3])),
    Case("cross_entropy", np.array([[1e4, 0, -1e4], [-np.inf, 1, 2]]), np.array([1, 2])),
    Case("cross_entropy", normal(2, 3), np.array([-100, -100])),
    Case("kl_div", normal(1, 3), np.array([[0, 0.4, 0.6]]), reduction="batchmean", fixed=["arg1"]),
    Case("normalize", np.zeros((1, 3)), eps=0.5),
    Case("layer_norm", np.ones((2, 4)), (4,), eps=0.25),
    Case("max_pool2d", TIES, 2, 1, 1, return_indices=True),
    Case("adaptive_max_pool2d", TIES, (2, 3), return_indices=True),
]


@pytest.mark.parametrize("case", EDGES, ids=str)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_kinks_ties_and_extremes(case, dtype):
    compare(case, dtype)


IMAGES = normal(0, 4, 6, 6)
EMPTY = [
    Case("linear", normal(0, 3), normal(2, 3), normal(2)),
    Case("conv2d", IMAGES, normal(2, 4, 3, 3), normal(2)),
    Case("conv_transpose2d", IMAGES, normal(4, 2, 3, 3), normal(2), 2),
    *(Case(f"{kind}_pool2d", IMAGES, 4) for kind in ("max", "avg", "adaptive_max", "adaptive_avg")),
    Case("interpolate", IMAGES, 7, mode="bilinear"),
    Case("pixel_shuffle", IMAGES, 2, fixed=["arg0"]),  # PyTorch fails to take this gradient.
    Case("batch_norm", IMAGES, None, None, positive(4), normal(4), True),
    Case("layer_norm", IMAGES, (6,), normal(6), normal(6)),
    Case("softmax", normal(0, 3), 1),
    Case("softmax", normal(3, 0), 1),
    Case("embedding", labels(5, 0, 2), normal(5, 3)),
    Case("scaled_dot_product_attention", IMAGES, IMAGES, IMAGES),
    Case("cross_entropy", normal(0, 3), labels(3, 0), reduction="sum"),
    Case("clip_by_norm", IMAGES, 1.0),
]


@pytest.mark.parametrize("case", EMPTY, ids=str)
@pytest.mark.parametrize("unknown", [(), ("arg0",)])
def test_empty_inputs(case, unknown):
    compare(case, "float32", unknown)


@pytest.mark.parametrize("function", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("shape", [[3, 2, 4], [None, 2, None]])
def test_running_statistics_and_the_test_clone(function, shape):
    flag = "training" if function == "batch_norm" else "use_input_stats"
    with rf.Program() as program:
        x = rf.data("x", shape, "float64")
        mean, variance = rf.parameter("mean", [2], "float64", init=0.0), rf.parameter("var", [2], "float64", init=1.0)
        y = getattr(rf.nn, function)(x, mean, variance, momentum=0.3, **{flag: True})
        fetch = [y, *rf.gradients(y**3, [x]), mean, variance]
    scope, statistics = rf.Scope(), [torch.zeros(2).double(), torch.ones(2).double()]
    for training in (True, True, False, True):
        batch = torch.tensor(normal(3, 2, 4) + 1, requires_grad=True)
        value = getattr(functional, function)(batch, *statistics, momentum=0.3, **{flag: training})
        want = [value, *torch.autograd.grad((value**3).sum(), batch), *statistics]
        runner = program if training else program.clone(for_test=True)
        got = rf.Executor().run(runner, feed={"x": batch.detach().numpy()}, fetch=fetch, scope=scope)
        for ours, theirs in zip(got, want, strict=True):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-10, 1e-10)


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_global_norm_and_clipping_by_it(max_norm):
    arrays = {"a": normal(2, 3), "b": normal(4)}
    with rf.Program() as program:
        inputs = [rf.data(key, [None] * value.ndim, "float64") for key, value in arrays.items()]
        fetch = [rf.nn.global_norm(inputs), *rf.nn.clip_by_global_norm(inputs, max_norm)]
        fetch += rf.gradients([value**3 for value in fetch], inputs)
    tensors = [torch.tensor(value, requires_grad=True) for value in arrays.values()]
    norm = torch.cat([tensor.flatten() for tensor in tensors]).norm()
    want = [norm, *(tensor * (max_norm / norm).clamp(max=1) for tensor in tensors)]
    want += torch.autograd.grad(sum((value**3).sum() for value in want), tensors)
    for ours, theirs in zip(rf.Executor().run(program, feed=arrays, fetch=fetch, scope=rf.Scope()), want, strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-10, 1e-10)
