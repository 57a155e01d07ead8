"""Chooses each nest's schedule, and with it the layouts of the temporaries that it is first to touch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ....runtime.values.layout import Layout
from ...ir.batch import batch_loop
from ...ir.blocks import is_in_blocks
from ...ir.index import Loop, Size, product, size_hint
from ...ir.loops import Buffer, LoopProgram, Nest, hinted_trip_count
from ...passes.order import delayed
from .costs import CostModel, has_large_samples, spatial_loops
from .lanes import Lanes, fitting_width
from .layouts import fixed_layouts
from .options import Option, options_along, with_loops_collapsed, with_rows_collapsed
from .packing import PackedCopy, Packer
from .schedules import Schedule
from .zeros import with_zero_skipping

HEAVY_SAMPLE = 50_000  # multiplications; such samples are divided among threads one by one, and not in whole vectors
MOST_COPIES = 64  # of each element, in a packed operand; the windows of a 7 x 7 kernel stay within it
BATCH_LANES_PENALTY = 1.1  # vectorising the batch must win by this factor: costs are rough, and odd batches waste lanes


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
    """Schedule all nests greedily, with and without vectorising the batch, and keep the cheaper result.

    A greedy choice fixes layouts that may slow later nests down, which is why two searches compete. The second is
    skipped if the first leaves few lanes idle.
    """
    layouts = fixed_layouts(loop_program, given, costs.target)
    plain = _Scheduler(loop_program, dict(layouts), costs, batch_lanes=False).run()
    idle = sum(x.cost * nest.hinted_steps * _idle_share(nest, x, costs) for nest, x in plain.schedules.items())
    if idle * BATCH_LANES_PENALTY < plain.cost * (BATCH_LANES_PENALTY - 1):
        return plain
    free = _Scheduler(loop_program, layouts, costs, batch_lanes=True).run()
    return free if free.cost * BATCH_LANES_PENALTY < plain.cost else plain


def with_packing_delayed(program: LoopProgram, packing: frozenset[Nest], costs: CostModel) -> LoopProgram:
    """Sink packing nests to their readers, except where those run in blocks of rows or in a sequential loop."""
    early = {buffer for nest in program.nests if nest.within or costs.sample_loop(nest) for buffer in nest.buffers}
    late = {nest for nest in packing if nest.writes[0].buffer not in early}
    return replace(program, nests=tuple(delayed(program.nests, late)))


def _idle_share(nest: Nest, schedule: Schedule, costs: CostModel) -> float:
    """The share of a schedule's lanes that do nothing useful, which is about the most that another could gain."""
    if schedule.lanes is None:
        return 1
    trip_count, width = hinted_trip_count([schedule.lanes.loop]), costs.width(nest)
    return 1 - trip_count / (trip_count + -trip_count % width)


def _is_heavy(matmul: Nest, samples: Loop) -> bool:
    trip_count = hinted_trip_count(loop for loop in (*matmul.loops, *matmul.inner_loops) if loop is not samples)
    return trip_count >= HEAVY_SAMPLE or has_large_samples(matmul, samples)


class _CostsInBlock(CostModel):
    """In a loop over blocks, one thread runs each nest whole."""

    def sample_loop(self, nest: Nest) -> None:
        return None


class _Scheduler:
    """One greedy search. `batch_lanes` allows vectorising the batch, and a matmul's spatial dimensions."""

    def __init__(
        self, loop_program: LoopProgram, layouts: dict[Buffer, Layout], costs: CostModel, batch_lanes: bool
    ) -> None:
        self.loop_program, self.layouts, self.costs, self.batch_lanes = loop_program, layouts, costs, batch_lanes
        self.packer = Packer(loop_program.nests, costs)
        rows = ((nest, batch_loop(nest)) for nest in loop_program.nests if nest.is_matmul)
        self.heavy_extents = {loop.extent for nest, loop in rows if loop and _is_heavy(nest, loop)}

    def run(self) -> Scheduled:
        nests = self.loop_program.nests
        chosen = {nest: self._choose(nest) for nest in nests if nest.is_matmul or self._is_guided(nest)}
        chosen |= {nest: self._choose(nest) for nest in reversed(nests) if nest not in chosen}
        schedules = self.packer.inserted({chosen[nest].nest: chosen[nest].schedule for nest in nests})
        for nest in schedules:
            for buffer in nest.buffers:
                self.layouts.setdefault(buffer, Layout.plain(len(buffer.shape)))
        schedules = with_zero_skipping(schedules, self.layouts, self.costs.target)
        packing = frozenset(packed_copy.nest for packed_copy in self.packer.made.values())
        return Scheduled(replace(self.loop_program, nests=tuple(schedules)), schedules, self.layouts, packing)

    def _is_guided(self, nest: Nest) -> bool:
        """Whether the layouts so far favour some loop to vectorise. If not, the nest's readers choose first."""
        known = (access for access in (*nest.reads, *nest.writes) if access.buffer in self.layouts)
        return len(nest.loops) + len(nest.inner_loops) < 2 or any(len(access.loops) > 1 for access in known)

    def _choose(self, nest: Nest) -> Option:
        options = (x for x in self._options(nest) if not any(map(self._takes_too_much_memory, x.packed_copies)))
        best = min(options, key=lambda option: option.cost)
        self.layouts |= best.layouts
        self.packer.made |= {packed_copy.key: packed_copy for packed_copy in best.packed_copies}
        return best

    def _takes_too_much_memory(self, packed_copy: PackedCopy) -> bool:
        """Packing a large kernel's windows would store each pixel once for every position of the kernel."""
        source, copy = (size_hint(product(x.shape)) for x in (packed_copy.nest.reads[0].buffer, packed_copy.buffer))
        return copy > MOST_COPIES * source and copy * packed_copy.buffer.itemsize > self.costs.target.level2_bytes

    def _options(self, nest: Nest) -> Iterator[Option]:
        costs = _CostsInBlock(self.costs.target, 1, self.costs.few) if is_in_blocks(nest) else self.costs
        yield Option(nest, costs.vector_loop(nest, None, self.layouts))
        if collapsed := with_loops_collapsed(nest, self.layouts, costs):
            yield from self._options(collapsed)
        for collapsed in with_rows_collapsed(nest, self.layouts):
            yield from self._options(collapsed)
        for loop in reversed(self._vectorisable(nest)):
            lanes = Lanes(loop, fitting_width(loop.extent, self.costs.width(nest)))
            if loop.extent != 0 and lanes.width > 1:
                yield from options_along(nest, lanes, self.layouts, costs, self.packer)

    def _vectorisable(self, nest: Nest) -> list[Loop]:
        loops = [loop for loop in (*nest.loops, *nest.inner_loops) if loop not in nest.ordered]
        samples = nest.split.loop if nest.split and nest.split.over_batch else batch_loop(nest)
        if samples is None or self.batch_lanes:
            return loops
        sets_layouts = samples in nest.loops and any(buffer not in self.layouts for buffer in nest.buffers)
        if len(loops) > 1 and (nest.is_matmul or sets_layouts):
            avoided = [samples, *(spatial_loops(nest, samples) if nest.is_matmul else ())]
            loops = [loop for loop in loops if loop not in avoided] or loops
        # Heavy samples are divided among threads more finely than by whole vectors.
        return [loop for loop in loops if loop is not samples or loop.extent not in self.heavy_extents]
