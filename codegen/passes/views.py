"""Where an element of a view lies in what it views."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.index import Shape, Size, floor_divide, product
from ..ir.terms import Term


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
    places = [start - before * extent for before, start, extent in zip([0, *starts], starts, middle, strict=False)]
    return _without_units((*index[:head], *places, *index[len(index) - tail :]), source)


def _without_units(index: Shape, shape: Shape) -> Shape:
    return tuple(0 if extent == 1 else position for position, extent in zip(index, shape, strict=True))


def strided_index(index: Shape, axis: int, count: int, sizes: Shape) -> Shape:
    """The index with `count` axes from `axis` on replaced by start + sum(step * position)."""
    place = sizes[0]
    for step, position in zip(sizes[1 : 1 + count], index[axis : axis + count], strict=True):
        place = place + step * position
    return (*index[:axis], place, *index[axis + count :])
