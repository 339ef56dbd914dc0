"""The losses that `nn` has, and CTC. PyTorch numbers the reductions."""

import math
from typing import Any

import torch

import refluent as rf
from refluent._torch.rules.table import rule, rules, size
from refluent._torch.values import carried

_NEVER = -1e30  # The logarithm of 0, but with finite slopes.
_REDUCTIONS = ("none", "mean", "sum")


def _ctc_example(scores: torch.Tensor, *arguments: Any) -> torch.Tensor:
    is_reduced = len(arguments) < 5 or arguments[4] != 0
    return scores.new_empty(() if is_reduced else scores.shape[1:-1])


@rule("ctc_loss", examples=_ctc_example)
def _ctc(
    scores: rf.Variable,
    labels: rf.Variable,
    steps: Any,
    counts: Any,
    blank: int = 0,
    how: int = 1,
    forgives: bool = False,
) -> rf.Variable:
    """Sums over the alignments, by a loop over time whose states are the labels with blanks between them."""
    is_batched = scores.ndim == 3
    scores = scores if is_batched else scores[:, None]
    steps, counts = (rf.asarray(each, rf.int64).flatten() for each in (steps, counts))
    if labels.ndim == 1:  # The rows' labels follow one another.
        wanted = rf.cumulative_sum(counts, include_initial=True)[:-1, None] + rf.arange(rf.max(counts))
        labels = rf.pad(labels, (0, 1))[rf.minimum(wanted, size(labels, 0))]
    states = rf.arange(2 * size(labels, 1) + 1)
    is_label = (states % 2 == 1) & (states < 2 * counts[:, None])
    symbols = rf.where(is_label, rf.pad(labels, ((0, 0), (0, 1)))[:, states // 2], blank)
    may_skip = is_label & (states > 1) & (symbols != rf.roll(symbols, 2, 1))

    def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
        [totals], [time, emitted] = carries, slices
        earlier = rf.pad(totals, ((0, 0), (2, 0)), constant_values=_NEVER)
        ways = rf.stack([totals, earlier[:, 1:-1], rf.where(may_skip, earlier[:, :-2], _NEVER)])
        return [rf.where(time < steps[:, None], rf.special.logsumexp(ways, 0) + emitted, totals)], []

    emitted = rf.maximum(rf.take_along_axis(scores, symbols[None], 2), _NEVER)
    start = rf.where(states == 0, rf.zeros_like(symbols, scores.dtype), _NEVER)
    [totals], _ = rf.scan(step, [start], [times := rf.arange(size(scores, 0)), emitted])
    is_last = (states == 2 * counts[:, None]) | (states == 2 * counts[:, None] - 1)
    losses = -rf.special.logsumexp(rf.where(is_last, totals, _NEVER), 1)
    # PyTorch's gradient has this term too, which the log-softmax before it cancels.
    mass = rf.sum(rf.where((times[:, None] < steps)[..., None], rf.exp(scores), 0), (0, 2))
    losses = rf.where(losses < -_NEVER / 2, carried(losses + mass, losses), 0 if forgives else math.inf)
    if how == 0:
        return losses if is_batched else losses[0]
    return rf.mean(losses / rf.maximum(counts, 1)) if how == 1 else rf.sum(losses)


rules(
    {
        "cross_entropy_loss": lambda x, y, weight=None, how=1, ignored=-100, smoothing=0.0: rf.nn.cross_entropy(
            x, y, weight, ignore_index=ignored, reduction=_REDUCTIONS[how], label_smoothing=smoothing
        ),
        "nll_loss_nd nll_loss nll_loss2d": lambda x, y, weight=None, how=1, ignored=-100: rf.nn.nll_loss(
            x, y, weight, ignore_index=ignored, reduction=_REDUCTIONS[how]
        ),
    }
)
rules(
    {
        "mse_loss": lambda x, y, how=1: rf.nn.mse_loss(x, y, reduction=_REDUCTIONS[how]),
        "l1_loss": lambda x, y, how=1: rf.nn.l1_loss(x, y, reduction=_REDUCTIONS[how]),
        "smooth_l1_loss": lambda x, y, how=1, beta=1.0: rf.nn.smooth_l1_loss(
            x, y, reduction=_REDUCTIONS[how], beta=beta
        ),
        "huber_loss": lambda x, y, how=1, delta=1.0: rf.nn.huber_loss(x, y, _REDUCTIONS[how], delta),
        "binary_cross_entropy": lambda x, y, weight=None, how=1: rf.nn.binary_cross_entropy(
            x, y, weight, reduction=_REDUCTIONS[how]
        ),
        "binary_cross_entropy_with_logits": lambda x, y, weight=None, positive=None, how=1: (
            rf.nn.binary_cross_entropy_with_logits(x, y, weight, reduction=_REDUCTIONS[how], pos_weight=positive)
        ),
    },
    promotes=True,
)
