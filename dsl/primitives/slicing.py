"""Strided slices along one axis, their adjoint, and concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.values.origin import located
from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Size, Sizes
from ..variable import TensorVariable
from .rules import common_dtype, declared
from .sources import Extent, TensorConstant, extents


def _check_index(sizes: Sizes, index: Size, extent: Size) -> None:
    sizes.at_most(0, index, "a negative index is out of range: it reaches back to position {1}", IndexError)
    sizes.at_most(index, extent - 1, "index {0} is out of range: the last is {1}", IndexError)


def _positions(start: Array, steps: Sequence[Array], lengths: Sequence[int]) -> Array:
    grid = np.indices(lengths, sparse=True)
    return np.asarray(start + sum(step * index for step, index in zip(steps, grid, strict=True)))


@dataclass(frozen=True)
class Slice(Op):
    """Takes (x, start, *steps, *lengths). `len(pattern)` axes replace `axis`:

        result[..., i, j, ...] = x[..., start + steps[0] * i + steps[1] * j, ...]

    Zero axes give an integer index, one a slice, and two sliding windows. Only an integer index is checked.
    """

    axis: int
    pattern: Pattern

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        old = inputs[0].broadcastable
        return inputs[0].dtype, old[: self.axis] + self.pattern + old[self.axis + 1 :]

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[1:]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        old = sizes.shape(inputs[0])
        if not self.pattern:
            _check_index(sizes, sizes.value(inputs[1]), old[self.axis])
        lengths = [sizes.extent(length) for length in inputs[2 + len(self.pattern) :]]
        return old[: self.axis] + declared(sizes, lengths, self.pattern) + old[self.axis + 1 :]

    def reference(self, *values: Array) -> Array:
        x, start, *rest = values
        steps, lengths = rest[: len(self.pattern)], rest[len(self.pattern) :]
        return np.asarray(x.take(_positions(start, steps, [int(length) for length in lengths]), self.axis))

    def adjoint(self, node: TensorVariable, y: TensorVariable) -> TensorVariable:
        """Zeros like the tensor that `node` slices, with `y` added where `node` lies."""
        x, count = node.inputs[0], len(self.pattern)
        put_back = Unslice(self.axis, count, x.broadcastable[self.axis])
        return put_back(y, *node.inputs[1 : 2 + count], Extent(self.axis)(x))

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (self.adjoint(node, g),)


@dataclass(frozen=True)
class Unslice(Op):
    """Takes (y, start, *steps, extent), and sums `count` axes of y into one of zeros: the adjoint of Slice."""

    axis: int
    count: int
    broadcastable: bool

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        old = inputs[0].broadcastable
        dtype = common_dtype(self, inputs[:1], "iuf")
        return dtype, (*old[: self.axis], self.broadcastable, *old[self.axis + self.count :])

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[1:]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        old = sizes.shape(inputs[0])
        (extent,) = declared(sizes, [sizes.extent(inputs[-1])], (self.broadcastable,))
        if not self.count:
            _check_index(sizes, sizes.value(inputs[1]), extent)
        return (*old[: self.axis], extent, *old[self.axis + self.count :])

    def reference(self, *values: Array) -> Array:
        y, start, *steps, extent = values
        end = self.axis + self.count
        result = np.zeros((*y.shape[: self.axis], int(extent), *y.shape[end:]), y.dtype)
        key: Any = (slice(None),) * self.axis + (_positions(start, steps, y.shape[self.axis : end]),)
        np.add.at(result, key, y)
        return result

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        y, axes = node.inputs[0], slice(self.axis, self.axis + self.count)
        return (Slice(self.axis, y.broadcastable[axes])(g, *node.inputs[1:-1], *extents(y)[axes]),)


@dataclass(frozen=True)
class Concatenate(Op):
    """Tensors of one dtype and rank, end to end along `axis`."""

    axis: int

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        if len(ranks := {x.ndim for x in inputs}) > 1:
            raise TypeError(
                located(f"cannot concatenate tensors of {' and '.join(map(str, sorted(ranks)))} dimensions")
            )
        pattern = [any(axis) for axis in zip(*(x.broadcastable for x in inputs), strict=True)]
        pattern[self.axis] &= len(inputs) == 1
        return common_dtype(self, inputs), tuple(pattern)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = list(sizes.shape(inputs[0]))
        for x in inputs[1:]:
            for axis, size in enumerate(sizes.shape(x)):
                reason = f"cannot concatenate along axis {self.axis}: axis {axis} has sizes {{}} and {{}}"
                shape[axis] = shape[axis] + size if axis == self.axis else sizes.same(shape[axis], size, reason)
        return tuple(shape)

    def reference(self, *values: Array) -> Array:
        return np.concatenate(values, self.axis)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        start: TensorVariable = TensorConstant(np.array(0, "int64"))
        step, parts = TensorConstant(np.array(1, "int64")), []
        for x in node.inputs:
            length = Extent(self.axis)(x)
            parts.append(Slice(self.axis, (x.broadcastable[self.axis],))(g, start, step, length))
            start = start + length
        return parts
