"""sin, cos and tan.

The argument is split as x = n pi/2 + r with |r| <= pi/4.
"""

from __future__ import annotations

import math

from ...llvm.builder import Value
from ...target import Target
from .coefficients import COS, SIN
from .conversion import cast
from .floats import DOUBLE_FORMAT, bits_of, format_of, horner, magnitude, multiply_add
from .routines import with_libm

# pi/2 as a sum of float64 terms. All but the last have 33 bits, so their products with n are exact below the limit.
HALF_PI_PARTS = {
    "float32": (1.5707963267341256, 6.077100506506192e-11),
    "float64": (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32),
}
SPLIT_LIMIT = 2.0**20  # n then has 20 bits, and 20 + 33 fit in a float64; larger arguments go to libm


def _split(target: Target, x: Value) -> tuple[Value, Value, Value]:
    """An integer whose low bits are n's, sin(r) and cos(r)."""
    form = format_of(x)
    r = cast(x, form.name, "float64")
    rounded = multiply_add(target, r, 2 / math.pi, DOUBLE_FORMAT.rounder)
    n = rounded - DOUBLE_FORMAT.rounder
    for part in HALF_PI_PARTS[form.name]:
        r = multiply_add(target, n, -part, r)
    r = cast(r, "float64", form.name)
    square = r * r
    sine, cosine = (horner(target, square, (1, *table[form.name])) for table in (SIN, COS))
    return bits_of(rounded).convert("trunc", form.integer), r * sine, cosine


def _in_quadrant(n: Value, sine: Value, cosine: Value) -> Value:
    """sin(r + n pi/2)."""
    value = ((n & 1) == 0).select(sine, cosine)
    return ((n & 2) == 0).select(value, -value)


def sin(target: Target, x: Value) -> Value:
    return with_libm(_in_quadrant(*_split(target, x)), magnitude(x) > SPLIT_LIMIT, "sin", x)


def cos(target: Target, x: Value) -> Value:
    n, sine, cosine = _split(target, x)
    return with_libm(_in_quadrant(n + 1, sine, cosine), magnitude(x) > SPLIT_LIMIT, "cos", x)


def tan(target: Target, x: Value) -> Value:
    n, sine, cosine = _split(target, x)
    even = (n & 1) == 0
    return with_libm(even.select(sine, -cosine) / even.select(cosine, sine), magnitude(x) > SPLIT_LIMIT, "tan", x)
