"""Copies of variables as they lie in memory, to go back to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..cell import Cell, Contents, adopt_together
from ..claims import Claim
from ..memory import require
from ..native import Driver
from ..records import READER, Array, aligned_empty

PIECE = 1 << 18  # elements checked at a time, so that the flags stay in cache
BYTES_WORTH_THREADS = 1 << 18


class Snapshot:
    """The values that `cells` had when it was last taken. Messages call it `purpose`.

    With a `driver`, large arrays are shared among threads, since one core cannot use all of the memory's bandwidth.
    """

    def __init__(self, cells: Sequence[Cell], purpose: str, driver: Driver | None = None) -> None:
        self._cells, self._purpose, self._driver = cells, purpose, driver
        self._copies: dict[Cell, Contents] = {}
        self.take()

    def take(self) -> None:
        with Claim(dict.fromkeys(self._cells, READER)):
            require(sum(cell.contents.array.nbytes for cell in self._cells if not self._has_room(cell)), self._purpose)
            self._copies = {cell: self._copy(cell) for cell in self._cells}

    def _has_room(self, cell: Cell) -> bool:
        return cell in self._copies and self._copies[cell].array.shape == cell.contents.array.shape

    def _copy(self, cell: Cell) -> Contents:
        live = cell.contents
        copy = self._copies[cell].array if self._has_room(cell) else aligned_empty(live.array.shape, live.array.dtype)
        if self._driver and _suits_threads(live.array):
            self._driver.guard(live.array, copy)
        else:
            copy[...] = live.array
        return Contents(copy, live.shape, live.layout, None if live.lent is None else copy)

    def restore(self) -> None:
        """Hand the copies themselves to the cells, so that going back needs no memory. That empties the snapshot."""
        copies, self._copies = self._copies, {}
        adopt_together({cell: x if x.lent is None else cell.prepared(x.lent, True) for cell, x in copies.items()})

    def first_spoilt(self) -> Cell | None:
        """A cell that now holds NaN, or an infinity that it did not hold before."""
        for cell, copy in self._copies.items():
            # A look at the memory settles the usual case. It also sees padding, so only the value can convict.
            if not self._is_finite(cell.contents.array):
                now, before = cell.read(borrow=False), copy.value()
                excused = now == before if now.shape == before.shape else False
                if not (np.isfinite(now) | excused).all():
                    return cell
        return None

    def _is_finite(self, array: Array) -> bool:
        if array.dtype.kind != "f":
            return True
        if self._driver and _suits_threads(array):
            return self._driver.guard(array) is not False
        if array.size <= PIECE:
            return int(np.count_nonzero(np.isfinite(array))) == array.size
        flat = array.ravel("K")
        return all(np.isfinite(flat[start : start + PIECE]).all() for start in range(0, flat.size, PIECE))


def _suits_threads(array: Array) -> bool:
    return array.nbytes >= BYTES_WORTH_THREADS and array.flags.c_contiguous and array.flags.aligned
