"""Times the kernels of a function."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Literal

from .codegen.build import Counters
from .codegen.cpu.backend import CpuBackend
from .codegen.cuda.report import table
from .codegen.target import host_target
from .devices import DeviceSegment, device_named
from .dsl.computation import Computation
from .dsl.graph import Array
from .runtime.cpu.pool import thread_count
from .runtime.cuda.recording import KernelTimer
from .segments import Segment


class MeteredSegment(Segment):
    _calls = 0

    def call(self, arguments: Sequence[Array]) -> object:
        results = super().call(arguments)
        if self._parts is None and not self._calls:  # the first call finds every cache cold
            self._counters.reset()
        self._calls += 1
        return results

    @property
    def _counters(self) -> Counters:
        assert self._loader.newest_code and self._loader.newest_code.counters
        return self._loader.newest_code.counters

    def _backend(self) -> CpuBackend:
        return CpuBackend(host_target(), thread_count(), instrument=True)

    def _part(self, computation: Computation, single: bool) -> Segment:
        return MeteredSegment(computation, single)

    def _report(self, report: Literal["source", "explain"], arguments: Sequence[Array]) -> str:
        return self._counters.table(self._calls - 1)


class MeteredDeviceSegment(DeviceSegment):
    """Only the newest program is timed, and not in its first call, which finds every cache cold."""

    _meter: KernelTimer | None = None

    def call(self, arguments: Sequence[Array]) -> object:
        results = super().call(arguments)
        if self._parts is None and (step := self._calls[-1].step).recording is not self._meter:
            step.recording = self._meter = KernelTimer(self.device, step.program.kernels, step.recording.launches)
            self._plan, self._count = self._decisions(arguments), 0
        elif self._parts is None:
            self._count += 1
        return results

    def _report(self, report: Literal["source", "explain"], arguments: Sequence[Array]) -> str:
        assert self._meter is not None
        return table(self._plan, [seconds / max(self._count, 1) for seconds in self._meter.seconds])


def profile(computation: Computation, arguments: Sequence[Array], seconds: float, device: str) -> str:
    """Call a computation again and again, updates and all, and report where the time went."""
    metered: Segment
    if device == "cpu":
        metered = MeteredSegment(computation, single=False)
        heading = f"{_timing(metered, arguments, seconds)} A kernel's time and rate are per core."
    else:
        plain, metered = (
            kind(device_named(device), computation, False) for kind in (DeviceSegment, MeteredDeviceSegment)
        )
        heading = f"{_timing(plain, arguments, seconds / 2)} Kernels are timed one by one; in a call they may overlap."
        _timing(metered, arguments, seconds / 2)
    return f"{heading}\n{metered.describe('explain', arguments)}"


def _timing(segment: Segment, arguments: Sequence[Array], seconds: float) -> str:
    segment.call(arguments)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        segment.call(arguments)
        calls += 1
    return f"{elapsed / calls * 1e6:.2f} us a call, over {calls} calls."
