"""The formulas behind random streams: a counter-based hash, and Poisson sampling from uniform numbers.

The hash is of a stream's state and each element's index, in uint32 arithmetic. So a draw is the same on every back end,
for any tiling or thread count, and however often it is recomputed within a call.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import tensor as T
from .primitives import Iota
from .tensor.operands import padded
from .variable import TensorVariable

# Shifts and multipliers of Chris Wellons's public-domain "triple32" hash.
_ROUNDS = ((17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB))
_LAST_SHIFT = 14
_POISSON_TERMS = 48  # at a rate below 10, a larger count is rarer than 2**-53


def uint32(value: Any) -> TensorVariable:
    return T.constant(np.array(value, "uint32"))


def hashed(index: TensorVariable, first_key: TensorVariable, second_key: TensorVariable) -> TensorVariable:
    bits = index + first_key
    for round_number, (shift, multiplier) in enumerate(_ROUNDS):
        bits = (bits ^ (bits >> uint32(shift))) * uint32(multiplier)
        if not round_number:  # with the first key alone, two calls would give shifted copies of one sequence
            bits = bits + second_key
    return bits ^ (bits >> uint32(_LAST_SHIFT))


def flat_positions(shape: list[TensorVariable], pattern: tuple[bool, ...]) -> TensorVariable:
    """Each element's index in row-major order."""
    index = None
    for axis, extent in enumerate(shape):
        if not pattern[axis]:
            others = [each for each in range(len(shape)) if each != axis]
            position = T.expand_dims(T.cast(Iota()(extent), "uint32"), others)
            index = position if index is None else index * T.cast(extent, "uint32") + position
    return padded(uint32(0), len(shape)) if index is None else index


def poisson_by_inversion(rate: TensorVariable, uniforms: TensorVariable) -> TensorVariable:
    """Poisson counts, by inverting the distribution function."""
    counts, rate = T.arange(_POISSON_TERMS, dtype="float64"), T.shape_padright(rate)
    probabilities = T.exp(T.xlogx.xlogy0(counts, rate) - rate - T.gammaln(counts + 1))
    return T.sum(T.cumsum(probabilities, -1) <= T.shape_padright(uniforms), -1)


def poisson_by_rejection(rate: TensorVariable, uniforms: TensorVariable, heights: TensorVariable) -> TensorVariable:
    """Poisson counts at a rate of 10 or more, by Hörmann's transformed rejection. The first axis holds the tries."""
    u = uniforms - 0.5
    b = 0.931 + 2.53 * T.sqrt(rate)
    a, margin = -0.059 + 0.02483 * b, 0.5 - abs(u)
    counts = T.floor((2 * a / margin + b) * u + rate + 0.43)
    hat = heights * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
    accepted = (counts >= 0) & (T.log(hat) <= counts * T.log(rate) - rate - T.gammaln(counts + 1))
    counts = T.switch(accepted, counts, T.floor(rate))
    return T.take_along_axis(counts, T.argmax(accepted, 0, keepdims=True), 0)[0]
