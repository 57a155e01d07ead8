"""Times the kernels of a function."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Literal, cast

from .codegen.cpu.meters import MeteredCompiler
from .dsl.computation import Computation
from .dsl.graph import Array
from .segments import Segment


class MeteredSegment(Segment):
    _compiler_type = MeteredCompiler
    _calls = 0

    def call(self, arguments: Sequence[Array]) -> object:
        results = super().call(arguments)
        if self._parts is None and not self._calls:  # the first call finds every cache cold
            self._compiler.meters[:] = 0
        self._calls += 1
        return results

    @property
    def _compiler(self) -> MeteredCompiler:
        return cast(MeteredCompiler, self._loader.compiler)

    def _part(self, computation: Computation, single: bool) -> Segment:
        return MeteredSegment(computation, single)

    def _report(self, report: Literal["source", "explain"], arguments: Sequence[Array]) -> str:
        return self._compiler.table(self._calls - 1)


def profile(computation: Computation, arguments: Sequence[Array], seconds: float) -> str:
    """Call a computation again and again, updates and all, and report where the time went."""
    segment = MeteredSegment(computation, single=False)
    segment.call(arguments)
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        segment.call(arguments)
        calls += 1
    heading = f"{elapsed / calls * 1e6:.2f} us a call, over {calls} calls. A kernel's time and rate are per core.\n"
    return heading + segment.describe("explain", arguments)
