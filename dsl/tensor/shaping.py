"""Shapes, and other arrangements of the same elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...runtime.values.origin import located
from ..primitives import Broadcast, Concatenate, Extent, Iota, Reshape, Shuffle
from ..primitives.views import broadcast, with_new_axes, with_pattern
from ..variable import TensorVariable
from .arithmetic import add, eq, switch
from .operands import (
    Axes,
    Operand,
    as_shape,
    as_tensor_variable,
    axis_index,
    axis_indices,
    cast,
    constant,
    extents,
    never_negative,
    padded,
    pattern_of,
    product,
)

__all__ = [
    "addbroadcast", "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_to", "dimshuffle", "expand_dims",
    "flatten", "matrix_transpose", "moveaxis", "patternbroadcast", "permute_dims", "ravel", "reshape", "shape",
    "shape_padaxis", "shape_padleft", "shape_padright", "size", "specify_shape", "squeeze", "swapaxes", "transpose",
    "unbroadcast",
]  # fmt: skip


def shape(x: Operand) -> TensorVariable:
    """The size of each axis, as an int64 vector."""
    x = as_tensor_variable(x)
    return Concatenate(0)(*(padded(extent, 1) for extent in extents(x))) if x.ndim else constant(np.zeros(0, "int64"))


def size(x: Operand) -> TensorVariable:
    """The number of elements."""
    return product(extents(as_tensor_variable(x)))


def dimshuffle(x: Operand, pattern: Sequence[Any]) -> TensorVariable:
    """The axes in the order of `pattern`. "x" adds one that broadcasts, and one that broadcasts may be left out."""
    x = as_tensor_variable(x)
    order = tuple(None if axis is None or (isinstance(axis, str) and axis == "x") else axis for axis in pattern)
    order = tuple(None if axis is None else axis_index(axis, x.ndim) for axis in order)
    return x if order == tuple(range(x.ndim)) else Shuffle(order)(x)


def transpose(x: Operand, axes: Sequence[int] | None = None) -> TensorVariable:
    """The axes in the given order, or else reversed."""
    x = as_tensor_variable(x)
    return dimshuffle(x, range(x.ndim)[::-1] if axes is None else axes)


def swapaxes(y: Operand, axis1: int, axis2: int) -> TensorVariable:
    """`y` with two axes swapped."""
    y = as_tensor_variable(y)
    first, second = axis_index(axis1, y.ndim), axis_index(axis2, y.ndim)
    return dimshuffle(y, [{first: second, second: first}.get(axis, axis) for axis in range(y.ndim)])


def matrix_transpose(x: Operand) -> TensorVariable:
    """The last two axes swapped."""
    return swapaxes(x, -1, -2)


def moveaxis(x: Operand, source: Axes, destination: Axes) -> TensorVariable:
    """Some axes in new positions, and the others in their old order."""
    x = as_tensor_variable(x)
    moved = dict(zip(axis_indices(destination, x.ndim), axis_indices(source, x.ndim), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return dimshuffle(x, [moved[position] if position in moved else next(others) for position in range(x.ndim)])


def expand_dims(x: Operand, axis: int | Sequence[int]) -> TensorVariable:
    """New axes that broadcast, at these positions in the result."""
    x = as_tensor_variable(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)
    return with_new_axes(x, axis_indices(axis, rank))


def positions(x: TensorVariable, axis: int) -> TensorVariable:
    """0, 1, ... along one axis of `x`, to broadcast along the others."""
    axis = axis_index(axis, x.ndim)
    counter = patternbroadcast(Iota()(Extent(axis)(x)), [x.broadcastable[axis]])
    return expand_dims(counter, [each for each in range(x.ndim) if each != axis])


def shape_padleft(t: Operand, n_ones: int = 1) -> TensorVariable:
    """New leading axes that broadcast."""
    return expand_dims(t, range(n_ones))


def shape_padright(t: Operand, n_ones: int = 1) -> TensorVariable:
    """New trailing axes that broadcast."""
    return expand_dims(t, range(-n_ones, 0))


def squeeze(x: Operand, axis: Axes = None) -> TensorVariable:
    """Without the given axes, which must have size 1, or else without all that are declared to broadcast."""
    x = as_tensor_variable(x)
    if axis is None:
        axis = [index for index, broadcasts in enumerate(x.broadcastable) if broadcasts]
    dropped = axis_indices(axis, x.ndim)
    return dimshuffle(addbroadcast(x, *dropped), [index for index in range(x.ndim) if index not in dropped])


def patternbroadcast(x: Operand, broadcastable: Sequence[Any]) -> TensorVariable:
    """`x` with this broadcast pattern. An axis that is declared to broadcast must have size 1."""
    x, pattern = as_tensor_variable(x), tuple(map(bool, broadcastable))
    if len(pattern) != x.ndim:
        raise ValueError(located(f"the pattern {pattern} does not fit the {x.ndim} dimensions of {x}"))
    return with_pattern(x, pattern)


def _declare(x: Operand, axes: Sequence[int], broadcasts: bool) -> TensorVariable:
    x = as_tensor_variable(x)
    chosen = axis_indices(axes, x.ndim)
    return patternbroadcast(x, [broadcasts if axis in chosen else old for axis, old in enumerate(x.broadcastable)])


def addbroadcast(x: Operand, *axes: int) -> TensorVariable:
    """Declare that these axes, which must have size 1, broadcast."""
    return _declare(x, axes, True)


def unbroadcast(x: Operand, *axes: int) -> TensorVariable:
    """Declare that these axes do not broadcast."""
    return _declare(x, axes, False)


def broadcast_to(x: Operand, shape: Operand) -> TensorVariable:
    """`x` broadcast to `shape`, along new leading axes and those that are declared to broadcast."""
    return broadcast(as_tensor_variable(x), as_shape(shape))


def broadcast_arrays(*arrays: Operand) -> list[TensorVariable]:
    """Each operand broadcast to the shape that they have together."""
    model = add(*(cast(each, "bool") for each in arrays))
    return [Broadcast(model.broadcastable)(padded(as_tensor_variable(x), model.ndim), *extents(model)) for x in arrays]


def atleast_1d(x: Operand) -> TensorVariable:
    """A scalar as a vector, and any other tensor as it is."""
    x = as_tensor_variable(x)
    return padded(x, max(x.ndim, 1))


def atleast_2d(x: Operand) -> TensorVariable:
    """A scalar or a vector as one row, and any other tensor as it is."""
    x = as_tensor_variable(x)
    return padded(x, max(x.ndim, 2))


def specify_shape(x: Operand, shape: Operand) -> TensorVariable:
    """`x`, which must have this shape. None stands for any size."""
    x = as_tensor_variable(x)
    if isinstance(shape, Sequence) and len(shape) == x.ndim:
        shape = [extent if size is None else size for size, extent in zip(shape, extents(x), strict=True)]
    return Broadcast(x.broadcastable)(unbroadcast(x, *range(x.ndim)), *as_shape(shape, x.ndim))


def _inferred_size(x: TensorVariable, others: Sequence[TensorVariable]) -> TensorVariable:
    """The size of `x` over the product of `others`. Its own sizes cancel, so an empty batch keeps its width."""
    axes, divisors = list(range(x.ndim)), []
    for other in others:
        if isinstance(other.op, Extent) and other.inputs[0] is x and other.op.axis in axes:
            axes.remove(other.op.axis)
        elif other.known_value != 1:
            divisors.append(other)
    total = product([Extent(axis)(x) for axis in axes])
    return total // product(divisors) if divisors else total


def reshape(x: Operand, newshape: Operand, ndim: int | None = None) -> TensorVariable:
    """The elements in row-major order under a new shape, in which one size of -1 is inferred from the others."""
    x, sizes = as_tensor_variable(x), as_shape(newshape, ndim)
    pattern = pattern_of(sizes)
    inferred = [position for position, size in enumerate(sizes) if size.known_value == -1]
    if len(inferred) > 1:
        raise ValueError(located("only one size in a shape can be -1"))
    resolved = list(sizes)
    for position, size in enumerate(sizes):
        if position in inferred:
            resolved[position] = _inferred_size(x, sizes[:position] + sizes[position + 1 :])
        elif not inferred and size.known_value is None and not never_negative(size):
            resolved[position] = switch(eq(size, -1), _inferred_size(x, sizes[:position] + sizes[position + 1 :]), size)
    return Reshape(pattern)(x, *resolved)


def flatten(x: Operand, ndim: int | None = None, outdim: int | None = None) -> TensorVariable:
    """`ndim` axes (or `outdim`, its older name; by default 1), the last of which holds all that remain."""
    tensor = as_tensor_variable(x)
    rank = next(each for each in (ndim, outdim, 1) if each is not None)
    if not 1 <= rank <= tensor.ndim + 1:
        raise ValueError(located(f"cannot flatten the {tensor.ndim} dimensions of {tensor} to {rank}"))
    if rank == tensor.ndim:
        return tensor
    sizes, last = extents(tensor), rank - 1
    pattern = (*tensor.broadcastable[:last], all(tensor.broadcastable[last:]))
    return Reshape(pattern)(tensor, *sizes[:last], product(sizes[last:]))


def axis_or_flattened(x: Operand, axis: int | None) -> tuple[TensorVariable, int]:
    """`x` and its `axis`, counted from the front; or for None, `x` flattened and its only axis."""
    x = flatten(x) if axis is None else as_tensor_variable(x)
    return x, axis_index(axis or 0, x.ndim)


def ravel(x: Operand) -> TensorVariable:
    """All the elements in one vector."""
    return flatten(x)


permute_dims, shape_padaxis = transpose, expand_dims
