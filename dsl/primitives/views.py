"""The same elements, seen in another arrangement."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...runtime.values.origin import located
from ..graph import Array, Composite, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .rules import declared
from .sources import Extent, extents


@dataclass(frozen=True)
class Shuffle(Op):
    """The axes in `order`, where None is a new one that broadcasts. Only axes that broadcast may be left out."""

    order: tuple[int | None, ...]

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        (x,) = inputs
        kept = [axis for axis in self.order if axis is not None]
        if len(set(kept)) != len(kept) or not all(0 <= axis < x.ndim for axis in kept):
            raise ValueError(located(f"{kept} is not an order for the {x.ndim} axes of {x}"))
        for axis, broadcasts in enumerate(x.broadcastable):
            if not broadcasts and axis not in kept:
                raise ValueError(located(f"cannot drop axis {axis} of {x}, which is not declared to broadcast"))
        return x.dtype, tuple(axis is None or x.broadcastable[axis] for axis in self.order)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = sizes.shape(inputs[0])
        return tuple(1 if axis is None else shape[axis] for axis in self.order)

    def reference(self, *values: Array) -> Array:
        (x,) = values
        kept = [axis for axis in self.order if axis is not None]
        dropped = [axis for axis in range(x.ndim) if axis not in kept]
        return x.transpose(kept + dropped).reshape([1 if axis is None else x.shape[axis] for axis in self.order])

    def inverse(self, rank: int) -> Shuffle:
        """The shuffle that gives back an operand of `rank` axes."""
        return Shuffle(tuple(self.order.index(axis) if axis in self.order else None for axis in range(rank)))

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (self.inverse(node.inputs[0].ndim)(g),)


@dataclass(frozen=True)
class Declare(Op):
    """The same tensor with another broadcast pattern."""

    pattern: Pattern

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return inputs[0].dtype, self.pattern

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return declared(sizes, sizes.shape(inputs[0]), self.pattern)

    def reference(self, *values: Array) -> Array:
        return values[0]

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (Declare(node.inputs[0].broadcastable)(g),)


@dataclass(frozen=True)
class _Resize(Op):
    """Takes a tensor, and then each extent of the result."""

    pattern: Pattern

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return inputs[0].dtype, self.pattern

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[1:]

    def _wanted(self, sizes: Sizes, inputs: Sequence[TensorVariable]) -> Shape:
        return declared(sizes, [sizes.extent(extent) for extent in inputs[1:]], self.pattern)


@dataclass(frozen=True)
class Reshape(_Resize):
    """The elements in row-major order, under other extents."""

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = self._wanted(sizes, inputs)
        sizes.same(math.prod(sizes.shape(inputs[0])), math.prod(shape), "cannot reshape {} elements into {}")
        return shape

    def reference(self, *values: Array) -> Array:
        return values[0].reshape([int(extent) for extent in values[1:]])

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        x = node.inputs[0]
        return (Reshape(x.broadcastable)(g, *extents(x)),)


@dataclass(frozen=True)
class Broadcast(_Resize):
    """Stretches the axes that are declared to broadcast. The others must have the given extents already."""

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        axes = zip(sizes.shape(inputs[0]), self._wanted(sizes, inputs), inputs[0].broadcastable, strict=True)
        return tuple(
            wanted if broadcasts else sizes.same(size, wanted, f"axis {axis} has size {{}}, but must have size {{}}")
            for axis, (size, wanted, broadcasts) in enumerate(axes)
        )

    def reference(self, *values: Array) -> Array:
        return np.broadcast_to(values[0], [int(extent) for extent in values[1:]])

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (g,)


@dataclass(frozen=True)
class FirstInput(Composite):
    """The value of its first input. Any other inputs are there for rewrites to read."""

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return inputs[0].dtype, inputs[0].broadcastable

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return sizes.shape(inputs[0])

    def reference(self, *values: Array) -> Array:
        return values[0]

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        return inputs[0]

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (g,)


@dataclass(frozen=True)
class Identity(FirstInput):
    """A new node for the same value. Subclasses change the gradient."""

    pointwise: ClassVar[bool] = True


@dataclass(frozen=True)
class Opaque(Identity):
    """Hides a value from the stability rewrites. As a condition, it masks only the elementwise ops before it."""


@dataclass(frozen=True)
class ZeroGrad(Identity):
    """Passes back a gradient of zero."""

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return ()


def padded(x: TensorVariable, rank: int) -> TensorVariable:
    """`x` with leading axes that broadcast, up to `rank`."""
    if x.ndim > rank:
        raise TypeError(located(f"{x} has {x.ndim} dimensions, but at most {rank} are allowed here"))
    return x if x.ndim == rank else Shuffle((None,) * (rank - x.ndim) + tuple(range(x.ndim)))(x)


def pattern_of(sizes: Sequence[TensorVariable]) -> Pattern:
    """An axis broadcasts if its size is known to be 1."""
    return tuple(size.known_value == 1 for size in sizes)


def with_new_axes(x: TensorVariable, axes: Sequence[int]) -> TensorVariable:
    """`x` with axes that broadcast at these positions of the result, which count from the front."""
    old = iter(range(x.ndim))
    order = tuple(None if axis in axes else next(old) for axis in range(x.ndim + len(axes)))
    return Shuffle(order)(x) if axes else x


def with_pattern(x: TensorVariable, pattern: Pattern) -> TensorVariable:
    """`x` with this broadcast pattern."""
    return x if pattern == x.broadcastable else Declare(pattern)(x)


def broadcast(x: TensorVariable, sizes: Sequence[TensorVariable]) -> TensorVariable:
    """`x` stretched to a shape of int64 scalars."""
    x = padded(x, len(sizes))
    return Broadcast(pattern_of(sizes))(x, *sizes) if sizes else x


def broadcast_like(x: TensorVariable, model: TensorVariable) -> TensorVariable:
    """`x` broadcast against `model`."""
    rank = max(model.ndim, x.ndim)
    model, x = padded(model, rank), padded(x, rank)
    sources = [x if model.broadcastable[axis] else model for axis in range(rank)]
    pattern = tuple(source.broadcastable[axis] for axis, source in enumerate(sources))
    return Broadcast(pattern)(x, *(Extent(axis)(source) for axis, source in enumerate(sources)))
