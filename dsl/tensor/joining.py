"""Joining, splitting, repeating and moving the parts of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import demanding, located
from ..graph import Array
from ..primitives import Broadcast, Concatenate, Extent, Iota, Reshape, Scatter, Slice, Unslice
from ..variable import TensorVariable
from .arithmetic import clip, maximum, minimum, switch
from .creation import eye, ones, zeros
from .operands import (
    Axes,
    Operand,
    as_shape,
    as_size,
    as_tensor_variable,
    axis_index,
    axis_indices,
    cast,
    checked_size,
    extents,
    padded,
    promoted,
    span,
)
from .running import cumsum
from .shaping import atleast_1d, atleast_2d, axis_or_flattened, expand_dims, flatten, moveaxis, specify_shape
from .subscripts import along

__all__ = [
    "concat", "concatenate", "diag", "diagonal", "diff", "flip", "horizontal_stack", "hstack", "join", "pad", "repeat",
    "roll", "split", "stack", "stacklists", "tile", "trace", "unstack", "vertical_stack", "vstack",
]  # fmt: skip


def concatenate(tensor_list: Sequence[Operand], axis: int | None = 0) -> TensorVariable:
    """The tensors end to end along `axis`, or with None flattened."""
    if not isinstance(tensor_list, list | tuple):
        raise TypeError(located("concatenate takes a list of tensors, as in concatenate([x, y], axis=1)"))
    if not tensor_list:
        raise ValueError(located("there are no tensors to concatenate"))
    if axis is None:
        return concatenate([flatten(part) for part in tensor_list])
    parts = promoted(*tensor_list)
    return Concatenate(axis_index(axis, max(part.ndim for part in parts)))(*parts)


def join(axis: int, *tensors: Operand) -> TensorVariable:
    """`concatenate`, with the axis first."""
    return concatenate(tensors, axis)


def stack(*arguments: Any, axis: int = 0, tensors: Sequence[Operand] | None = None) -> TensorVariable:
    """Tensors of one shape side by side along a new axis: `stack([x, y], axis)`, or `stack(x, y)`."""
    if tensors is None:
        tensors = arguments
        if arguments and isinstance(arguments[0], list | tuple):
            tensors, axis = arguments if len(arguments) > 1 else (arguments[0], axis)
    return concatenate([expand_dims(part, axis) for part in promoted(*tensors)] if tensors else [], axis)


def stacklists(arg: Any) -> TensorVariable:
    """The tensor that nested lists of tensors describe."""
    return as_tensor_variable(arg)


def horizontal_stack(*args: Operand) -> TensorVariable:
    """Matrices side by side."""
    return concatenate(args, 1)


def vertical_stack(*args: Operand) -> TensorVariable:
    """Matrices one below another."""
    return concatenate(args, 0)


def hstack(tensors: Sequence[Operand]) -> TensorVariable:
    """Vectors end to end, or other tensors along their second axis."""
    parts = [atleast_1d(part) for part in tensors]
    return concatenate(parts, int(any(part.ndim > 1 for part in parts)))


def vstack(tensors: Sequence[Operand]) -> TensorVariable:
    """The tensors along their first axis, with each vector as a row."""
    return concatenate([atleast_2d(part) for part in tensors])


def unstack(x: Operand, axis: int = 0) -> tuple[TensorVariable, ...]:
    """The entries of an axis whose size is known."""
    return tuple(moveaxis(x, axis, 0))


def split(x: Operand, splits_size: Operand, n_splits: int | None = None, axis: int = 0) -> list[TensorVariable]:
    """Consecutive parts of the given sizes, which must add up to the size of `axis`."""
    x, lengths = as_tensor_variable(x), as_shape(splits_size, n_splits)
    axis = axis_index(axis, x.ndim)
    # A negative length must not make up for one that is too long, in a part that nothing uses.
    *starts, total = accumulate((maximum(length, 0) for length in lengths), initial=as_size(0))
    x = specify_shape(x, [total if each == axis else None for each in range(x.ndim)])
    return [Slice(axis, (False,))(x, start, as_size(1), length) for start, length in zip(starts, lengths, strict=True)]


def _copies(x: TensorVariable, axis: int, count: TensorVariable, inner: bool) -> TensorVariable:
    """`count` copies of each entry of `axis` if `inner`, or else of the whole axis."""
    if count.known_value == 1 and not count.inputs:
        return x
    sizes, new_axis = extents(x), axis + inner
    pattern = list(x.broadcastable)
    stretched = Broadcast((*pattern[:new_axis], False, *pattern[new_axis:]))(
        expand_dims(x, new_axis), *sizes[:new_axis], count, *sizes[new_axis:]
    )
    sizes[axis], pattern[axis] = sizes[axis] * count, False
    return Reshape(tuple(pattern))(stretched, *sizes)


def _repeated_positions(counts: TensorVariable, length: TensorVariable) -> TensorVariable:
    """Each of 0, 1, ... as many times as `counts` says."""
    if counts.ndim != 1 or is_float(counts.dtype):
        raise TypeError(located(f"repeats must be an integer or a vector of them, but {counts} has type {counts.type}"))
    counts = Broadcast((False,))(cast(counts, "int64"), length)
    total = switch((counts < 0).any(), -1, counts.sum())
    with demanding("repeat takes no negative count"):
        marks = zeros([checked_size(total) + 1], "int64")
    return cumsum(Scatter("add")(marks, ones(1, "int64"), cumsum(counts)))[:-1]


def repeat(x: Operand, repeats: Operand, axis: int | None = None) -> TensorVariable:
    """Each entry of `axis`, or of the flattened tensor, `repeats` times over."""
    x, axis = axis_or_flattened(x, axis)
    if not as_tensor_variable(repeats).ndim:
        return _copies(x, axis, as_size(repeats), inner=True)
    if isinstance(repeats, TensorVariable):
        return along(x, axis, _repeated_positions(repeats, Extent(axis)(x)))
    if len(repeats) == 1:
        return _copies(x, axis, as_size(repeats[0]), inner=True)
    x = specify_shape(x, [len(repeats) if each == axis else None for each in range(x.ndim)])
    return along(x, axis, np.repeat(np.arange(len(repeats)), repeats))


def tile(x: Operand, reps: Operand, ndim: int | None = None) -> TensorVariable:
    """Copies of the whole tensor: `reps` of them along each of the last axes."""
    unknown = isinstance(reps, TensorVariable) and reps.type.extents == (None,)
    tensor, counts = as_tensor_variable(x), as_shape(reps, ndim if unknown else None)
    tensor = padded(tensor, max(tensor.ndim, len(counts), ndim or 0))
    for axis, count in enumerate(counts, tensor.ndim - len(counts)):
        tensor = _copies(tensor, axis, count, inner=False)
    return tensor


def flip(x: Operand, axis: Axes = None) -> TensorVariable:
    """The given axes, or all, in reverse."""
    tensor = as_tensor_variable(x)
    axes = axis_indices(axis, tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if each in axes else None) for each in range(tensor.ndim))]


def roll(x: Operand, shift: Operand, axis: Axes = None) -> TensorVariable:
    """The entries of `axis`, or of the flattened tensor, shifted by `shift`; the last wrap around to the front."""
    x = as_tensor_variable(x)
    if axis is None:
        return Reshape(x.broadcastable)(roll(flatten(x), shift, 0), *extents(x))
    if isinstance(axis, Sequence):
        for each, distance in zip(axis, shift if isinstance(shift, Sequence) else [shift] * len(axis), strict=True):
            x = roll(x, distance, each)
        return as_tensor_variable(x)
    axis = axis_index(axis, x.ndim)
    cut = -as_size(shift) % Extent(axis)(x)
    joined = concatenate([along(x, axis, slice(cut, None)), along(x, axis, slice(None, cut))], axis)
    return Broadcast(x.broadcastable)(joined, *extents(x))  # tells the compiler that the shape is the same


def diff(x: Operand, n: int = 1, axis: int = -1) -> TensorVariable:
    """Each entry of `axis` minus the one before it, `n` times over. Of bools, whether the two differ."""
    tensor = as_tensor_variable(x)
    axis = axis_index(axis, tensor.ndim)
    if n < 0:
        raise ValueError(located(f"diff cannot be taken {n} times"))
    for _ in range(n):
        later, earlier = along(tensor, axis, slice(1, None)), along(tensor, axis, slice(None, -1))
        tensor = later ^ earlier if tensor.dtype == "bool" else later - earlier
    return tensor


def pad(x: Operand, pad_width: Any, mode: str = "constant", constant_values: Operand = 0) -> TensorVariable:
    """`x` with a border: one width, (before, after), or such a pair for each axis.

    `mode` is "constant", "edge", "wrap", "reflect" or "symmetric", as in NumPy. `constant_values` takes the forms of
    `pad_width`.
    """
    tensor = as_tensor_variable(x)
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise ValueError(located(f"pad has no mode {mode!r}"))
    values = _for_each_side(constant_values, tensor.ndim, "constant_values")
    borders = []
    for axis, widths in enumerate(_for_each_side(pad_width, tensor.ndim, "pad_width")):
        if all(isinstance(width, int) and width == 0 for width in widths):
            continue
        with demanding("pad takes no negative width"):
            before, after = map(checked_size, widths)
        borders.append((axis, before, Extent(axis)(tensor)))
        tensor = _pad_axis(tensor, axis, before, after, mode)
    if mode == "constant" and not all(isinstance(value, int | float) and value == 0 for value in values.flat):
        for axis, before, extent in borders:  # last, so that the zeros along all the axes share one buffer
            tensor = _with_border(tensor, axis, before, extent, values[axis])
    return tensor


def _for_each_side(given: Any, rank: int, name: str) -> Array:
    """A table with a (before, after) pair for each axis."""
    entries = list(given) if isinstance(given, TensorVariable) and given.ndim else given
    table = np.array(entries, object)
    if table.ndim > 2 or any(n not in (1, wanted) for n, wanted in zip(table.shape[::-1], (2, rank), strict=False)):
        raise ValueError(located(f"{name} is a scalar, a pair, or a pair for each of {rank} axes, not {given}"))
    return np.broadcast_to(table, (rank, 2))


def _with_border(
    x: TensorVariable, axis: int, before: TensorVariable, extent: TensorVariable, values: Operand
) -> TensorVariable:
    """`x` with a pair of `values` on either side of the `extent` positions that follow `before`."""
    position = expand_dims(Iota()(Extent(axis)(x)) - before, [each for each in range(x.ndim) if each != axis])
    low, high = (cast(value, x.dtype) for value in values)
    border = low if values[0] is values[1] else switch(position < 0, low, high)
    return switch((position >= 0) & (position < extent), x, border)


def _pad_axis(x: TensorVariable, axis: int, before: TensorVariable, after: TensorVariable, mode: str) -> TensorVariable:
    extent = Extent(axis)(x)
    total = before + extent + after
    position = Iota()(total) - before
    if mode == "constant":
        summable = cast(x, "int8") if x.dtype == "bool" else x
        return cast(Unslice(axis, 1, False)(summable, before, as_size(1), total), x.dtype)
    if mode == "edge":
        return along(x, axis, clip(position, 0, extent - 1))
    if mode == "wrap":
        return along(x, axis, position % extent)
    period = 2 * extent - (2 if mode == "reflect" else 0)
    phase = position % period
    return along(x, axis, minimum(phase, period - phase - (mode == "symmetric")))


def diagonal(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TensorVariable:
    """The entries [i, i + offset] of two axes, along a new last axis."""
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    *_, rows, columns = extents(a)
    row, column = max(-offset, 0), max(offset, 0)
    length = span(as_size(0), minimum(rows - row, columns - column), as_size(1))
    return Slice(a.ndim - 2, (False,))(flatten(a, a.ndim - 1), row * columns + column, columns + 1, length)


def trace(a: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TensorVariable:
    """The sum of a diagonal."""
    return diagonal(a, offset, axis1, axis2).sum(-1)


def diag(v: Operand, k: int = 0) -> TensorVariable:
    """The diagonal `k` of a matrix, or a matrix with a vector on that diagonal."""
    v = as_tensor_variable(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(located(f"diag takes a vector or a matrix, but {v} has {v.ndim} dimensions"))
    columns = pad(v, (max(k, 0), max(-k, 0)))
    return switch(eye(Extent(0)(columns), k=k, dtype="bool"), columns, cast(0, v.dtype))


concat = concatenate
