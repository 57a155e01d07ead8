"""Sizes that a model takes through floats, as in floor(height * 0.5), followed in exact arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ...codegen.ir.index import Size

LARGEST_DENOMINATOR = 256  # a size times a finer fraction could be rounded in float32


@dataclass(frozen=True)
class Ratio:
    numerator: Size
    denominator: int = 1  # positive

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it. One that does not can still be rounded to the right whole number."""
        return self.denominator <= LARGEST_DENOMINATOR and self.denominator.bit_count() == 1


def ratio_of(value: float) -> Ratio | None:
    ratio = Ratio(*value.as_integer_ratio()) if math.isfinite(value) and abs(value) < 2**24 else None
    return ratio if ratio and ratio.is_exact else None


def rounded(apply: Callable[..., Size], name: str, x: Ratio) -> Size:
    """`name` is "floor", "ceil" or "trunc". `apply` does integer ops on sizes."""
    down, up = apply("floordiv", x.numerator, x.denominator), -apply("floordiv", -x.numerator, x.denominator)
    return down if name == "floor" else up if name == "ceil" else apply("where", apply("lt", x.numerator, 0), up, down)


def apply_to_ratios(apply: Callable[..., Size], name: str, *operands: Ratio) -> Ratio | None:
    """An elementwise op, or None if floats might round it otherwise."""
    top, bottom = operands[0].numerator, operands[0].denominator
    if name in ("floor", "ceil", "trunc"):
        return Ratio(rounded(apply, name, operands[0]))
    if len(operands) != 2 or not all(each.is_exact for each in operands):
        return None
    other_top, other_bottom = operands[1].numerator, operands[1].denominator
    match name:
        case "add":
            return Ratio(top * other_bottom + other_top * bottom, bottom * other_bottom)
        case "sub":
            return Ratio(top * other_bottom - other_top * bottom, bottom * other_bottom)
        case "mul":
            return Ratio(top * other_top, bottom * other_bottom)
        case "div" if isinstance(other_top, int) and other_top > 0:
            return Ratio(top * other_bottom, bottom * other_top)
    return None
