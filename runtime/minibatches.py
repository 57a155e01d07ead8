"""Epochs of minibatches, run by the driver's native loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from .caller import Caller
from .records import Array, Job

TURN_NANOSECONDS = 50_000_000  # how often Python gets to move the progress bar and to see Ctrl-C


class Feed(Enum):
    """What a step takes of an argument."""

    WHOLE = auto()
    BATCH = auto()  # some rows
    ROW = auto()  # one row, without its axis


class Epoch:
    """One pass over the rows of the data. It can stop and go on between any two steps.

    `keys` are two unsigned 64-bit numbers that fix the order of the rows; with None, they go in the order given.
    """

    def __init__(
        self,
        caller: Caller,
        data: Sequence[Array],
        feeds: Sequence[Feed],
        rows: int,
        batch_size: int,
        keys: tuple[int, int] | None,
    ) -> None:
        self._caller, self._data, self._feeds, self._batch_size = caller, data, feeds, batch_size
        self.rows, self.position = rows, 0
        self._totals = np.zeros(caller.output_count)
        self._shuffled = keys is not None
        if keys is None:
            self._order = np.arange(rows)
        else:
            self._order = np.empty(rows, np.int64)
            caller.driver.shuffle(self._order, np.array(keys, np.uint64))

    @property
    def means(self) -> list[float]:
        """For each output, the mean of its elements in each step so far, averaged with every row weighted equally."""
        return [total / self.position for total in self._totals.tolist()]

    def advance(self, stop: int) -> None:
        """Make at least one step towards row `stop`, and more for up to about 50 ms."""
        start = self.position
        size = min(self._batch_size, stop - start)
        job = [0] * len(Job)
        job[Job.POSITION], job[Job.STOP], job[Job.ROWS] = start, stop, size
        job[Job.SHUFFLED], job[Job.NANOSECONDS] = self._shuffled, TURN_NANOSECONDS
        words = np.array(job)
        # Views that show the loop one step's shapes, and the first values of its scalars.
        samples = self._take(slice(size), self._order.item(start))
        self._caller.steps(words, self._order, self._totals, *samples, *self._data)
        self.position = words.item(Job.POSITION)
        if self.position == start:
            self._step_by_call(size)

    def _step_by_call(self, size: int) -> None:
        """Make the step that the loop would not: a call compiles, waits its turn, or raises a fault."""
        chosen = self._order[self.position : self.position + size]
        result = self._caller.call(self._take(chosen, chosen.item(0)))
        for number, output in enumerate([result] if self._caller.single else result):
            self._totals[number] += size * (output.mean(dtype=np.float64) if output.size else math.nan)
        self.position += size

    def _take(self, batch: slice | Array, row: int) -> list[Array]:
        return [
            array[batch] if feed is Feed.BATCH else array[row, ...] if feed is Feed.ROW else array
            for array, feed in zip(self._data, self._feeds, strict=True)
        ]
