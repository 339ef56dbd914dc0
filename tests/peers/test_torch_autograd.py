"""Programs inside PyTorch: `to_torch`, and the back end of `torch.compile`."""

import copy

import pytest
import refluent as rf
import torch
from test_torch_meaning import MATRICES, Reverse, writes_through_views, writes_without_gradient
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch_support import assert_close, compare, eager_tower, normal


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, backend="refluent", **options)


def recurrence(xs, weights, *, steps):
    [last], [stack] = rf.scan(lambda h, x: ([rf.tanh(h[0] @ weights["w"] + x[0])], h), [xs[0]], [xs[:steps]])
    return {"last": last, "stack": stack, "top": rf.argmax(last), "still": rf.stop_gradient(last)}


def eager_recurrence(xs, weights, *, steps):
    states = [xs[0]]
    for x in xs[:steps]:
        states.append(torch.tanh(states[-1] @ weights["w"] + x))
    return {
        "last": states[-1],
        "stack": torch.stack(states[:-1]),
        "still": states[-1].detach(),
        "top": states[-1].argmax(),
    }


def test_a_loop_is_a_layer_to_third_order():
    layer, inputs = rf.to_torch(recurrence), [normal(5, 4), normal(4, 4, seed=1)]
    for steps in (2, 5):
        got, want = (
            eager_tower(lambda xs, w: f(xs, {"w": w}, steps=steps), inputs, order=3) for f in (layer, eager_recurrence)
        )
        assert_close(got, want)
        assert [y.requires_grad for y in got[:4]] == [True, True, False, False]


def test_an_unused_argument_gets_none_and_a_cut_one_is_refused():
    x, unused = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    rf.to_torch(lambda x, unused: x * 3)(x, unused).sum().backward()
    assert x.grad.tolist() == [3, 3] and unused.grad is None
    y = rf.to_torch(lambda level: rf.floor(level))(x)
    with pytest.raises(rf.GradientError, match=r"'level'.*floor"):
        y.sum().backward()


def test_a_layer_serves_where_nothing_needs_a_gradient():
    y = rf.to_torch(rf.exp)(torch.zeros(2))
    assert y.tolist() == [1, 1] and not y.requires_grad


def test_a_tangent_is_not_dropped():
    with forward_ad.dual_level(), pytest.raises(rf.Error, match="dual tensors"):
        rf.to_torch(rf.exp)(forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_results_are_the_callers_to_change_and_a_changed_argument_is_noticed():
    x = torch.zeros(3, requires_grad=True)
    layer = rf.to_torch(lambda x: (rf.exp(x),) * 2 + (x,))
    first, second, same = layer(x)
    first.add_(5), same.add_(5)
    second.sum().backward()
    assert second.tolist() == x.grad.tolist() == [1, 1, 1] and x.tolist() == [0, 0, 0]
    y = layer(changed := x * 2)[0]
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_backward_pass_reads_what_the_forward_pass_kept():
    x = torch.ones(3, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t if torch.equal(t, x) else t * 0 + 7):
        y = rf.to_torch(rf.exp)(x)
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [7, 7, 7]


def test_draws_follow_pytorchs_seed():
    layer, x = rf.to_torch(lambda x: rf.nn.dropout(x, 0.5) * x), torch.ones(200, requires_grad=True)
    torch.manual_seed(1)
    first, second = layer(x), layer(x)
    torch.manual_seed(1)
    again = checkpoint(layer, x, use_reentrant=False)
    assert torch.equal(first, again) and not torch.equal(first, second)
    [slope] = torch.autograd.grad(again.sum(), x, create_graph=True)
    assert torch.equal(slope, 2 * first) and torch.equal(torch.autograd.grad(slope.sum(), x)[0], 2 * first)


def test_a_layer_is_copied_compiled_and_imported_with_its_module():
    module = copy.deepcopy(nn.Sequential(nn.Linear(4, 4), rf.to_torch(lambda x: rf.erfc(x)))).double()
    assert_close([compiled(module)(MATRICES[0])], [module[0](MATRICES[0]).erfc()])
    compare(module, *MATRICES)


@pytest.mark.parametrize(
    ("function", "argument", "reason"),
    [
        (lambda x: x * rf.parameter("w", []), torch.ones(1), "parameter 'w'"),
        (rf.exp, torch.ones(1).short(), "int16"),
        (rf.exp, torch.ones(1, device="meta"), "on the CPU"),
        (rf.exp, {1, 2}, "hashable"),
    ],
)
def test_to_torch_refuses_with_the_reason(function, argument, reason):
    with pytest.raises(rf.Error, match=reason):
        rf.to_torch(function)(argument)


def broken_graph(x):
    y = x.sin()
    row = y[0]
    torch._dynamo.graph_break()
    row.mul_(2)
    with torch.no_grad():
        z = y * 2
        torch._dynamo.graph_break()
        z = z * x
    return y * z, x.t(), x.shape[0] * x


def with_checkpoint(x):
    return checkpoint(lambda a: a.tanh() * x, x * 2, use_reentrant=False) * x


def gradient_by_an_inner_value(x):
    gaps = x[:, None] - x
    energy = gaps.max(2).values.sin().sum()
    return torch.autograd.grad(energy * gaps.cos().sum(), gaps, create_graph=True)[0] * x.shape[0]


def hook_after_a_use(x):
    y = (x * 2).relu_()
    z = y.sin()
    y.register_hook(lambda slope: slope * 3)
    return z * y


@pytest.mark.parametrize(
    "function",
    [
        broken_graph,
        with_checkpoint,
        writes_through_views,
        writes_without_gradient,
        gradient_by_an_inner_value,
        hook_after_a_use,
    ],
)
def test_a_compiled_function_agrees_to_second_order(function):
    fast = compiled(function)
    for x in [*MATRICES, normal(6, 4)]:
        assert_close(eager_tower(fast, [x]), eager_tower(function, [x]))


def test_a_gradient_by_one_result_counts_its_path_to_another():
    def function(x):
        y = x * 2
        with torch.no_grad():
            still = y.cos()
        z = y.sin() * still
        return y, z, z.exp()

    def slopes(function):
        def call(x):
            y, z, w = function(x)
            return torch.autograd.grad((y * z * w).sum(), [y, z], create_graph=True)

        return eager_tower(call, MATRICES[:1])

    assert_close(slopes(compiled(function)), slopes(function))


def test_a_compiled_custom_backward_is_kept_and_its_derivative_refused():
    def function(x):
        return Reverse.apply(x.sin()) * x

    assert_close(eager_tower(compiled(function), MATRICES[:1], order=1), eager_tower(function, MATRICES[:1], order=1))
    with pytest.raises(rf.Error, match="custom backward function under no_grad"):
        eager_tower(compiled(function), MATRICES[:1])


def test_a_compiled_module_trains_and_keeps_its_statistics():
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(True), nn.Linear(6, 1)).double()
    module[0].bias.requires_grad_(False)
    twin = copy.deepcopy(module)
    for each, call in ((module, compiled(module, fullgraph=True)), (twin, twin)):
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for rows in (3, 5, 6):
            optimizer.zero_grad()
            (call(normal(rows, 4)) * call(normal(rows, 4, seed=1))).sum().backward()
            optimizer.step()
    assert_close(module.state_dict().values(), twin.state_dict().values())


def test_numbers_and_sizes_that_change_are_followed():
    def function(x, count, rate):
        return torch.nn.functional.layer_norm(x[:count].squeeze(0) * rate, (4,), eps=rate), count + x.shape[0]

    fast = compiled(function, dynamic=True)
    for arguments in [(normal(5, 4), 2, 0.5), (normal(6, 4), 3, 0.25), (normal(7, 4), 4, 0.125)]:
        assert_close(fast(*arguments), function(*arguments))


def test_a_write_to_an_argument_reaches_the_caller_with_its_gradient():
    def function(y, x):
        y.mul_(x)
        return y[0]

    def caller(f):
        return lambda x: (y := x + 1, f(y, x).add_(1), y)[1:]

    assert_close(eager_tower(caller(compiled(function)), MATRICES[:1]), eager_tower(caller(function), MATRICES[:1]))


def test_the_back_end_names_the_users_line():
    def function(x):
        return torch.special.airy_ai(x)

    with pytest.raises(rf.Error, match=f"airy_ai at test_torch_autograd.py:{function.__code__.co_firstlineno + 1}"):
        compiled(function)(torch.ones(2))
