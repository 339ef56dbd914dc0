"""What each of PyTorch's operators means. One without an entry is taken apart as PyTorch itself would."""

# Each adds its entries to the tables.
from refluent._torch.rules import (  # noqa: F401
    creation,
    elementwise,
    images,
    indexing,
    layers,
    linalg,
    losses,
    manipulation,
    numbers,
    pivots,
    recurrent,
    reductions,
    views,
)
from refluent._torch.rules.layers import DROPOUTS, LAYERS_WITH_MODE, MODE_ARGUMENTS, trains
from refluent._torch.rules.table import REWRITES, RULES, Rule, from_result

__all__ = ["DROPOUTS", "LAYERS_WITH_MODE", "MODE_ARGUMENTS", "REWRITES", "RULES", "Rule", "from_result", "trains"]
