"""Operations on the bits of numbers."""

import functools
import operator
from typing import Any

import numpy as np

import refluent as rf
from refluent._floats import is_float, widened
from refluent._jax.custom_rules import with_jax_derivative
from refluent._jax.importer import RULES, Call, Rule, Variables, rule
from refluent._jax.types import cast

RULES.update(
    {
        "and": Rule(lambda _, x, y: x & y),
        "not": Rule(lambda _, x: ~x),
        "or": Rule(lambda _, x, y: x | y),
        "shift_left": Rule(lambda _, x, count: x << count),
        "xor": Rule(lambda _, x, y: x ^ y),
    }
)


def _bits_of(x: rf.Variable, dtype: np.dtype[Any]) -> rf.Variable:
    """An unsigned integer, with zeros above the bits that JAX's `dtype` has."""
    bits = rf.bitcast(x, f"uint{8 * x.dtype.itemsize}")
    return bits if dtype.itemsize == x.dtype.itemsize else bits & (256**dtype.itemsize - 1)


def _signed(x: rf.Variable) -> rf.Variable:
    return rf.bitcast(x, f"int{8 * x.dtype.itemsize}")


@rule("shift_right_logical")
def _shift_right_logical(call: Call, x: rf.Variable, count: rf.Variable) -> rf.Variable:
    bits = _bits_of(x, call.dtype)
    return bits >> cast(count, bits.dtype)


@rule("shift_right_arithmetic")
def _shift_right_arithmetic(call: Call, x: rf.Variable, count: rf.Variable) -> rf.Variable:
    spare = 8 * (x.dtype.itemsize - call.dtype.itemsize)
    return (_signed(x) << spare >> spare if spare else _signed(x)) >> _signed(count)


def _count_ones(bits: rf.Variable) -> rf.Variable:
    """Adds neighbouring fields of 1, 2, 4... bits. The masks clear whatever a signed shift brings in."""
    x, width = _signed(bits), 8 * bits.dtype.itemsize
    for field in (1 << step for step in range(width.bit_length() - 1)):
        mask = (2**width - 1) // (2**field + 1)
        x = (x & mask) + ((x >> field) & mask)
    return x


@rule("population_count")
def _population_count(call: Call, x: rf.Variable) -> rf.Variable:
    return _count_ones(_bits_of(x, call.dtype))


@rule("clz")
def _leading_zeros(call: Call, x: rf.Variable) -> rf.Variable:
    bits, width = _bits_of(x, call.dtype), 8 * call.dtype.itemsize
    for step in range(width.bit_length() - 1):
        bits = bits | (bits >> (1 << step))
    return width - _count_ones(bits)


@rule("bitcast_convert_type")
def _bitcast(call: Call, x: rf.Variable) -> rf.Variable:
    before, after = call.operand_dtype, call.dtype
    if before == after:
        return rf.stop_gradient(x)
    if rf.float16 in (before, after):
        call.refuse("it cannot read or make the bits of float16")
    # A bfloat16 is the upper half of a float32.
    if is_float(before) and before.itemsize == 2:
        x, before = rf.bitcast(cast(x, rf.float32), rf.int32) >> 16, np.dtype("int16")
    bits, wanted = _bits_of(x, before), f"uint{8 * max(after.itemsize, 4)}"
    # The narrower elements lie along a last axis, with the least significant first.
    if before.itemsize > after.itemsize:
        bits = bits[..., None] >> rf.arange(0, 8 * before.itemsize, 8 * after.itemsize, dtype=bits.dtype)
    elif before.itemsize < after.itemsize:
        parts = rf.unstack(cast(bits, wanted), axis=-1)
        bits = functools.reduce(operator.or_, (part << 8 * before.itemsize * i for i, part in enumerate(parts)))
    if is_float(after) and after.itemsize == 2:
        return rf.bitcast(cast(bits, wanted) << 16, rf.float32)
    return rf.bitcast(cast(bits, wanted), after if after.itemsize >= 4 else rf.int32)


def in_total_order(x: rf.Variable) -> rf.Variable:
    """Integers that are ordered as the elements are, with -0 below 0 and a NaN beyond the infinity of its sign."""
    if not is_float(x.dtype):
        return x
    bits = _signed(cast(x, widened(x.dtype)))
    return rf.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


RULES.update(
    {
        "eq_to": Rule(lambda _, x, y: in_total_order(x) == in_total_order(y)),
        "le_to": Rule(lambda _, x, y: in_total_order(x) <= in_total_order(y)),
        "lt_to": Rule(lambda _, x, y: in_total_order(x) < in_total_order(y)),
    }
)


def _with_fewer_bits(x: rf.Variable, exponent_bits: int, mantissa_bits: int) -> rf.Variable:
    if x.dtype != widened(x.dtype):
        return cast(_with_fewer_bits(cast(x, rf.float32), exponent_bits, mantissa_bits), x.dtype)
    limits, rounded = np.finfo(x.dtype), x
    if (dropped := limits.nmant - mantissa_bits) > 0:
        # Just under half of the last place, and one more if that place is odd, so that ties go to the even side.
        bits = _signed(x)
        rounded = rf.bitcast((bits + (2 ** (dropped - 1) - 1) + ((bits >> dropped) & 1)) & -(2**dropped), x.dtype)
    if exponent_bits < limits.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, rf.abs(rounded)
        rounded = rf.where(size >= 2.0 ** (bias + 1), x * np.inf, rf.where(size < 2.0 ** (1 - bias), x * 0, rounded))
    return rf.where(rf.isnan(x), x, rounded)


@rule("reduce_precision")
def _reduce_precision(call: Call, x: rf.Variable) -> Variables:
    return with_jax_derivative(
        call, [x], lambda _, given: [_with_fewer_bits(given[0], call["exponent_bits"], call["mantissa_bits"])]
    )
