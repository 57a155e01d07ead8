"""Steps of `fit` that take their rows from the device's memory, so that the host need not wait for each."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..cpu.records import Job
from ..training.dataset import Dataset, Feed
from ..values.arrays import Array
from .device import Device, Memory
from .dlpack import DeviceArray
from .program import ALIGNMENT, LaunchPlan, Span
from .recording import Recording
from .step import LoadedProgram, Prepared, ShapeCache

# The shares of the free memory are not tuned. The rest of it is for the model.
RESIDENT_SHARE = 0.5
WINDOW_SHARE, LARGEST_WINDOW = 0.25, 1 << 28  # bytes
# A short step takes little longer than launching its graph, so one graph holds several steps: up to so many launches.
LONGEST_GRAPH = 256  # not tuned
FIRST_STEP_COUNT = 16  # how many steps run before their speed is known; not tuned


class PlannedStep(NamedTuple):
    plan: LaunchPlan
    key: Hashable  # the shapes and values that the plan was made for


class Supply:
    """A data set on the device: all of it, or if that does not fit, a window through which its rows pass."""

    def __init__(self, device: Device, data: Dataset) -> None:
        self._device, self._sources = device, data.sources
        self._fed = [number for number, feed in enumerate(data.feeds) if feed is not Feed.WHOLE]
        arrays = {number: each for number in self._fed if isinstance(each := data.sources[number], np.ndarray)}
        size, free = sum(array.nbytes for array in arrays.values()), device.free_bytes()
        self.window: int | None = None  # in rows
        # By batch size and `Feeding.watched`, how this data set was last run. It spares later epochs the search.
        self.fittings: dict[tuple[int, bool], tuple[Fitting, PlannedStep]] = {}
        self._memory: dict[int | str, Memory] = {}
        self._order: tuple[Array, Span] | None = None
        if size <= RESIDENT_SHARE * free:
            self._memory = {number: device.holding(array) for number, array in arrays.items()}
        else:
            self.window = max(int(min(WINDOW_SHARE * free, LARGEST_WINDOW) * data.rows / size), data.batch_size)

    def provide(self, order: Array, start: int, stop: int) -> tuple[list[Span], int]:
        """Put the rows `order[start:stop]` on the device.

        Returns the spans of the arguments followed by that of an order, and the position of the rows in that order.
        """
        if self.window is not None:
            order, start, chosen = np.arange(stop - start), 0, order[start:stop]
        spans = []
        for number, source in enumerate(self._sources):
            assert isinstance(source, np.ndarray | DeviceArray)
            if self.window is not None and number in self._fed:
                spans.append(self._upload(number, source[chosen]))
            elif isinstance(source, DeviceArray):
                spans.append(source.span)
            else:  # a schedule may have changed an argument that every step takes whole
                spans.append(self._memory[number].span() if number in self._fed else self._upload(number, source))
        if self._order is None or self._order[0] is not order:
            self._order = order, self._upload("order", order)
        return [*spans, self._order[1]], start

    def _upload(self, key: int | str, array: Array) -> Span:
        if key not in self._memory or self._memory[key].size < array.nbytes:
            self._memory.pop(key, None)
            self._memory[key] = self._device.allocate(array.nbytes)
        self._device.upload(self._memory[key].address, array)
        return self._memory[key].span(array.nbytes)


class PreparedSteps(Prepared):
    """The graphs for one batch size. Each makes a number of steps that is a power of two."""

    def record(self, plan: LaunchPlan, data: list[Span], counters: Sequence[Span]) -> bool:
        """Returns whether the step can be replayed."""
        self._data, self._recordings = data, {1: self.recording}
        return self.step.record(self.recording, plan, data[:-1], (), [data[-1], *counters], movable=data)

    def recordings(self, count: int, data: Sequence[Span]) -> list[Recording]:
        """Graphs that make `count` steps on `data` when they are started one after another."""
        launches, found = self.recording.launches, []
        while count:
            steps = 1 << (min(count, max(LONGEST_GRAPH // len(launches), 1)).bit_length() - 1)
            if (recording := self._recordings.get(steps)) is None:
                recording = Recording(self.step.device)
                recording.record(launches * steps, self._data)
                self._recordings[steps] = recording
            for operand, span in enumerate(data):
                if span != recording.movable[operand]:
                    recording.redirect(operand, span)
            found += [recording] * (count // steps)
            count %= steps
        return found


class Fitting:
    """Runs many steps for each time that the host waits, and measures how many fit in the time that a `Job` allows."""

    def __init__(self, step: LoadedProgram) -> None:
        self.step, self._count = step, FIRST_STEP_COUNT
        self._cache = ShapeCache(partial(PreparedSteps, step))
        self._counters: Counters | None = None

    @property
    def can_run(self) -> bool:
        """Whether every step has the same shapes, and needs nothing from the host."""
        program = self.step.program
        assert program.feeding is not None
        changing = [
            *(feed is not Feed.WHOLE for feed in program.feeding.feeds),
            *(each.written for each in program.variables),
        ]
        return not (program.replaced or any(changing[operand] for operand in program.sized_by))

    def run(self, planned: PlannedStep, supply: Supply, job: Array, order: Array, totals: Array) -> None:
        step, device = self.step, self.step.device
        start, rows = job.item(Job.POSITION), job.item(Job.ROWS)
        count = min(self._count, min(job.item(Job.STOP) - start, supply.window or len(order)) // rows)
        step.settle()
        data, first = supply.provide(order, start, start + count * rows)
        if self._counters is None:
            self._counters = Counters(step, len(totals))
        counters = self._counters
        counters.position[0], counters.totals[:] = first, totals
        step.unsettled = True
        device.upload(counters.address, counters.host)
        if prepared := self._cache.find(planned.key):
            recordings = prepared.recordings(count, data)
        elif (prepared := self._cache.to_prepare(planned.key)).record(planned.plan, data, counters.spans):
            prepared.version = step.version
            recordings = prepared.recordings(count, data)
        else:
            recordings, count = [prepared.recording], 1
        began = time.monotonic_ns()
        for recording in recordings:
            step.start(recording)
        device.download(counters.host, counters.address)  # the one time that the host waits
        step.check()
        self._count = max(count * job.item(Job.NANOSECONDS) // max(time.monotonic_ns() - began, 1), 1)
        totals[:] = counters.totals
        job[Job.POSITION] = start + counters.position.item() - first


class Counters:
    """The position in the order and each output's sum, side by side so that one copy moves them all."""

    def __init__(self, step: LoadedProgram, output_count: int) -> None:
        shape = (ALIGNMENT + 8 * output_count,)
        self.address = step.buffer("counters", shape, "uint8")[0].address
        self.spans = Span(self.address, 8), Span(self.address + ALIGNMENT, 8 * output_count)
        _, self.host = step.buffer("counters", shape, "uint8", pinned=True)
        self.position, self.totals = self.host[:8].view(np.int64), self.host[ALIGNMENT:].view(np.float64)
