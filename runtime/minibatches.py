"""Epochs of minibatches, run by the driver's native loop."""

from __future__ import annotations

import math

import numpy as np

from .caller import Caller
from .dataset import Dataset
from .records import Job

TURN_NANOSECONDS = 50_000_000  # how often Python gets to move the progress bar and to see Ctrl-C


class Epoch:
    """One pass over the rows of the data. It can stop and go on between any two steps.

    `keys` are two unsigned 64-bit numbers that fix the order of the rows; with None, they go in the order given.
    If `watched`, `advance` returns as soon as the first output has been NaN.
    """

    def __init__(self, caller: Caller, data: Dataset, keys: tuple[int, int] | None, watched: bool) -> None:
        self._caller, self._data, self._watched = caller, data, watched
        self.position = 0
        self._totals = np.zeros(caller.output_count)
        self._shuffled = keys is not None
        if keys is None:
            self._order = np.arange(data.rows)
        else:
            self._order = np.empty(data.rows, np.int64)
            caller.driver.shuffle(self._order, np.array(keys, np.uint64))

    @property
    def means(self) -> list[float]:
        """For each output, the mean of its elements in each step so far, averaged with every row weighted equally."""
        return [total / self.position for total in self._totals.tolist()]

    def advance(self, stop: int) -> None:
        """Make at least one step towards row `stop`, and more for up to about 50 ms."""
        start = self.position
        size = min(self._data.batch_size, stop - start)
        words = np.array((start, stop, size, self._shuffled, self._watched, TURN_NANOSECONDS))  # a `Job`
        # Views that show the loop one step's shapes, and the first values of its scalars.
        samples = self._data.take(slice(size), self._order.item(start))
        self._caller.steps(words, self._order, self._totals, *samples, *self._data.arrays)
        self.position = words.item(Job.POSITION)
        if self.position == start:
            self._step_by_call(size)

    def _step_by_call(self, size: int) -> None:
        """Make the step that the loop would not: a call compiles, waits its turn, or raises a fault."""
        chosen = self._order[self.position : self.position + size]
        result = self._caller.call(self._data.take(chosen, chosen.item(0)))
        for number, output in enumerate([result] if self._caller.single else result):
            self._totals[number] += size * (output.mean(dtype=np.float64) if output.size else math.nan)
        self.position += size
