"""Arithmetic, comparisons and special functions."""

import math
from collections.abc import Callable
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch.rules.table import Operand, cast, rule, rules, scaled
from refluent._torch.values import TORCH_DTYPES

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift "
    "bitwise_xor cos cosh erf erfc exp expm1 floor_divide hypot log log10 log1p log2 logaddexp maximum minimum "
    "pow reciprocal remainder sigmoid sin sinh sqrt tan tanh"
)
rules({name: getattr(rf, name) for name in _SAME_NAME.split()}, promotes=True)


def _whole(function: Callable[[rf.Variable], rf.Variable]) -> Callable[[rf.Variable], rf.Variable]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _fmod(x: rf.Variable, y: Operand) -> rf.Variable:
    return rf.where(x < 0, -rf.remainder(-x, abs(y)), rf.remainder(x, abs(y)))


def _sinc(x: rf.Variable) -> rf.Variable:
    angle = math.pi * rf.where(x == 0, 1, x)
    return rf.where(x == 0, 1 - rf.square(math.pi * x) / 6, rf.sin(angle) / angle)


def _lerp(start: rf.Variable, end: rf.Variable, weight: Operand) -> rf.Variable:
    """Exact at both ends."""
    gap = end - start
    return rf.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _slope_at_a_tie(function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> float:
    with torch.inference_mode(False), torch.enable_grad():
        x = torch.zeros((), device="cpu", requires_grad=True)
        return float(torch.autograd.grad(function(x, x.detach()), x)[0])


# These differ between PyTorch's releases.
_NUMBERS_WIN_TIES = _slope_at_a_tie(lambda x, _: x.clamp(min=0)) == 0
_BOUNDS_SHARE_TIES = _slope_at_a_tie(torch.clamp) == 0.5
_FMAX_SHARES_TIES = _slope_at_a_tie(torch.fmax) == 0.5


def _clamp(x: rf.Variable, low: Operand | None = None, high: Operand | None = None) -> rf.Variable:
    if not _NUMBERS_WIN_TIES:
        return rf.clip(x, low, high)
    x = x if low is None else rf.where(x <= low, low, x)
    return x if high is None else rf.where(x >= high, high, x)


def _clamp_by_tensors(x: rf.Variable, low: rf.Variable | None = None, high: rf.Variable | None = None) -> rf.Variable:
    if not _BOUNDS_SHARE_TIES:
        return rf.clip(x, low, high)
    x = x if low is None else rf.maximum(x, low)
    return x if high is None else rf.minimum(x, high)


def _unless_nan(best: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    def choose(x: rf.Variable, y: rf.Variable) -> rf.Variable:
        takes_first = rf.isnan(y) if _FMAX_SHARES_TIES else rf.isnan(y) | (x == y)
        return rf.where(takes_first, x, rf.where(rf.isnan(x), y, best(x, y)))

    return choose


def _logit(x: rf.Variable, eps: float | None = None) -> rf.Variable:
    if eps is not None and eps >= 0:
        x = rf.where(x < eps, eps, rf.where(x > 1 - eps, 1 - eps, x))
    return rf.special.logit(x)


def _entr(x: rf.Variable) -> rf.Variable:
    return rf.where(x < 0, -math.inf, -rf.special.xlogy(x, x))


def _erfcx(x: rf.Variable) -> rf.Variable:
    """From 8 on, Laplace's continued fraction is exact to rounding in 16 terms, and the factors would overflow."""
    near, far = rf.where(x < 8, x, 0), rf.where(x < 8, 8, x)
    fraction = far
    for term in range(16, 0, -1):
        fraction = far + term / 2 / fraction
    return rf.where(x < 8, rf.exp(near * near) * rf.erfc(near), 1 / math.sqrt(math.pi) / fraction)


def _nan_to_num(x: rf.Variable, nan: Any = None, above: Any = None, below: Any = None) -> rf.Variable:
    if not is_float(x.dtype):
        return x
    most = torch.finfo(TORCH_DTYPES[x.dtype]).max
    limit = rf.where(x > 0, cast(most if above is None else above, x.dtype), -most if below is None else below)
    return rf.where(rf.isfinite(x), x, rf.where(rf.isnan(x), nan or 0, limit))


rules(
    {
        "add": lambda x, y, alpha=1: x + scaled(y, alpha),
        "sub": lambda x, y, alpha=1: x - scaled(y, alpha),
        "rsub": lambda x, y, alpha=1: y - scaled(x, alpha),
        "mul": rf.multiply,
        "neg": rf.negative,
        "addcmul": lambda x, a, b, value=1: x + scaled(a, value) * b,
        "addcdiv": lambda x, a, b, value=1: x + scaled(a, value) / b,
        "fmod": _fmod,
        "lerp": _lerp,
        "floor": _whole(rf.floor),
        "ceil": _whole(rf.ceil),
        "trunc": _whole(rf.trunc),
        "round.default": _whole(rf.round),
        "round.decimals": lambda x, decimals: rf.round(x * 10.0**decimals) / 10.0**decimals,
        "frac": lambda x: x - rf.trunc(x),
        "sign sgn": lambda x: rf.where(rf.isnan(x), 0, rf.sign(x)) if is_float(x.dtype) else rf.sign(x),
        "copysign": lambda x, y: rf.where(x == 0, rf.stop_gradient(rf.copysign(x, y)), rf.copysign(x, y)),
        "angle": lambda x: rf.where(rf.isnan(x), rf.stop_gradient(x), rf.where(x < 0, cast(math.pi, x.dtype), 0)),
        "rsqrt": lambda x: rf.reciprocal(rf.sqrt(x)),
        "exp2": lambda x: rf.pow(2, x),
        "logaddexp2": lambda x, y: rf.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "fmax": _unless_nan(rf.maximum),
        "fmin": _unless_nan(rf.minimum),
        "clamp clamp_min": _clamp,
        "clamp_max": lambda x, high: _clamp(x, None, high),
        "clamp.Tensor clamp_min.Tensor": _clamp_by_tensors,
        "clamp_max.Tensor": lambda x, high: _clamp_by_tensors(x, None, high),
        "bitwise_not": rf.bitwise_invert,
        "__lshift__": rf.bitwise_left_shift,
        "__rshift__": rf.bitwise_right_shift,
        "sinc": _sinc,
        "logit": _logit,
        "lgamma": rf.special.gammaln,
        "digamma": rf.special.digamma,
        "polygamma": rf.special.polygamma,
        "erfinv": rf.special.erfinv,
        "xlogy": rf.special.xlogy,
        "special_xlog1py": rf.special.xlog1py,
        "special_erfcx": _erfcx,
        "special_entr": _entr,
        "special_ndtr": rf.special.ndtr,
        "special_ndtri": rf.special.ndtri,
        "special_log_ndtr": rf.special.log_ndtr,
        "special_i0e": rf.special.i0e,
        "special_i1e": rf.special.i1e,
        "i0": lambda x: rf.special.i0e(x) * rf.exp(abs(x)),
        "special_i1": lambda x: rf.special.i1e(x) * rf.exp(abs(x)),
    },
    promotes=True,
)


rules({"nan_to_num": _nan_to_num, "nextafter": rf.nextafter}, promotes=True, stays_narrow=True)


@rule("div", promotes=True)
def _divide(x: Any, y: Operand, rounding_mode: str | None = None) -> rf.Variable:
    if rounding_mode is None:
        return rf.divide(x, y)
    if rounding_mode == "floor":
        return rf.floor_divide(x, y)
    return rf.trunc(x / y) if is_float(rf.result_type(x, y)) else rf.floor_divide(x - _fmod(x, y), y)


def _compared(function: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    """In PyTorch, a scalar does not widen a float that has axes."""

    def compare(x: rf.Variable, y: Operand) -> rf.Variable:
        if isinstance(y, rf.Variable) and is_float(x.dtype) and is_float(y.dtype) and (x.ndim == 0) != (y.ndim == 0):
            dtype = y.dtype if x.ndim == 0 else x.dtype
            return function(rf.astype(x, dtype), rf.astype(y, dtype))
        return function(x, y)

    return compare


def _logical(function: Callable[..., rf.Variable]) -> Callable[..., rf.Variable]:
    return lambda *operands: function(*(rf.astype(x, rf.bool) for x in operands))


_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
rules({theirs: _compared(getattr(rf, ours)) for theirs, ours in _COMPARISONS.items()})
rules({name: _logical(getattr(rf, name)) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")})
rules({"isnan": rf.isnan, "isinf": rf.isinf, "isfinite": rf.isfinite, "signbit": rf.signbit})


@rule("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther", is_typed=True)
def _where(condition: rf.Variable, x: Operand, y: Operand, dtype: Any) -> rf.Variable:
    return rf.where(condition, cast(x, dtype), cast(y, dtype))


@rule("masked_fill")
def _masked_fill(x: rf.Variable, mask: rf.Variable, value: Operand) -> rf.Variable:
    return rf.where(mask, cast(value, x.dtype), x)
