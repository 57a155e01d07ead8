"""Copies of variables as they lie in memory, to go back to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..cell import Cell, Contents, write_together
from ..claims import Claim
from ..records import READER, Array

PIECE = 1 << 18  # elements checked at a time, so that the flags stay in cache


class Snapshot:
    """The values that `cells` had when it was last taken."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = cells
        self._copies: dict[Cell, Contents] = {}
        self.take()

    def take(self) -> None:
        with Claim(dict.fromkeys(self._cells, READER)):
            for cell in self._cells:
                live, old = cell.contents, self._copies.get(cell)
                if old is not None and old.array.shape == live.array.shape:
                    (copy := old.array)[...] = live.array
                else:
                    copy = live.array.copy()
                self._copies[cell] = Contents(copy, live.shape, live.layout, None if live.lent is None else copy)

    def values(self) -> dict[Cell, Array]:
        return {cell: copy.value() for cell, copy in self._copies.items()}

    def first_spoilt(self) -> Cell | None:
        """A cell that now holds NaN, or an infinity that it did not hold before."""
        for cell, copy in self._copies.items():
            # A look at the memory settles the usual case. It also sees padding, so only the value can convict.
            if not _is_finite(cell.contents.array):
                now, before = cell.read(borrow=False), copy.value()
                excused = now == before if now.shape == before.shape else False
                if not (np.isfinite(now) | excused).all():
                    return cell
        return None


def restore(values: Mapping[Cell, Array]) -> None:
    """Set all the values, even if Ctrl-C comes halfway."""
    try:
        write_together(values)
    except KeyboardInterrupt:
        write_together(values)
        raise


def _is_finite(array: Array) -> bool:
    if array.dtype.kind != "f":
        return True
    if array.size <= PIECE:
        return int(np.count_nonzero(np.isfinite(array))) == array.size
    flat = array.ravel("K")
    return all(np.isfinite(flat[start : start + PIECE]).all() for start in range(0, flat.size, PIECE))
