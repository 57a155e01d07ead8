"""x[key] as NumPy reads it, and copies of x in which x[key] is changed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.dtypes import is_float, kind_of
from ...runtime.values.origin import demanding, located
from ..primitives import Broadcast, Concatenate, Extent, Gather, Identity, Scatter, Shuffle, Slice, Unslice
from ..promotion import holds
from ..variable import TensorVariable
from .arithmetic import maximum, minimum, switch
from .compaction import flatnonzero, unravel
from .creation import ones
from .operands import (
    Operand,
    aligned,
    as_size,
    as_tensor_variable,
    axis_index,
    cast,
    extents,
    literal,
    never_negative,
    padded,
    span,
    stacked_scalars,
)
from .shaping import axis_or_flattened, dimshuffle, expand_dims, patternbroadcast, positions, specify_shape

__all__ = ["inc_subtensor", "set_subtensor", "subtensor", "take", "take_along_axis"]

Index = int | slice | TensorVariable | None


@dataclass(frozen=True)
class _Selection:
    """x[key] in stages: `slices` one after another, the axes in `front` order, `indices`, and the axes in `order`."""

    slices: list[tuple[Slice, TensorVariable]]
    sliced: TensorVariable
    front: list[int]
    indices: list[TensorVariable]
    order: list[int | None]

    def gathered(self) -> TensorVariable:
        return Gather()(dimshuffle(self.sliced, self.front), *self.indices) if self.indices else self.sliced


def _as_index(item: Any) -> Index:
    if item is None or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        item = np.zeros(0, "int64")
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    index = as_tensor_variable(np.bool_(item) if isinstance(item, bool) else item)
    if index.dtype == "bool":
        raise TypeError(located("a single truth value is not an index; use switch or ifelse"))
    if is_float(index.dtype):
        raise TypeError(located(f"an index must hold integers, but {index} has dtype {index.dtype}"))
    return index if index.ndim or (value := literal(index)) is None else int(value)


def _bound(bound: Operand, extent: TensorVariable, low: int, high: TensorVariable | None) -> TensorVariable:
    """A slice's bound, counted from the front and clamped between `low` and `high`."""
    bound = as_size(bound)
    inside = bound if high is None else minimum(bound, high)
    if never_negative(bound):
        return inside
    from_end = maximum(bound + extent, low)
    return switch(bound < 0, from_end, inside) if literal(bound) is None else from_end


def _ends(key: slice, extent: TensorVariable, forward: bool) -> tuple[TensorVariable, TensorVariable]:
    # Going forward, a start beyond the end only makes the slice empty, so a constant start can stay constant.
    if forward:
        start = as_size(0) if key.start is None else _bound(key.start, extent, 0, None)
        return start, extent if key.stop is None else _bound(key.stop, extent, 0, extent)
    last = extent - 1
    start = last if key.start is None else _bound(key.start, extent, -1, last)
    return start, as_size(-1) if key.stop is None else _bound(key.stop, extent, -1, None)


def _slice(x: TensorVariable, axis: int, key: int | slice) -> tuple[Slice, TensorVariable]:
    if isinstance(key, int):
        op = Slice(axis, ())
        return op, op(x, as_size(key) if key >= 0 else Extent(axis)(x) + key)
    extent, step = Extent(axis)(x), as_size(1 if key.step is None else key.step)
    if (direction := literal(step)) is not None:
        start, stop = _ends(key, extent, direction > 0)
    else:
        both = zip(_ends(key, extent, True), _ends(key, extent, False), strict=True)
        start, stop = (switch(step > 0, forward, backward) for forward, backward in both)
    length = span(start, stop, step)
    op = Slice(axis, (x.broadcastable[axis] and length.known_value == 1,))
    return op, op(x, start, step, length)


def _is_whole(item: Index) -> bool:
    return isinstance(item, slice) and item.start is None and item.stop is None and item.step is None


def _without_masks(x: TensorVariable, key: Any) -> tuple[Any, ...]:
    """`key` with each boolean mask replaced by the indices of its true elements."""
    given = list(key) if isinstance(key, tuple) else [key]
    given = [as_tensor_variable(item) if _may_be_mask(item) else item for item in given]
    is_mask = [isinstance(item, TensorVariable) and item.dtype == "bool" and item.ndim > 0 for item in given]
    widths = [
        item.ndim if mask else item is not None and item is not ... for item, mask in zip(given, is_mask, strict=True)
    ]
    if (spare := x.ndim - sum(widths)) < 0 or sum(item is ... for item in given) > 1:
        raise IndexError(located(f"too many indices for {x}, which has {x.ndim} dimensions"))
    items: list[Any] = []
    axis = 0
    for item, mask, width in zip(given, is_mask, widths, strict=True):
        if mask:
            with demanding("a mask must have the shape of the axes that it indexes"):
                item = specify_shape(item, extents(x)[axis : axis + width])
        items += unravel(flatnonzero(item), extents(item)) if mask else [item]
        axis += spare if item is ... else width
    return tuple(items)


def _may_be_mask(item: Any) -> bool:
    return (isinstance(item, list | tuple) and len(item) > 0) or isinstance(item, np.ndarray)


def _expand(x: TensorVariable, given: tuple[Any, ...]) -> tuple[list[Index], bool]:
    """An item for each axis and new axis, and whether the integers and tensors among them stand together."""
    picking = [
        position for position, item in enumerate(given) if not (item is None or item is ... or type(item) is slice)
    ]
    ellipses = [position for position, item in enumerate(given) if item is ...]
    items = [_as_index(item) for item in given if item is not ...]
    spare = x.ndim - sum(item is not None for item in items)
    position = ellipses[0] if ellipses else len(items)
    items[position:position] = [slice(None)] * spare
    return items, not picking or picking[-1] - picking[0] < len(picking)


def _select(x: TensorVariable, key: Any) -> _Selection:
    items, together = _expand(x, key)
    slices: list[tuple[Slice, TensorVariable]] = []
    indices: dict[int, TensorVariable] = {}
    others: list[int | None] = []  # the axes of the sliced tensor that no tensor indexes, and new axes
    axis = position = 0
    for item in items:
        if isinstance(item, TensorVariable):
            indices[axis], position = item, len(others)
        elif item is None:
            others.append(None)
        else:
            if not _is_whole(item):
                slices.append(_slice(x, axis, item))
                x = slices[-1][1]
            if isinstance(item, slice):
                others.append(axis)
        axis += not (item is None or isinstance(item, int))
    rank = max((index.ndim for index in indices.values()), default=0)
    rest = [axis for axis in others if axis is not None]
    order = [None if axis is None else rank + rest.index(axis) for axis in others]
    position = position if together else 0  # NumPy's rule for where the indices' own axes go
    order[position:position] = range(rank)
    return _Selection(slices, x, [*indices, *rest], [padded(index, rank) for index in indices.values()], order)


def _from_shape(x: TensorVariable, key: Any) -> TensorVariable | None:
    """Part of a shape, as plain extents, which keep what is known about them."""
    entries = stacked_scalars(x)
    if not entries or not all(isinstance(entry.op, Extent) for entry in entries):
        return None
    if type(key) is int and -len(entries) <= key < len(entries):
        return entries[key].op(*entries[key].inputs)
    if type(key) is slice and all(isinstance(each, int | None) for each in (key.start, key.stop, key.step)):
        return Concatenate(0)(*x.inputs[key]) if x.inputs[key] else None
    return None


def subtensor(x: Operand, key: Any) -> TensorVariable:
    """x[key], for integers, slices, None, an ellipsis and integer tensors and masks. Any of them may be symbolic."""
    x = as_tensor_variable(x)
    result, key = _from_shape(x, key), _without_masks(x, key)
    if result is None:
        selection = _select(x, key)
        result = dimshuffle(selection.gathered(), selection.order)
    if result is x:
        result = Identity()(x)
    result.subscript = (x, tuple(item if item is ... else _as_index(item) for item in key))
    return result


def _covered(slices: list[tuple[Slice, TensorVariable]]) -> TensorVariable:
    """Where a series of slices lies in the tensor that the first of them slices."""
    mask = ones((1,) * slices[-1][1].ndim, "bool")
    for op, node in reversed(slices):
        x = node.inputs[0]
        marks = ones(extents(node)[op.axis : op.axis + len(op.pattern)], "int32")
        line = Unslice(0, marks.ndim, False)(marks, *node.inputs[1 : 2 + marks.ndim], Extent(op.axis)(x))
        along = expand_dims(line > 0, [axis for axis in range(x.ndim) if axis != op.axis])
        mask = along & (mask if op.pattern else expand_dims(mask, op.axis))
    return mask


def _check_values(y: TensorVariable, dtype: str, mode: str) -> None:
    """Refuse what NumPy refuses to write into integers. Theano casts it."""
    if config.strict or kind_of(dtype) not in "iu":
        return
    if mode == "add" and is_float(y.dtype):
        raise TypeError(located(f"cannot add {y.dtype} into a tensor of {dtype}; cast one of them"))
    if y.weak and y.known_value is not None and not holds(dtype, y.known_value):
        raise OverflowError(located(f"a tensor of {dtype} cannot hold {y.known_value}"))


def _change(part: TensorVariable, y: Operand, mode: str) -> TensorVariable:
    if not isinstance(part, TensorVariable) or part.subscript is None:
        raise TypeError(located("the first argument must be the result of indexing, as in set_subtensor(x[1:], y)"))
    original, key = part.subscript
    _check_values(y := as_tensor_variable(y), original.dtype, mode)
    dtype = "int32" if original.dtype == "bool" else original.dtype  # slices are put back by adding
    x = cast(original, dtype)
    selection = _select(x, key)
    values = aligned(cast(y, original.dtype), dtype, part.ndim)
    values = Broadcast(part.broadcastable)(values, *extents(part))
    values = dimshuffle(values, Shuffle(tuple(selection.order)).inverse(part.ndim - selection.order.count(None)).order)
    if selection.indices:
        changed = Scatter(mode)(dimshuffle(selection.sliced, selection.front), values, *selection.indices)
        values, mode = dimshuffle(changed, np.argsort(selection.front).tolist()), "set"
    for op, node in reversed(selection.slices):
        values = op.adjoint(node, values)
    if mode == "add":
        values = x + values
    elif selection.slices:
        values = switch(_covered(selection.slices), values, x)
    return cast(patternbroadcast(values, x.broadcastable), original.dtype)


def set_subtensor(
    x: TensorVariable, y: Operand, inplace: bool = False, tolerate_inplace_aliasing: bool = False
) -> TensorVariable:
    """Given `x = whole[key]`, a copy of `whole` with `y` there. Of repeated indices, the last wins.

    Theano's two flags have no effect: the compiler decides what runs in place.
    """
    return _change(x, y, "set")


def inc_subtensor(
    x: TensorVariable,
    y: Operand,
    inplace: bool = False,
    set_instead_of_inc: bool = False,
    tolerate_inplace_aliasing: bool = False,
) -> TensorVariable:
    """Given `x = whole[key]`, a copy of `whole` with `y` added there, once for each repeat of an index."""
    return _change(x, y, "set" if set_instead_of_inc else "add")


def along(x: TensorVariable, axis: int, key: Any) -> TensorVariable:
    """`x` indexed on one axis."""
    return subtensor(x, (slice(None),) * axis + (key,))


def unwrapped(index: TensorVariable) -> TensorVariable:
    """`index` with its negative entries out of range, where they would count from the end. Errors still name them."""
    return index if kind_of(index.dtype) == "u" else cast(index, "uint64")


def take(a: Operand, indices: Operand, axis: int | None = None, mode: str = "raise") -> TensorVariable:
    """The entries at `indices` along `axis`, or of the flattened tensor. `mode` is "raise", "wrap" or "clip"."""
    a, axis = axis_or_flattened(a, axis)
    if mode == "wrap":
        indices = as_tensor_variable(indices) % Extent(axis)(a)
    elif mode == "clip":
        indices = minimum(maximum(indices, 0), Extent(axis)(a) - 1)
    elif mode != "raise":
        raise ValueError(located(f"take's mode is 'raise', 'wrap' or 'clip', not {mode!r}"))
    return along(a, axis, indices)


def take_along_axis(arr: Operand, indices: Operand, axis: int = -1) -> TensorVariable:
    """For each position on the other axes, the entries that `indices`, of the same rank, picks along `axis`."""
    arr, indices = as_tensor_variable(arr), as_tensor_variable(indices)
    if indices.ndim != arr.ndim:
        raise ValueError(located(f"take_along_axis needs indices of {arr.ndim} dimensions, not {indices.ndim}"))
    key = [positions(arr, each) for each in range(arr.ndim)]
    key[axis_index(axis, arr.ndim)] = indices
    return subtensor(arr, tuple(key))
