"""The matrices of the one-dimensional algorithm F(tile, kernel), in exact fractions.

    outputs = collect @ ((spread_filter @ filter) * (spread_image @ image))

It is the transpose of multiplying two polynomials by evaluating them at `tile + kernel - 1` points and interpolating.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from ..transform import Matrix

# For each number of points, all but the one at infinity. They lie in pairs on either side of 1 and -1, which gives
# half the rounding error of the usual 0, 1, -1, 2, -2. With more points, a layer's error would come near to 1e-5.
POINTS = {
    1: "",
    3: "1 -1",
    4: "0 1 -1",
    5: "1/2 -1/2 3/2 -3/2",
    6: "0 3/4 -3/4 3/2 -3/2",
    7: "1/4 -1/4 7/8 -7/8 7/4 -7/4",
}


class Matrices(NamedTuple):
    spread_image: Matrix
    spread_filter: Matrix
    collect: Matrix


@cache
def matrices(tile: int, kernel: int) -> Matrices:
    points = [Fraction(each) for each in POINTS[tile + kernel - 1].split()]
    others = [[each for each in points if each != point] for point in points]
    # Lagrange's polynomials. Their denominators go with the filter, which is transformed least often.
    image = [*((*_with_roots(roots), Fraction(0)) for roots in others), _with_roots(points)]
    scales = [*(math.prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)), 1]
    filter = [tuple(x / scale for x in row) for row, scale in zip(_evaluation(points, kernel), scales, strict=True)]
    return Matrices(tuple(image), tuple(filter), transposed(_evaluation(points, tile)))


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _evaluation(points: Sequence[Fraction], length: int) -> Matrix:
    """From a polynomial's `length` coefficients to its values. The value at infinity is the leading coefficient."""
    leading = tuple(Fraction(power == length - 1) for power in range(length))
    return (*(tuple(point**power for power in range(length)) for point in points), leading)


def _with_roots(roots: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """The coefficients of the product of `x - root`, from the constant up."""
    zero = Fraction(0)
    coefficients: tuple[Fraction, ...] = (Fraction(1),)
    for root in roots:
        pairs = zip((zero, *coefficients), (*coefficients, zero), strict=True)
        coefficients = tuple(lower - root * same for lower, same in pairs)
    return coefficients
