"""Where a long call polls for a request to stop, such as Ctrl-C. See `runtime/program.py`."""

from __future__ import annotations

from itertools import takewhile

from ....runtime.program import LONG_CALL_NANOSECONDS, FrameField
from ...ir.index import bounds, product
from ...llvm.builder import Value
from ..driver.builder import FunctionBuilder
from ..parallel.kernels import Stage, cost_per_iteration, total_trip_count
from ..schedule.schedules import NANOSECONDS_PER_COST
from ..schedule.search import Scheduled


def stoppable_stages(stages: list[Stage], scheduled: Scheduled) -> set[Stage]:
    """The stages before the first that updates a variable, if any call can be long."""
    if sum(_most_nanoseconds(stage, scheduled) for stage in stages) < LONG_CALL_NANOSECONDS:
        return set()
    return set(takewhile(lambda stage: not any(nest.commits for nest in stage.nests), stages))


def needs_subdividing(stage: Stage, scheduled: Scheduled) -> bool:
    """Whether a task can be long, and has no loop between whose steps it could stop."""
    is_one_pass = stage.extent is not None and not stage.has_inner_loops
    return is_one_pass and _most_nanoseconds(stage, scheduled) >= LONG_CALL_NANOSECONDS


def leave_if_stopped(code: FunctionBuilder, frame: Value, result: int) -> None:
    if code.target.platform.is_freestanding:  # no other thread could ask
        return
    flag = frame[FrameField.STOP]
    with code.when(code.acquire((flag != 0).select(flag, frame + 8 * FrameField.STOP)) != 0, likely=False):
        code.leave(result)


def _most_nanoseconds(stage: Stage, scheduled: Scheduled) -> float:
    total = 0.0
    for nest in stage.nests:
        iterations = bounds(total_trip_count(nest) * product(sequential.steps for sequential in nest.within))[1]
        total += min(iterations, 2**63) * cost_per_iteration(nest, scheduled.schedules[nest]) * NANOSECONDS_PER_COST
    return total
