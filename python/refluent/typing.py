"""The type aliases in Refluent's signatures."""

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike

import refluent

type Operand = refluent.Variable | ArrayLike | Sequence[Operand]
type Operands = Operand | Sequence[Operand]
type Variables = refluent.Variable | Sequence[refluent.Variable]

# A variable is an integer scalar here, or for all the sizes a vector such as `refluent.shape(x)`.
type Size = SupportsIndex | refluent.Variable
type Sizes = Size | Sequence[Size]

type Index = Operand | slice | EllipsisType | tuple[Index, ...] | None

# Several results share one string as "name.0", "name.1" and so on.
type Name = str | Sequence[str] | None

type Function = Callable[..., Any]
type Feed = (
    Mapping[str, ArrayLike] | Mapping[refluent.Variable, ArrayLike] | Mapping[str | refluent.Variable, ArrayLike]
)
type Fetch = refluent.Variable | str | Sequence[Fetch] | Mapping[Any, Fetch]
