"""Compares PyTorch code under `from_torch` with the same code run eagerly."""

import numpy as np
import refluent as rf
import torch
from torch.utils import _pytree as pytree


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def assert_close(got, want, tolerance=1e-9):
    """Where PyTorch has a NaN, anything will do."""
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        ours, theirs = (x.detach().numpy() if torch.is_tensor(x) else np.asarray(x) for x in (ours, theirs))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"result {place}"
        known = ~np.isnan(theirs)
        np.testing.assert_allclose(ours[known], theirs[known], tolerance, tolerance, err_msg=f"result {place}")


def _mixed(values, library):
    """A scalar to which each element matters in its own way."""
    total = 0
    for place, y in enumerate(values):
        flat = y.reshape(-1)
        count = rf.shape(flat)[0] if library is rf else len(flat)
        total = total + (flat * library.cos(library.arange(count, dtype=y.dtype) + place)).sum()
    return total


def eager_tower(function, inputs, weights=(), order=2):
    """The results, the gradients of a mix of them, those of a mix of these, and so on."""
    inputs = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
    sources = [x for x in inputs if x.requires_grad] + list(weights)
    level = [y for y in pytree.tree_leaves(function(*(x.clone() for x in inputs))) if torch.is_tensor(y)]
    values = list(level)
    for _ in range(order):
        total = _mixed([y for y in level if y.is_floating_point()], torch) + 0 * sources[0].nan_to_num(0, 0, 0).sum()
        level = torch.autograd.grad(total, sources, create_graph=True, materialize_grads=True)
        values += level
    return values


def compare(function, *batches, order=2, is_open=False, tolerance=1e-9, **options):
    """Runs one program on each list of inputs. Sizes that differ between them are unknown, or with `is_open` all."""
    batches = [batch if isinstance(batch, list) else [batch] for batch in batches]
    weights = dict(function.named_parameters()) if isinstance(function, torch.nn.Module) else {}
    weights = {name: weight for name, weight in weights.items() if weight.requires_grad}
    scope, executor = rf.Scope(), rf.Executor()
    with rf.Program() as program:
        inputs = []
        for place, tensors in enumerate(zip(*batches)):
            shape = [None if is_open or len(set(sizes)) > 1 else sizes[0] for sizes in zip(*(x.shape for x in tensors))]
            inputs.append(rf.data(f"x{place}", shape, tensors[0].numpy().dtype))
        returned = rf.from_torch(function, scope, **options)(*inputs)
        level = [y for y in pytree.tree_leaves(returned) if isinstance(y, rf.Variable)]
        fetch, sources = list(level), [x for x in inputs if x.dtype.kind == "f"] + list(map(program.var, weights))
        for _ in range(order):
            level = rf.gradients(_mixed([y for y in level if y.dtype.kind == "f"], rf), sources, allow_unused=True)
            fetch += level
    for batch in batches:
        got = executor.run(program, {x: given.numpy() for x, given in zip(inputs, batch)}, fetch, scope)
        assert_close(got, eager_tower(function, batch, weights.values(), order), tolerance)
    return program, scope


# pytest would rewrite these assertions in a file of tests.
def with_assertions(x):
    assert x.isfinite().all() and x.min() > -5, f"{x} is too low"
    if (x > 5).any() or x.sum().item() > 7:
        raise ValueError("too high")
    return torch.distributions.Normal(0, x.abs(), validate_args=True).log_prob(x * 2)
