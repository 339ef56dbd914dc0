"""The type aliases and the named results in Refluent's signatures."""

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex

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


class EighResult(NamedTuple):
    eigenvalues: refluent.Variable
    eigenvectors: refluent.Variable


class LUResult(NamedTuple):
    P: refluent.Variable
    L: refluent.Variable
    U: refluent.Variable


class QRResult(NamedTuple):
    Q: refluent.Variable
    R: refluent.Variable


class SlogdetResult(NamedTuple):
    sign: refluent.Variable
    logabsdet: refluent.Variable


class SVDResult(NamedTuple):
    U: refluent.Variable
    S: refluent.Variable
    Vh: refluent.Variable


class UniqueAllResult(NamedTuple):
    values: refluent.Variable
    indices: refluent.Variable
    inverse_indices: refluent.Variable
    counts: refluent.Variable


class UniqueCountsResult(NamedTuple):
    values: refluent.Variable
    counts: refluent.Variable


class UniqueInverseResult(NamedTuple):
    values: refluent.Variable
    inverse_indices: refluent.Variable
