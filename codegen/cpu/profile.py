"""The counters to which an instrumented program adds each kernel's time and operations."""

from __future__ import annotations

import numpy as np

from ..report import KernelProfile, profile_table
from .host.frame import KernelCounter
from .plan import Plan


class KernelCounters:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._counts = np.zeros((len(plan.kernels), len(KernelCounter)), np.int64)

    @property
    def address(self) -> int:
        return self._counts.ctypes.data

    def reset(self) -> None:
        self._counts[:] = 0

    def table(self, calls: int) -> str:
        """A row for each kernel, the slowest first, given the number of calls since the last reset."""
        schedules = self._plan.scheduled.schedules
        kernels = [
            KernelProfile(
                [(nest, schedules[nest]) for nest in kernel.nests],
                counts[KernelCounter.NANOSECONDS] / 1e9,
                counts[KernelCounter.FLOPS],
            )
            for kernel, counts in zip(self._plan.kernels, self._counts / calls, strict=True)
        ]
        return profile_table(kernels, "CPU us", has_flops=True)
