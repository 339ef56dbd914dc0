"""How JAX's element types are held in a program."""

import functools
from typing import Any

import jax
import numpy as np

import refluent as rf
from refluent import _floats
from refluent._jax.private import generator_of

type Size = int | rf.Variable


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def is_float(aval: Any) -> bool:
    return isinstance(getattr(aval, "dtype", None), np.dtype) and _floats.is_float(aval.dtype)


@functools.cache
def holder_of(dtype: Any) -> np.dtype[Any] | None:
    """The type that holds such elements, if there is one. A key is held as its words, along further axes."""
    if jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return rf.uint32
    if dtype == jax.dtypes.float0:
        return rf.bool
    if dtype.name in ("int8", "int16", "uint8", "uint16"):
        return rf.int32
    is_ours = dtype.name in ("bool", "int32", "int64", "uint32", "uint64", "bfloat16", "float16", "float32", "float64")
    return np.dtype(dtype) if is_ours else None


def held_shape(aval: Any) -> tuple[Any, ...]:
    return tuple(aval.shape) + (() if isinstance(aval.dtype, np.dtype) else generator_of(aval).key_shape)


def to_numpy(value: Any, aval: Any) -> np.ndarray[Any, Any]:
    """A constant of JAX's, as it is held."""
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, bool)
    return np.asarray(jax.random.key_data(value)) if is_key(aval) else np.asarray(value, aval.dtype)


def cast(x: rf.Variable, dtype: Any) -> rf.Variable:
    return x if x.dtype == dtype else rf.astype(x, dtype)


def wrapped(x: rf.Variable, dtype: np.dtype[Any]) -> rf.Variable:
    """What is left of an int32 in a narrower type of integers."""
    limits = np.iinfo(dtype)
    return ((x - limits.min) & (limits.max - limits.min)) + limits.min


def sizes_of(x: rf.Variable) -> list[Size]:
    return [rf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def is_known(size: Size, number: int) -> bool:
    return isinstance(size, int) and size == number


def extreme(dtype: np.dtype[Any], greatest: bool) -> np.ndarray[Any, Any]:
    """What no element exceeds, or what none is below."""
    if dtype.kind == "b" or _floats.is_float(dtype):
        return np.asarray(greatest if dtype.kind == "b" else np.inf if greatest else -np.inf, dtype)
    return np.asarray(np.iinfo(dtype).max if greatest else np.iinfo(dtype).min, dtype)
