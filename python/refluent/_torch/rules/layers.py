"""Activations, norms, dropout, embeddings and attention, as the calls of `nn`."""

import math
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch import private
from refluent._torch.rules.table import Size, rewrite, rule, rules, scaled, sizes
from refluent._torch.tensors import lifted, value_of
from refluent._torch.trace import current

# What a test clone leaves out, and the layers whose mode it changes.
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
DROPOUTS = {*_DROPOUTS, *(f"{name}_" for name in _DROPOUTS)}
LAYERS_WITH_MODE = {
    "batch_norm",
    "instance_norm",
    "scaled_dot_product_attention",
    "lstm",
    "gru",
    "rnn_tanh",
    "rnn_relu",
}

MODE_ARGUMENTS = {"train", "training", "use_input_stats", "momentum", "dropout_p"}


def trains(name: str, op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a test clone would by itself change what this call gives."""
    if name not in DROPOUTS and name not in LAYERS_WITH_MODE:
        return False
    named = private.named_arguments(op, args, kwargs)
    if "running_mean" in named:
        return named["running_mean"] is not None and bool(named.get("training") or named.get("use_input_stats"))
    return bool(named.get("train", True) and (named.get("p") or named.get("dropout") or named.get("dropout_p")))


def dropout(x: rf.Variable, p: float) -> rf.Variable:
    """What the code draws even in eval mode, a test clone draws too."""
    if not current().is_test:
        return rf.nn.dropout(x, p)
    return x * rf.astype(rf.random.uniform(sizes(x), dtype=rf.float32) >= p, x.dtype) * (0 if p == 1 else 1 / (1 - p))


_SAME_NAME = "celu gelu glu hardsigmoid hardswish hardtanh leaky_relu mish prelu selu silu softplus"
rules({name: getattr(rf.nn, name) for name in _SAME_NAME.split()})
rules(
    {
        "relu": rf.relu,
        "log_sigmoid": rf.nn.logsigmoid,
        "elu": lambda x, alpha=1, scale=1, input_scale=1: (
            scaled(rf.nn.elu(x, alpha), scale) if input_scale == 1 else NotImplemented
        ),
        "threshold": lambda x, limit, value: rf.where(x <= limit, value, x),
        "hardshrink": lambda x, limit=0.5: rf.where(abs(x) <= limit, 0, x),
        "softshrink": lambda x, limit=0.5: rf.where(abs(x) <= limit, 0, x - rf.sign(x) * limit),
    }
)
rules(
    {
        "softmax.int _softmax": lambda x, dim, _=None: rf.nn.softmax(x, dim),
        "log_softmax.int _log_softmax": lambda x, dim, _=None: rf.nn.log_softmax(x, dim),
    },
    promotes=True,
    needs_axis=True,
)


@rule("linear")
def _linear(x: rf.Variable, weight: rf.Variable, bias: rf.Variable | None = None) -> Any:
    is_usual = weight.ndim == 2 and is_float(x.dtype) and (bias is None or bias.shape == weight.shape[:1])
    return rf.nn.linear(x, weight, bias) if is_usual else NotImplemented


@rule("bilinear")
def _bilinear(a: rf.Variable, b: rf.Variable, weight: rf.Variable, bias: rf.Variable | None = None) -> rf.Variable:
    product = rf.einsum("...i,oij,...j->...o", a, weight, b)
    return product if bias is None else product + bias


@rule("embedding")
def _embedding(
    table: rf.Variable, ids: rf.Variable, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> rf.Variable:
    rows = rf.nn.embedding(ids, table, None if padding < 0 else padding)
    if not by_frequency:
        return rows
    counts = rf.zeros(sizes(table)[:1], table.dtype).at[ids].add(1)[ids][..., None]
    [result] = rf.custom_gradient(
        lambda args: args[:1], lambda args, _, slopes: [slopes[0] / args[1], None], [rows, counts]
    )
    return result


@rewrite("embedding_renorm")
def _embedding_renorm(table: torch.Tensor, ids: torch.Tensor, most: float, order: float) -> torch.Tensor:
    rows = table[ids]
    norms = torch.linalg.vector_norm(rows, order, dim=-1, keepdim=True)
    return table.index_put((ids,), torch.where(norms > most, rows * (most / (norms + 1e-7)), rows))


@rewrite("embedding_bag")
def _embedding_bag(
    table: torch.Tensor,
    ids: torch.Tensor,
    starts: torch.Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    _is_sparse: bool = False,
    weights: torch.Tensor | None = None,
    has_end: bool = False,
    padding: int | None = None,
) -> Any:
    if by_frequency:
        return NotImplemented
    # One more bag takes the padding, and whatever lies beyond the end.
    count = starts.shape[0] - int(has_end)
    bags = torch.searchsorted(starts, torch.arange(ids.shape[0], dtype=starts.dtype), right=True) - 1
    bags = bags if padding is None else bags.masked_fill(ids == padding % table.shape[0], count)
    rows = torch.embedding(table, ids) if weights is None else torch.embedding(table, ids) * weights[:, None]
    empty, members = (
        rows.new_zeros(count + 1, table.shape[1]),
        bags.new_zeros(count + 1).index_add(0, bags, bags * 0 + 1),
    )
    if mode == 2:
        pooled = (empty + torch.nan).scatter_reduce(0, bags[:, None].expand_as(rows), rows, "amax", include_self=False)
        pooled = pooled.masked_fill(members[:, None] == 0, 0)
    else:
        pooled = empty.index_add(0, bags, rows) / (members[:, None].clamp(min=1) if mode == 1 else 1)
    return pooled[:count], bags, members[:count], members[:count]


def _normalized(x: rf.Variable, shape: list[Size]) -> list[int | None]:
    return list(x.shape[x.ndim - len(shape) :])


rules(
    {
        "layer_norm": lambda x, shape, weight=None, bias=None, eps=1e-5, _=True: rf.nn.layer_norm(
            x, _normalized(x, shape), weight, bias, eps
        ),
        "rms_norm": lambda x, shape, weight=None, eps=None: rf.nn.rms_norm(x, _normalized(x, shape), weight, eps),
        "group_norm": lambda x, groups, weight=None, bias=None, eps=1e-5, _=True: rf.nn.group_norm(
            x, groups, weight, bias, eps
        ),
        "_weight_norm": lambda v, g, dim=0: (
            v
            * (
                g
                / rf.linalg.vector_norm(
                    v, axis=[i for i in range(v.ndim) if dim == -1 or i != dim % v.ndim], keepdims=True
                )
            )
        ),
    },
    promotes=True,
)


def _channel_norm(name: str, x: torch.Tensor, weight: Any, bias: Any, *arguments: Any) -> torch.Tensor:
    running_mean, running_var, training, momentum, eps, _ = arguments
    trace, statistics = current(), [] if running_mean is None else [value_of(running_mean), value_of(running_var)]
    updates = training and bool(statistics)
    # A test clone turns the layers of `nn` to the running statistics, but only to those that the scope holds.
    is_stored = not trace.is_test and all(
        value.parent is None and value.storage.parameter is not None and not value.was_written for value in statistics
    )
    if updates and not is_stored:
        trace.asked_for_mode = True
        trace.log.append("updates statistics")
    if updates and trace.is_in_loop:
        trace.refuse("inside torch.while_loop, it updates running statistics")

    def build(x: rf.Variable, weight: Any, bias: Any, mean: Any, variance: Any) -> list[rf.Variable]:
        if updates:
            mean, variance = (value.storage.parameter if is_stored else None for value in statistics)
            x = trace.checked(x)
        # Under autocast, a narrow input meets float32 weights.
        dtype = next(each.dtype for each in (mean, weight, bias, x) if each is not None)
        norm = getattr(rf.nn, name)
        if dtype == x.dtype:
            return [norm(x, mean, variance, weight, bias, training, momentum, eps)]
        return [rf.astype(norm(rf.astype(x, dtype), mean, variance, weight, bias, training, momentum, eps), x.dtype)]

    [result] = lifted(name, build, [x, weight, bias, running_mean, running_var], [value_of(x).example.shape])
    if updates and is_stored:
        for value in statistics:
            value.note_assignment()
    elif updates:
        with torch.no_grad():
            dims = [0, *range(2, x.ndim)] if name == "batch_norm" else list(range(2, x.ndim))
            for running, observed in zip((running_var, running_mean), torch.var_mean(x, dims, keepdim=True)):
                running.copy_(running * (1 - momentum) + observed.mean(0).flatten() * momentum)
    return result


rewrite("batch_norm")(lambda *arguments: _channel_norm("batch_norm", *arguments))
rewrite("instance_norm")(lambda *arguments: _channel_norm("instance_norm", *arguments))


def _statistics(x: torch.Tensor, dims: list[int], eps: float, keepdim: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """What the kernels of the norms keep for their gradients, which has none itself."""
    variance, mean = torch.var_mean(x.detach(), dims, correction=0, keepdim=keepdim)
    return mean, (variance + eps).rsqrt()


@rewrite("native_batch_norm", "_native_batch_norm_legit")
def _native_batch_norm(x: torch.Tensor, weight: Any, bias: Any, *arguments: Any) -> tuple[torch.Tensor, ...]:
    *running, training, momentum, eps = arguments
    y = _channel_norm("batch_norm", x, weight, bias, *running or (None, None), training, momentum, eps, False)
    return y, *(_statistics(x, [0, *range(2, x.ndim)], eps, False) if training else (x.new_empty(0), x.new_empty(0)))


@rewrite("native_layer_norm")
def _native_layer_norm(
    x: torch.Tensor, shape: list[int], weight: Any, bias: Any, eps: float
) -> tuple[torch.Tensor, ...]:
    return torch.layer_norm(x, shape, weight, bias, eps), *_statistics(x, list(range(-len(shape), 0)), eps, True)


@rewrite(*_DROPOUTS)
def _unless_idle(x: torch.Tensor, p: float, training: bool) -> Any:
    return NotImplemented if training and p != 0 else x


def _per_channel(x: rf.Variable) -> list[Size]:
    return [*sizes(x)[:2], *[1] * (x.ndim - 2)]


def _alpha_dropout(x: rf.Variable, p: float, shape: list[Size]) -> rf.Variable:
    """Dropped elements take the least value of `selu`, and the result keeps its mean and variance."""
    least = -1.7580993408473766
    scale = 0 if p == 1 else 1 / math.sqrt((least**2 * p + 1) * (1 - p))
    dropped = (rf.where(rf.random.uniform(shape, dtype=rf.float32) >= p, x, least) - least * p) * scale
    return dropped if current().is_test else rf.where(rf.nn.is_training(), dropped, x)


rules(
    {
        "dropout": lambda x, p, _: dropout(x, p),
        "feature_dropout": lambda x, p, _: x * dropout(rf.ones(_per_channel(x), x.dtype), p),
        "alpha_dropout": lambda x, p, _: _alpha_dropout(x, p, sizes(x)),
        "feature_alpha_dropout": lambda x, p, _: _alpha_dropout(x, p, _per_channel(x)),
    },
    draws=True,
)


@rule("scaled_dot_product_attention")
def _attention(
    query: rf.Variable, key: rf.Variable, value: rf.Variable, mask: Any = None, p: float = 0, *rest: Any, **options: Any
) -> rf.Variable:
    if p > 0:
        current().note_draw()
        if current().is_test:
            current().refuse("dropout_p is not 0 in eval mode")
    return rf.nn.scaled_dot_product_attention(query, key, value, mask, p, *rest, **options)
