"""The counters to which an instrumented program adds each kernel's time and operations."""

from __future__ import annotations

import numpy as np

from ..report import description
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
        plan, total = self._plan, max(int(self._counts[:, KernelCounter.NANOSECONDS].sum()), 1)
        lines = ["kernel   core us  share  GFLOP/s  what"]
        for number in np.argsort(-self._counts[:, KernelCounter.NANOSECONDS], kind="stable"):
            nanoseconds, flops = self._counts[number]
            nest, *others = plan.kernels[number].nests
            made, ops, origins = (line.strip() for line in description(nest, plan.scheduled.schedules[nest]))
            rate = f"{flops / max(nanoseconds, 1):.1f}" if flops else ""
            more = f" (and {len(others)} more)" if others else ""
            figures = f"{number + 1:6} {nanoseconds / calls / 1000:9.2f} {nanoseconds / total:6.1%} {rate:>8}"
            lines += [f"{figures}  {origins}: {made}{more}", f"{'':{len(figures)}}    {ops}"]
        return "\n".join(lines) + "\n"
