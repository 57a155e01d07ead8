"""Powers of floats."""

from __future__ import annotations

import math

from ...llvm.builder import DOUBLE, FLOAT, Value
from ...target import Target
from .exponential import exp
from .floats import SINGLE_FORMAT, format_of, magnitude, with_sign
from .logarithm import log
from .routines import except_where, libm, with_libm


def power(target: Target, base: Value, exponent: Value) -> Value:
    """Squares, cubes and their derivatives are products; for a constant exponent, nothing else remains."""
    product, rare = base.like(1), exponent != 0
    for count in (1, 2, 3):
        product = (exponent >= count).select(product * base, product)
        rare = rare & (exponent != count)
    if format_of(base) is SINGLE_FORMAT and target.isa.architecture.has_fast_float64:
        return except_where(product, rare, lambda: _through_doubles(target, base, exponent))
    return except_where(product, rare, lambda: libm("pow", base, exponent))


def _through_doubles(target: Target, base: Value, exponent: Value) -> Value:
    """exp(exponent * log|base|) loses up to 7 bits, which float64 has to spare."""
    size, wide = magnitude(base), exponent.convert("fpext", DOUBLE)
    result = exp(target, wide * log(target, size.convert("fpext", DOUBLE))).convert("fptrunc", FLOAT)
    is_whole, half = exponent.intrinsic("floor") == exponent, exponent * 0.5
    result = (is_whole & (half.intrinsic("floor") != half)).select(with_sign(result, base), result)
    result = ((base < 0) & ~is_whole).select(math.nan, result)
    return with_libm(result, ~((size < math.inf) & (magnitude(exponent) < math.inf)), "pow", base, exponent)
