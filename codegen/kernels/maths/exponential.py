"""exp and the functions built on it.

The argument is split as x = n log(2) + r with |r| <= log(2) / 2, so that exp(x) = 2**n exp(r).
"""

from __future__ import annotations

import math

from ...llvm.builder import Value
from ...target import Target
from .coefficients import ERF, ERFC, EXP
from .floats import (
    SINGLE_FORMAT,
    at_least,
    at_most,
    bits_of,
    estrin,
    format_of,
    horner,
    magnitude,
    multiply_add,
    with_sign,
)
from .routines import with_libm

LOG_2 = math.log(2)
# log(2) as a sum whose first term is so short that its product with any n is exact.
LOG_2_PARTS = {
    "float32": (0.693145751953125, 1.4286068203094173e-06),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}
# From these on, tanh and erf round to 1, and expm1(-2 x) to -1.
TANH_LIMIT = 20.0
ERF_LIMIT = {"float32": 4.0, "float64": 6.0}
ERFC_LIMIT = {"float32": 10.0, "float64": 27.0}  # from here on it underflows


def _nearest(target: Target, x: Value, factor: float, shift: int) -> tuple[Value, Value]:
    """n = rint(x * factor), and 2**(n + shift), which is 0 at one below the least normal exponent."""
    form = format_of(x)
    rounder = form.rounder + form.bias + shift
    rounded = multiply_add(target, x, factor, rounder)
    return rounded - rounder, (bits_of(rounded) << form.fraction_bits).convert("bitcast", form.real)


def _split(target: Target, x: Value, sign: int = 1) -> tuple[Value, Value]:
    """sign * r, and 2**(n - 1), for the argument sign * x. Halving keeps the scale finite wherever exp is."""
    form = format_of(x)
    low, high = sorted((sign * (0.75 - form.bias) * LOG_2, sign * (form.bias + 1.25) * LOG_2))
    x = at_least(at_most(x, high), low)
    n, scale = _nearest(target, x, sign / LOG_2, -1)
    for part in LOG_2_PARTS[form.name]:
        x = multiply_add(target, n, -sign * part, x)
    return x, scale


def _twice_exp(target: Target, r: Value, sign: int = 1) -> Value:
    """2 exp(sign * r). float64 is mostly met in scalar chains, where latency counts for more than throughput."""
    form = format_of(r)
    coefficients = [2 * term * sign**degree for degree, term in enumerate((1, 1, *EXP[form.name]))]
    return (horner if form is SINGLE_FORMAT else estrin)(target, r, coefficients)


def _small_expm1(target: Target, r: Value) -> Value:
    form = format_of(r)
    tail = (horner if form is SINGLE_FORMAT else estrin)(target, r, EXP[form.name])
    return multiply_add(target, tail, r * r, r)


def _rough_expm1(target: Target, x: Value) -> Value:
    """expm1 of a number within half an ulp of x, for moderate x: enough for the functions that level off."""
    n, scale = _nearest(target, x, 1 / LOG_2, 0)
    return multiply_add(target, _small_expm1(target, multiply_add(target, n, -LOG_2, x)), scale, scale - 1)


def exp(target: Target, x: Value) -> Value:
    """Results below 1.5 times the smallest normal number may be flushed with the denormals."""
    r, scale = _split(target, x)
    return _twice_exp(target, r) * scale


def exp2(target: Target, x: Value) -> Value:
    bias = format_of(x).bias
    x = at_least(at_most(x, bias + 1), 1 - bias)
    n, scale = _nearest(target, x, 1, -1)
    return _twice_exp(target, (x - n) * LOG_2) * scale


def expm1(target: Target, x: Value) -> Value:
    r, scale = _split(target, x)
    half = multiply_add(target, _small_expm1(target, r), scale, scale - 0.5)
    return (magnitude(x) < 2.0**-60).select(x, half + half)


def sigmoid(target: Target, x: Value) -> Value:
    r, scale = _split(target, x, -1)
    return 1 / multiply_add(target, _twice_exp(target, r, -1), scale, 1)


def tanh(target: Target, x: Value) -> Value:
    grown = _rough_expm1(target, at_most(magnitude(x), TANH_LIMIT) * 2)
    return with_sign(grown / (grown + 2), x)


def sinh(target: Target, x: Value) -> Value:
    grown = expm1(target, magnitude(x))
    return with_libm(with_sign((grown + grown / (grown + 1)) * 0.5, x), grown == math.inf, "sinh", x)


def cosh(target: Target, x: Value) -> Value:
    grown = exp(target, magnitude(x))
    return with_libm(multiply_add(target, grown, 0.5, 0.5 / grown), grown == math.inf, "cosh", x)


def erf(target: Target, x: Value) -> Value:
    """erf(x) = -expm1(log(erfc(x))), and that logarithm is smooth enough for one polynomial."""
    name = format_of(x).name
    size = at_most(magnitude(x), ERF_LIMIT[name])
    return with_sign(_rough_expm1(target, (horner(target, size, ERF[name]) - 1) * size), x)


def erfc(target: Target, x: Value) -> Value:
    form = format_of(x)
    size = at_most(magnitude(x), ERFC_LIMIT[form.name])
    # exp would magnify the rounding of the square. Halves of the digits multiply exactly, and tell what was lost.
    high = (bits_of(size) & -(1 << (form.fraction_bits + 2) // 2)).convert("bitcast", form.real)
    square = size * size
    lost = multiply_add(target, size - high, size + high, high * high - square)
    t = 3 / (size + 3)
    scale = horner(target, t - 0.5, ERFC[form.name]) * t
    tail = exp(target, -square) * multiply_add(target, -lost, scale, scale)
    return (x < 0).select(2 - tail, (x == 0).select(1, tail))
