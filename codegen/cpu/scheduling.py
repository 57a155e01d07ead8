"""Chooses each nest's schedule, and with it the layouts of the temporaries that it is first to touch."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...runtime.layout import Layout
from ..index import Index, Loop, Size, leaves, nominal, product
from ..loops import (
    Access,
    Buffer,
    Expression,
    Load,
    Nest,
    Repeat,
    Routine,
    Store,
    load,
    loads,
    nominal_turns,
    open_loops,
)
from ..order import order, row_loop
from .costs import Costs
from .lanes import Lanes, Pattern, fitting_width, pattern
from .layouts import fixed_layouts, wanted_layout
from .schedules import Schedule

ACCUMULATORS = 4  # a long sum runs in vectors this many registers wide, which hides the latency of addition
ROW_LANES_HANDICAP = 1.1  # the cost model is rough, and samples along the lanes waste more on an odd batch


@dataclass(frozen=True)
class Scheduled:
    routine: Routine
    schedules: dict[Nest, Schedule]
    layouts: dict[Buffer, Layout]

    @property
    def cost(self) -> float:
        return sum(schedule.cost * _steps(nest) for nest, schedule in self.schedules.items())

    def bytes(self, buffer: Buffer) -> Size:
        size: Size = self.layouts[buffer].size(buffer.shape) * buffer.itemsize
        return size


@dataclass(frozen=True)
class _Repack:
    """A copy of a product's operand, in the order in which the product reads it."""

    key: Hashable
    nest: Nest
    schedule: Schedule
    layout: Layout


@dataclass(frozen=True)
class _Option:
    nest: Nest
    schedule: Schedule
    layouts: Mapping[Buffer, Layout] = field(default_factory=dict)
    repacks: tuple[_Repack, ...] = ()

    @property
    def cost(self) -> float:
        return sum(each.schedule.cost * _steps(each.nest) for each in (self, *self.repacks))


def schedule(routine: Routine, given: Mapping[Buffer, Layout], costs: Costs) -> Scheduled:
    """Each nest takes what is cheapest for itself, which may cost later ones dear, so two habits compete."""
    layouts = fixed_layouts(routine, given, costs.target)
    free = _Scheduler(costs, dict(layouts), row_lanes=True).run(routine)
    if not any(
        layout.panelled and isinstance(each.shape[layout.order[-1]], Index) for each, layout in free.layouts.items()
    ):
        return free
    plain = _Scheduler(costs, layouts, row_lanes=False).run(routine)
    return free if free.cost * ROW_LANES_HANDICAP < plain.cost else plain


@dataclass
class _Scheduler:
    costs: Costs
    layouts: dict[Buffer, Layout]
    row_lanes: bool  # whether a matrix may have its samples along the lanes
    repacked: dict[Hashable, Buffer] = field(default_factory=dict)
    stand_ins: dict[tuple[int, Size], Loop] = field(default_factory=dict)
    changes: dict[Buffer, set[Repeat]] = field(default_factory=dict)  # the repeats in which each buffer is written

    def run(self, routine: Routine) -> Scheduled:
        chosen: dict[Nest, _Option] = {}
        undecided = []
        for nest in routine.nests:
            for access in nest.writes:
                self.changes.setdefault(access.buffer, set()).update(nest.within)
        # Totals kept in parts take their layout from the nest that combines them, which knows the variables' own.
        counts = {nest.parts.count.index for nest in routine.nests if nest.parts}
        for nest in sorted(routine.nests, key=lambda each: counts.isdisjoint(loop.extent for loop in each.inner_loops)):
            if nest.is_product or self._is_guided(nest):
                chosen[nest] = self._choose(nest)
            else:
                undecided.append(nest)
        chosen |= {nest: self._choose(nest) for nest in reversed(undecided)}
        hoisted = defaultdict(list)  # by the outermost repeat that they need not be in
        for option in chosen.values():
            for repack in option.repacks:
                hoisted[(*option.nest.within, option.nest)[len(repack.nest.within)]].append(repack)
        schedules: dict[Nest, Schedule] = {}
        for option in map(chosen.__getitem__, routine.nests):
            for place in (*option.nest.within, option.nest):
                schedules |= {repack.nest: repack.schedule for repack in hoisted.pop(place, ())}
            schedules[option.nest] = option.schedule
        for nest in schedules:
            for buffer in nest.buffers:
                self.layouts.setdefault(buffer, Layout.plain(len(buffer.shape)))
        return Scheduled(order(replace(routine, nests=tuple(schedules))), schedules, self.layouts)

    def _is_guided(self, nest: Nest) -> bool:
        """Whether the layouts so far say anything on which loop to spread. If not, the nest's readers choose first."""
        known = (access for access in (*nest.reads, *nest.writes) if access.buffer in self.layouts)
        return len(nest.loops) + len(nest.inner_loops) < 2 or any(len(_loops_of(access)) > 1 for access in known)

    def _choose(self, nest: Nest) -> _Option:
        best = min(self._options(nest), key=lambda option: option.cost)
        self.layouts |= best.layouts
        self.repacked |= {repack.key: repack.nest.writes[0].buffer for repack in best.repacks}
        return best

    def _options(self, nest: Nest) -> Iterator[_Option]:
        yield _Option(nest, self.costs.sweep(nest, None, self.layouts))
        loops = [loop for loop in (*nest.loops, *nest.inner_loops) if loop not in nest.ordered]
        for loop in reversed(loops):
            if loop.extent == 0 or (not self.row_lanes and len(loops) > 1 and loop is row_loop(nest)):
                continue
            lanes = Lanes(loop, fitting_width(loop.extent, self.costs.width(nest)))
            if lanes.width == 1:
                continue
            wanted = self._wanted(nest, lanes)
            layouts = ChainMap(wanted, self.layouts)
            yield _Option(nest, self.costs.sweep(nest, lanes, layouts), wanted)
            if nest.inner_loops and nominal_turns([loop]) >= ACCUMULATORS * lanes.width:
                yield _Option(nest, self.costs.sweep(nest, Lanes(loop, ACCUMULATORS * lanes.width), layouts), wanted)
            if nest.is_product and all(inner.extent != 0 for inner in nest.inner_loops):
                yield from self._product_options(nest, lanes, wanted)

    def _product_options(self, nest: Nest, lanes: Lanes, wanted: dict[Buffer, Layout]) -> Iterator[_Option]:
        operands = list(loads(nest.totals[0].operands))
        spread = [number for number, access in enumerate(operands) if lanes.loop in access.leaves]
        tiled = len(spread) == 1 and lanes.loop in nest.loops
        wanted, repacks = dict(wanted), []
        layouts = ChainMap(wanted, self.layouts)
        for access in dict.fromkeys(operands[number] for number in spread):
            found = pattern(access.substituted(lanes.values), layouts[access.buffer], lanes)
            if found is Pattern.SCATTERED or (tiled and found is Pattern.MASKED):
                packed, repack = self._repack(nest, access, lanes, layouts)
                nest = _reading(nest, access, packed)
                if repack:
                    repacks.append(repack)
                    wanted[packed.buffer] = repack.layout
        schedules = self.costs.tilings(nest, lanes, spread[0], layouts) if tiled else ()
        for each in (*schedules, self.costs.sweep(nest, lanes, layouts)):
            yield _Option(nest, each, wanted, tuple(repacks))

    def _wanted(self, nest: Nest, lanes: Lanes) -> dict[Buffer, Layout]:
        open_accesses = (access for access in (*nest.reads, *nest.writes) if access.buffer not in self.layouts)
        wishes = ((access.buffer, wanted_layout(access, lanes.loop, lanes.width)) for access in open_accesses)
        return {buffer: layout for buffer, layout in wishes if layout}

    def _repack(
        self, nest: Nest, access: Access, lanes: Lanes, layouts: Mapping[Buffer, Layout]
    ) -> tuple[Access, _Repack | None]:
        """Where the product finds an operand in panels along its lanes, and the copy, unless one has been made."""
        used = _loops_of(access)
        axis, shape = used.index(lanes.loop), tuple(loop.extent for loop in used)
        stand_ins = {loop: self.stand_ins.setdefault((n, loop.extent), loop).index for n, loop in enumerate(used)}
        key = (access.substituted(stand_ins), axis, lanes.width)
        if key in self.repacked:
            return Access(self.repacked[key], tuple(loop.index for loop in used)), None
        buffer = Buffer(f"packed {access.buffer.name}", access.buffer.dtype, shape)
        layout = Layout((*(each for each in range(len(used)) if each != axis), axis), lanes.width, panelled=True)
        loops, index = open_loops(shape)
        source = access.substituted(dict(zip(used, index, strict=True)))
        within = nest.within
        while (
            within and within[-1].counter not in access.leaves and within[-1] not in self.changes.get(access.buffer, ())
        ):
            within = within[:-1]
        copy = Nest(loops, (Store(Access(buffer, index), load(source)),), within=within, origins=nest.origins)
        target_lanes = Lanes(loops[axis], lanes.width)
        schedules: list[Schedule] = [self.costs.sweep(copy, target_lanes, ChainMap({buffer: layout}, dict(layouts)))]
        for source_lanes in (Lanes(loop, lanes.width) for loop in loops if loop is not target_lanes.loop):
            found = pattern(source.substituted(source_lanes.values), layouts[source.buffer], source_lanes)
            if found is not Pattern.SCATTERED:
                schedules.append(self.costs.transposition(copy, target_lanes, source_lanes))
        best = min(schedules, key=lambda each: each.cost)
        return Access(buffer, tuple(loop.index for loop in used)), _Repack(key, copy, best, layout)


def _steps(nest: Nest) -> int:
    return max(nominal(product(repeat.steps for repeat in nest.within)), 1)


def _loops_of(access: Access) -> list[Loop]:
    """The loops that an access depends on, axis by axis."""
    found = (atom for index in access.index for atom in sorted(leaves(index), key=lambda each: each.serial))
    return list(dict.fromkeys(atom for atom in found if isinstance(atom, Loop)))


def _reading(nest: Nest, old: Access, new: Access) -> Nest:
    """A product that takes an operand from elsewhere."""
    operands = nest.totals[0].operands

    def change(each: Expression) -> Expression:
        return load(new) if isinstance(each, Load) and each in operands and each.access == old else each

    return nest.mapped(change, lambda access: access)
