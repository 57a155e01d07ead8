"""Standardising a tensor by its own mean and variance, in as few passes over it as these allow."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .. import tensor as T
from ..graph import Array, Composite, Gradients, Pattern
from ..primitives.rules import broadcast_shape
from ..sizes import Shape, Sizes
from ..utils import hyperparameter
from ..variable import TensorVariable


def moments(x: TensorVariable, axes: tuple[int, ...], epsilon: float) -> tuple[TensorVariable, TensorVariable]:
    """The mean and 1 / sqrt(variance + epsilon) over `axes`, which stay as axes of size 1."""
    within = tuple(axis for axis in axes if axis) or axes
    mean = x.mean(within, keepdims=True)
    variance = T.sqr(x - mean).mean(within, keepdims=True)
    if within != axes:
        # Each sample is centred on its own mean while it is in cache. The spread between these means is the rest.
        means, mean = mean, mean.mean(0, keepdims=True)
        variance = (variance + T.sqr(means - mean)).mean(0, keepdims=True)
    return mean, 1 / T.sqrt(variance + hyperparameter(epsilon, variance.dtype))


@dataclass(frozen=True)
class Standardised(Composite):
    """Takes x, a gain that is constant along `axes`, and the `moments` of x: (x - mean) * inv_std * gain.

    The gradient of x holds what would flow through the moments. That takes two sums in one pass, and the chain rule
    would take a further pass.
    """

    axes: tuple[int, ...]

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        result = self.expand(*inputs)
        return result.dtype, result.broadcastable

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return broadcast_shape(sizes, inputs, "the input and the parameters")

    def mixed_axes(self) -> tuple[int, ...]:
        return self.axes

    def reference(self, *values: Array) -> Array:
        x, gain, mean, inv_std = values
        result: Array = (x - mean) * (inv_std * gain)
        return result

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        x, gain, mean, inv_std = inputs
        return (x - mean) * (inv_std * gain)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        x, gain, mean, inv_std = node.inputs
        centred, count = x - mean, T.cast(math.prod(x.shape[axis] for axis in self.axes), node.dtype)
        total, along_output = g.sum(self.axes, keepdims=True), (g * centred).sum(self.axes, keepdims=True) * inv_std
        return (g - total / count - centred * (along_output * inv_std / count)) * (inv_std * gain), along_output


def standardised(x: TensorVariable, axes: tuple[int, ...], epsilon: float) -> TensorVariable:
    """`x` with mean 0 and variance 1 over `axes`."""
    mean, inv_std = moments(x, axes, epsilon)
    return Standardised(axes)(T.cast(x, mean.dtype), T.ones((1,) * x.ndim, mean.dtype), mean, inv_std)
