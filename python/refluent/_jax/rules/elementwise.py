"""Arithmetic, comparisons and conversions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import refluent as rf
from refluent._floats import is_float
from refluent._jax.custom_rules import with_jax_derivative
from refluent._jax.importer import RULES, Call, Importer, Rule, Variables, rule
from refluent._jax.types import cast, is_key

_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh erf erfc exp expm1 floor log log1p nextafter sign sin sinh sqrt
    square stop_gradient tan tanh
"""
_COUNTERPARTS: dict[str, Callable[..., rf.Variable]] = {
    **{name: getattr(rf, name) for name in _SAME_NAMES.split()},
    "add": rf.add,
    "add_any": rf.add,
    "bessel_i0e": rf.special.i0e,
    "bessel_i1e": rf.special.i1e,
    "digamma": rf.special.digamma,
    "erf_inv": rf.special.erfinv,
    "exp2": lambda x: 2**x,
    "ge": rf.greater_equal,
    "gt": rf.greater,
    "is_finite": rf.isfinite,
    "le": rf.less_equal,
    "lgamma": rf.special.gammaln,
    "logistic": rf.sigmoid,
    "lt": rf.less,
    "neg": rf.negative,
    "polygamma": rf.special.polygamma,
    "pow": lambda x, y: rf.pow(x, cast(y, x.dtype)),
    "rsqrt": lambda x: 1 / rf.sqrt(x),
    "sub": rf.subtract,
}


def _ignoring_call(function: Callable[..., rf.Variable]) -> Rule:
    return Rule(lambda _, *operands: function(*operands))


RULES.update({name: _ignoring_call(function) for name, function in _COUNTERPARTS.items()})


@rule("mul")
def _multiply(call: Call, x: rf.Variable, y: rf.Variable) -> rf.Variable:
    # It may be asked for a wider product.
    return x * y if call.dtype == call.operand_dtype else _convert(call, x) * _convert(call, y)


@rule("eq", "ne")
def _equality(call: Call, x: rf.Variable, y: rf.Variable) -> rf.Variable:
    if not is_key(call.node.inputs[0].aval):
        return x == y if call.node.name == "eq" else x != y
    differ = rf.any(x != y, axis=-1)
    return ~differ if call.node.name == "eq" else differ


@rule("cbrt")
def _cube_root(call: Call, x: rf.Variable) -> Variables:
    def root(_: Importer, given: Sequence[rf.Variable]) -> Variables:
        # A third is not exact, so one step of Newton's method follows.
        near = rf.copysign(rf.abs(given[0]) ** (1 / 3), given[0])
        return [rf.where(rf.isfinite(near) & (near != 0), near - (near - given[0] / (near * near)) / 3, near)]

    return with_jax_derivative(call, [x], root)


@rule("abs")
def _abs(_: Call, x: rf.Variable) -> rf.Variable:
    # JAX's slope at 0 is 1. Adding 0 takes the sign off -0.
    return rf.where(x >= 0, x + 0, -x) if is_float(x.dtype) else rf.abs(x)


@rule("max", "min")
def _extremum(call: Call, x: rf.Variable, y: rf.Variable) -> rf.Variable:
    chosen = (rf.maximum if call.node.name == "max" else rf.minimum)(x, y)
    # JAX gives the gradient to an operand that equals the result, which a NaN does not.
    return rf.where(rf.isnan(chosen), rf.stop_gradient(chosen), chosen) if is_float(x.dtype) else chosen


def _truncated_quotient(x: rf.Variable, y: rf.Variable) -> rf.Variable:
    quotient = x // y
    if x.dtype.kind == "u":
        return quotient
    return quotient + cast((quotient < 0) & (quotient * y != x), x.dtype)


@rule("div")
def _divide(_: Call, x: rf.Variable, y: rf.Variable) -> rf.Variable:
    return x / y if is_float(x.dtype) else rf.where(y == 0, ~y, _truncated_quotient(x, y))


@rule("rem")
def _remainder(_: Call, x: rf.Variable, y: rf.Variable) -> rf.Variable:
    if not is_float(x.dtype):
        return x - _truncated_quotient(x, y) * y
    is_negative = rf.signbit(x)
    rest = rf.where(is_negative, -x, x) % rf.abs(y)
    return rf.where(is_negative, -rest, rest)


@rule("integer_pow")
def _integer_power(call: Call, x: rf.Variable) -> rf.Variable:
    def power(exponent: int) -> rf.Variable:
        if exponent == 1:
            return x
        return power(exponent - 1) * x if exponent % 2 else rf.square(power(exponent // 2))

    exponent = call.size(call["y"])
    if not isinstance(exponent, int):
        return x ** cast(exponent, x.dtype)
    return rf.ones_like(x) if exponent == 0 else power(exponent) if exponent > 0 else 1 / power(-exponent)


@rule("round")
def _round(call: Call, x: rf.Variable) -> rf.Variable:
    if call["rounding_method"].name == "TO_NEAREST_EVEN":
        return rf.round(x)
    whole = rf.trunc(x)
    return rf.where(rf.abs(x - whole) >= 0.5, whole + rf.sign(x), whole)


@rule("clamp")
def _clamp(_: Call, low: rf.Variable, x: rf.Variable, high: rf.Variable) -> rf.Variable:
    clamped = rf.minimum(rf.maximum(x, low), high)
    if not is_float(x.dtype):
        return clamped
    # At a bound, JAX gives no operand a gradient.
    outside = rf.where((x < low) & (low < high), low, rf.where(high < x, high, rf.stop_gradient(clamped)))
    return rf.where((low < x) & (x < high), x, outside)


@rule("select_n")
def _select(_: Call, which: rf.Variable, *cases: rf.Variable) -> rf.Variable:
    # Keys have further axes.
    which = rf.expand_dims(which, tuple(range(which.ndim, cases[0].ndim))) if 0 < which.ndim < cases[0].ndim else which
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = rf.where(which if which.dtype == rf.bool else which >= number, case, chosen)
    return chosen


@rule("convert_element_type")
def _convert(call: Call, x: rf.Variable) -> rf.Variable:
    dtype: Any = call.dtype
    if dtype.kind not in "iu" or dtype.itemsize >= 4:
        return cast(x, dtype)
    # A float saturates, and an integer wraps around.
    return cast(rf.clip(x, np.iinfo(dtype).min, np.iinfo(dtype).max) if is_float(x.dtype) else x, rf.int32)
