"""The maximum or the sum of each window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..graph import Array, Composite, Gradients, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .coercion import as_size
from .elementwise import apply, eq, switch
from .reduction import Reduce
from .rules import common_dtype
from .sources import Extent, extents
from .views import FirstInput, broadcast, with_new_axes
from .windows import blocks, counter, cropped, merged, reaching_back, windows


@dataclass(frozen=True)
class Pool(Composite):
    """Takes x, and the number of windows along each of its last axes; they all lie inside it. `kind` is "max" or "sum".

    A window passes its gradient to its first maximum only.
    """

    kind: str
    window: tuple[int, ...]
    strides: tuple[int, ...]

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        count = len(self.window)
        return common_dtype(self, inputs[:1], "iuf"), inputs[0].broadcastable[:-count] + (False,) * count

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs[1:]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return sizes.shape(inputs[0])[: -len(self.window)] + tuple(sizes.extent(count) for count in inputs[1:])

    def reference(self, *values: Array) -> Array:
        x, *counts = values
        starts = [stride * np.arange(int(count)) for stride, count in zip(self.strides, counts, strict=True)]
        keys: list[Any] = [
            (..., *np.ix_(*map(np.add, starts, offset, strict=True))) for offset in np.ndindex(self.window)
        ]
        return Reduce(self.kind, (0,)).reference(np.stack([x[key] for key in keys]))

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        return Reduce(self.kind, self._inner_axes(inputs[0]))(self._windows(*inputs))

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        x = node.inputs[0]
        lead = x.ndim - len(self.window)
        g, rank = self._covering(g, x), lead + 3 * len(self.window)
        # For each spatial dimension, `g` now has three axes: the block, the overlapping window and the phase. The last
        # two give the offset in that window.
        offsets = [
            counter(overlaps, lead + 3 * i + 1, rank) * stride + counter(stride, lead + 3 * i + 2, rank)
            for i, (overlaps, stride) in enumerate(zip(self._overlaps, self.strides, strict=True))
        ]
        if self.kind == "max":
            first = self._first_maximum(node)
            g = switch(eq(self._covering(first, x), self._code(offsets)), g, 0)
        else:
            for offset, size, stride in zip(offsets, self.window, self.strides, strict=True):
                g = switch(offset < size, g, 0) if size % stride else g
            shape = extents(g)
            shape[lead + 2 :: 3] = map(as_size, self.strides)
            g = broadcast(g, shape)
        g = g.sum(range(lead + 1, rank, 3))
        for axis in range(lead, x.ndim):
            g = cropped(merged(g, axis), axis, 0, Extent(axis)(x))
        is_sparse = self.kind == "max" and self.window == self.strides and lead == 2
        return (OnePerWindow(self.window)(g, first) if is_sparse else g,)

    @property
    def _overlaps(self) -> list[int]:
        """How many windows an element can lie in, along each axis."""
        return [math.ceil(size / stride) for size, stride in zip(self.window, self.strides, strict=True)]

    def _inner_axes(self, x: TensorVariable) -> tuple[int, ...]:
        return tuple(range(x.ndim - len(self.window) + 1, x.ndim + len(self.window), 2))

    def _windows(self, x: TensorVariable, *counts: TensorVariable) -> TensorVariable:
        for axis, size, stride, count in zip(self._inner_axes(x), self.window, self.strides, counts, strict=True):
            x = windows(x, axis - 1, 0, (stride, 1), (count, size))
        return x

    def _code(self, offsets: Sequence[TensorVariable]) -> TensorVariable:
        """One number for a position in a window, which increases in row-major order."""
        code = offsets[0]
        for offset, overlaps, stride in zip(offsets[1:], self._overlaps[1:], self.strides[1:], strict=True):
            code = code * (overlaps * stride) + offset
        return code

    def _first_maximum(self, node: TensorVariable) -> TensorVariable:
        view, axes = self._windows(*node.inputs), self._inner_axes(node)
        code = self._code([counter(size, axis, view.ndim) for size, axis in zip(self.window, axes, strict=True)])
        found = eq(view, with_new_axes(node, axes)) | apply("isnan", view)
        return Reduce("min", axes)(switch(found, code, np.iinfo("int32").max))

    def _covering(self, values: TensorVariable, x: TensorVariable) -> TensorVariable:
        """For each block of `x`, the values of the windows that reach it, and an axis for the phase to broadcast on."""
        lead, views = x.ndim - len(self.window), []
        for axis, overlaps, stride in zip(range(lead, x.ndim), self._overlaps, self.strides, strict=True):
            _, count = blocks(0, Extent(axis)(x), stride)
            values, start = reaching_back(values, axis, 0, count, overlaps - 1)
            views.append((start, (1, -1), (count, overlaps)))
        for i, view in enumerate(views):
            values = with_new_axes(windows(values, lead + 3 * i, *view), [lead + 3 * i + 2])
        return values


@dataclass(frozen=True)
class OnePerWindow(FirstInput):
    """Its first input, which is zero except at one position in each window. The second input has their codes."""

    window: tuple[int, ...]


def offsets_in_window(code: TensorVariable, window: Sequence[int]) -> list[TensorVariable]:
    """The offset along each axis that a code stands for, in windows that do not overlap."""
    return [code // math.prod(window[axis + 1 :]) % size for axis, size in enumerate(window)]
