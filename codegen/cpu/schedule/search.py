"""Chooses each nest's schedule, and with it the layouts of the temporaries that it is first to touch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ....runtime.values.layout import Layout
from ...ir.batch import batch_loop
from ...ir.index import Loop, Size
from ...ir.loops import Buffer, LoopProgram, Nest, hinted_trip_count
from ...passes.order import delayed
from .costs import CostModel, places, shares_work_within
from .lanes import Lanes, fitting_width
from .layouts import fixed_layouts
from .options import Option, options_along, with_rows_joined
from .packing import Packer
from .schedules import Schedule

HEAVY_SAMPLE = 50_000  # multiplications
ROW_LANES_HANDICAP = 1.1  # the cost model is rough, and samples along the lanes waste more on an odd batch


@dataclass(frozen=True)
class Scheduled:
    loop_program: LoopProgram
    schedules: dict[Nest, Schedule]
    layouts: dict[Buffer, Layout]
    packing: frozenset[Nest] = frozenset()  # the nests that scheduling has added, to pack operands

    @property
    def cost(self) -> float:
        return sum(schedule.cost * nest.hinted_steps for nest, schedule in self.schedules.items())

    def bytes(self, buffer: Buffer) -> Size:
        size: Size = self.layouts[buffer].size(buffer.shape) * buffer.itemsize
        return size


def schedule(loop_program: LoopProgram, given: Mapping[Buffer, Layout], costs: CostModel) -> Scheduled:
    """Each nest takes what is cheapest for itself, which may cost later ones dear, so two habits compete."""
    layouts = fixed_layouts(loop_program, given, costs.target)
    plain = _Scheduler(loop_program, dict(layouts), costs, row_lanes=False).run()
    idle = sum(x.cost * nest.hinted_steps * _idle_share(nest, x, costs) for nest, x in plain.schedules.items())
    if idle * ROW_LANES_HANDICAP < plain.cost * (ROW_LANES_HANDICAP - 1):
        return plain
    free = _Scheduler(loop_program, layouts, costs, row_lanes=True).run()
    return free if free.cost * ROW_LANES_HANDICAP < plain.cost else plain


def with_packing_delayed(program: LoopProgram, packing: frozenset[Nest], costs: CostModel) -> LoopProgram:
    """Only a copy for work in row blocks must be made beforehand. Any other is best made just before it is read."""
    early = {buffer for nest in program.nests if nest.within or costs.sample_loop(nest) for buffer in nest.buffers}
    late = {nest for nest in packing if nest.writes[0].buffer not in early}
    return replace(program, nests=tuple(delayed(program.nests, late)))


def _idle_share(nest: Nest, schedule: Schedule, costs: CostModel) -> float:
    """The share of a schedule's lanes that do nothing useful, which is about the most that another could gain."""
    if schedule.lanes is None:
        return 1
    turns, width = hinted_trip_count([schedule.lanes.loop]), costs.width(nest)
    return 1 - turns / (turns + -turns % width)


def _is_heavy(product: Nest, samples: Loop) -> bool:
    turns = hinted_trip_count(loop for loop in (*product.loops, *product.inner_loops) if loop is not samples)
    return turns >= HEAVY_SAMPLE or shares_work_within(product, samples)


class _Scheduler:
    """`row_lanes` says whether lanes may run along samples, and in a product along the places within one."""

    def __init__(
        self, loop_program: LoopProgram, layouts: dict[Buffer, Layout], costs: CostModel, row_lanes: bool
    ) -> None:
        self.loop_program, self.layouts, self.costs, self.row_lanes = loop_program, layouts, costs, row_lanes
        self.packer = Packer(loop_program.nests, costs)
        rows = ((nest, batch_loop(nest)) for nest in loop_program.nests if nest.is_matmul)
        self.rich_extents = {loop.extent for nest, loop in rows if loop and _is_heavy(nest, loop)}

    def run(self) -> Scheduled:
        nests = self.loop_program.nests
        chosen = {nest: self._choose(nest) for nest in nests if nest.is_matmul or self._is_guided(nest)}
        chosen |= {nest: self._choose(nest) for nest in reversed(nests) if nest not in chosen}
        schedules = self.packer.inserted({chosen[nest].nest: chosen[nest].schedule for nest in nests})
        for nest in schedules:
            for buffer in nest.buffers:
                self.layouts.setdefault(buffer, Layout.plain(len(buffer.shape)))
        packing = frozenset(repack.nest for repack in self.packer.made.values())
        return Scheduled(replace(self.loop_program, nests=tuple(schedules)), schedules, self.layouts, packing)

    def _is_guided(self, nest: Nest) -> bool:
        """Whether the layouts so far say anything on which loop to spread. If not, the nest's readers choose first."""
        known = (access for access in (*nest.reads, *nest.writes) if access.buffer in self.layouts)
        return len(nest.loops) + len(nest.inner_loops) < 2 or any(len(access.loops) > 1 for access in known)

    def _choose(self, nest: Nest) -> Option:
        best = min(self._options(nest), key=lambda option: option.cost)
        self.layouts |= best.layouts
        self.packer.made |= {repack.key: repack for repack in best.repacks}
        return best

    def _options(self, nest: Nest) -> Iterator[Option]:
        yield Option(nest, self.costs.sweep(nest, None, self.layouts))
        if joined := with_rows_joined(nest, self.layouts, self.costs):
            yield from self._options(joined)
        for loop in reversed(self._spreadable(nest)):
            lanes = Lanes(loop, fitting_width(loop.extent, self.costs.width(nest)))
            if loop.extent != 0 and lanes.width > 1:
                yield from options_along(nest, lanes, self.layouts, self.costs, self.packer)

    def _spreadable(self, nest: Nest) -> list[Loop]:
        loops = [loop for loop in (*nest.loops, *nest.inner_loops) if loop not in nest.ordered]
        samples = nest.split.loop if nest.split and nest.split.over_batch else batch_loop(nest)
        if samples is None or self.row_lanes:
            return loops
        sets_layouts = samples in nest.loops and any(buffer not in self.layouts for buffer in nest.buffers)
        if len(loops) > 1 and (nest.is_matmul or sets_layouts):
            avoided = [samples, *(places(nest, samples) if nest.is_matmul else ())]
            loops = [loop for loop in loops if loop not in avoided] or loops
        # Samples that are each much work are shared out more finely than by the vector.
        return [loop for loop in loops if loop is not samples or loop.extent not in self.rich_extents]
