"""Products with a logarithm that are 0 where the factor is, as entropies need."""

from __future__ import annotations

from ..variable import TensorVariable
from .arithmetic import eq, isfinite, log, mul, switch
from .operands import Operand


def xlogy0(x: Operand, y: Operand) -> TensorVariable:
    """x * log(y), or 0 where x is 0."""
    logarithm = log(y)
    # Where x is 0 and the logarithm is finite, the product is right already and has the right gradient.
    return switch(eq(x, 0) & ~isfinite(logarithm), 0, mul(x, logarithm))


def xlogx(x: Operand) -> TensorVariable:
    """x * log(x), or 0 where x is 0."""
    return xlogy0(x, x)
