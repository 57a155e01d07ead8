"""How a tensor's elements lie in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple


class Dimension(NamedTuple):
    """A dimension of the stored array. An element's position in it is `index[axis] // step`, modulo its size."""

    axis: int
    step: int
    block: int  # its size; for the outer dimension of an axis, a number of which its size is a multiple
    is_outer: bool


@dataclass(frozen=True)
class Layout:
    """A blocked layout, as in oneDNN: a C-ordered array of small C-ordered tiles.

    `blocks` gives a tile's dimensions, slowest first, each as an axis and a size. `order` lists every axis, slowest
    first, as the tiles are arranged. An axis is padded to a whole number of tiles, and padding holds no meaningful
    values. Sizes and indices may be ints or the compiler's symbols. For a matrix of K x N:

    - `Layout((0, 1), ((1, 16),))` has rows that are padded to a multiple of 16.
    - `Layout((1, 0), ((1, 16),))` has panels of 16 columns.
    - `Layout((1, 0), ((1, 16), (0, 4)))` has such panels with four rows interleaved, as int8 dot products read them.
    """

    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def plain(rank: int) -> Layout:
        """NumPy's C order."""
        return Layout(tuple(range(rank)))

    @staticmethod
    def padded(order: Sequence[int], width: int) -> Layout:
        """Axes in `order`, slowest first, with the last one padded to a multiple of `width`."""
        return Layout(tuple(order), ((order[-1], width),) if width > 1 else ())

    @staticmethod
    def panels(order: Sequence[int], width: int) -> Layout:
        """The last axis of `order` is cut into panels of `width`, and the panel's number is the slowest dimension."""
        return Layout((order[-1], *order[:-1]), ((order[-1], width),))

    @property
    def fastest_axis(self) -> int:
        return self.blocks[-1][0] if self.blocks else self.order[-1]

    @property
    def is_panelled(self) -> bool:
        """Whether the slowest axis is blocked, with other axes between its two parts."""
        return len(self.order) > 1 and any(axis == self.order[0] for axis, _ in self.blocks)

    def tile_extent(self, axis: int) -> int:
        """The number to a multiple of which `axis` is padded."""
        return math.prod(size for blocked, size in self.blocks if blocked == axis)

    @cached_property
    def dimensions(self) -> tuple[Dimension, ...]:
        """The dimensions of the stored array, slowest first."""
        steps = {axis: self.tile_extent(axis) for axis in self.order}
        found = [Dimension(axis, steps[axis], 1, True) for axis in self.order]
        for axis, size in self.blocks:
            steps[axis] //= size
            if found[-1].axis == axis:  # neighbours of one axis are one dimension, whose index needs no remainder
                found[-1] = found[-1]._replace(step=steps[axis], block=found[-1].block * size)
            else:
                found.append(Dimension(axis, steps[axis], size, False))
        return tuple(found)

    def stored_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The shape of the C-ordered array that holds a tensor of this logical shape."""
        return tuple(
            _ceiling(shape[axis], step * block) * block if is_outer else block
            for axis, step, block, is_outer in self.dimensions
        )

    def size(self, shape: Sequence[Any]) -> Any:
        """The number of stored elements, padding included."""
        return math.prod(self.stored_shape(shape))

    def offset(self, shape: Sequence[Any], index: Sequence[Any]) -> Any:
        """Where the element at a logical index lies."""
        positions = []
        for axis, step, block, is_outer in self.dimensions:
            position = index[axis] if step == 1 else index[axis] // step
            positions.append(position if is_outer else position % block)
        offset = 0
        for extent, position in zip(self.stored_shape(shape), positions, strict=True):
            offset = offset * extent + position
        return offset


def _ceiling(extent: Any, divisor: int) -> Any:
    return extent if divisor == 1 else (extent + divisor - 1) // divisor
