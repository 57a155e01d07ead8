"""Expressions that quantise a layer's input to 8 bits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..dsl import tensor as T
from ..dsl.shared import SharedVariable, shared
from ..dsl.variable import TensorVariable


class Codes(NamedTuple):
    """A tensor as `codes * scale + offset`. The last two have its rank, and broadcast along the summed axes."""

    codes: TensorVariable
    scale: TensorVariable
    offset: TensorVariable | None = None

    def dequantized(self) -> TensorVariable:
        scaled = T.cast(self.codes, "float32") * self.scale
        return scaled if self.offset is None else scaled + self.offset


def by_row(x: TensorVariable, axis: int) -> Codes:
    """Each row gets 256 levels from its minimum to its maximum. A NaN or an infinity reaches the row's scale."""
    low, high = T.min(x, axis, keepdims=True), T.max(x, axis, keepdims=True)
    scale = high / 255 - low / 255  # which cannot overflow
    return Codes(T.cast(T.rint((x - low) * (1 / scale)), "uint8"), scale, low)  # a constant row gives NaN, and so 0


class CalibratedRange:
    """One scale for all of a convolution's input. Zero is exact, since padding is made of it.

    Values beyond the range saturate. The highest code stands for NaN and infinity, and makes its sample's scale NaN.
    """

    def __init__(self, name: str, low: float, high: float) -> None:
        self.dtype = "int8" if low < 0 else "uint8"
        self._highest = np.iinfo(self.dtype).max
        scale = np.float32((max(-low, high) or 1) / (self._highest - 1))
        self.scale: SharedVariable = shared(scale, f"{name}.input_scale")

    def codes(self, x: TensorVariable) -> Codes:
        steps = T.minimum(T.rint(x * (1 / self.scale)), self._highest - 1)
        codes = T.cast(T.switch(abs(x) < np.inf, steps, self._highest), self.dtype)
        is_spoilt = T.eq(T.max(codes, list(range(1, x.ndim)), keepdims=True), self._highest)
        return Codes(codes, T.switch(is_spoilt, np.float32(np.nan), self.scale))
