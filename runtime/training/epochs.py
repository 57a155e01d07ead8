"""One pass over the data. It can stop and resume between any two steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import islice

import numpy as np

from ..cpu.records import Job
from ..executor import Executor
from ..values.arrays import Array
from .dataset import Dataset
from .process_group import ProcessGroup
from .stream import Stream

TIME_SLICE_NANOSECONDS = 50_000_000  # how often Python gets to move the progress bar and to see Ctrl-C


class Epoch(ABC):
    """The state of an epoch. Its counts cover all ranks."""

    def __init__(self, executor: Executor, group: ProcessGroup) -> None:
        self._executor, self._group = executor, group
        self.steps = self.rows = 0
        self.totals = np.zeros(executor.output_count)
        self.latest: list[float] = []  # the means of the last step that Python made

    @property
    def means(self) -> list[float]:
        """For each output, the mean of its elements in each step so far, averaged with every row weighted equally."""
        return [total / self.rows for total in self.totals.tolist()]

    @property
    @abstractmethod
    def fraction(self) -> float:
        """How much is done, or 0 if that is unknown."""

    @abstractmethod
    def step(self) -> bool:
        """Make one step, or return False if none is left."""

    def advance(self, most: int | None) -> bool:
        """As `step`, but make up to `most` steps if they take little time."""
        return self.step()

    def skip(self, steps: int, rows: int, totals: Sequence[float]) -> None:
        """Resume at the step that an earlier run had reached."""
        self.steps, self.rows, self.totals[:] = steps, rows, totals

    def _call(self, arguments: Sequence[Array], rows: int) -> None:
        """A rank that has no rows of its own takes part with a dummy batch, whose weight is 0."""
        result = self._executor.call(arguments, rows)
        means = [mean_of(output) for output in ([result] if self._executor.single else result)]
        sums = self._group.all_reduce(np.array([*(rows * mean if rows else 0.0 for mean in means), rows], np.float64))
        self.totals += sums[:-1]
        self.steps, self.rows = self.steps + 1, self.rows + int(sums[-1])
        self.latest = (sums[:-1] / sums[-1]).tolist()


class RowEpoch(Epoch):
    """`keys` are two unsigned 64-bit numbers that fix the order of the rows; with None, they go in the order given.

    With `stops_on_nan`, `advance` returns as soon as the first output has been NaN or infinite.
    """

    def __init__(
        self, executor: Executor, group: ProcessGroup, data: Dataset, keys: tuple[int, int] | None, stops_on_nan: bool
    ) -> None:
        super().__init__(executor, group)
        self._data, self._stops_on_nan, self._shuffled = data, stops_on_nan, keys is not None
        if keys is None:
            self._order = np.arange(data.rows)
        else:
            self._order = np.empty(data.rows, np.int64)
            executor.shuffle(self._order, np.array(keys, np.uint64))

    @property
    def fraction(self) -> float:
        return self.rows / self._data.rows

    def step(self) -> bool:
        rank, size = self._group.rank, self._group.size
        batch = self._order[self.rows : self.rows + size * self._data.batch_size]
        if not len(batch):
            return False
        share = batch[rank * len(batch) // size : (rank + 1) * len(batch) // size]
        self._call(self._data.take(share if len(share) else batch[:1]), len(share))
        return True

    def advance(self, most: int | None) -> bool:
        data, start = self._data, self.rows
        if start < data.rows and self._group.size == 1:
            stop = data.rows if most is None else min(data.rows, start + most * data.batch_size)
            size = min(data.batch_size, stop - start)
            job = np.array((start, stop, size, self._shuffled, self._stops_on_nan, TIME_SLICE_NANOSECONDS))
            self._executor.run_steps(data, job, self._order, self.totals)
            self.rows = job.item(Job.POSITION)
            self.steps += (self.rows - start) // size
        # A call makes the step that the native loop would not: it compiles, waits for a lock, or raises an error.
        return self.rows > start or self.step()


class StreamEpoch(Epoch):
    """An epoch over the user's own batches, which are dealt round-robin to the ranks."""

    def __init__(self, executor: Executor, group: ProcessGroup, stream: Stream, number: int) -> None:
        super().__init__(executor, group)
        self._stream, self._number, self._batches = stream, number, stream.of_epoch(number)
        self._count = stream.length

    @property
    def fraction(self) -> float:
        return min(self.steps * self._group.size / self._count, 1) if self._count else 0

    def step(self) -> bool:
        # Copied, since a generator may fill the same memory again for the next rank.
        rank, size, own = self._group.rank, self._group.size, None
        for position, batch in enumerate(islice(self._batches, size)):
            if position in (0, rank):
                arguments, rows = self._stream.take(batch)
                if not rows:
                    raise ValueError(f"fit got a batch with no rows in epoch {self._number + 1}")
                own = [each.copy() for each in arguments] if size > 1 else arguments, rows if position == rank else 0
        if own is None and not self.steps:
            raise ValueError(f"fit got no batches for epoch {self._number + 1}")
        if own is not None:
            self._call(*own)
        return own is not None


def mean_of(output: Array) -> float:
    if not output.ndim:
        return float(output)
    return float(output.mean(dtype=np.float64)) if output.size else math.nan
