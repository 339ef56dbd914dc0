"""Optimizers take the steps that torch.optim takes, and initialisers draw from what torch.nn.init draws from."""

import numpy as np
import pytest
import refluent as rf
import torch

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 1e-2, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.3, "betas": (0.0, 0.5), "amsgrad": True}),
    ("AdamW", {"lr": 0.1}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True}),
]


def loss_of(xp, x, w, b):
    return xp.sum(xp.tanh(x @ w + b) ** 2)


def compare(kind, options, dtype="float64", schedule=None, clip_norm=None):
    rng = np.random.default_rng(0)
    initial = {"w": rng.standard_normal((3, 4)).astype(dtype), "b": rng.standard_normal(4).astype(dtype)}
    with rf.Program() as program:
        parameters = [rf.parameter(name, value.shape, dtype, init=value) for name, value in initial.items()]
        rate = {}
        if schedule:
            step = rf.parameter("step", [], "int64", init=0, trainable=False)
            rate["lr"] = schedule(rf.astype(step, "float64"))
            rf.assign(step, step + 1)
        optimizer = getattr(rf.optim, kind)(**options | rate, clip_norm=clip_norm)
        optimizer.minimize(loss_of(rf, rf.data("x", [None, 3], dtype), *parameters))

    tensors = [torch.tensor(value, requires_grad=True) for value in initial.values()]
    twin, scope, executor = getattr(torch.optim, kind)(tensors, **options), rf.Scope(), rf.Executor()
    for step in range(6):
        x = rng.standard_normal((2 + step % 2, 3)).astype(dtype)
        executor.run(program, feed={"x": x}, fetch=[], scope=scope)
        if schedule:
            twin.param_groups[0]["lr"] = schedule(step)
        twin.zero_grad()
        loss_of(torch, torch.tensor(x), *tensors).backward()
        if clip_norm:  # PyTorch adds 1e-6 to the norm, which this takes off first.
            norm = torch.nn.utils.get_total_norm([tensor.grad for tensor in tensors])
            torch.nn.utils.clip_grads_with_norm_(tensors, clip_norm, norm - 1e-6)
        twin.step()
        limit = 1e-11 if dtype == "float64" else 1e-5
        for name, tensor in zip(initial, tensors, strict=True):
            np.testing.assert_allclose(scope[name], tensor.detach().numpy(), limit, limit)
            for slot, state in twin.state[tensor].items():
                np.testing.assert_allclose(scope[f"{name}@{kind}.{slot}"], state.numpy(), limit, limit)


@pytest.mark.parametrize(("kind", "options"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_steps_and_state(kind, options, dtype):
    compare(kind, options, dtype)


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
def test_a_schedule_made_of_ops(kind):
    compare(kind, {}, schedule=lambda step: 0.2 / (1 + step))


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("clip_norm", [0.1, 100.0])
def test_clipping_comes_before_weight_decay(kind, clip_norm):
    compare(kind, {"lr": 0.1, "weight_decay": 0.1}, clip_norm=clip_norm)


@pytest.mark.parametrize("eps", [1e-8, 1e-2])
def test_lazy_adam_is_sparse_adam_with_the_eps_of_adam(eps):
    rng = np.random.default_rng(0)
    initial = rng.standard_normal((300, 4))
    with rf.Program() as program:
        rows = rf.nn.embedding(
            rf.data("ids", [None], "int64"), rf.parameter("table", initial.shape, "float64", initial), 3
        )
        rf.optim.Adam(lr=0.1, eps=eps, lazy=True).minimize(rf.sum(rf.sin(rf.cumulative_sum(rows, axis=0))))

    table = torch.tensor(initial, requires_grad=True)
    twin, scope, executor = torch.optim.SparseAdam([table], lr=0.1), rf.Scope(), rf.Executor()
    for step in range(1, 9):
        ids = rng.integers(0, 20, 10 + step)
        executor.run(program, {"ids": ids}, scope=scope)
        twin.param_groups[0]["eps"] = eps * (1 - 0.999**step) ** 0.5
        twin.zero_grad()
        torch.nn.functional.embedding(torch.tensor(ids), table, 3, sparse=True).cumsum(0).sin().sum().backward()
        twin.step()
    np.testing.assert_allclose(scope["table"], table.detach().numpy(), 1e-11, 1e-11)
    for slot, state in twin.state[table].items():
        np.testing.assert_allclose(scope[f"table@Adam.{slot}"], state, 1e-11, 1e-11)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("uniform", {"a": -2.0, "b": 3.0}),
        ("normal", {"mean": 1.0, "std": 0.5}),
        ("xavier_uniform", {}),
        ("xavier_normal", {"gain": 2.0}),
        ("kaiming_uniform", {"a": 5**0.5}),
        ("kaiming_uniform", {"nonlinearity": "tanh"}),
        ("kaiming_normal", {}),
        ("kaiming_normal", {"mode": "fan_out", "nonlinearity": "selu"}),
    ],
    ids=str,
)
def test_initialisers(rule, options):
    shape = (160, 40, 5, 3)
    with rf.Program() as program:
        weight = rf.parameter("w", shape, init=getattr(rf.init, rule)(**options))
    (ours,) = rf.Executor().run(program, fetch=[weight], scope=rf.Scope())
    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, rule + "_")(torch.empty(shape), **options).numpy()
    quantiles = [0.05, 0.25, 0.5, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(ours, quantiles), np.quantile(theirs, quantiles), atol=0.04 * theirs.std())
