"""Index maps of views: from an index into a view to the index into its source."""

from __future__ import annotations

from collections.abc import Sequence

from ...dsl import primitives as ops
from ..ir.index import Shape, Size, floor_divide, product
from ..ir.terms import Term


def index_in_source(view: Term, index: Shape) -> Shape:
    """Where the element at `index` of a view lies in its input."""
    source = view.inputs[0]
    match view.op:
        case ops.Shuffle(order=order):
            return tuple(index[order.index(axis)] if axis in order else 0 for axis in range(len(source.shape)))
        case ops.Broadcast() | ops.Predicate():
            return broadcast_index(source, index)
        case ops.Reshape():
            return reshaped_index(index, view.shape, source.shape)
        case ops.Slice(axis=axis, pattern=pattern):
            return strided_index(index, axis, len(pattern), view.sizes)
    raise NotImplementedError(f"{view.origin}: the compiler has no rule for {view.op}")


def shuffled_index(index: Shape, order: Sequence[int | None]) -> Shape:
    return tuple(0 if axis is None else index[axis] for axis in order)


def broadcast_index(term: Term, index: Sequence[Size]) -> Shape:
    return tuple(0 if extent == 1 else position for extent, position in zip(term.shape, index, strict=True))


def reshaped_index(index: Shape, shape: Shape, source: Shape) -> Shape:
    """Where an element of `shape` lies in `source`. Axes that match at either end pass through untouched."""
    head = tail = 0
    while head < min(len(shape), len(source)) and shape[head] == source[head]:
        head += 1
    while head + tail < min(len(shape), len(source)) and shape[-1 - tail] == source[-1 - tail]:
        tail += 1
    flat: Size = 0
    for axis in range(head, len(shape) - tail):
        flat = flat * shape[axis] + index[axis]
    middle = source[head : len(source) - tail]
    starts = [floor_divide(flat, product(middle[axis + 1 :])) for axis in range(len(middle))]
    positions = [start - before * extent for before, start, extent in zip([0, *starts], starts, middle, strict=False)]
    return _zero_on_unit_axes((*index[:head], *positions, *index[len(index) - tail :]), source)


def _zero_on_unit_axes(index: Shape, shape: Shape) -> Shape:
    return tuple(0 if extent == 1 else position for position, extent in zip(index, shape, strict=True))


def strided_index(index: Shape, axis: int, count: int, sizes: Shape) -> Shape:
    """The index with `count` axes from `axis` on replaced by start + sum(step * position)."""
    offset = sizes[0]
    for step, position in zip(sizes[1 : 1 + count], index[axis : axis + count], strict=True):
        offset = offset + step * position
    return (*index[:axis], offset, *index[axis + count :])
