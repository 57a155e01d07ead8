"""Gives each nest a schedule and a kernel. A launch outlasts a small nest, so small nests share kernels.

Such a kernel has one block, or a block for each sample; either way, a barrier is all that stands between its nests. If
it holds the whole step of a loop, the same goes for the steps, and so it can run them all.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...ir.batch import batch_loop
from ...ir.index import Loop, as_loop, bounds, product, size_hint
from ...ir.loops import Buffer, Nest, SequentialLoop
from ..hardware import LAUNCH_CYCLES, MOST_BLOCKS
from .layouts import Layouts
from .sorting import Merge, Merging
from .splitting import detached, in_parts, packed
from .threads import ThreadMapping, best_sweep, best_sweep_in_block
from .tiling import BlockTiling, best_tiling

FAULT = Buffer("fault", "int64", (), "fault")  # checks set it, and from then on nothing is committed
REPORT = Buffer("report", "int64", (3,), "fault")

LARGEST_JOINT_KERNEL = 500  # expressions
LOOSEST_BOUND = 64  # a nest that may be this many times its nominal size is never left to one block

Schedule = ThreadMapping | BlockTiling


@dataclass(frozen=True)
class Phase:
    """With `part`, one of its outer loops, the nest runs only that share of its inner loops."""

    nest: Nest
    schedule: Schedule | Merging
    part: Loop | None = None


@dataclass
class Uses:
    read: set[Buffer] = field(default_factory=set)
    written: set[Buffer] = field(default_factory=set)

    @staticmethod
    def of(nest: Nest) -> Uses:
        read, written = ({access.buffer for access in each} for each in (nest.reads, nest.writes))
        return Uses(read | ({FAULT} if nest.commits else set()), written | ({FAULT, REPORT} if nest.checks else set()))

    def __or__(self, other: Uses) -> Uses:
        return Uses(self.read | other.read, self.written | other.written)

    def conflict(self, other: Uses) -> bool:
        return bool(self.written & (other.read | other.written) or self.read & other.written)


@dataclass(eq=False)
class Group:
    """The phases of one kernel. With `repeat`, the innermost one round them, the kernel itself makes the steps."""

    phases: list[Phase] = field(default_factory=list)
    uses: Uses = field(default_factory=Uses)
    repeat: SequentialLoop | None = None

    @property
    def within(self) -> tuple[SequentialLoop, ...]:
        return self.phases[0].nest.within

    @property
    def launched_within(self) -> tuple[SequentialLoop, ...]:
        return self.within[:-1] if self.repeat else self.within

    @property
    def cycles(self) -> float:
        """For one step."""
        return sum(phase.schedule.cycles for phase in self.phases) + (0 if self.repeat else LAUNCH_CYCLES)

    def add(self, phase: Phase, in_front: bool = False) -> Group:
        self.phases.insert(0 if in_front else len(self.phases), phase)
        self.uses |= Uses.of(phase.nest)
        return self

    def waits(self) -> Iterator[bool]:
        """For each phase, whether the block's threads must first meet."""
        unmet = Uses()
        for uses in (Uses.of(phase.nest) for phase in self.phases):
            yield (waits := unmet.conflict(uses))
            unmet = uses if waits else unmet | uses

    def admits(self, nest: Nest, sweep: ThreadMapping) -> bool:
        """Whether there is room, and no block would depend on another's work."""
        phases = [*self.phases, Phase(nest, sweep)]
        if (
            not isinstance(first := phases[0].schedule, ThreadMapping)
            or not first.in_block
            or first.blocks != sweep.blocks
        ):
            return False
        written, axes = (self.uses | Uses.of(nest)).written, dict[Buffer, set[int]]()
        for phase in phases if sweep.row else ():
            assert isinstance(phase.schedule, ThreadMapping)
            for access in (each for each in (*phase.nest.reads, *phase.nest.writes) if each.buffer in written):
                own = {axis for axis, index in enumerate(access.index) if as_loop(index) is phase.schedule.row}
                axes[access.buffer] = own & axes.get(access.buffer, own)
        return all(axes.values()) and sum(len(each.nest.expressions) + 5 for each in phases) <= LARGEST_JOINT_KERNEL


def group(
    before: Iterable[Nest], nests: Sequence[Nest], after: Iterable[Nest], layouts: Layouts, precision: str
) -> list[Group]:
    """The transfers are placed last. They then change no other schedule, and `fit` gives the same bits as calls."""
    groups: list[Group] = []
    sizes = Counter(repeat for nest in nests for repeat in nest.within)
    for within, each_run in itertools.groupby(nests, lambda nest: nest.within):
        together: list[Group] = []
        for nest in (run := list(each_run)):
            _place(nest, together, layouts, precision)
        is_whole_step = within and within[-1].stop is None and sizes[within[-1]] == len(run)
        choices = [together, *([each] for each in (_looping(run, layouts) if is_whole_step else ()))]
        groups += min(choices, key=lambda kernels: sum(each.cycles for each in kernels))
    for nest in before:
        together = list(itertools.takewhile(lambda each: not each.within, groups))
        sweeps, alone = _sweeps_in_blocks(nest, layouts), best_sweep(nest, layouts, False)
        if not _joins(nest, sweeps, alone, together[::-1], in_front=True):
            groups.insert(0, Group().add(Phase(nest, _better(sweeps, alone))))
    for nest in after:
        together = list(itertools.takewhile(lambda each: not each.within, groups[::-1]))[::-1]
        start = len(groups) - len(together)
        _place(nest, together, layouts, precision)
        groups[start:] = together
    return groups


def _looping(step: Sequence[Nest], layouts: Layouts) -> Iterator[Group]:
    """The kernels that could make all the steps of a loop."""
    if isinstance(step[0], Merge):
        return
    for first in _sweeps_in_blocks(step[0], layouts):
        kernel = Group(repeat=step[0].within[-1])
        for nest in step:
            sweeps = (each for each in _sweeps_in_blocks(nest, layouts) if each.blocks == first.blocks)
            if (sweep := next((each for each in sweeps if kernel.admits(nest, each)), None)) is None:
                break
            kernel.add(Phase(nest, sweep))
        else:
            yield kernel


def _better(sweeps: Sequence[ThreadMapping], alone: Schedule) -> Schedule:
    """For a new kernel. One that other nests could join may be a little slower."""
    return sweeps[0] if sweeps and sweeps[0].cycles <= alone.cycles + LAUNCH_CYCLES / 2 else alone


def _place(nest: Nest, groups: list[Group], layouts: Layouts, precision: str, may_split: bool = True) -> None:
    if isinstance(nest, Merge):
        return groups.append(Group().add(Phase(nest, Merging())))
    alone: Schedule = best_sweep(nest, layouts, may_split)
    if (tiling := best_tiling(nest, layouts, precision)) and tiling.cycles < alone.cycles:
        alone = tiling
    sweeps = _sweeps_in_blocks(nest, layouts)
    if nest.inner_stores and nest.stores and not batch_loop(nest):
        # Stores that stay within samples can follow the rest of such work, though the sum across samples cannot.
        first, second = detached(nest)
        if _joins(first, [each for each in _sweeps_in_blocks(first, layouts) if each.row], alone, groups):
            return _place(second, groups, layouts, precision)
    if _joins(nest, sweeps, alone, groups):
        return None
    alone = _better(sweeps, alone)
    if isinstance(alone, BlockTiling) and (both := packed(nest, alone, layouts)):
        for each in both:
            _place(each, groups, layouts, precision)
    elif alone.parts > 1:
        first, second = in_parts(nest, alone.parts, alone.loops)
        groups.append(Group().add(Phase(first, alone, first.loops[0])))
        _place(second, groups, layouts, precision, may_split=False)
    else:
        groups.append(Group().add(Phase(nest, alone)))
    return None


def _sweeps_in_blocks(nest: Nest, layouts: Layouts) -> list[ThreadMapping]:
    """The schedules that can share a kernel, best first: a block for each sample, or one for all."""
    rows = [None, *filter(None, [None if nest.commits else batch_loop(nest)])]
    sweeps = []
    for row in rows:
        turns = product(loop.extent for loop in (*nest.loops, *nest.inner_loops) if loop is not row)
        if bounds(turns)[1] <= LOOSEST_BOUND * max(size_hint(turns), 1) and (
            not row or bounds(row.extent)[1] < MOST_BLOCKS
        ):
            sweeps.append(best_sweep_in_block(nest, layouts, row))
    return sorted(sweeps, key=lambda sweep: sweep.cycles)


def _joins(
    nest: Nest, sweeps: Sequence[ThreadMapping], alone: Schedule, groups: Sequence[Group], in_front: bool = False
) -> bool:
    """Add the nest to a kernel, if it is then likely to be done sooner."""
    uses = Uses.of(nest)
    last = next((number for number in reversed(range(len(groups))) if groups[number].uses.conflict(uses)), -1)
    for number, sweep in itertools.product(range(max(last, 0), len(groups)), sweeps):
        # A nest that need not wait for a kernel could run beside it.
        allowed = alone.cycles + LAUNCH_CYCLES if number == last else LAUNCH_CYCLES / 2
        if sweep.cycles <= allowed and groups[number].admits(nest, sweep):
            groups[number].add(Phase(nest, sweep), in_front)
            return True
    return False
