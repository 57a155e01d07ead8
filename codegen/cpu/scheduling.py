"""Chooses each nest's schedule, and with it the layouts of the temporaries that it is first to touch."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ...runtime.layout import Layout
from ..index import Loop, Size, bounds, leaves, nominal, product, substitute
from ..loops import (
    Access,
    Buffer,
    Load,
    Lookup,
    Nest,
    Repeat,
    Routine,
    Store,
    load,
    loads,
    nominal_turns,
    open_loops,
    unrolled,
)
from ..order import delayed, order, row_loop
from .costs import Costs, places, shares_work_within
from .lanes import Lanes, Pattern, fitting_width, offset, pattern
from .layouts import fixed_layouts, wanted_layout
from .schedules import Schedule
from .target import KIB

KERNEL_SLOTS = 60  # to start a kernel
MUCH_USED = 128
LONGEST_RAGGED = 40  # in a longer row, the last vector's idle lanes matter little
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
        return sum((each.schedule.cost + KERNEL_SLOTS) * _steps(each.nest) for each in (self, *self.repacks))


def schedule(routine: Routine, given: Mapping[Buffer, Layout], costs: Costs) -> Scheduled:
    """Each nest takes what is cheapest for itself, which may cost later ones dear, so two habits compete."""
    layouts = fixed_layouts(routine, given, costs.target)
    plain = _Scheduler(costs, dict(layouts), row_lanes=False).run(routine)
    idle = sum(each.cost * _steps(nest) * _idle_share(nest, each, costs) for nest, each in plain.schedules.items())
    if idle * ROW_LANES_HANDICAP < plain.cost * (ROW_LANES_HANDICAP - 1):
        return plain
    free = _Scheduler(costs, layouts, row_lanes=True).run(routine)
    return free if free.cost * ROW_LANES_HANDICAP < plain.cost else plain


def _idle_share(nest: Nest, schedule: Schedule, costs: Costs) -> float:
    """The share of a schedule's lanes that do nothing useful, which is about the most that another could gain."""
    if schedule.lanes is None:
        return 1
    turns, width = nominal_turns([schedule.lanes.loop]), costs.width(nest)
    return 1 - turns / (turns + -turns % width)


@dataclass
class _Scheduler:
    costs: Costs
    layouts: dict[Buffer, Layout]
    row_lanes: bool  # whether lanes may run along samples, and in a product along the places within one
    repacked: dict[Hashable, Buffer] = field(default_factory=dict)
    stand_ins: dict[tuple[int, Size], Loop] = field(default_factory=dict)
    changes: dict[Buffer, set[Repeat]] = field(default_factory=dict)  # the repeats in which each buffer is written
    rich_extents: set[Size] = field(default_factory=set)  # these come in blocks too small to fill a vector

    def run(self, routine: Routine) -> Scheduled:
        chosen: dict[Nest, _Option] = {}
        undecided = []
        for nest in routine.nests:
            for access in nest.writes:
                self.changes.setdefault(access.buffer, set()).update(nest.within)
            if nest.is_product and (samples := row_loop(nest)) and shares_work_within(nest, samples):
                self.rich_extents.add(samples.extent)
        for nest in routine.nests:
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
        ordered = order(replace(routine, nests=tuple(schedules)))
        # Only a copy for work in row blocks must be made beforehand. Any other is best made just before it is read.
        late = {
            repack.nest
            for option in chosen.values()
            for repack in option.repacks
            if not option.nest.within and not self.costs.sample_loop(option.nest)
        }
        return Scheduled(replace(ordered, nests=tuple(delayed(ordered.nests, late))), schedules, self.layouts)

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
        if flat := self._flattened(nest):
            yield from self._options(flat)
        samples = nest.parts.loop if nest.parts else row_loop(nest)
        sets_layouts = samples in nest.loops and any(buffer not in self.layouts for buffer in nest.buffers)
        if samples and not self.row_lanes and len(loops) > 1 and (nest.is_product or sets_layouts):
            avoided = [samples, *(places(nest, samples) if nest.is_product else ())]
            loops = [loop for loop in loops if loop not in avoided] or loops
        if samples and samples in loops and samples.extent in self.rich_extents and not self.row_lanes:
            loops.remove(samples)
        for loop in reversed(loops):
            lanes = Lanes(loop, fitting_width(loop.extent, self.costs.width(nest)))
            if loop.extent != 0 and lanes.width > 1:
                yield from self._options_along(nest, lanes)

    def _flattened(self, nest: Nest) -> Nest | None:
        """The nest with its two last loops as one, if the last is ragged and every operand runs on across both."""
        if len(nest.loops) < 2 or nest.inner_loops or nest.ordered or any(x not in self.layouts for x in nest.buffers):
            return None
        *outer, slow, fast = nest.loops
        if (
            not isinstance(fast.extent, int)
            or not fast.extent % self.costs.width(nest) > 0
            or fast.extent > LONGEST_RAGGED
        ):
            return None
        both = Loop(slow.extent * fast.extent)
        flat = nest.substituted({slow: both.index // fast.extent, fast: both.index % fast.extent})
        places = (offset(x, self.layouts[x.buffer]) for x in (*flat.reads, *flat.writes))
        if any(both in leaves(place) and both in leaves(place - both.index) for place in places):
            return None
        return replace(flat, loops=(*outer, both))

    def _options_along(self, nest: Nest, lanes: Lanes) -> Iterator[_Option]:
        wanted = self._wanted(nest, lanes)
        layouts = ChainMap(wanted, self.layouts)
        yield from (_Option(*each, wanted) for each in self._sweeps(nest, lanes, layouts))
        is_plain_product = nest.is_product and not nest.lookups and all(x.extent != 0 for x in nest.inner_loops)
        operands = list(loads(nest.totals[0].operands)) if is_plain_product else _copyable(nest)
        spread = [number for number, access in enumerate(operands) if lanes.loop in access.leaves]
        tiled = is_plain_product and len(spread) == 1 and lanes.loop in nest.loops
        wanted, repacks, original = dict(wanted), [], nest
        layouts = ChainMap(wanted, self.layouts)
        for access in dict.fromkeys(operands[number] for number in spread):
            found = pattern(access.substituted(lanes.values), layouts[access.buffer], lanes)
            if found is Pattern.SCATTERED or (tiled and (found is Pattern.MASKED or _crowds(nest, access, layouts))):
                packed, repack = self._repack(nest, access, lanes, layouts)
                nest = _reading(nest, access, packed)
                if repack:
                    repacks.append(repack)
                    wanted[packed.buffer] = repack.layout
        if tiled:
            yield from (
                _Option(nest, x, wanted, tuple(repacks)) for x in self.costs.tilings(nest, lanes, spread[0], layouts)
            )
        if nest is not original:
            yield from (_Option(*each, wanted, tuple(repacks)) for each in self._sweeps(nest, lanes, layouts))

    def _sweeps(self, nest: Nest, lanes: Lanes, layouts: Mapping[Buffer, Layout]) -> Iterator[tuple[Nest, Schedule]]:
        """Sweeps in vectors of one register or several, and with short outer loops unrolled round a long sum."""
        widths = [lanes]
        if nest.inner_loops or nest.lookups:
            most = ACCUMULATORS * lanes.width
            if nominal_turns([lanes.loop]) >= 2 * most or lanes.loop.extent in (most // 2, most):
                widths.append(Lanes(lanes.loop, fitting_width(lanes.loop.extent, most)))
        for each in widths:
            yield nest, self.costs.sweep(nest, each, layouts)
            jammed, registers = nest, each.width // lanes.width
            for loop in reversed(nest.loops if nest.parts and nest.is_product else ()):
                registers *= bounds(loop.extent)[1] if loop is not lanes.loop else 1
                if (
                    loop is not lanes.loop
                    and registers <= self.costs.target.registers * 3 // 4
                    and self._untiled(nest, lanes)
                ):
                    jammed = unrolled(jammed, loop)
                    yield jammed, self.costs.sweep(jammed, each, layouts)

    @staticmethod
    def _untiled(nest: Nest, lanes: Lanes) -> bool:
        return bool(nest.lookups) or all(lanes.loop in access.leaves for access in loads(nest.totals[0].operands))

    def _wanted(self, nest: Nest, lanes: Lanes) -> dict[Buffer, Layout]:
        open_accesses = (access for access in (*nest.reads, *nest.writes) if access.buffer not in self.layouts)
        wishes = (
            (access.buffer, wanted_layout(access, lanes.loop, lanes.width, row_loop(nest))) for access in open_accesses
        )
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


def _crowds(nest: Nest, wide: Access, layouts: Mapping[Buffer, Layout]) -> bool:
    """Whether a much used operand's rows lie so that few cache sets, or many pages, would hold a panel of it."""
    place = offset(wide, layouts[wide.buffer])
    steps = (nominal(substitute(place, {loop: 1}) - place) * wide.buffer.itemsize for loop in nest.inner_loops)
    step, uses = min(map(abs, steps), default=0), nominal_turns(x for x in nest.loops if x not in wide.leaves)
    return min(uses, nominal_turns(nest.inner_loops)) >= MUCH_USED and step > 0 and (step % KIB == 0 or step > 4 * KIB)


def _copyable(nest: Nest) -> list[Access]:
    """What a nest could read from a copy in a better order."""
    written = {access.buffer for access in nest.writes}
    plain = (x for x in loads(nest.expressions) if not any(isinstance(atom, Lookup) for atom in x.leaves))
    return [x for x in plain if x.buffer not in written]


def _reading(nest: Nest, old: Access, new: Access) -> Nest:
    """A nest that takes an operand from elsewhere."""
    return nest.mapped(lambda x: load(new) if isinstance(x, Load) and x.access == old else x, lambda access: access)
