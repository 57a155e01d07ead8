"""Gather and scatter: reading and writing at the positions in index tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .coercion import as_size, cast
from .elementwise import eq, switch
from .rules import broadcast_pattern, broadcast_shape, common_dtype, widened
from .sources import Iota, extents
from .views import broadcast, broadcast_like, with_new_axes


class OutOfRange(IndexError):
    """Holds an index and the size of its axis. The evaluator, which knows the user's line, writes the message."""


def _gathered_shape(sizes: Sizes, x: TensorVariable, indices: Sequence[TensorVariable]) -> Shape:
    return broadcast_shape(sizes, indices, "the indices") + sizes.shape(x)[len(indices) :]


def _checked(x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    """The indices at their common shape, all in range."""
    indices = np.broadcast_arrays(*indices)
    for index, extent in zip(indices, x.shape, strict=False):
        if (outside := (index < -extent) | (index >= extent)).any():
            raise OutOfRange(int(index[outside].astype("int64")[0]), extent)
    return tuple(index.astype("int64") for index in indices)


@dataclass(frozen=True)
class Gather(Op):
    """Takes (x, *indices): integer tensors of one rank, which index the leading axes. Negative indices wrap."""

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        x, *indices = inputs
        for index in indices:
            common_dtype(self, [index], "iu")
        return x.dtype, broadcast_pattern(indices) + x.broadcastable[len(indices) :]

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return _gathered_shape(sizes, inputs[0], inputs[1:])

    def reference(self, *values: Array) -> Array:
        return np.asarray(values[0][_checked(values[0], values[1:])])

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        x, *indices = node.inputs
        return (Scatter("add")(broadcast_like(cast(0, x.dtype), x), g, *indices),)


@dataclass(frozen=True)
class Scatter(Op):
    """Takes (base, values, *indices). Where Gather would read, "add" adds every value and "set" keeps the last."""

    mode: str
    # A promise that few values go to any one element, so they need not be counted. The result is the same.
    is_spread: bool = field(default=False, compare=False)

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return common_dtype(self, inputs[:2], "iuf" if self.mode == "add" else "biuf"), inputs[0].broadcastable

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        base, values, *indices = inputs
        indexed_shape = _gathered_shape(sizes, base, indices)
        for size, wanted, broadcasts in zip(sizes.shape(values), indexed_shape, values.broadcastable, strict=True):
            if not broadcasts:
                sizes.same(size, wanted, "the values have size {} along an axis, but the indexed part has size {}")
        return sizes.shape(base)

    def reference(self, *values: Array) -> Array:
        base, new, *indices = values
        result, checked = base.copy(), _checked(base, indices)
        if self.mode == "add":
            sums = widened(result)
            np.add.at(sums, checked, new)
            result = sums.astype(base.dtype)
        else:  # one at a time, since NumPy does not promise which of several assignments wins
            new = np.broadcast_to(new, checked[0].shape + base.shape[len(checked) :])
            for position in np.ndindex(checked[0].shape):
                result[tuple(index[position] for index in checked)] = new[position]
        return result

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        base, values, *indices = node.inputs
        gathered = Gather()(g, *indices)
        if self.mode == "add":
            return g, gathered
        cleared = self(g, broadcast(cast(0, g.dtype), [as_size(1) for _ in range(values.ndim)]), *indices)
        if not (rank := indices[0].ndim):
            return cleared, gathered
        shape = extents(gathered)[:rank]
        write_order = Iota()(math.prod(shape[1:], start=shape[0])).reshape(shape)
        zeros = broadcast(cast(0, "int64"), extents(base)[: len(indices)])
        last_writes = Gather()(self(zeros, write_order, *indices), *indices)
        return cleared, switch(with_new_axes(eq(write_order, last_writes), range(rank, values.ndim)), gathered, 0)
