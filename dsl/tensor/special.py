"""Special functions, as formulas in those that are primitive."""

from __future__ import annotations

import math

from ..primitives import ZeroGrad
from ..primitives.elementwise import polynomial, tetra_gamma
from ..variable import TensorVariable
from .arithmetic import eq, erf, erfc, exp, floor, gammaln, log, sgn, sqrt, switch
from .operands import cast, keeping_weakness

__all__ = ["erfcinv", "erfcx", "erfinv", "gamma", "tetra_gamma"]

_ROOT_PI = math.sqrt(math.pi)
_ASYMPTOTIC_FROM = 9  # erfc has not yet underflowed in float32 here, and 14 terms of the series fill a float64
_WINITZKI = 0.147  # of Sergei Winitzki's approximation to erf, whose inverse is good to 0.2%
_REFINEMENTS = 3  # Newton's method squares the error each time


@keeping_weakness
def gamma(x: TensorVariable) -> TensorVariable:
    """The gamma function. It is NaN at the negative integers."""
    size = exp(gammaln(x))
    signed = switch((x < 0) & eq(floor(x) % 2, 1), -size, size)
    return switch((x < 0) & eq(x, floor(x)), cast(math.nan, x.dtype), signed)


@keeping_weakness
def erfcx(x: TensorVariable) -> TensorVariable:
    """exp(x * x) * erfc(x), which stays finite for large x."""
    series = polynomial(-1 / (2 * x * x), [float(math.prod(range(1, 2 * k, 2))) for k in range(15)])
    return switch(x < _ASYMPTOTIC_FROM, exp(x * x) * erfc(x), series / (x * cast(_ROOT_PI, x.dtype)))


def _inverse_erf(value: TensorVariable, rest: TensorVariable) -> TensorVariable:
    """The y with erf(y) = `value`, given also `rest` = 1 - |value|, which is the more exact of the two in the tails."""
    dtype = value.dtype
    logarithm = log(rest * (2 - rest))
    middle = cast(2 / (math.pi * _WINITZKI), dtype) + logarithm / 2
    size = ZeroGrad()(sqrt(sqrt(middle * middle - logarithm / cast(_WINITZKI, dtype)) - middle))
    half_root = cast(_ROOT_PI / 2, dtype)
    centre = switch(abs(value) < 0.125, half_root * ZeroGrad()(value), sgn(value) * size)
    for _ in range(_REFINEMENTS + 1):
        centre = centre - (erf(centre) - value) * half_root * exp(centre * centre)
        scaled = erfcx(size)  # in logarithms, which far out are nearly straight
        size = size + (log(scaled) - size * size - log(rest)) * half_root * scaled
    return switch(rest > 0.5, centre, sgn(value) * switch(eq(rest, 0), cast(math.inf, dtype), size))


@keeping_weakness
def erfinv(x: TensorVariable) -> TensorVariable:
    """The inverse of `erf`."""
    return _inverse_erf(x, 1 - abs(x))


@keeping_weakness
def erfcinv(x: TensorVariable) -> TensorVariable:
    """The inverse of `erfc`."""
    return _inverse_erf(1 - x, switch(x < 1, x, 2 - x))
