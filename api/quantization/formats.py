"""How quantised weights are stored, and the expressions that turn them back into floats.

These variables go into weight files. A change to what one means needs a new suffix for its name.
"""

from __future__ import annotations

import numpy as np

from ..dsl import tensor as T
from ..dsl.graph import Array
from ..dsl.primitives import Elementwise
from ..dsl.shared import SharedVariable, shared
from ..dsl.variable import TensorVariable

GROUP = 32  # 4-bit weights of one output channel that share a scale
PANEL = 32  # output channels whose 4-bit weights are stored together, so that a kernel reads them in order


def along(vector: TensorVariable, axis: int, rank: int) -> TensorVariable:
    """A vector as a tensor that broadcasts along all other axes."""
    return vector.dimshuffle([0 if each == axis else "x" for each in range(rank)])


def _in_steps(values: Array, scale: Array) -> Array:
    """`values / scale`, rounded. A scale of 0 is that of zeros."""
    return np.asarray(np.rint(values / np.where(scale == 0, 1, scale)))


class Int8Weights:
    """`NAME.int8` has the weight's shape and values from -127 to 127. `NAME.scale` has a factor for each channel."""

    label = "int8"

    def __init__(self, weight: SharedVariable, channel_axis: int) -> None:
        value, name, self.axis = weight.get_value(), weight.name or "W", channel_axis
        scale = abs(value).max(tuple(x for x in range(value.ndim) if x != channel_axis), keepdims=True) / 127
        steps = np.clip(_in_steps(value, scale), -127, 127).astype(np.int8)
        self.values = shared(steps, f"{name}.int8", broadcastable=weight.broadcastable)
        self.scale = shared(scale.ravel(), f"{name}.scale", broadcastable=[weight.broadcastable[channel_axis]])

    def dequantized(self) -> TensorVariable:
        return T.cast(self.values, "float32") * along(self.scale, self.axis, self.values.ndim)


class Int4Weights:
    """A matrix as K inputs by N channels, both padded with zeros to multiples of 32.

    `NAME.int4` is uint8 of shape (N / 32, K / 32, 16, 32). Its element [p, g, j, c] has channel 32 p + c's weight for
    input 32 g + 2 j in its low four bits, and that for the next input in its high four. A weight is those bits minus 8,
    times element [p, g, c] of `NAME.int4_scale`.
    """

    label = "int4"

    def __init__(self, weight: SharedVariable, channel_axis: int) -> None:
        value, name, self.axis = np.moveaxis(weight.get_value(), channel_axis, 1), weight.name or "W", channel_axis
        self._shape = value.shape
        value = np.pad(value, [(0, -value.shape[0] % GROUP), (0, -value.shape[1] % PANEL)])
        groups = value.reshape(-1, GROUP, value.shape[1] // PANEL, PANEL).transpose(2, 0, 1, 3)
        # A signed scale gives the largest weight the code -8, for which there is no +8.
        scale = np.take_along_axis(groups, abs(groups).argmax(2, keepdims=True), 2) / -8
        codes = (np.clip(_in_steps(groups, scale), -8, 7) + 8).astype(np.uint8)
        self.values = shared(np.ascontiguousarray(codes[:, :, ::2] | codes[:, :, 1::2] << 4), f"{name}.int4")
        self.scale = shared(scale[:, :, 0], f"{name}.int4_scale")

    def dequantized(self) -> TensorVariable:
        shifts = along(T.cast(T.arange(2) * 4, "uint8"), 3, 5)
        codes = Elementwise("shift_right")(self.values.dimshuffle(0, 1, 2, "x", 3), shifts) & np.uint8(15)
        weights = (T.cast(codes, "float32") - 8) * self.scale.dimshuffle(0, 1, "x", "x", 2)
        panels, groups = self.values.storage.shape[:2]
        padded = weights.dimshuffle(1, 2, 3, 0, 4).reshape((groups * GROUP, panels * PANEL))
        matrix = padded[: self._shape[0], : self._shape[1]]
        return matrix if self.axis else matrix.T


type QuantizedWeights = Int8Weights | Int4Weights
