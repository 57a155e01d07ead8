"""Copies of variables in their stored layouts, from which a diverged epoch is undone."""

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
    """The values that `storages` had when it was last taken. Messages call it `purpose`.

    A `driver` makes it quick, which matters when an epoch is a few small steps, or the variables are large.
    """

    def __init__(self, storages: Sequence[VariableStorage], purpose: str, driver: NativeDriver | None = None) -> None:
        self._storages, self._purpose, self._driver = storages, purpose, driver
        self._copies: dict[VariableStorage, Contents] = {}
        self._originals: list[Contents] = []
        self.take()

    def take(self) -> None:
        with ReadWriteLock(dict.fromkeys(self._storages, READER)):
            originals = [storage.contents for storage in self._storages]
            if not self._copies or not all(map(is_, originals, self._originals, strict=False)):
                self._allocate(originals)
            sources, targets = ([each.array for each in group] for group in (originals, self._copies.values()))
            if not self._driver or self._driver.guard(sources, targets) is False:
                for source, target in zip(sources, targets, strict=True):
                    target[...] = source

    def _allocate(self, originals: list[Contents]) -> None:
        copies, wanted = {}, 0
        for storage, (array, shape, layout, lent, _) in zip(self._storages, originals, strict=True):
            if (old := self._copies.get(storage)) and old.array.shape == array.shape:
                buffer = old.array
            else:
                buffer = aligned_empty(array.shape, array.dtype)
                wanted += array.nbytes
            copies[storage] = Contents(buffer, shape, layout, None if lent is None else buffer)
        require(wanted, self._purpose)  # no page of them has been written yet
        self._copies, self._originals = copies, originals

    def restore(self) -> None:
        """Hand the copies themselves to the storages, so that restoring needs no memory. That empties the snapshot."""
        copies, self._copies = self._copies, {}
        adopt_together(
            {storage: x if x.lent is None else storage.prepared(x.lent, True) for storage, x in copies.items()}
        )

    def first_non_finite(self) -> VariableStorage | None:
        """A storage that now holds NaN, or an infinity that it did not hold before."""
        # Scanning the raw memory settles the usual case. It includes padding, so a hit must be confirmed on the value.
        if self._looks_finite(self._storages):
            return None
        for storage, copy in self._copies.items():
            if not self._looks_finite([storage]):
                now, before = storage.read(borrow=False), copy.value()
                unchanged = now == before if now.shape == before.shape else False
                if not (np.isfinite(now) | unchanged).all():
                    return storage
        return None

    def _looks_finite(self, storages: Sequence[VariableStorage]) -> bool:
        arrays = [storage.contents.array for storage in storages]
        if self._driver:
            return self._driver.guard(arrays) is not False
        return all(np.isfinite(array).all() for array in arrays)
