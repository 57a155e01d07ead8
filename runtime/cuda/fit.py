"""Steps of `fit` that take their rows from the device's memory, so that the host need not wait for each."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from ..cpu.records import Job
from ..training.dataset import Dataset, Feed
from ..values.arrays import Array
from .device import Device, Memory
from .dlpack import DeviceArray
from .program import LaunchPlan, Span
from .recording import Recording
from .step import LoadedProgram

RESIDENT_SHARE = 0.5  # of the free memory; the rest is for the model
WINDOW_SHARE, LARGEST_WINDOW = 0.25, 1 << 28  # bytes
STEPS_PER_GRAPH, LONGEST_GRAPH = 8, 256  # launches; a short step takes little longer than starting its graph


class Supply:
    """A data set on the device: all of it, or if that does not fit, a window through which its rows pass."""

    def __init__(self, device: Device, data: Dataset) -> None:
        self._device, self._sources = device, data.sources
        self._fed = [number for number, feed in enumerate(data.feeds) if feed is not Feed.WHOLE]
        arrays = {number: each for number in self._fed if isinstance(each := data.sources[number], np.ndarray)}
        size, free = sum(array.nbytes for array in arrays.values()), device.free_bytes()
        self.window: int | None = None  # in rows
        self._memory: dict[int, Memory] = {}
        self._order: tuple[Array, Memory] | None = None
        if size <= RESIDENT_SHARE * free:
            self._memory = {number: device.holding(array) for number, array in arrays.items()}
        else:
            self.window = max(int(min(WINDOW_SHARE * free, LARGEST_WINDOW) * data.rows / size), data.batch_size)

    def offer(self, order: Array, start: int, stop: int) -> tuple[list[Span], Span, int]:
        """The arguments, an order, and the position in it from which steps find these rows of `order`."""
        if self.window is not None:
            order, start, chosen = np.arange(stop - start), 0, order[start:stop]
        spans = []
        for number, source in enumerate(self._sources):
            assert isinstance(source, np.ndarray | DeviceArray)
            if self.window is not None and number in self._fed:
                spans.append(self._hold(number, source[chosen]))
            elif isinstance(source, DeviceArray):
                spans.append(source.span)
            else:  # a schedule may have changed what passes whole
                spans.append(self._memory[number].span() if number in self._fed else self._hold(number, source))
        if self._order is None or self._order[0] is not order:
            self._order = order, self._device.holding(order)
        return spans, self._order[1].span(), start

    def _hold(self, number: int, array: Array) -> Span:
        if number not in self._memory or self._memory[number].size < array.nbytes:
            self._memory.pop(number, None)
            self._memory[number] = self._device.allocate(array.nbytes)
        self._device.upload(self._memory[number].address, array)
        return self._memory[number].span(array.nbytes)


class Fitting:
    """Runs a step many times in a turn, and learns how many fill one."""

    def __init__(self, step: LoadedProgram) -> None:
        self.step, self._count = step, 16
        self._several = Recording(step.device)

    @property
    def can_run(self) -> bool:
        """Whether one plan does for step after step, and the host has no part in any."""
        program = self.step.program
        assert program.feeding is not None
        moving = [
            *(feed is not Feed.WHOLE for feed in program.feeding.feeds),
            *(each.written for each in program.variables),
        ]
        return not (program.replaced or any(moving[operand] for operand in program.sized_by))

    def run(
        self, plan: LaunchPlan, supply: Supply, variables: Sequence[Span], job: Array, order: Array, totals: Array
    ) -> None:
        step, device = self.step, self.step.device
        start, rows = job.item(Job.POSITION), job.item(Job.ROWS)
        count = min(self._count, min(job.item(Job.STOP) - start, supply.window or len(order)) // rows)
        step.settle()
        arguments, rows_order, first = supply.offer(order, start, start + count * rows)
        position = np.array(first, np.int64)
        kept = [
            (step.room(key, x.shape, x.dtype.name)[0], x) for key, x in (("position", position), ("totals", totals))
        ]
        for span, array in kept:
            device.upload(span.address, array)
        if not step.arrange(plan, [*arguments, *variables], (), [rows_order, *(span for span, _ in kept)]):
            count = 1
        launches = step.recording.launches
        together = count // STEPS_PER_GRAPH if len(launches) * STEPS_PER_GRAPH <= LONGEST_GRAPH else 0
        if together:
            self._several.record(launches * STEPS_PER_GRAPH)
        began = time.monotonic_ns()
        for _ in range(together):
            step.start(self._several)
        for _ in range(count - together * STEPS_PER_GRAPH):
            step.start()
        step.finish()
        self._count = max(count * job.item(Job.NANOSECONDS) // max(time.monotonic_ns() - began, 1), 1)
        for span, array in kept:
            device.download(array, span.address)
        job[Job.POSITION] = start + position.item() - first
