"""The derivatives of log(gamma), which libm lacks. Both are computed in float64.

A negative argument is reflected, a recurrence carries it past `STEPS`, and there the asymptotic series converges.
Near a root of psi, the error is a few ulp of 1 and not of the result.
"""

from __future__ import annotations

import math

from ...llvm.builder import Value
from ...target import Target
from .conversion import cast
from .floats import format_of, horner
from .logarithm import log
from .trigonometry import sin, tan

STEPS = 10  # from 10 on, the terms that the series leaves out are below float64's precision
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...


def _reflect(argument: Value) -> tuple[Value, Value, Value]:
    """Whether the argument is negative, the positive one that stands for it, and its angle within a period of pi."""
    x = cast(argument, format_of(argument).name, "float64")
    negative = x < 0
    return negative, negative.select(1 - x, x), (x - x.intrinsic("rint")) * math.pi


def psi(target: Target, argument: Value) -> Value:
    negative, x, angle = _reflect(argument)
    inverse = 1 / (x + STEPS)
    square = inverse * inverse
    series = horner(target, square, [number / (2 * k) for k, number in enumerate(BERNOULLI, 1)])
    total = series * square + inverse * 0.5
    for step in range(STEPS - 1, 0, -1):
        total = total + 1 / (x + step)
    total = log(target, x + STEPS) - total - 1 / x
    reflected = (angle == 0).select(math.nan, total - math.pi / tan(target, angle))
    return cast(negative.select(reflected, total), "float64", format_of(argument).name)


def tri_gamma(target: Target, argument: Value) -> Value:
    negative, x, angle = _reflect(argument)
    inverse = 1 / (x + STEPS)
    total = ((horner(target, inverse * inverse, BERNOULLI) * inverse + 0.5) * inverse + 1) * inverse
    for step in reversed(range(STEPS)):
        inverse = 1 / (x + step)
        total = total + inverse * inverse
    pole = math.pi / sin(target, angle)
    reflected = (x == math.inf).select(x, pole * pole - total)
    return cast(negative.select(reflected, total), "float64", format_of(argument).name)
