"""A program with its memory on a device, and the graph that runs it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..values.arrays import Array
from ..values.faults import index_fault
from .device import Device, Memory
from .program import HALTED, CudaBuild, Launch, LaunchPlan, Report, Shape, Span
from .recording import Recording

MOST_LAUNCHES = 8192  # in one graph


class LoadedProgram:
    """Its buffers only grow, so that other shapes cost little."""

    def __init__(self, device: Device, compiled: CudaBuild) -> None:
        self.device, self.program, self._checks = device, compiled.program, compiled.checks
        self._constants = [device.holding(np.asarray(each, order="C")) for each in compiled.constants]
        self._fault = device.holding(np.zeros((), np.int64))
        self._rooms: dict[object, Memory] = {}
        self._report_span, self._report = self.room("report", (len(Report),), "int64", pinned=True)
        self._report[:] = 0
        self.recording = Recording(device)
        self._unsettled = False  # whether work may be running, or a fault be standing

    def room(self, key: object, shape: Shape, dtype: DTypeLike, pinned: bool = False) -> tuple[Span, Array]:
        """Memory for a tensor, and an array: a view of that if it is pinned, and else a mere outline."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if (key, pinned) not in self._rooms or self._rooms[key, pinned].size < size:
            self._rooms.pop((key, pinned), None)
            self._rooms[key, pinned] = self.device.allocate(size, pinned)
        memory = self._rooms[key, pinned]
        array = np.broadcast_to(np.zeros((), dtype), shape) if memory.host is None else memory.host[:size].view(dtype)
        return memory.span(size), array.reshape(shape)

    def settle(self) -> None:
        """Undo what an interrupted or failed run has left, before the host touches this step's memory."""
        if self._unsettled:
            self.device.upload(self._fault.address, np.zeros((), np.int64))
            self.device.wait()
            self._report[:] = 0
            self._unsettled = False

    def arrange(
        self, plan: LaunchPlan, inputs: Sequence[Span], results: Sequence[Span], extras: Sequence[Span] = ()
    ) -> bool:
        """Make ready to `start`, and say whether that can be done again and again.

        It cannot if a loop may stop early or is too long for one graph. All but the last launches have then been run.
        """
        slots = [self.room(number, (size,), "uint8")[0] for number, size in enumerate(plan.slot_bytes)]
        constants = (each.span() for each in self._constants)
        operands = [*inputs, *constants, *results, self._fault.span(), self._report_span, *extras]
        launches: list[Launch] = []
        whole = True

        def flush() -> None:
            nonlocal whole
            self.recording.record(launches)
            self.start()
            whole = False
            launches.clear()

        def stopped(flag: Span) -> bool:
            flush()
            return bool(self.device.fetched(flag.address, (), bool))

        for fields in plan.launches(self.program.kernels, operands, slots, stopped):
            if len(launches) == MOST_LAUNCHES:
                flush()
            launches.append(Launch(*fields))
        self.recording.record(launches)
        return whole

    def start(self, recording: Recording | None = None) -> None:
        """Once, or as often as another `recording` repeats this step's own."""
        self._unsettled = True
        (recording or self.recording).start()

    def finish(self) -> None:
        """Wait for all that was started. After an index that was out of range, no step has changed anything."""
        self.device.wait()
        number, index, extent = self._report.tolist()
        self._unsettled = bool(number)
        if number and number != HALTED:
            raise index_fault(self._checks[number - 1], index, extent)
