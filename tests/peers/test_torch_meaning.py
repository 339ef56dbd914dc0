"""What a PyTorch module means survives `from_torch`, or is refused with the line."""

import copy
import dataclasses
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import refluent as rf
import torch
from manual import blocks, run_python_samples
from torch import nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch_support import assert_close, compare, normal, with_assertions

MATRICES = [normal(3, 4), normal(1, 4, seed=1), normal(5, 4, seed=2)]


class Cube(torch.autograd.Function):
    """Its gradient is on purpose not the true one."""

    @staticmethod
    def forward(context, x, factor):
        y = x**3
        context.save_for_backward(x, y, x.sin())
        context.factor = factor
        return y, x > 0

    @staticmethod
    def backward(context, slope, _):
        x, y, sine = context.saved_tensors
        slope = slope.clone()
        slope[x < -1] = 0
        return slope * (x * y + sine) * context.factor, None


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(x, weight):
        return x * weight

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context, slope):
        x, weight = context.saved_tensors
        return 2 * slope * weight, slope * x if context.needs_input_grad[1] else None


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, slope):
        return -slope


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, slope):
        return 5 * slope


cube, scale = Cube.apply, Scale.apply  # Bound before any trace begins.


def custom_functions(x):
    y = x * x
    DoubleInPlace.apply(y)
    return cube(x, 0.5), scale(x, x[0]), Scale.apply(x, x.detach()), Reverse.apply(x).exp(), y


class PassOn(torch.autograd.Function):
    @staticmethod
    def forward(context, x, constant, listed):
        context.mark_non_differentiable(constant)
        y = x * 2
        return y, y, constant, listed[0]

    @staticmethod
    def backward(context, first, second, _, last):
        return 3 * first + 7 * second + last, None, None


def results_that_a_function_passes_on(x):
    with torch.no_grad():
        still = PassOn.apply(x, x.sin(), [x + 1])[3]
    unrecorded = PassOn.apply(x.detach(), x.detach(), [x + 1])[3]
    return [y.cos() * x for y in (*PassOn.apply(x, x.sin(), [x.detach()]), still, unrecorded)]


def leaves_made_in_place(x):
    y = x * 2
    column = y[:, 0]
    return y.detach_() * x, column * x[:, 1], copy.copy(x) * x


def strides(x):
    turned = x.t().contiguous()
    return turned.flatten()[turned.stride(0)], x * x.stride(0) * x[:, 1:].stride(1)


def writes_without_gradient(x):
    y, z, w = x + x, x.clone(), x + 1
    with torch.no_grad():
        y[:, 1:].clamp_(min=0)
    z.data = z.data.sign()
    w.detach().mul_(x)
    return y**2, z * x, w**2


def swapped_data(x):
    y, other = x + 1, x.detach() * 3
    old = y.data
    y.data = other
    other.add_(1)
    return y**2, old * x


def write_to_a_detached_tensor(x):
    y = x + 1
    z = y.detach()
    z += x**2
    return y**2, z**2


def writes_through_views(x):
    y = x.exp().clone()
    column, turned = y[:, 1], y.t()
    turned[2].mul_(x[:, 0])
    y.view(-1)[::3] += 1
    y.diagonal().zero_()
    first, second = y.narrow(1, 0, 2), y[..., 2:]
    second.sub_(first.clone().sin())
    y.unsqueeze_(0).transpose_(1, 2)
    return column, turned, y


def reshape_copies_only_where_it_must(x):
    y = torch.stack([x, x + 1])
    y.reshape(-1).mul_(2)
    y.transpose(0, 2).reshape(-1).mul_(3)
    y.contiguous().add_(1)
    y.transpose(0, 2).contiguous().add_(10)
    return y**2


def writes_to_constants(x):
    table = torch.zeros(2, 4, dtype=x.dtype)
    row = table[1]
    table[0, 0] = 3
    before = x + table[0]
    row += x.sum(0)
    torch.mul(x[0].detach(), 2, out=torch.empty(4, dtype=x.dtype))
    return before, table**2


def masked_writes(x):
    y = x.clone()
    y[y < 0] = 0.5
    y[x > 1] = x[x > 1] ** 2
    y[x[:, 0] > 0] *= x[0]
    return y, y[x[0].argmax() % x.shape[0]], y[None, ..., x.shape[0] - 1, x[0].argmin()]


def hooks(x):
    y, z = x * x, x.sin()[0]
    y.register_hook(lambda slope: slope.tanh())
    z.register_hook(lambda slope: None)
    return y * x + y, z, torch.autograd.grad((y**2).sum(), y, create_graph=True)


def inner_gradients(x):
    times = torch.linspace(0, 1, 4, dtype=x.dtype, requires_grad=True)
    column, unused = x.detach()[:, :1].requires_grad_(), x + 1
    u = torch.sin(column * times * x)
    first = torch.autograd.grad(u, [times, column, unused], torch.ones_like(u), create_graph=True, allow_unused=True)
    [second] = torch.autograd.grad(first[1].sum(), column, create_graph=True)
    [plain] = torch.autograd.grad(u.sum(), x, retain_graph=True)
    assert first[2] is None and second.requires_grad and not plain.requires_grad
    return first[:2], second, plain * x


def gradient_under_no_grad(x):
    with torch.no_grad():
        y = x * 2
        with torch.enable_grad():
            y.requires_grad_()
            for _ in range(2):
                [slope] = torch.autograd.grad((y**4).sum(), y)
                with torch.no_grad():
                    y -= 0.01 * slope
    return y.detach() * x


def transforms(x):
    def f(row):
        return (row.sin() * x[0]).cumsum(0)

    value, pull = vjp(f, x[0])
    slope, aux = grad(lambda a, b: ((a * b).sum() ** 2, a + 1), argnums=(0, 1), has_aux=True)(x, x)
    mapped = vmap(lambda row, whole: row * whole.sum(), in_dims=(1, None), out_dims=1)(x, x)
    return (
        vmap(jacrev(f))(x),
        jacfwd(f)(x[0]),
        hessian(lambda row: f(row).prod())(x[0]),
        pull(value),
        slope,
        aux,
        mapped,
    )


def forward_mode(x):
    return jvp(lambda a, b: a.exp() * b * a.detach(), (x, x[0]), (x**2, x[0].cos()))


def checkpoints(x):
    y = checkpoint(lambda a, scale: {"y": (a * x).tanh() * scale}, x.sin(), scale=2, use_reentrant=False)["y"]
    return checkpoint(lambda a: checkpoint(torch.exp, a, use_reentrant=False) * a, y, use_reentrant=False)


def sizes_as_numbers(x):
    rows = len(x)
    ramp = torch.arange(rows, dtype=x.dtype)[:, None] / rows
    return x * ramp * rows**-0.5, x[: rows // 2], x.new_tensor([rows, 2 * rows]), x.mean() * x.numel()


def one_row_apart(x):
    return x - x.mean(0) if x.shape[0] > 1 else x**2


def data_as_sizes(x):
    count = (x[0] > 0).sum()
    torch._check(count.item() <= 4)
    return x[:, :count], torch.ones(count.item(), dtype=x.dtype) * x.sum(), x * x.max().item()


FUNCTIONS = [
    custom_functions,
    results_that_a_function_passes_on,
    leaves_made_in_place,
    strides,
    writes_without_gradient,
    swapped_data,
    write_to_a_detached_tensor,
    writes_through_views,
    reshape_copies_only_where_it_must,
    writes_to_constants,
    masked_writes,
    hooks,
    inner_gradients,
    gradient_under_no_grad,
    transforms,
    forward_mode,
    checkpoints,
    sizes_as_numbers,
    one_row_apart,
    data_as_sizes,
]


@pytest.mark.parametrize("batches", [MATRICES[:1], MATRICES], ids=["known", "unknown"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_gradients_are_those_of_eager_pytorch(function, batches):
    compare(function, *batches)


def slope_at(function, x):
    return rf.jit(rf.grad(lambda x: rf.sum(rf.from_torch(function)(x))))(np.asarray(x, "float64"))


def test_branches_and_loops_nest_and_capture():
    def function(x):
        def step(count, y):
            return count + 1, torch.cond(count % 2 == 0, lambda: y * x, lambda: y + x)

        return torch.while_loop(lambda count, _: count < 3, step, (torch.tensor(0), x.clone()))[1]

    assert_close([slope_at(function, [2, 3])], [np.array([16.0, 33.0])])  # Of x³ + x².


def test_pytorchs_scan_is_a_loop():
    def scanned(x):
        return torch._higher_order_ops.scan(lambda total, row: (total * row, total + row), x[0].clone(), x)[1]

    # Its outputs are 2a, a² + b and a²b + c.
    assert_close([slope_at(scanned, [[2], [3], [5]])], [np.array([[18.0], [5.0], [1.0]])])


def test_a_branch_on_a_size_serves_every_size():
    def function(x):
        return torch.cond(x.shape[0] > 2, lambda x: x * 2, lambda x: x * 3, (x,))

    with rf.Program() as program:
        y = rf.from_torch(function)(rf.data("x", [None]))
    assert [rf.Executor().run(program, {"x": np.ones(n)}, y)[0] for n in (1, 3)] == [3, 2]


def test_a_model_works_in_loops_and_under_transforms():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).double()
    model, x = rf.from_torch(module), normal(3, 4)

    def twice(row):
        return rf.func.fori_loop(0, 2, lambda _, y: model(y), row)

    want = vmap(jacrev(lambda row: module(module(row))))(x)
    assert_close([rf.jit(rf.vmap(mode(twice)))(x.numpy()) for mode in (rf.jacrev, rf.jacfwd)], [want, want])


def test_a_module_can_take_a_step_on_its_own_weights():
    class Learner(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(4, 2).double()

        def forward(self, x):
            x = scale(x, self.inner.weight[0]) + cube(self.inner.weight, 2)[0].sum(0)
            weights = dict(self.inner.named_parameters())
            slopes = torch.autograd.grad(self.inner(x).tanh().sum(), list(weights.values()), create_graph=True)
            return functional_call(self.inner, {k: w - 0.1 * g for (k, w), g in zip(weights.items(), slopes)}, x)

    compare(Learner(), *MATRICES)


class Once(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**2

    @staticmethod
    @once_differentiable
    def backward(context, slope):
        return 2 * slope * context.saved_tensors[0]


class NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x + 1


def test_a_backward_that_does_not_exist_is_refused_only_if_it_is_needed():
    compare(Once.apply, normal(3), order=1)
    with pytest.raises(rf.Error, match="Once.backward is once_differentiable"):
        rf.jit(rf.func.hessian(lambda x: rf.from_torch(Once.apply)(x) + x**3))(2.0)
    compare(NoBackward.apply, normal(3), order=0)
    with pytest.raises(rf.Error, match="NoBackward.backward cannot be used"):
        slope_at(NoBackward.apply, [1])


def test_an_assertion_on_data_is_left_to_each_run():
    function = with_assertions
    compare(function, torch.tensor([1.0, -2], dtype=torch.float64))
    for bad, line in [([1, -6], 1), ([6, 1], 2), ([4, 4], 2), ([0, 1], 4)]:
        with pytest.raises(rf.Error, match=f"support.py:{function.__code__.co_firstlineno + line}: an assertion"):
            slope_at(function, bad)


def stale_read(x):
    y = x.exp()
    y.data.mul_(2)
    return y


def late_hook(x):
    y = x * 2
    z = y.sin()
    y.register_hook(lambda slope: slope * 2)
    return z


def hook_on_a_loops_variable(x):
    for factor in (2, 3):
        x = x * factor
        x.register_hook(lambda slope: slope * factor)  # noqa: B023
    return x


def context_that_changes(x):
    y = cube(x, factor := torch.ones(()))[0]
    factor.add_(1)
    return y


def gradient_across_a_checkpoint(x):
    y, z = checkpoint(lambda: (y := x.sin(), y * y), use_reentrant=False)
    return torch.autograd.grad((y * z).sum(), y)[0]


def swallowed(x):
    try:
        return x * float(x.sum())
    except Exception:
        return x


def write_in_a_branch(x):
    y = x.clone()
    return torch.cond(x.sum() > 0, lambda: y.add_(1), lambda: y + 2)


OUTLIVES, HAS_HISTORY = torch.zeros(1), torch.ones(1, requires_grad=True) * 2


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (stale_read, "writes through `.data`"),
        (late_hook, "before any use"),
        (hook_on_a_loops_variable, "a hook uses 'factor'"),
        (context_that_changes, "Cube.backward uses 'ctx.factor'"),
        (gradient_across_a_checkpoint, "inside the checkpoint"),
        (lambda x: checkpoint(lambda: (y := x + 1, y[0]), use_reentrant=False)[0].mul_(2), "shares memory"),
        (lambda x: vmap(lambda row: row)(x + 1).mul_(2), "shares memory"),
        (swallowed, "only a run can tell"),
        (write_in_a_branch, "inside torch.cond, it writes"),
        (lambda x: x.sum().backward(), "torch.autograd.grad"),
        (lambda x: torch.from_numpy(x.detach().numpy()), "needs a tensor's elements"),
        (lambda x: x + OUTLIVES.add_(1), "register_buffer"),
        (lambda x: x * HAS_HISTORY, "history"),
        (lambda x: x.short(), "int16"),
        (lambda x: x + torch.rand(1, generator=torch.Generator()), "generator"),
        (lambda x: vmap(lambda y: y + torch.rand(()))(x), "randomness"),
        (lambda x: x @ torch.ones(5, 5).double(), "matmul"),
    ],
)
def test_what_cannot_survive_is_refused_with_the_line(function, reason):
    with pytest.raises(rf.Error, match=r"test_torch_meaning.py:\d+") as refusal:
        slope_at(function, [1.0])
    assert reason in str(refusal.value)


def test_a_gradient_by_an_argument_that_another_follows_from_is_refused():
    def slope(function, of):
        return rf.jit(lambda x: rf.from_torch(function)(of(x), x))(np.array([3.0]))

    def by_argument(u, x):
        return torch.autograd.grad(u * x, x)[0]

    with pytest.raises(rf.Error, match="outside the call, for the argument 'u'"):
        slope(by_argument, rf.square)
    assert slope(by_argument, lambda x: rf.stop_gradient(x * x)) == 9
    assert slope(lambda u, x: by_argument(u, x.clone()), rf.square) == 9


def test_the_stride_of_a_view_is_checked():
    with rf.Program() as program:
        y = rf.from_torch(lambda x: x * x[::2].stride(0))(rf.data("x", [1, None]))
    assert rf.Executor().run(program, {"x": np.ones((1, 7))}, y)[0, 0] == 14
    with pytest.raises(rf.Error, match=r"stride\(0\) is 14"):
        rf.Executor().run(program, {"x": np.ones((1, 3))}, y)


def test_hooks_on_modules_and_weights_are_refused():
    for attach in (lambda m: m.register_full_backward_hook(print), lambda m: m.weight.register_hook(print)):
        attach(module := nn.Linear(1, 1).double())
        with pytest.raises(rf.Error, match="hook"):
            slope_at(module, [1.0])


def test_an_assumption_is_checked_even_if_only_a_gradient_is_fetched():
    def function(x):
        return x * 2 if x.shape[0] > 10 else x * 3

    for sizes, good, bad, slope in [(None, 4, 11, 3), ({"x": [20]}, 11, 4, 2), (30, 12, 2, 2)]:
        with rf.Program() as program:
            x = rf.data("x", [None])
            [gradient] = rf.gradients(rf.from_torch(function, example_sizes=sizes)(x), [x])
        assert rf.Executor().run(program, {x: np.ones(good)}, gradient)[0] == slope
        with pytest.raises(rf.Error, match=r"test_torch_meaning.py.*x.shape\[0\] > 10.*example_sizes"):
            rf.Executor().run(program, {x: np.ones(bad)}, gradient)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
        self.norm = nn.InstanceNorm1d(1, track_running_stats=True)
        self.register_buffer("average", torch.zeros(4))
        self.register_buffer("recent", torch.zeros(2, 4))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        y = self.norm(self.layer(x)[:, None])[:, 0]
        if self.training:
            self.average = 0.9 * self.average + 0.1 * y.detach().mean(0)
            self.recent[self.calls % 2] = x.detach()[0]
            self.calls += 1
            y = y * 2
        return y - self.average + self.recent.sum()


def test_buffers_carry_state_and_a_test_clone_is_eval_mode():
    module, scope = Stateful().double(), rf.Scope()
    twin, before = copy.deepcopy(module), copy.deepcopy(module.state_dict())
    model = rf.from_torch(module, scope, prefix="net.")
    with rf.Program() as program:
        y = model(rf.data("x", [None, 4], "float64"))
        rf.optim.SGD(lr=0.1).minimize(rf.mean(y**3))
    assert_close(module.state_dict().values(), before.values())
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    for x in MATRICES:
        rf.Executor().run(program, {"x": x.numpy()}, scope=scope)
        optimizer.zero_grad()
        (twin(x) ** 3).mean().backward()
        optimizer.step()
    assert model.state_dict().keys() == twin.state_dict().keys()
    assert_close(model.state_dict().values(), twin.state_dict().values())
    assert_close([rf.Executor().run(program.clone(for_test=True), {"x": x.numpy()}, y, scope)], [twin.eval()(x)])


class Wrapped(nn.Linear):
    def __init__(self, function, **attributes):
        super().__init__(4, 4, dtype=torch.float64)
        self.function = function
        self.register_buffer("first", normal(4))
        self.register_buffer("second", normal(4).exp())
        vars(self).update(attributes)

    def forward(self, x):
        return F.linear(self.function(self, x), self.weight, self.bias)


def clipped_weight(module, x):
    module.weight.data.clamp_(-0.1, 0.1)
    module.bias.data = module.bias.data.clamp(-0.1, 0.1)
    return x


def swapped_buffers(module, x):
    module.first, module.second = module.second, module.first
    return x * module.first


def always_normalized(module, x):
    return F.batch_norm(x, module.first, module.second, training=True)


def normalized_in_part(module, x):
    part = F.batch_norm(x[:, :2], module.first[:2], module.second[:2], training=module.training)
    return torch.cat([part, x[:, 2:]], 1)


def causal_in_training(module, x):
    return F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=module.training)


@pytest.mark.parametrize(
    "function", [clipped_weight, swapped_buffers, always_normalized, normalized_in_part, causal_in_training]
)
def test_steps_and_the_test_clone_follow_pytorchs(function):
    module, scope, x = Wrapped(function), rf.Scope(), MATRICES[0]
    twin, model = copy.deepcopy(module), rf.from_torch(module, scope)
    with rf.Program() as program:
        y = model(rf.data("x", [None, 4], "float64"))
        rf.optim.SGD(lr=1).minimize(rf.mean(rf.sin(y)))
    for _ in range(3):
        rf.Executor().run(program, {"x": x.numpy()}, scope=scope)
        twin.zero_grad()
        twin(x).sin().mean().backward()
        torch.optim.SGD(twin.parameters(), lr=1).step()
    assert_close(model.state_dict().values(), twin.state_dict().values())
    assert_close([rf.Executor().run(program.clone(for_test=True), {"x": x.numpy()}, y, scope)], [twin.eval()(x)])


def test_dropout_that_ignores_the_mode_stays_in_a_test_clone():
    follows = nn.Dropout(0.5)
    with rf.Program() as program:
        y = rf.from_torch(lambda x: F.dropout(follows(x), 0.75))(rf.data("x", [1000]))
    for each, kept in [(program, 8), (program.clone(for_test=True), 4)]:
        assert set(rf.Executor().run(each, {"x": np.ones(1000)}, y)) == {0, kept}


@pytest.mark.parametrize(
    ("start", "change"),
    [
        (False, lambda module, x: setattr(module, "state", True)),
        (None, lambda module, x: setattr(module, "state", x.std().item())),
        ({"steps": 0}, lambda module, x: module.state.update(steps=1)),
        ([], lambda module, x: module.state.append(x)),
    ],
)
def test_state_in_python_is_warned_of_and_left_as_it_was(start, change):
    module = Wrapped(lambda module, x: change(module, x) or x, state=copy.copy(start))
    with pytest.warns(UserWarning, match="attribute 'state'"):
        slope_at(module, MATRICES[0])
    assert module.state == start


def test_an_attribute_in_a_weights_memory_is_refused():
    module = Wrapped(lambda module, x: x * module.row)
    module.row = module.weight.detach()[1]
    with pytest.raises(rf.Error, match="shares memory with 'weight'"):
        slope_at(module, MATRICES[0])


class Auxiliary(nn.Module):
    def forward(self, x):
        return (x, x * 2) if self.training else x


def test_a_test_clone_that_would_give_other_results_is_refused():
    with rf.Program() as program:
        first, _ = rf.from_torch(Auxiliary())(rf.data("x", []))
    assert rf.Executor().run(program, {"x": 3}, first) == 3
    with pytest.raises(rf.Error, match=r"module.eval\(\)"):
        rf.Executor().run(program.clone(for_test=True), {"x": 3}, first)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.steps = torch.zeros(1), 0

    def forward(self, x):
        self.last = self.last + x
        return self.last

    def count(self, x):
        self.steps += 1
        return x * self.steps


def test_state_that_no_run_would_carry_is_refused_or_warned_of():
    module = Remembering()
    with pytest.raises(rf.Error, match="attribute 'last'"):
        slope_at(module, [1.0])
    with pytest.warns(UserWarning, match="attribute 'steps'"):
        slope_at(module.count, [1.0])
    assert type(module.last) is torch.Tensor and module.steps == 0
    with pytest.warns(UserWarning, match="generator"):
        slope_at(lambda x: x * random.random(), [1.0])


def test_weights_never_come_to_be_shared_or_fresh_by_chance():
    first, second, scope = nn.Linear(2, 2), nn.Linear(2, 2), rf.Scope()
    with rf.Program() as program:
        y = rf.from_torch(first, scope)(rf.data("x", [2]))
        with pytest.raises(rf.Error, match="prefix="):
            rf.from_torch(second, rf.Scope())(y)
    with pytest.raises(rf.Error, match="weight"):
        rf.Executor().run(program, {"x": [1, 2]}, y, rf.Scope())
    second.weight = nn.Parameter(first.weight.t())
    with pytest.raises(rf.Error, match="share memory"):
        rf.from_torch(nn.Sequential(first, second))


def test_a_function_finds_the_modules_that_it_uses():
    encoder, decoder, hidden = nn.Linear(2, 2), nn.Linear(2, 2, bias=False), [nn.PReLU()]
    with rf.Program() as program:
        rf.from_torch(lambda x: hidden[0](decoder(encoder(x))))(rf.data("x", [2]))
    assert {p.name for p in program.parameters} == {"encoder.weight", "encoder.bias", "decoder.weight", "PReLU.weight"}


@dataclasses.dataclass
class Batch:
    values: object
    label: str


def test_arguments_and_results_nest_in_any_object():
    def function(batch, *, shift):
        return Batch({"top": batch.values.max(0), "rows": batch.values.shape[0], "sum": shift + 1}, batch.label)

    with rf.Program() as program:
        result = rf.from_torch(function)(Batch(rf.data("x", [None]), "kept"), shift=np.array(2))
    top, found = result.values["top"], result.values
    assert result.label == "kept"
    assert rf.Executor().run(program, {"x": [1, 5]}, [top.values, top.indices, found["rows"], found["sum"]]) == [
        5,
        1,
        2,
        3,
    ]


def test_other_threads_use_pytorch_as_ever_during_a_trace():
    found = []

    def eagerly():
        x = torch.ones(2, requires_grad=True)
        found.append(torch.autograd.grad(checkpoint(Reverse.apply, x, use_reentrant=False).sum(), x)[0].tolist())

    def function(x):
        thread = threading.Thread(target=eagerly)
        thread.start()
        thread.join()
        return x

    slope_at(function, [1.0])
    eagerly()
    assert found == [[-1, -1]] * 2


def test_a_profile_adds_up_by_submodule():
    module = nn.ModuleDict({"trunk": nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)), "head": nn.Linear(64, 8)})
    with rf.Program() as program:
        y = rf.from_torch(lambda x: module["head"](module["trunk"](x)))(rf.data("x", [64, 64]))
    profile = rf.profile(program, {"x": np.ones((64, 64))}, y, steps=1)
    assert "linear in trunk.1 at test_torch_meaning.py" in str(profile)
    assert profile.by_module().keys() - {""} == {"trunk", "head"}
    parts = profile.by_module(2)
    assert parts["trunk.0"] + parts["trunk.1"] == pytest.approx(profile.by_module()["trunk"])


def test_the_manuals_samples_print_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert blocks("docs/pytorch.md", "python")
    run_python_samples("docs/pytorch.md", {})


def test_the_compiler_is_imported_only_if_the_module_needs_it():
    script = """
import sys, torch, refluent as rf
with rf.Program():
    x = rf.data("x", [None, 3])
    rf.from_torch(torch.nn.Linear(3, 2), rf.Scope())(x)
assert "torch._dynamo" not in sys.modules
branch = rf.from_torch(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * len(x))
assert abs(rf.jit(branch)(-torch.ones(2).numpy())[0] - 2 * 0.5403023) < 1e-6
layer = torch.nn.Linear(3, 2)
compiled = torch.compile(lambda x: layer(x) * len([x, x]), backend="eager", fullgraph=True)
assert torch.equal(compiled(torch.ones(3)), 2 * layer(torch.ones(3)))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
