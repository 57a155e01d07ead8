"""Special functions, as formulas in those that are primitive."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..primitives import ZeroGrad
from ..primitives.references import BERNOULLI, SERIES_START
from ..variable import TensorVariable
from .arithmetic import add, cos, eq, erf, erfc, exp, floor, gammaln, log, rint, sgn, sin, sqrt, switch
from .operands import cast, keeping_weakness

__all__ = ["erfcinv", "erfcx", "erfinv", "gamma", "tetra_gamma"]

_ROOT_PI = math.sqrt(math.pi)
_ASYMPTOTIC_FROM = 9  # erfc has not yet underflowed in float32 here, and 14 terms of the series fill a float64
_WINITZKI = 0.147  # of Sergei Winitzki's approximation to erf, whose inverse is good to 0.2%
_REFINEMENTS = 3  # Newton's method squares the error each time


def _polynomial(x: TensorVariable, coefficients: Sequence[float]) -> TensorVariable:
    """By Horner's rule, with the constant term first."""
    total = cast(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + cast(coefficient, x.dtype)
    return total


@keeping_weakness
def gamma(x: TensorVariable) -> TensorVariable:
    """The gamma function. It is NaN at the negative integers."""
    size = exp(gammaln(x))
    signed = switch((x < 0) & eq(floor(x) % 2, 1), -size, size)
    return switch((x < 0) & eq(x, floor(x)), cast(math.nan, x.dtype), signed)


@keeping_weakness
def tetra_gamma(x: TensorVariable) -> TensorVariable:
    """The derivative of `tri_gamma`."""
    positive = switch(x > 0, x, 1 - x)
    small = 1 / (positive + SERIES_START)
    series = _polynomial(small * small, [(2 * k + 1) * number for k, number in enumerate(BERNOULLI, 1)])
    near = add(*(2 / (positive + k) ** 3 for k in range(SERIES_START)))
    direct = -(near + small * small * (1 + small + small * small * series))
    angle = cast(math.pi, x.dtype) * (x - rint(x))
    return switch(x > 0, direct, direct - cast(2 * math.pi**3, x.dtype) * cos(angle) / sin(angle) ** 3)


@keeping_weakness
def erfcx(x: TensorVariable) -> TensorVariable:
    """exp(x * x) * erfc(x), which stays finite for large x."""
    series = _polynomial(-1 / (2 * x * x), [float(math.prod(range(1, 2 * k, 2))) for k in range(15)])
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
