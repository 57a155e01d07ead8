"""A compiler whose programs time each kernel, and the table of what they found."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..build import Code, VariableState
from ..compiler import Compiler
from ..ir.terms import TermGraph
from ..report import description
from .backend import make_code
from .host.frame import KernelCounter


class MeteredCompiler(Compiler):
    """Its programs hold the address of its meters, so they are never cached."""

    def _code(self, graph: TermGraph, variables: Sequence[VariableState], threads: int) -> Code:
        self.metered_plan = self._plan(graph, variables, threads)
        self.meters = np.zeros((len(self.metered_plan.kernels), len(KernelCounter)), np.int64)
        return make_code("forno_metered", graph, self.metered_plan, self.target, self.meters.ctypes.data)

    def table(self, calls: int) -> str:
        """A row for each kernel, the slowest first, from `calls` calls of the newest program."""
        plan, total = self.metered_plan, max(int(self.meters[:, KernelCounter.NANOSECONDS].sum()), 1)
        lines = ["kernel   core us  share  GFLOP/s  what"]
        for number in np.argsort(-self.meters[:, KernelCounter.NANOSECONDS], kind="stable"):
            nanoseconds, flops = self.meters[number]
            nest, *others = plan.kernels[number].nests
            made, ops, origins = (line.strip() for line in description(nest, plan.scheduled.schedules[nest]))
            rate = f"{flops / max(nanoseconds, 1):.1f}" if flops else ""
            more = f" (and {len(others)} more)" if others else ""
            figures = f"{number + 1:6} {nanoseconds / calls / 1000:9.2f} {nanoseconds / total:6.1%} {rate:>8}"
            lines += [f"{figures}  {origins}: {made}{more}", f"{'':{len(figures)}}    {ops}"]
        return "\n".join(lines) + "\n"
