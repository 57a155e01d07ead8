"""Times the kernels of a function."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from ..codegen.cuda.report import table
from ..dsl.computation import Computation
from ..dsl.graph import Array
from ..runtime.cuda.executor import CudaExecutor
from .cpu import CpuJit
from .cuda import CudaJit
from .executor import JitExecutor

Table = Callable[[int], str]  # the report on a segment's kernels, given the number of calls that were measured


def profile(computation: Computation, arguments: Sequence[Array], seconds: float, device: str, precision: str) -> str:
    """Call a computation again and again, updates and all, and report where the time went."""
    if device == "cpu":
        instrumented = JitExecutor(computation, CpuJit(precision, instrument=True), single=False)
        timing, tables = _measure(instrumented, arguments, seconds, _count_kernels)
        return "\n".join([f"{timing} A kernel's time and rate are per core.", *tables])
    executor = JitExecutor(computation, CudaJit(device, precision), single=False)
    timing, _ = _measure(executor, arguments, seconds / 2, None)
    _, tables = _measure(executor, arguments, seconds / 2, _time_launches)
    return "\n".join([f"{timing} Kernels are timed one by one; in a call they may overlap.", *tables])


def _measure(
    executor: JitExecutor, arguments: Sequence[Array], seconds: float, instrument: Callable[[JitExecutor], Table] | None
) -> tuple[str, list[str]]:
    """The time of a call, and a table for each segment. `instrument` starts to measure a segment's newest program.

    No program is measured in its first call, which finds every cache cold.
    """

    def restart() -> tuple[int, list[Table], int]:
        return executor.program_count, list(map(instrument, executor.segments)) if instrument else [], 0

    executor.call(arguments)
    programs, tables, measured = restart()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        executor.call(arguments)
        calls, measured = calls + 1, measured + 1
        if executor.program_count != programs:  # an update has changed a shape
            programs, tables, measured = restart()
    return f"{elapsed / calls * 1e6:.2f} us a call, over {calls} calls.", [each(max(measured, 1)) for each in tables]


def _count_kernels(segment: JitExecutor) -> Table:
    counters = segment.loader.newest_code and segment.loader.newest_code.counters
    assert counters
    counters.reset()
    return counters.table


def _time_launches(segment: JitExecutor) -> Table:
    assert isinstance(segment.unsplit, CudaExecutor)
    timer, loader = next(reversed(segment.unsplit.calls.loaded.values())).time_kernels(), segment.loader
    plan = loader.compiler.plan(loader.usual_arguments(), loader.states())
    return lambda calls: table(plan, [seconds / calls for seconds in timer.seconds])
