"""How a tensor's elements lie in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Layout:
    """Axes in `order`, slowest first, with the fastest padded to a multiple of `width`.

    If `panelled`, the fastest axis is cut into panels of `width`, and the panel's number becomes the slowest axis.
    Padding holds no meaningful values. Extents and indices may be ints or the compiler's symbols.
    """

    order: tuple[int, ...]
    width: int = 1
    panelled: bool = False

    @staticmethod
    def plain(rank: int) -> Layout:
        """NumPy's C order."""
        return Layout(tuple(range(rank)))

    def stored_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        """The shape of the C-ordered array that holds a tensor of this logical shape."""
        if not self.order:
            return ()
        *slow, fast = (shape[axis] for axis in self.order)
        panels = (fast + self.width - 1) // self.width
        return (panels, *slow, self.width) if self.panelled else (*slow, panels * self.width)

    def size(self, shape: Sequence[Any]) -> Any:
        """The number of stored elements, padding included."""
        return math.prod(self.stored_shape(shape))

    def offset(self, shape: Sequence[Any], index: Sequence[Any]) -> Any:
        """Where the element at a logical index lies."""
        place = [index[axis] for axis in self.order]
        if self.panelled:
            place = [place[-1] // self.width, *place[:-1], place[-1] % self.width]
        offset = 0
        for extent, position in zip(self.stored_shape(shape), place, strict=True):
            offset = offset * extent + position
        return offset
