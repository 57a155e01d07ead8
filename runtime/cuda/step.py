"""A program with its memory on a device, and the graphs that run it."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..values.arrays import Array
from ..values.faults import index_fault
from .device import Device, Memory
from .program import HALTED, CudaBuild, Launch, LaunchPlan, Report, Shape, Span
from .recording import Recording

# The driver keeps host and device memory for every node of a graph. None of these limits is tuned.
MOST_LAUNCHES = 8192  # in one graph
MOST_CACHED_SHAPES, MOST_CACHED_LAUNCHES = 64, 8 * MOST_LAUNCHES  # for one program

OUTDATED = -1


class LoadedProgram:
    """All shapes share its buffers, which only grow."""

    def __init__(self, device: Device, compiled: CudaBuild) -> None:
        self.device, self.program, self._checks = device, compiled.program, compiled.checks
        self.version = 0  # goes up when a buffer or variable moves, which outdates every recorded graph
        self.changes = OUTDATED  # `device.changes` when the variables were last known to be on the device
        self.unsettled = False  # whether work may still be running, or the fault flag may be set
        self._variables: list[Span] = []
        self._variable_shapes: list[Shape] = []
        self._constants = [device.holding(np.asarray(each, order="C")) for each in compiled.constants]
        self._fault = device.holding(np.zeros((), np.int64))
        self._buffers: dict[object, Memory] = {}
        self._report_span, self._report = self.buffer("report", (len(Report),), "int64", pinned=True)
        self._report[:] = 0
        self._failed_check = self._report[Report.CHECK :].data  # a memoryview is quicker to index than an array

    def use(self, variables: list[Span], shapes: list[Shape]) -> None:
        """Say where the variables are. They stay there until `device.changes` next goes up."""
        if (variables, shapes) != (self._variables, self._variable_shapes):
            self.version += 1
            self._variables, self._variable_shapes = variables, shapes
        self.changes = self.device.changes

    def buffer(self, key: object, shape: Shape, dtype: DTypeLike, pinned: bool = False) -> tuple[Span, Array]:
        """Memory for a tensor, and an array of its shape and dtype, which is a view of that memory if it is pinned."""
        size, memory = math.prod(shape) * np.dtype(dtype).itemsize, self._buffers.get((key, pinned))
        if memory is not None and memory.size < size:
            self.version += 1
            del self._buffers[key, pinned]
            memory = None  # freed first, so that the two need not fit together
        if memory is None:
            memory = self._buffers[key, pinned] = self.device.allocate(size, pinned)
        array = np.broadcast_to(np.zeros((), dtype), shape) if memory.host is None else memory.host[:size].view(dtype)
        return memory.span(size), array.reshape(shape)

    def settle(self) -> None:
        """Clean up after an interrupted or failed run. This comes before the host touches the program's memory."""
        if self.unsettled:
            with self.device:
                self.device.upload(self._fault.address, np.zeros((), np.int64))
                self.device.wait()
            self._report[:] = 0
            self.unsettled = False

    def record(
        self,
        recording: Recording,
        plan: LaunchPlan,
        arguments: Sequence[Span],
        results: Sequence[Span],
        extras: Sequence[Span] = (),
        movable: Sequence[Span] = (),
    ) -> bool:
        """Record the plan's launches, and say whether the recording holds them all, so that it can be replayed.

        It does not if a loop may stop early or is too long for one graph. All but the last launches have then been run.
        """
        scratch = [self.buffer(number, (size,), "uint8")[0] for number, size in enumerate(plan.slot_bytes)]
        constants = (each.span() for each in self._constants)
        operands = [*arguments, *self._variables, *constants, *results, self._fault.span(), self._report_span, *extras]
        launches: list[Launch] = []
        whole = True

        def flush() -> None:
            nonlocal whole
            recording.record(launches)
            self.start(recording)
            whole = False
            launches.clear()

        def stopped(flag: Span) -> bool:
            flush()
            return bool(self.device.fetched(flag.address, (), bool))

        for fields in plan.launches(self.program.kernels, operands, scratch, stopped):
            if len(launches) == MOST_LAUNCHES:
                flush()
            launches.append(Launch(*fields))
        recording.record(launches, movable if whole else ())
        return whole

    def start(self, recording: Recording) -> None:
        self.unsettled = True
        recording.start()

    def check(self) -> None:
        """Once all work is done, raise the error of a failed index check. No variable has changed since it failed."""
        if not self._failed_check[0]:
            self.unsettled = False
            return
        number, index, size = self._report.tolist()
        if number != HALTED:
            raise index_fault(self._checks[number - 1], index, size)


class Prepared:
    """What is kept of a program for one set of shapes. It can be replayed while `version` is the program's."""

    def __init__(self, step: LoadedProgram) -> None:
        self.step, self.recording, self.version = step, Recording(step.device), OUTDATED


class ShapeCache[Entry: Prepared]:
    """Keeps the entries that were used most recently."""

    def __init__(self, new_entry: Callable[[], Entry]) -> None:
        self._new_entry = new_entry
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()

    def find(self, key: Hashable) -> Entry | None:
        """The entry for `key`, if there is one that can be replayed."""
        entry = self._entries.get(key)
        if entry is None or entry.version != entry.step.version:
            return None
        self._entries.move_to_end(key)
        return entry

    def to_prepare(self, key: Hashable) -> Entry:
        """An entry to record anew. A full cache reuses its oldest: updating a graph costs less than making one."""
        entries = self._entries
        entry = entries.pop(key, None)
        launches = sum(len(each.recording.launches) for each in entries.values())
        while len(entries) >= MOST_CACHED_SHAPES or launches > MOST_CACHED_LAUNCHES:
            _, oldest = entries.popitem(last=False)
            entry, launches = entry or oldest, launches - len(oldest.recording.launches)
        entry = entry or self._new_entry()
        entry.version = OUTDATED
        entries[key] = entry
        return entry
