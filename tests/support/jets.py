"""Second-order forward differentiation in extended precision: the oracle for values and derivatives of any size."""

import numpy as np

Wide = np.longdouble
PI = 4 * np.arctan(Wide(1))


class Jet:
    """A value [samples], with its gradient [inputs, samples] and its Hessian [inputs, inputs, samples]."""

    __array_ufunc__ = None

    def __init__(self, value, gradient, hessian):
        self.value, self.gradient, self.hessian = self.orders = value, gradient, hessian

    @staticmethod
    def inputs(values):
        count, samples = values.shape
        hessian = np.zeros((count, count, samples), Wide)
        return [Jet(x, hessian[0] + unit[:, None], hessian) for x, unit in zip(values, np.eye(count), strict=True)]

    def lift(self, other):
        if isinstance(other, Jet):
            return other
        return Jet(np.zeros_like(self.value) + other, np.zeros_like(self.gradient), np.zeros_like(self.hessian))

    def chain(self, value, slope, curvature):
        outer = self.gradient * self.gradient[:, None]
        return Jet(value, slope * self.gradient, slope * self.hessian + curvature * outer)

    def __add__(self, other):
        return Jet(*map(np.add, self.orders, self.lift(other).orders))

    def __mul__(self, other):
        if not isinstance(other, Jet):
            return Jet(*(part * other for part in self.orders))
        mixed = self.gradient * other.gradient[:, None]
        return Jet(
            self.value * other.value,
            self.gradient * other.value + other.gradient * self.value,
            self.hessian * other.value + other.hessian * self.value + mixed + mixed.swapaxes(0, 1),
        )

    def __pow__(self, power):
        x, power = self.value, Wide(power)
        lower = x ** (power - 2)
        return self.chain(x**power, power * lower * x, power * (power - 1) * lower)

    def __truediv__(self, other):
        if not isinstance(other, Jet):
            return self * (1 / Wide(other))
        inverse = 1 / other.value
        return self * other.chain(inverse, -inverse * inverse, 2 * inverse * inverse * inverse)

    def __rtruediv__(self, other):
        return self.lift(other) / self

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __abs__(self):
        return self * np.sign(self.value)

    __radd__, __rmul__ = __add__, __mul__


def where(condition, a, b):
    jet = a if isinstance(a, Jet) else b
    return Jet(*(np.where(condition, x, y) for x, y in zip(jet.lift(a).orders, jet.lift(b).orders, strict=True)))


def _function(value, slope, curvature):
    """The slope is a function of x and y, and the curvature of those and the slope."""

    def apply(jet):
        x = jet.value
        y = value(x)
        d = slope(x, y)
        return jet.chain(y, d, curvature(x, y, d))

    return apply


def _erf_and_erfc(x):
    """By the series near 0, and by the continued fraction beyond."""
    size, near = np.abs(x), np.abs(x) < 1.5
    small, large = np.where(near, size, 0), np.where(near, 2, size)
    series, fraction = 0, large
    for k in range(40, 0, -1):
        series = (1 + series) * 2 * small * small / (2 * k + 1)
    for k in range(150, 0, -1):
        fraction = large + k / 2 / fraction
    bell = np.exp(-size * size) / np.sqrt(PI)
    head, tail = 2 * bell * small * (1 + series), bell / fraction
    head, tail = np.where(near, head, 1 - tail), np.where(near, 1 - head, tail)
    return np.sign(x) * head, np.where(x < 0, 1 + head, tail)


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


exp = _function(np.exp, lambda x, y: y, lambda x, y, d: y)
expm1 = _function(np.expm1, lambda x, y: np.exp(x), lambda x, y, d: d)
log = _function(np.log, lambda x, y: 1 / x, lambda x, y, d: -d * d)
log1p = _function(np.log1p, lambda x, y: 1 / (1 + x), lambda x, y, d: -d * d)
sqrt = _function(np.sqrt, lambda x, y: 0.5 / y, lambda x, y, d: -0.5 * d / x)
sin = _function(np.sin, lambda x, y: np.cos(x), lambda x, y, d: -y)
cos = _function(np.cos, lambda x, y: -np.sin(x), lambda x, y, d: -y)
tan = _function(np.tan, lambda x, y: 1 + y * y, lambda x, y, d: 2 * y * d)
asin = _function(np.arcsin, lambda x, y: 1 / np.sqrt((1 - x) * (1 + x)), lambda x, y, d: x * d * d * d)
acos = _function(np.arccos, lambda x, y: -1 / np.sqrt((1 - x) * (1 + x)), lambda x, y, d: x * d * d * d)
atan = _function(np.arctan, lambda x, y: 1 / (1 + x * x), lambda x, y, d: -2 * x * d * d)
sinh = _function(np.sinh, lambda x, y: np.cosh(x), lambda x, y, d: y)
cosh = _function(np.cosh, lambda x, y: np.sinh(x), lambda x, y, d: y)
tanh = _function(np.tanh, lambda x, y: 1 / np.cosh(x) ** 2, lambda x, y, d: -2 * y * d)
asinh = _function(np.arcsinh, lambda x, y: 1 / np.sqrt(1 + x * x), lambda x, y, d: -x * d * d * d)
acosh = _function(np.arccosh, lambda x, y: 1 / np.sqrt((x - 1) * (x + 1)), lambda x, y, d: -x * d * d * d)
atanh = _function(np.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x)), lambda x, y, d: 2 * x * d * d)
erf = _function(
    lambda x: _erf_and_erfc(x)[0], lambda x, y: 2 * np.exp(-x * x) / np.sqrt(PI), lambda x, y, d: -2 * x * d
)
erfc = _function(
    lambda x: _erf_and_erfc(x)[1], lambda x, y: -2 * np.exp(-x * x) / np.sqrt(PI), lambda x, y, d: -2 * x * d
)
sigmoid = _function(_sigmoid, lambda x, y: y * _sigmoid(-x), lambda x, y, d: -d * np.tanh(x / 2))
softplus = _function(lambda x: np.logaddexp(x, 0), lambda x, y: _sigmoid(x), lambda x, y, d: d * _sigmoid(-x))
softsign = _function(
    lambda x: x / (1 + np.abs(x)),
    lambda x, y: 1 / (1 + np.abs(x)) ** 2,
    lambda x, y, d: -2 * np.sign(x) * d / (1 + np.abs(x)),
)


def of_two(a, b, value, gradient, hessian):
    """A function of two inputs, from its derivatives by (a, b) and by (aa, ab, bb)."""
    mixed = a.gradient * b.gradient[:, None]
    first, second = a.chain(value, gradient[0], hessian[0]), b.chain(0 * value, gradient[1], hessian[2])
    return Jet(
        value,
        first.gradient + second.gradient,
        first.hessian + second.hessian + hessian[1] * (mixed + mixed.swapaxes(0, 1)),
    )


def atan2(a, b):
    y, x = a.value, b.value
    r2 = x * x + y * y
    bend = 2 * x * y / r2 / r2
    return of_two(a, b, np.arctan2(y, x), (x / r2, -y / r2), (-bend, (y - x) * (y + x) / r2 / r2, bend))


def hypot(a, b):
    x, y = a.value, b.value
    r = np.hypot(x, y)
    return of_two(a, b, r, (x / r, y / r), (y * y / r**3, -x * y / r**3, x * x / r**3))


def logaddexp(a, b):
    p, q = _sigmoid(a.value - b.value), _sigmoid(b.value - a.value)
    return of_two(a, b, np.logaddexp(a.value, b.value), (p, q), (p * q, -p * q, p * q))


def power(a, b):
    x, p = a.value, b.value
    y, ln = x**p, np.log(x)
    return of_two(a, b, y, (p * y / x, y * ln), (p * (p - 1) * y / x / x, y / x * (1 + p * ln), y * ln * ln))
