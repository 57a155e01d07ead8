"""Plain floating-point operations, and the pieces from which the approximations are made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from ...llvm.builder import DOUBLE, FLOAT, INT32, WORD, Value, element_type
from ...target import Target
from .routines import libm


@dataclass(frozen=True)
class Format:
    """An IEEE binary format."""

    name: str
    real: ir.Type
    integer: ir.Type
    fraction_bits: int
    bias: int

    @property
    def smallest(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """A number whose last place is 1: adding it rounds to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.fraction_bits


SINGLE_FORMAT = Format("float32", FLOAT, INT32, 23, 127)
DOUBLE_FORMAT = Format("float64", DOUBLE, WORD, 52, 1023)


def format_of(x: Value) -> Format:
    element = element_type(x.type)
    for each in (SINGLE_FORMAT, DOUBLE_FORMAT):
        if each.real == element:
            return each
    raise NotImplementedError(f"this function has no code for the LLVM type {element}; widen it to float32 first")


def bits_of(x: Value) -> Value:
    return x.convert("bitcast", format_of(x).integer)


def multiply_add(target: Target, a: Value, b: Value | float, c: Value | float) -> Value:
    return a.intrinsic("fma", b, c) if target.isa.has_fma else a * b + c


def horner(target: Target, x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, constant term first, in the fewest instructions."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(target, total, x, coefficient)
    return total


def estrin(target: Target, x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, constant term first, with the shortest chain of dependent instructions."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while True:
        pairs = [multiply_add(target, high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        if len(terms) == 1:
            return terms[0]
        x = x * x


def magnitude(x: Value) -> Value:
    return x.intrinsic("fabs")


def with_sign(x: Value, model: Value) -> Value:
    return x.intrinsic("copysign", model)


def at_most(x: Value, limit: float) -> Value:
    """NaN stays NaN. This is one instruction on x86."""
    return (x > limit).select(limit, x)


def at_least(x: Value, limit: float) -> Value:
    return (x < limit).select(limit, x)


def is_nan(x: Value) -> Value:
    return x != x


def maximum(a: Value, b: Value) -> Value:
    """Were a NaN in `a` passed on as it is, LLVM would merge the two choices and miss the CPU's own maximum."""
    return is_nan(a).select(math.nan, (a > b).select(a, b))


def minimum(a: Value, b: Value) -> Value:
    return is_nan(a).select(math.nan, (a < b).select(a, b))


def sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, magnitude(x)))


def modulo(a: Value, b: Value) -> Value:
    remainder = libm("fmod", a, b)
    return with_sign(_rounded_up(remainder, b).select(remainder + b, remainder), b)


def floor_divide(a: Value, b: Value) -> Value:
    """The quotient that goes with `modulo`, which floor(a / b) is not when the division rounds up to an integer."""
    remainder, plain = libm("fmod", a, b), a / b
    quotient = (a - remainder) / b
    quotient = _rounded_up(remainder, b).select(quotient - 1, quotient)
    whole = quotient.intrinsic("floor")
    nearest = (quotient - whole > 0.5).select(whole + 1, whole)
    return (b == 0).select(plain, with_sign(nearest, plain))


def _rounded_up(remainder: Value, divisor: Value) -> Value:
    return (remainder != 0) & ((remainder < 0) ^ (divisor < 0))
