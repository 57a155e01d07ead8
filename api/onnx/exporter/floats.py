"""Float functions that ONNX lacks, or that runtimes compute only roughly, in terms of those that they compute well."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ...codegen.kernels.maths.coefficients import ERF, ERFC
from ...codegen.kernels.maths.exponential import ERF_LIMIT, ERFC_LIMIT
from ...dsl import tensor as T
from ...dsl.primitives import Elementwise
from ...dsl.variable import TensorVariable
from .writer import GraphWriter

_HUGE = 1e20  # from here on, 1 is lost beside a float64, whose square still fits
# They add up to pi / 2. The first two have 33 bits each, so their products with a number below 2**20 are exact.
_HALF_PI_PARTS = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)


def number(value: float, like: TensorVariable) -> TensorVariable:
    return T.constant(value, dtype=like.dtype)


def _polynomial(x: TensorVariable, coefficients: Sequence[float]) -> TensorVariable:
    terms = [number(each, x) for each in reversed(coefficients)]
    return reduce(lambda total, term: total * x + term, terms)


def _has_minus_sign(x: TensorVariable) -> TensorVariable:
    return (x < 0) | (1 / x < 0)


def _expm1(x: TensorVariable) -> TensorVariable:
    """Dividing by the logarithm of the rounded exponential cancels its error."""
    rounded = T.exp(x)
    return T.switch(abs(x) > 1, rounded - 1, T.switch(T.eq(rounded, 1), x, (rounded - 1) * (x / T.log(rounded))))


def _log1p(x: TensorVariable) -> TensorVariable:
    rounded = 1 + x
    return T.switch(x > 1, T.log(rounded), T.switch(T.eq(rounded, 1), x, T.log(rounded) * (x / (rounded - 1))))


def _sigmoid(x: TensorVariable) -> TensorVariable:
    """A denormal result is 0, as it is in forno."""
    return T.switch(x < number(math.log(np.finfo(x.dtype).tiny), x), 0, 1 / (1 + T.exp(-x)))


def _arctan2(y: TensorVariable, x: TensorVariable) -> TensorVariable:
    both_zero, both_infinite = T.eq(x, 0) & T.eq(y, 0), T.isinf(x) & T.isinf(y)
    angle = T.arctan(T.switch(both_zero, 0, T.switch(both_infinite, 1, abs(y / x))))
    angle = T.switch(_has_minus_sign(x), number(math.pi, x) - angle, angle)
    return angle * T.switch(_has_minus_sign(y), number(-1, x), number(1, x))


def _erfc(x: TensorVariable) -> TensorVariable:
    size = T.minimum(abs(x), number(ERFC_LIMIT[x.dtype], x))
    high = T.floor(size * 64) / 64  # its square is exact, which matters because exp magnifies any rounding
    t = 3 / (size + 3)
    scale = _polynomial(t - number(0.5, x), ERFC[x.dtype]) * t
    tail = T.exp(-(high * high)) * (T.exp((high - size) * (high + size)) * scale)
    tail = T.switch(size >= ERFC_LIMIT[x.dtype], 0, tail)
    return T.switch(x < 0, 2 - tail, tail)


def _erf(x: TensorVariable) -> TensorVariable:
    size = T.minimum(abs(x), number(ERF_LIMIT[x.dtype], x))
    return T.sgn(x) * -T.expm1((_polynomial(size, ERF[x.dtype]) - 1) * size)


def _arctan(x: TensorVariable) -> TensorVariable:
    """The float32 angle, and then the tangent of its error, which is small enough to equal that error."""
    x = T.minimum(T.maximum(x, -_HUGE), _HUGE)
    angle = T.cast(T.arctan(T.cast(x, "float32")), "float64")
    sine, cosine = T.sin(angle), T.cos(angle)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def _half_exp(x: TensorVariable) -> TensorVariable:
    """exp(x) / 2, also where exp(x) overflows."""
    root = T.exp(x / 2)
    return root / 2 * root


def _sinh(x: TensorVariable) -> TensorVariable:
    grown = T.expm1(abs(x))
    return T.sgn(x) * T.switch(grown > _HUGE, _half_exp(abs(x)), (grown + grown / (grown + 1)) / 2)


def _arcsinh(x: TensorVariable) -> TensorVariable:
    size = abs(x)
    moderate = T.log1p(size + size * size / (1 + T.sqrt(1 + size * size)))
    return T.sgn(x) * T.switch(size > _HUGE, T.log(size) + number(math.log(2), x), moderate)


def _arccosh(x: TensorVariable) -> TensorVariable:
    return T.switch(x > _HUGE, T.log(x) + number(math.log(2), x), T.log1p(x - 1 + T.sqrt(x - 1) * T.sqrt(x + 1)))


FORMULAS: dict[str, Callable[..., TensorVariable]] = {
    "arctan2": _arctan2,
    "erfc": _erfc,
    "exp2": lambda x: number(2, x) ** x,
    "expm1": _expm1,
    "log10": lambda x: T.log(x) / number(math.log(10), x),
    "log1p": _log1p,
    "log2": lambda x: T.log(x) / number(math.log(2), x),
    # ONNX Runtime's Sigmoid is 0 from -18 down, and its float64 Softplus overflows.
    "sigmoid": _sigmoid,
    "softplus": lambda x: T.maximum(x, 0) + T.log1p(T.exp(-abs(x))),
    "trunc": lambda x: T.switch(x < 0, T.ceil(x), T.floor(x)),
}
# ONNX has these operators, but ONNX Runtime has them for float32 alone.
FLOAT64_FORMULAS: dict[str, Callable[..., TensorVariable]] = {
    "arccos": lambda x: 2 * T.arctan(T.sqrt((1 - x) / (1 + x))),
    "arccosh": _arccosh,
    "arcsin": lambda x: T.arctan(x / T.sqrt((1 - x) * (1 + x))),
    "arcsinh": _arcsinh,
    "arctan": _arctan,
    "arctanh": lambda x: T.sgn(x) * T.log1p(2 * abs(x) / (1 - abs(x))) / 2,
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "erf": _erf,
    "sinh": _sinh,
    "tan": lambda x: T.sin(x) / T.cos(x),
}


def sine_or_cosine(writer: GraphWriter, name: str, x: TensorVariable) -> TensorVariable:
    """For float64, in which ONNX Runtime reduces the angle too roughly to get a result near zero right."""
    quarters = T.switch(abs(x) < 2**20, Elementwise("rint")(x / number(math.pi / 2, x)), 0)
    for part in _HALF_PI_PARTS:
        x = x - quarters * number(part, x)
    sine, cosine = (writer.variable(writer.add(operator, x), x) for operator in ("Sin", "Cos"))
    quadrant = T.cast(quarters, "int32") + int(name == "cos")
    value = T.switch(T.eq(quadrant & 1, 0), sine, cosine)
    return T.switch(T.eq(quadrant & 2, 0), value, -value)


def divided(name: str, x: TensorVariable, y: TensorVariable, remainder: TensorVariable) -> TensorVariable:
    """ "floordiv" or "mod", from the remainder that has the sign of x."""
    overshoots = T.neq(remainder, 0) & ((remainder < 0) ^ (y < 0))
    if name == "mod":
        return T.switch(overshoots, remainder + y, remainder)
    quotient = (x - remainder) / y - T.cast(overshoots, x.dtype)
    return T.switch(T.eq(y, 0), x / y, Elementwise("rint")(quotient))


def saturated(x: TensorVariable, dtype: str, cast: Callable[[TensorVariable], TensorVariable]) -> TensorVariable:
    """x as an integer. ONNX's `cast` is undefined for NaN and for a number out of range."""
    limits = np.iinfo(dtype)
    high, low = x >= number(limits.max + 1.0, x), x <= number(limits.min, x)
    inside = cast(T.switch(high | low | T.isnan(x), 0, x))
    return T.switch(high, number(limits.max, inside), T.switch(low, number(limits.min, inside), inside))
