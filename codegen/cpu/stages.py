"""Groups nests into kernels, and kernels into stages that the threads share without meeting."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..index import Loop, Size, bounds, nominal, product
from ..loops import Body, Buffer, Nest, Repeat, nominal_turns, units
from .costs import Costs, shares_work_within
from .lanes import stride
from .routing import MOST_BLOCKS, Route, route
from .schedules import SLOTS_WORTH_THREADS, Schedule, Tiling, Transposition
from .scheduling import Scheduled

TINY_SLOTS = 200  # such nests share a kernel, so that LLVM keeps what passes between them in registers
LARGEST_JOINT_KERNEL = 300  # expressions
LARGEST_WINDOW = 49
LARGEST_ON_STACK = 1024  # bytes
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 32, 256


@dataclass(frozen=True, eq=False)
class Kernel:
    """One function. With `split`, it has one nest, and runs a range of that loop."""

    nests: tuple[Nest, ...]
    split: Loop | None = None
    on_stack: tuple[Buffer, ...] = ()

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Those that it is given."""
        touched = dict.fromkeys(buffer for nest in self.nests for buffer in nest.buffers)
        return [buffer for buffer in touched if buffer not in self.on_stack]

    @property
    def checks(self) -> bool:
        return any(nest.checks for nest in self.nests)

    @property
    def within(self) -> tuple[Repeat, ...]:
        return self.nests[0].within


@dataclass(eq=False)
class Stage:
    """Kernels that a task runs in turn on one range of `extent`. With no extent, the calling thread runs them once.

    Ranges start at multiples of `granule`. With `block`, none is longer than that, and a buffer that lives only
    within the stage has room for one range, along its axis in `local`, in each thread's own arena.
    The stage is started anew in each step of `within`. Any further repeats of its kernels run inside its tasks.
    """

    within: tuple[Repeat, ...]
    extent: Size | None = None
    kernels: list[Kernel] = field(default_factory=list)
    granule: int = 1
    block: int | None = None
    local: dict[Buffer, int] = field(default_factory=dict)
    aligned: dict[Buffer, set[int]] = field(default_factory=dict)  # axes that every access indexes by the split loop
    written: set[Buffer] = field(default_factory=set)
    needs_rows: bool | None = None  # whether its products want blocks of many samples, or of few
    checks: bool = False


class _Planner:
    def __init__(self, scheduled: Scheduled, costs: Costs) -> None:
        self.scheduled, self.costs = scheduled, costs
        self.stages: list[Stage] = []

    def place_all(self, nests: Sequence[Nest], within: tuple[Repeat, ...]) -> None:
        for unit in units(nests, len(within)):
            if isinstance(unit, Nest):
                self.place(unit)
            elif stage := self.whole_repeat(unit, within):
                self.stages.append(stage)
            else:
                self.place_all(unit.nests, unit.nests[0].within[: len(within) + 1])

    def whole_repeat(self, body: Body, within: tuple[Repeat, ...]) -> Stage | None:
        """A stage in which each task takes its own samples through all the steps, if samples never meet."""
        if all(is_tiny(nest, self.scheduled.schedules[nest]) for nest in body.nests):
            return None
        for extent in sorted((loop.extent for loop in body.nests[0].loops), key=lambda each: isinstance(each, int)):
            stage = Stage(within, extent)
            if all(any(self.join(stage, nest, loop) for loop in self.splits(nest)) for nest in body.nests):
                return stage
        return None

    def place(self, nest: Nest) -> None:
        schedule, splits = self.scheduled.schedules[nest], self.splits(nest)
        most_slots = slots_per_turn(nest, schedule) * bounds(all_turns(nest))[1]
        large = most_slots > SLOTS_WORTH_THREADS
        insists = bool(self.costs.sample_loop(nest)) or (large and isinstance(schedule, Tiling))
        last = self.stages[-1] if self.stages and self.stages[-1].within == nest.within else None
        joinable = splits[:1] if insists else splits
        if last and large and not self.costs.sample_loop(nest) and schedule.cost > SLOTS_WORTH_THREADS:
            best = self.evenness(nest, splits[0]) if splits else 0
            joinable = [loop for loop in splits[:1] if self.evenness(nest, loop, last.granule) >= 0.8 * best]
        if last and (by_target := route(nest)) and self.is_table_of(last, nest.writes[0].buffer):
            joinable = [by_target, *joinable]
        if last and any(self.join(last, nest, loop) for loop in joinable):
            return
        if splits and (large or insists):
            self.stages.append(Stage(nest.within, splits[0].extent))
            self.join(self.stages[-1], nest, splits[0])
            return
        if not last or last.extent is not None:
            self.stages.append(Stage(nest.within))
        self.stages[-1].kernels.append(Kernel((nest,)))

    def is_table_of(self, stage: Stage, buffer: Buffer) -> bool:
        """Whether the stage has begun to write a buffer that is too large for the cache."""
        return buffer in stage.written and nominal(self.scheduled.bytes(buffer)) > self.costs.target.level2_bytes

    def join(self, stage: Stage, nest: Nest, loop: Loop) -> bool:
        """Add the nest, split along `loop`, if it would depend on no other task's work, nor they on its."""
        needs_rows = self.needs_rows(nest, loop)
        if loop.extent != stage.extent or (nest.commits and stage.checks):
            return False
        if {needs_rows, stage.needs_rows} == {True, False} and not nest.within:
            return False
        written, axes = {access.buffer for access in nest.writes}, _aligned_axes(nest, loop)
        changed = (each for each in axes if each in stage.aligned and (each in written or each in stage.written))
        if not all(axes[each] & stage.aligned[each] for each in changed):
            return False
        if nest.within != stage.within and not all(axes[each] for each in written):
            return False
        stage.kernels.append(Kernel((nest,), loop))
        stage.granule = math.lcm(stage.granule, _granule(self.scheduled.schedules[nest], loop))
        stage.written |= written
        stage.aligned |= {each: found & stage.aligned.get(each, found) for each, found in axes.items()}
        stage.needs_rows = stage.needs_rows if needs_rows is None else needs_rows
        stage.checks |= nest.checks
        return True

    def needs_rows(self, nest: Nest, loop: Loop) -> bool | None:
        """Whether only many samples at once can pay for fetching a product's weights, or one alone does."""
        if not nest.is_product:
            return None
        if shares_work_within(nest, loop):
            return False
        weights = (access.buffer for access in nest.reads if loop not in access.leaves)
        return sum(nominal(self.scheduled.bytes(each)) for each in weights) > self.costs.target.level1_bytes or None

    def evenness(self, nest: Nest, loop: Loop, granule: int = 1) -> float:
        """How busy the threads are, on average, if they share out `loop`."""
        pieces = math.ceil(nominal(loop.extent) / math.lcm(granule, _granule(self.scheduled.schedules[nest], loop)))
        return pieces / (math.ceil(pieces / self.costs.threads) * self.costs.threads or 1)

    def splits(self, nest: Nest) -> list[Loop]:
        """The loops that threads can share out, best first."""
        schedule = self.scheduled.schedules[nest]

        def rank(loop: Loop) -> tuple[float, ...]:
            # A thread that keeps its columns of the weights keeps them in its cache, for the product and the update.
            by_columns = isinstance(schedule, Tiling) and loop is schedule.lanes.loop and isinstance(loop.extent, int)
            balance = min(self.evenness(nest, loop), 0.9) * (1.3 if by_columns else 1)
            return (
                loop is self.costs.sample_loop(nest),
                balance,
                stride(nest, loop, schedule.lanes, self.scheduled.layouts),
            )

        free = [nest.parts.loop] if nest.parts else [loop for loop in nest.loops if loop not in nest.ordered]
        return sorted(free, key=rank, reverse=True)

    def cut_into_blocks(self, stage: Stage, uses: Counter[Buffer]) -> None:
        """Size a stage's blocks so that what one kernel touches of a block stays in the second cache level."""
        assert stage.extent is not None
        inside = Counter(buffer for kernel in stage.kernels for buffer in kernel.buffers)
        for buffer, axes in stage.aligned.items():
            layout = self.scheduled.layouts[buffer]
            if buffer.kind == "temporary" and inside[buffer] == uses[buffer] and axes:
                slowest = layout.order[-1] if layout.panelled else next(n for n in layout.order if buffer.shape[n] != 1)
                if slowest in axes:
                    stage.local[buffer] = slowest
                    stage.granule = math.lcm(stage.granule, layout.width if slowest == layout.order[-1] else 1)
        once = (kernel.buffers for kernel in stage.kernels if kernel.within == stage.within)
        sizes = (sum(nominal(self.scheduled.bytes(each)) for each in used if stage.aligned[each]) for used in once)
        touched = max(sizes, default=0)
        target = self.costs.target
        rows = target.level2_bytes * nominal(stage.extent) // max((2 if stage.needs_rows else 4) * touched, 1)
        # Without a product to pay for each block's calls, narrow rows come in blocks that fill the first level.
        has_products = any(kernel.nests[0].is_product for kernel in stage.kernels)
        most = MOST_BLOCK_ROWS if has_products or not touched else rows * 2 * target.level1_bytes // target.level2_bytes
        rows = min(max(rows, FEWEST_BLOCK_ROWS if stage.needs_rows else 1), max(most, MOST_BLOCK_ROWS))
        if any(isinstance(kernel.split, Route) for kernel in stage.kernels):
            rows = max(rows, nominal(stage.extent) // MOST_BLOCKS)
        stage.block = -(-rows // stage.granule) * stage.granule


def plan_stages(scheduled: Scheduled, costs: Costs) -> list[Stage]:
    planner = _Planner(scheduled, costs)
    planner.place_all(scheduled.routine.nests, ())
    uses = Counter(buffer for nest in scheduled.routine.nests for buffer in nest.buffers)
    for stage in planner.stages:
        if stage.extent is None:
            stage.kernels = list(_joined([kernel.nests[0] for kernel in stage.kernels], uses, scheduled))
        elif any(x.split is costs.sample_loop(x.nests[0]) or isinstance(x.split, Route) for x in stage.kernels):
            planner.cut_into_blocks(stage, uses)
    return planner.stages


def slots_per_turn(nest: Nest, schedule: Schedule) -> float:
    return schedule.cost / nominal_turns((*nest.loops, *nest.inner_loops))


def all_turns(nest: Nest) -> Size:
    return product(loop.extent for loop in (*nest.loops, *nest.inner_loops))


def is_tiny(nest: Nest, schedule: Schedule) -> bool:
    return schedule.cost < TINY_SLOTS and isinstance(all_turns(nest), int)


def wants_unrolling(nest: Nest, schedule: Schedule) -> bool:
    """Whether LLVM should unroll, which takes long. It pays where loops are very short, as those over a window are."""
    inner = nest.inner_loops or [loop for loop in nest.loops if loop in nest.ordered][-2:]
    is_window = len(inner) > 1 and bounds(product(loop.extent for loop in inner))[1] <= LARGEST_WINDOW
    return is_tiny(nest, schedule) or (is_window and not isinstance(schedule, Tiling))


def _granule(schedule: Schedule, loop: Loop) -> int:
    if isinstance(schedule, Transposition) and loop is schedule.source_lanes.loop:
        return schedule.source_lanes.width
    if schedule.lanes is None or loop is not schedule.lanes.loop:
        return 1
    return schedule.lanes.width * (schedule.vectors if isinstance(schedule, Tiling) else 1)


def _aligned_axes(nest: Nest, loop: Loop) -> dict[Buffer, set[int]]:
    found: dict[Buffer, set[int]] = {}
    place = loop.place if isinstance(loop, Route) else loop.index
    for access in (*nest.reads, *nest.writes):
        axes = {axis for axis, index in enumerate(access.index) if index == place}
        found[access.buffer] = axes & found.get(access.buffer, axes)
    return found


def _joined(nests: Sequence[Nest], uses: Counter[Buffer], scheduled: Scheduled) -> Iterator[Kernel]:
    """A kernel for each nest, or for each run of tiny ones. A check ends its kernel, since a fault must end the run."""
    runs: list[list[Nest]] = []
    room = 0
    for nest in nests:
        tiny = is_tiny(nest, scheduled.schedules[nest])
        if not tiny or len(nest.expressions) > room:
            runs.append([])
            room = LARGEST_JOINT_KERNEL
        runs[-1].append(nest)
        room = room - len(nest.expressions) if tiny and not nest.checks else 0
    for run in runs:
        inside = Counter(buffer for nest in run for buffer in nest.buffers if buffer.kind == "temporary")
        sizes = {each: scheduled.bytes(each) for each in inside if inside[each] == uses[each]}
        small = tuple(each for each, size in sizes.items() if isinstance(size, int) and size <= LARGEST_ON_STACK)
        yield Kernel(tuple(run), None, small)
