"""The PyTorch front end. Nothing imports PyTorch until one of these functions is called."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import refluent as rf


def _require_pytorch(function: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise rf.Error(f"{function} needs PyTorch, which is not installed. Run `pip install torch`")


def from_torch(
    module: Callable[..., Any],
    scope: rf.Scope | None = None,
    *,
    prefix: str = "",
    example_sizes: int | Mapping[str, Sequence[int]] | None = None,
) -> Any:
    """A PyTorch module or function, as a function of variables. Each call runs its Python and adds ops to the program.

    Its parameters and buffers become the program's parameters, under `prefix` and their own names. Their values are
    copied into `scope` or, without one, stored in the program as initial values. `state_dict()` gives them back.

    Whatever the Python asks of a size that only a run decides is answered from an example, and checked by each run.
    `example_sizes` is one number for all such sizes, or a whole shape for each argument by its name.
    """
    _require_pytorch("from_torch")
    from refluent._torch.model import Model

    return Model(module, scope, prefix, example_sizes)


def to_torch(function: Callable[..., Any], *, device: str | None = None) -> Any:
    """A function of variables, as a `torch.nn.Module` that PyTorch's autograd differentiates at any order.

    Tensors may nest in lists, tuples and dictionaries, and any other argument reaches the function as it is. The
    function is traced once for each structure, type and shape of the tensors, and each value of the rest.

    By default it runs on the device "cuda" if any tensor lies on a GPU, and otherwise on "cpu".
    """
    _require_pytorch("to_torch")
    from refluent._torch.layer import Layer

    return Layer(function, device)
