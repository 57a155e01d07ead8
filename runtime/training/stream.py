"""Batches that the user supplies, for data that is not held in arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np

from ..signature import Signature
from ..values.arrays import Array
from .dataset import checksum

Batches = Iterable[Any] | Callable[[int], Iterable[Any]]


class Stream:
    """An iterable of batches, or a function that gives one for an epoch. `fixed` are arguments of every step."""

    def __init__(self, signature: Signature, batches: Batches, fixed: Mapping[str, Any], once: bool) -> None:
        if not callable(batches) and not isinstance(batches, Iterable):
            raise TypeError(f"fit's batches must be an iterable, or a function that gives one, not {batches!r}")
        if isinstance(batches, Iterator) and not once:
            raise TypeError(
                "fit's batches are an iterator, which would be empty after one epoch. "
                "Pass a function that makes them, such as `lambda epoch: read_batches()`, or epochs=1"
            )
        self._signature, self._batches, self._fixed = signature, batches, fixed
        self.length = 0  # of the newest epoch in batches, or 0 if that is unknown
        self.checksums: list[int | None] | None = None  # of each epoch's batches so far, once `keep_checksums` asks
        self._unchecked: list[Array] = []
        self._begun: dict[int, Iterator[Any]] = {}

    def of_epoch(self, number: int) -> Iterator[Any]:
        """The batches of the epoch with this number, from 0, or those that `replay` has left."""
        if number in self._begun:
            return self._begun.pop(number)
        batches = self._batches if isinstance(self._batches, Iterable) else self._batches(number)
        self.length = len(batches) if isinstance(batches, Sized) else 0
        return iter(batches) if self.checksums is None else self._checked(batches, number, self.checksums)

    def keep_checksums(self, scheduled: Iterable[Array]) -> None:
        self.checksums, self._unchecked = [], list(scheduled)

    def replay(self, number: int, count: int | None) -> None:
        """Skip an epoch's first `count` batches, or all, as an earlier run did."""
        batches = self.of_epoch(number)
        for _ in islice(batches, count):
            pass
        if count is not None:
            self._begun[number] = batches

    def _checked(self, batches: Iterable[Any], number: int, checksums: list[int | None]) -> Iterator[Any]:
        checksums += [None] * (number + 1 - len(checksums))
        checksums[number] = total = 0
        for batch in batches:
            arrays = [x for x in self.take(batch)[0] if not any(x is each for each in self._unchecked)]
            shapes = np.array([extent for array in arrays for extent in array.shape], np.int64)
            checksums[number] = total = checksum([shapes, *arrays], total)
            yield batch

    def take(self, batch: Any) -> tuple[list[Array], int]:
        """The arguments in a tuple, list or dict, and their number of rows. Anything else is the only argument."""
        if isinstance(batch, Mapping):
            arguments = self._signature.arrays((), {**self._fixed, **batch})
        else:
            arguments = self._signature.arrays(batch if isinstance(batch, tuple | list) else (batch,), self._fixed)
        return arguments, self._signature.row_count(arguments)
