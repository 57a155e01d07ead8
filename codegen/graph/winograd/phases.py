"""Winograd's algorithm for a strided convolution, whose phases become channels of one without strides.

Position `stride * i + phase` of the image and of the kernel becomes position `i` of that phase's channel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....dsl import tensor as T
from ....dsl.primitives import Convolution, Reshape, Slice
from ....dsl.primitives.coercion import as_size
from ....dsl.primitives.elementwise import apply
from ....dsl.primitives.views import with_pattern
from ....dsl.primitives.windows import Length, cropped, merged, placed, windows
from ....dsl.variable import TensorVariable
from .algorithm import Winograd

WIDEST_VECTOR = 16  # elements


@dataclass(frozen=True)
class ByPhases:
    """Gives the output or the filters' gradient. `inner` is the algorithm for the shorter kernel of one phase."""

    inner: Winograd

    def __call__(self, node: TensorVariable) -> TensorVariable:
        op, (image, other, *sizes) = node.op, node.inputs
        assert isinstance(op, Convolution)
        axes, kernel = op.axes(sizes), self.inner.kernel
        lengths = [axis.output + (size - 1) for axis, size in zip(axes, kernel, strict=True)]
        for i, (axis, length) in enumerate(zip(axes, lengths, strict=True)):
            image = placed(image, 2 + i, axis.before, apply("maximum", axis.padded, length * axis.stride))
        if op.result == "output":
            for i, (axis, size) in enumerate(zip(axes, kernel, strict=True)):
                start, step = op.kernel_start_and_step(axis)
                other = placed(other, 2 + i, start, size * axis.stride, step)
            other = _phases_as_channels(other, op.strides, kernel)
        unstrided = replace(op, strides=(1,) * len(axes), flip=False)
        dimensions = zip([0] * len(axes), lengths, kernel, (axis.output for axis in axes), strict=True)
        inner_sizes = (as_size(size) for each in dimensions for size in each)
        result = self.inner(unstrided(_filled_up(_phases_as_channels(image, op.strides, lengths)), other, *inner_sizes))
        if op.result == "filters":
            result = _channels_as_phases(result, op.strides, T.extents(image)[1])
            for i, axis in enumerate(axes):
                start, step = op.kernel_start_and_step(axis)
                result = Slice(2 + i, (False,))(result, *map(as_size, (start, step, axis.filters)))
        return with_pattern(result, node.broadcastable)


def _phases_as_channels(x: TensorVariable, strides: Sequence[int], lengths: Sequence[Length]) -> TensorVariable:
    rank = len(strides)
    for i, (stride, length) in enumerate(zip(strides, lengths, strict=True)):
        x = windows(x, 2 + 2 * i, 0, (stride, 1), (length, stride))
    x = x.dimshuffle(0, *range(3, 2 + 2 * rank, 2), 1, *range(2, 2 + 2 * rank, 2))
    for _ in strides:
        x = merged(x, 1)
    return x


def _filled_up(x: TensorVariable) -> TensorVariable:
    """`x` with more channels of zeros, so that the transforms load whole vectors."""
    channels = T.extents(x)[1]
    return placed(x, 1, 0, channels + -channels % WIDEST_VECTOR)


def _channels_as_phases(x: TensorVariable, strides: Sequence[int], channels: Length) -> TensorVariable:
    rank, (count, _, *lengths) = len(strides), T.extents(x)
    x = cropped(x, 1, 0, channels * math.prod(strides))
    x = Reshape((False,) * (2 + 2 * rank))(x, *map(as_size, (count, *strides, channels, *lengths)))
    x = x.dimshuffle(0, 1 + rank, *(side + i for i in range(rank) for side in (2 + rank, 1)))
    for i in range(rank):
        x = merged(x, 2 + i)
    return x
