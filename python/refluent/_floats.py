"""Which element types are floats. NumPy gives bfloat16, which another package defines, the kind of a record."""

from typing import Any

import numpy as np


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for a narrow float. Any other type is itself."""
    return np.dtype("float32") if dtype.itemsize == 2 and is_float(dtype) else dtype
