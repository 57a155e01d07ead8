"""Derived values on the CPU: whether a program keeps any, and where they lie. See `codegen/passes/derived.py`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...runtime.values.arrays import ALIGNMENT
from ..ir.index import size_hint
from ..ir.loops import Buffer
from ..passes.derived import STALE, invariant_nests, kept_buffers
from .schedule.search import Scheduled

COST_WORTH_KEEPING = 2000  # about 0.3 us; less work is better left where it can share a kernel with its readers


@dataclass(frozen=True)
class DerivedMemory:
    """The memory that a program keeps between runs. Its first word holds the version of the `sources`."""

    offsets: dict[Buffer, int]
    sources: set[Buffer]
    bytes: int


def with_derived_values(scheduled: Scheduled) -> Scheduled:
    """The program with its invariant nests first, and inside the conditional `STALE`."""
    program, schedules = scheduled.loop_program, scheduled.schedules
    moved = {nest: replace(nest, within=(STALE,)) for nest in invariant_nests(program)}
    if sum(schedules[nest].cost for nest in moved) < COST_WORTH_KEEPING:
        return scheduled
    nests = moved | {nest: nest for nest in program.nests if nest not in moved}
    return replace(
        scheduled,
        loop_program=replace(program, nests=tuple(nests.values())),
        schedules={new: schedules[old] for old, new in nests.items()},
    )


def derived_memory(scheduled: Scheduled) -> DerivedMemory:
    nests = scheduled.loop_program.nests
    deriving = [nest for nest in nests if STALE in nest.within]
    offsets, end = {}, ALIGNMENT if deriving else 0
    for buffer in kept_buffers(deriving, nests):
        offsets[buffer] = end
        end += -(-size_hint(scheduled.bytes(buffer)) // ALIGNMENT) * ALIGNMENT
    sources = {buffer for nest in deriving for buffer in nest.buffers if buffer.kind == "variable"}
    return DerivedMemory(offsets, sources, end)
