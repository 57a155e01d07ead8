"""Gives each nest a schedule and a kernel. Small nests share a kernel of one block, since a launch outlasts them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ..index import Loop, Shape, bounds, nominal, product
from ..loops import Access, Buffer, Expression, Load, Nest, Repeat, Store, Total, load, nominal_turns
from .hardware import LAUNCH_CYCLES
from .layouts import Layouts
from .sweeping import Sweep, best_sweep
from .tiling import Tiling, best_tiling, is_scattered

FAULT = Buffer("fault", "int64", (), "fault")  # checks set it, and from then on nothing is committed
REPORT = Buffer("report", "int64", (3,), "fault")

LARGEST_JOINT_KERNEL = 500  # expressions
LOOSEST_BOUND = 64  # a nest that may be this many times its nominal size is never left to one block
READS_WORTH_PACKING = 128

Schedule = Sweep | Tiling


@dataclass(frozen=True)
class Phase:
    """With `part`, one of its outer loops, the nest runs only that share of its inner loops."""

    nest: Nest
    schedule: Schedule
    part: Loop | None = None
    waits: bool = False  # for the block's earlier phases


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
    """The phases of one kernel."""

    phases: list[Phase] = field(default_factory=list)
    uses: Uses = field(default_factory=Uses)
    unmet: Uses = field(default_factory=Uses)  # since the threads last waited for each other

    @property
    def solo(self) -> bool:
        schedule = self.phases[0].schedule
        return isinstance(schedule, Sweep) and schedule.solo

    @property
    def within(self) -> tuple[Repeat, ...]:
        return self.phases[0].nest.within

    def add(self, phase: Phase) -> Group:
        uses = Uses.of(phase.nest)
        waits = self.unmet.conflict(uses)
        self.phases.append(replace(phase, waits=waits))
        self.uses, self.unmet = self.uses | uses, uses if waits else self.unmet | uses
        return self

    def has_room(self, nest: Nest) -> bool:
        nests = (nest, *(phase.nest for phase in self.phases))
        return self.solo and sum(len(each.expressions) + 5 for each in nests) <= LARGEST_JOINT_KERNEL


def group(nests: Iterable[Nest], layouts: Layouts) -> list[Group]:
    groups: list[Group] = []
    for _, run in groupby(nests, lambda nest: nest.within):
        together: list[Group] = []
        for nest in run:
            _place(nest, together, layouts)
        groups += together
    return groups


def _place(nest: Nest, groups: list[Group], layouts: Layouts, may_split: bool = True) -> None:
    schedule: Schedule = best_sweep(nest, layouts, False, may_split)
    if (tiling := best_tiling(nest, layouts)) and tiling.cycles < schedule.cycles:
        schedule = tiling
    if _is_bounded(nest) and _joins(nest, best_sweep(nest, layouts, True), schedule, groups):
        return
    if isinstance(schedule, Tiling) and (packing := _packing(nest, schedule, layouts)):
        for each in packing:
            _place(each, groups, layouts)
    elif schedule.parts > 1:
        first, second = _in_parts(nest, schedule)
        groups.append(Group().add(Phase(first, schedule, first.loops[0])))
        _place(second, groups, layouts, may_split=False)
    else:
        groups.append(Group().add(Phase(nest, schedule)))


def _is_bounded(nest: Nest) -> bool:
    turns = product(loop.extent for loop in (*nest.loops, *nest.inner_loops))
    return bounds(turns)[1] <= LOOSEST_BOUND * max(nominal(turns), 1)


def _joins(nest: Nest, solo: Sweep, otherwise: Schedule, groups: list[Group]) -> bool:
    """Put the nest in a kernel of one block, if that is likely to be sooner done."""
    uses = Uses.of(nest)
    last = next((number for number in reversed(range(len(groups))) if groups[number].uses.conflict(uses)), -1)
    for number in range(max(last, 0), len(groups)):
        # A nest that need not wait for a kernel could run beside it.
        allowed = otherwise.cycles + LAUNCH_CYCLES if number == last else LAUNCH_CYCLES / 2
        if solo.cycles <= allowed and groups[number].has_room(nest):
            groups[number].add(Phase(nest, solo))
            return True
    if starts := solo.cycles <= otherwise.cycles + LAUNCH_CYCLES / 2:
        groups.append(Group().add(Phase(nest, solo)))
    return starts


def _in_parts(nest: Nest, schedule: Schedule) -> tuple[Nest, Nest]:
    """A nest that stores each part's totals, and one that joins them and does the epilogue."""
    part, again = Loop(schedule.parts), Loop(schedule.parts)
    shape, index = _axes(schedule.loops)
    stores, joined = [], {}
    for total in nest.totals:
        buffer = Buffer("parts", total.dtype, (schedule.parts, *shape))
        stores.append(Store(Access(buffer, (part.index, *index)), total))
        operand = load(Access(buffer, (again.index, *index)))
        joined[total] = Total(total.dtype, (operand,), total.kind.replace("dot", "sum"))

    def change(each: Expression) -> Expression:
        return joined[each] if isinstance(each, Total) else each

    second = replace(nest, inner_loops=(again,), inner_stores=()).mapped(change, lambda access: access)
    return replace(nest, loops=(part, *nest.loops), stores=tuple(stores)), second


def _packing(nest: Nest, tiling: Tiling, layouts: Layouts) -> tuple[Nest, Nest] | None:
    """A copy of an operand that many tiles would gather from, in the order that they want, and the product on that."""
    for side, other in ((tiling.left, tiling.right), (tiling.right, tiling.left)):
        source = side.access
        loops = tuple(loop for loop in (*tiling.batch, *side.loops, *tiling.inner_loops) if loop in source.leaves)
        grows = nominal_turns(loops) > nominal(product(source.buffer.shape))
        reread = nominal_turns(other.loops) >= READS_WORTH_PACKING
        if reread and not grows and source.buffer.name != "packed" and is_scattered(side, tiling.inner_loops, layouts):
            shape, index = _axes(loops)
            packed = Access(Buffer("packed", source.buffer.dtype, shape), index)
            copy = Nest(loops, (Store(packed, load(source)),), within=nest.within, origins=nest.origins)
            return copy, _reading(nest, source, packed)
    return None


def _reading(nest: Nest, old: Access, new: Access) -> Nest:
    return nest.mapped(lambda each: load(new) if isinstance(each, Load) and each.access == old else each, lambda x: x)


def _axes(loops: Sequence[Loop]) -> tuple[Shape, Shape]:
    """The shape and the index of a buffer that has an element for each turn."""
    return tuple(loop.extent for loop in loops), tuple(loop.index for loop in loops)
