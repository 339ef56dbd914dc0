"""The losses that `nn` has. PyTorch numbers the reductions."""

import refluent as rf
from refluent._torch.rules.table import rules

_REDUCTIONS = ("none", "mean", "sum")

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
