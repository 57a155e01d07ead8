"""The nests that share one kernel, and when another may join them.

Such a kernel has one block, or a block for each sample. Either way, a barrier is all that stands between its nests.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...ir.batch import batch_loop
from ...ir.index import Loop, as_loop, bounds, product, size_hint
from ...ir.loops import Access, Buffer, Nest, SequentialLoop
from ..hardware import LAUNCH_CYCLES, MOST_BLOCKS
from .context import ScheduleContext
from .sorting import Merging
from .threads import ThreadMapping, best_mapping_in_block
from .tiling import BlockTiling

FAULT = Buffer("fault", "int64", (), "fault")  # checks set it, and from then on nothing is committed
REPORT = Buffer("report", "int64", (3,), "fault")

LARGEST_JOINT_KERNEL = 500  # expressions; beyond this, Numba's time grows faster than the text
LOOSEST_BOUND = 64  # a nest that may be this many times its size hint is never left to one block

type Schedule = ThreadMapping | BlockTiling
type Residence = Literal["registers", "shared memory"]


@dataclass(frozen=True)
class Phase:
    """A nest with its schedule. With `part`, one of its outer loops, it runs only that share of its inner loops.

    A persistent kernel loads the `resident` operands of the inner loops once, before its first step.
    """

    nest: Nest
    schedule: Schedule | Merging
    part: Loop | None = None
    resident: Mapping[Access, Residence] = field(default_factory=dict)


@dataclass
class Uses:
    read: set[Buffer] = field(default_factory=set)
    written: set[Buffer] = field(default_factory=set)

    @staticmethod
    def of(nest: Nest) -> Uses:
        read, written = ({access.buffer for access in each} for each in (nest.reads, nest.writes))
        read |= {FAULT} if nest.commits or nest.undoes else set()
        return Uses(read, written | ({FAULT, REPORT} if nest.checks else set()))

    def __or__(self, other: Uses) -> Uses:
        return Uses(self.read | other.read, self.written | other.written)

    def conflict(self, other: Uses) -> bool:
        return bool(self.written & (other.read | other.written) or self.read & other.written)


@dataclass(eq=False)
class Group:
    """The phases of one kernel. With `loop`, the innermost one around them, it is persistent: it runs all the steps."""

    phases: list[Phase] = field(default_factory=list)
    uses: Uses = field(default_factory=Uses)
    loop: SequentialLoop | None = None

    @property
    def within(self) -> tuple[SequentialLoop, ...]:
        return self.phases[0].nest.within

    @property
    def launched_within(self) -> tuple[SequentialLoop, ...]:
        return self.within[:-1] if self.loop else self.within

    @property
    def cycles(self) -> float:
        """For one step."""
        return sum(phase.schedule.cycles for phase in self.phases) + (0 if self.loop else LAUNCH_CYCLES)

    def add(self, phase: Phase, in_front: bool = False) -> Group:
        self.phases.insert(0 if in_front else len(self.phases), phase)
        self.uses |= Uses.of(phase.nest)
        return self

    def barriers(self) -> Iterator[bool]:
        """For each phase, whether a barrier must come before it."""
        since_barrier = Uses()
        for uses in (Uses.of(phase.nest) for phase in self.phases):
            yield (is_needed := since_barrier.conflict(uses))
            since_barrier = uses if is_needed else since_barrier | uses

    def admits(self, nest: Nest, mapping: ThreadMapping) -> bool:
        """Whether there is room for the nest, and no block would then depend on another's work."""
        phases = [*self.phases, Phase(nest, mapping)]
        first = phases[0].schedule
        if not isinstance(first, ThreadMapping) or not first.in_block or first.blocks != mapping.blocks:
            return False
        written, axes = (self.uses | Uses.of(nest)).written, dict[Buffer, set[int]]()
        for phase in phases if mapping.row else ():
            assert isinstance(phase.schedule, ThreadMapping)
            for access in (each for each in (*phase.nest.reads, *phase.nest.writes) if each.buffer in written):
                own = {axis for axis, index in enumerate(access.index) if as_loop(index) is phase.schedule.row}
                axes[access.buffer] = own & axes.get(access.buffer, own)
        return all(axes.values()) and sum(len(each.nest.expressions) + 5 for each in phases) <= LARGEST_JOINT_KERNEL


def joint_mappings(nest: Nest, context: ScheduleContext) -> list[ThreadMapping]:
    """The schedules that can share a kernel, best first: a block for each sample, or one for all."""
    mappings = []
    for row in [None, *filter(None, [None if nest.commits or nest.undoes else batch_loop(nest)])]:
        work = product(loop.extent for loop in (*nest.loops, *nest.inner_loops) if loop is not row)
        is_bounded = bounds(work)[1] <= LOOSEST_BOUND * max(size_hint(work), 1)
        if is_bounded and (not row or bounds(row.extent)[1] < MOST_BLOCKS):
            mappings.append(best_mapping_in_block(nest, context, row))
    return sorted(mappings, key=lambda mapping: mapping.cycles)
