"""log and the functions built on it.

The argument is split as x = 2**n (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...llvm.builder import INT32, Value
from ...target import Target
from .coefficients import LOG, SOFTPLUS
from .exponential import LOG_2, exp
from .floats import SINGLE_FORMAT, at_least, bits_of, format_of, horner, magnitude, multiply_add, with_sign
from .routines import with_libm

# Below this, a square is finite in both formats.
SQUARE_LIMIT = 1e18


def _by_atanh(target: Target, f: Value, coefficients: Sequence[float]) -> Value:
    """log(1 + f) = 2 atanh(s) for s = f / (2 + f). As 2 s = f - s f, the leading term is exact."""
    s = f / (f + 2)
    square = s * s
    return multiply_add(target, s, multiply_add(target, horner(target, square, coefficients), square, -f), f)


def _split(target: Target, x: Value) -> tuple[Value, Value]:
    """n and log(1 + f), for a positive normal number."""
    form = format_of(x)
    least = int((form.bias - 2 + math.sqrt(2)) * 2**form.fraction_bits)  # the bits of sqrt(1/2)
    offset = bits_of(x) - least
    n = (offset >> form.fraction_bits).convert("trunc", INT32).convert("sitofp", form.real)
    f = ((offset & (2**form.fraction_bits - 1)) + least).convert("bitcast", form.real) - 1
    if form is SINGLE_FORMAT:
        return n, multiply_add(target, horner(target, f, LOG[form.name]), f * f, f)
    return n, _by_atanh(target, f, LOG[form.name])


def _normal_log(target: Target, x: Value) -> Value:
    n, rest = _split(target, x)
    return multiply_add(target, n, LOG_2, rest)


def _with_limits(logarithm: Value, x: Value) -> Value:
    """`logarithm` where x is a positive normal number, and what every logarithm of x is elsewhere."""
    logarithm = (x < format_of(x).smallest).select(-math.inf, (x < math.inf).select(logarithm, x))
    return (x < 0).select(math.nan, logarithm)


def log(target: Target, x: Value) -> Value:
    return _with_limits(_normal_log(target, x), x)


def log2(target: Target, x: Value) -> Value:
    n, rest = _split(target, x)
    return _with_limits(multiply_add(target, rest, 1 / LOG_2, n), x)


def log1p(target: Target, x: Value) -> Value:
    total = x + 1
    lost = x - (total - 1)
    return with_sign(_with_limits(_normal_log(target, total) + lost / total, total), x)


def softplus(target: Target, x: Value) -> Value:
    return at_least(x, 0) + _by_atanh(target, exp(target, -magnitude(x)), SOFTPLUS[format_of(x).name])


def arcsinh(target: Target, x: Value) -> Value:
    size, square = magnitude(x), x * x
    usual = log1p(target, size + square / ((square + 1).intrinsic("sqrt") + 1))
    return with_libm(with_sign(usual, x), size > SQUARE_LIMIT, "asinh", x)


def arccosh(target: Target, x: Value) -> Value:
    excess = x - 1
    usual = log1p(target, excess + (excess * (x + 1)).intrinsic("sqrt"))
    return with_libm((x < 1).select(math.nan, usual), x > SQUARE_LIMIT, "acosh", x)


def arctanh(target: Target, x: Value) -> Value:
    size = magnitude(x)
    return with_sign(log1p(target, (size + size) / (1 - size)) * 0.5, x)
