"""A convolution's gradient to its image as a matmul and a scatter, which is also known as col2im.

The op's own expansion gathers, for each pixel, from every kernel position. That multiplies many zeros if the output is
much smaller than the image, as with a wide filter, or if a stride does not divide the kernel's size.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...dsl.primitives import Convolution
from ...dsl.variable import TensorVariable
from ..target import Target
from .convolution_sizes import convolution_sizes
from .expand import Algorithm
from .shapes import SymbolicSizes

SCATTER_COST = 12  # in multiply-adds: to store a window's entry, load it again and add it to the image
# One sample's windows may take so many times the memory of the operands, or more if that makes them so much faster.
MOST_GROWTH, GAIN_WORTH_MEMORY = 4, 4


@dataclass(frozen=True)
class ScatteredImageGradient:
    """The `Expansion` of that gradient, and so of a transposed convolution."""

    target: Target

    def matches(self, node: TensorVariable) -> bool:
        return isinstance(node.op, Convolution) and node.op.result == "image"

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Algorithm | None:
        op = node.op
        assert isinstance(op, Convolution)
        layer, lanes = convolution_sizes(node, sizes), self.target.lanes(4)
        gathered = 1.0
        for image, kernel, stride, dilation in zip(layer.image, layer.kernel, op.strides, op.dilations, strict=True):
            gathered *= image * kernel if stride == 1 else (image + stride) * ((kernel - 1) * dilation // stride + 1)
        depth, entries = layer.filters // op.groups, math.prod((*layer.output, *layer.kernel))
        # Windows overlap, so the scatter has only the channels to vectorise.
        idle = lanes / min(max(layer.channels, 1), lanes)
        operands = (
            layer.channels * math.prod(layer.image)
            + layer.filters * math.prod(layer.output)
            + layer.channels * depth * math.prod(layer.kernel)
        )
        least_gain = 1 if layer.channels * entries <= MOST_GROWTH * operands else GAIN_WORTH_MEMORY
        return _scattered if least_gain * entries * (depth + SCATTER_COST * idle) < gathered * depth else None


def _scattered(node: TensorVariable) -> TensorVariable:
    assert isinstance(node.op, Convolution)
    return node.op.scattered_image_gradient(*node.inputs)
