"""Copies of variables as they lie in memory, to go back to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ..cell import Cell, Contents, adopt_together
from ..claims import Claim
from ..memory import require
from ..records import READER, Array, aligned_zeros
from ..threads import thread_count

PIECE = 1 << 18  # elements checked at a time, so that the flags stay in cache
BYTES_WORTH_THREADS = 16 << 20

Result = TypeVar("Result")


class Snapshot:
    """The values that `cells` had when it was last taken. Messages call it `purpose`."""

    def __init__(self, cells: Sequence[Cell], purpose: str) -> None:
        self._cells, self._purpose = cells, purpose
        self._copies: dict[Cell, Contents] = {}
        self._is_large = sum(cell.contents.array.nbytes for cell in cells) >= BYTES_WORTH_THREADS
        self.take()

    def take(self) -> None:
        with Claim(dict.fromkeys(self._cells, READER)):
            require(sum(cell.contents.array.nbytes for cell in self._cells if not self._has_room(cell)), self._purpose)
            self._copies = dict(zip(self._cells, self._for_each_cell(self._copy), strict=True))

    def _has_room(self, cell: Cell) -> bool:
        return cell in self._copies and self._copies[cell].array.shape == cell.contents.array.shape

    def _copy(self, cell: Cell) -> Contents:
        live = cell.contents
        copy = self._copies[cell].array if self._has_room(cell) else aligned_zeros(live.array.shape, live.array.dtype)
        copy[...] = live.array
        return Contents(copy, live.shape, live.layout, None if live.lent is None else copy)

    def _for_each_cell(self, work: Callable[[Cell], Result]) -> list[Result]:
        """One core cannot use all of the memory's bandwidth, so a large model takes several."""
        if not self._is_large:
            return list(map(work, self._cells))
        from concurrent.futures import ThreadPoolExecutor  # here, since it is slow to import

        for cell in self._cells:
            cell.recall()  # from a device, on this thread
        with ThreadPoolExecutor(thread_count()) as threads:
            return list(threads.map(work, self._cells))

    def restore(self) -> None:
        """Hand the copies themselves to the cells, so that going back needs no memory. That empties the snapshot."""
        copies, self._copies = self._copies, {}
        adopt_together({cell: x if x.lent is None else cell.prepared(x.lent, True) for cell, x in copies.items()})

    def first_spoilt(self) -> Cell | None:
        """A cell that now holds NaN, or an infinity that it did not hold before."""
        looks = self._for_each_cell(lambda cell: _is_finite(cell.contents.array))
        for (cell, copy), is_finite in zip(self._copies.items(), looks, strict=True):
            # A look at the memory settles the usual case. It also sees padding, so only the value can convict.
            if not is_finite:
                now, before = cell.read(borrow=False), copy.value()
                excused = now == before if now.shape == before.shape else False
                if not (np.isfinite(now) | excused).all():
                    return cell
        return None


def _is_finite(array: Array) -> bool:
    if array.dtype.kind != "f":
        return True
    if array.size <= PIECE:
        return int(np.count_nonzero(np.isfinite(array))) == array.size
    flat = array.ravel("K")
    return all(np.isfinite(flat[start : start + PIECE]).all() for start in range(0, flat.size, PIECE))
