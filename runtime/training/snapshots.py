"""Copies of variables as they lie in memory, to go back to."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_

import numpy as np

from ..cpu.native import NativeDriver
from ..values.arrays import aligned_empty
from ..values.locks import ReadWriteLock
from ..values.memory import require
from ..values.records import READER
from ..values.storage import Contents, VariableStorage, adopt_together


class Snapshot:
    """The values that `cells` had when it was last taken. Messages call it `purpose`.

    A `driver` makes it quick, which matters when an epoch is a few small steps, or the variables are large.
    """

    def __init__(self, cells: Sequence[VariableStorage], purpose: str, driver: NativeDriver | None = None) -> None:
        self._cells, self._purpose, self._driver = cells, purpose, driver
        self._copies: dict[VariableStorage, Contents] = {}
        self._originals: list[Contents] = []
        self.take()

    def take(self) -> None:
        with ReadWriteLock(dict.fromkeys(self._cells, READER)):
            originals = [cell.contents for cell in self._cells]
            if not self._copies or not all(map(is_, originals, self._originals, strict=False)):
                self._make_room(originals)
            sources, targets = ([each.array for each in group] for group in (originals, self._copies.values()))
            if not self._driver or self._driver.guard(sources, targets) is False:
                for source, target in zip(sources, targets, strict=True):
                    target[...] = source

    def _make_room(self, originals: list[Contents]) -> None:
        copies, wanted = {}, 0
        for cell, (array, shape, layout, lent) in zip(self._cells, originals, strict=True):
            if (old := self._copies.get(cell)) and old.array.shape == array.shape:
                room = old.array
            else:
                room = aligned_empty(array.shape, array.dtype)
                wanted += array.nbytes
            copies[cell] = Contents(room, shape, layout, None if lent is None else room)
        require(wanted, self._purpose)  # no page of them has been written yet
        self._copies, self._originals = copies, originals

    def restore(self) -> None:
        """Hand the copies themselves to the cells, so that going back needs no memory. That empties the snapshot."""
        copies, self._copies = self._copies, {}
        adopt_together({cell: x if x.lent is None else cell.prepared(x.lent, True) for cell, x in copies.items()})

    def first_non_finite(self) -> VariableStorage | None:
        """A cell that now holds NaN, or an infinity that it did not hold before."""
        # A look at the memory settles the usual case. It also sees padding, so only the value can convict.
        if self._looks_finite(self._cells):
            return None
        for cell, copy in self._copies.items():
            if not self._looks_finite([cell]):
                now, before = cell.read(borrow=False), copy.value()
                excused = now == before if now.shape == before.shape else False
                if not (np.isfinite(now) | excused).all():
                    return cell
        return None

    def _looks_finite(self, cells: Sequence[VariableStorage]) -> bool:
        arrays = [cell.contents.array for cell in cells]
        if self._driver:
            return self._driver.guard(arrays) is not False
        return all(np.isfinite(array).all() for array in arrays)
