"""Groups nests into kernels, and kernels into stages, within which threads need no barrier."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...ir.batch import counts_samples
from ...ir.blocks import BlockLoop
from ...ir.index import Loop, bounds, size_hint
from ...ir.loops import Buffer, Check, Conditional, Nest, SequentialLoop, hinted_trip_count
from ...ir.units import LoopBody, units
from ..emit.printer import exceeds_cache
from ..schedule.costs import CostModel, has_large_samples
from ..schedule.lanes import stride
from ..schedule.schedules import COST_WORTH_THREADS, Schedule, Tiling, Transposition, VectorLoop
from ..schedule.search import Scheduled
from .blocks import cut_into_blocks
from .kernels import BlockGroup, BlockLocal, Kernel, Stage, cost_per_iteration, is_tiny, total_trip_count
from .routing import Route, route

LARGEST_JOINT_KERNEL = 300  # expressions; it bounds Numba's compile time, which is superlinear in a kernel's length
SHALLOW_MATMUL = 8  # terms in each sum; see `parallel_loops`
LARGEST_ON_STACK = 1024  # bytes; on the stack, LLVM can promote a small temporary to registers
# Estimates for choosing the parallel loop; they are not tuned. A balance is the threads' average utilisation.
TRANSPOSITION_WEIGHT = 8  # its cost leaves out the traffic between cores, so threads gain from it sooner
BALANCE_TO_JOIN = 0.8  # of the best balance; joining a stage saves a barrier, which is worth that loss
GOOD_BALANCE = 0.9  # loops that reach this tie, and their strides decide
SHARDED_BALANCE = 0.75  # down to this, it is better to follow the weights' shards
COLUMNS_BONUS = 1.3  # for keeping weights in one thread's cache


class _Planner:
    def __init__(self, scheduled: Scheduled, costs: CostModel) -> None:
        self.scheduled, self.costs = scheduled, replace(costs, shards=(shards := dict(costs.shards)))
        for nest in scheduled.loop_program.nests:  # a packed copy is sharded like its source
            if len(nest.expressions) == 1 and (loop := costs.sharded_loop(nest)) and loop.index in nest.writes[0].index:
                shards.setdefault(nest.writes[0].buffer, nest.writes[0].index.index(loop.index))
        self.stages: list[Stage] = []

    def add_all(self, nests: Sequence[Nest], within: tuple[SequentialLoop, ...]) -> None:
        for unit in units(nests, len(within)):
            if isinstance(unit, Nest):
                self.add(unit)
            elif isinstance(loop := unit.nests[0].within[len(within)], BlockLoop):
                kernels = [Kernel((nest,)) for nest in unit.nests]
                self.stages.append(Stage(within, loop.steps, [BlockGroup(kernels)], block_loop=loop))
            elif stage := self.whole_loop_stage(unit, within):
                self.stages.append(stage)
            else:
                self.add_all(unit.nests, unit.nests[0].within[: len(within) + 1])

    def whole_loop_stage(self, body: LoopBody, within: tuple[SequentialLoop, ...]) -> Stage | None:
        """One stage for a whole sequential loop, if samples are independent: each task runs all steps on its own."""
        if isinstance(body.nests[0].within[len(within)], Conditional):
            return None
        if all(is_tiny(nest, self.scheduled.schedules[nest]) for nest in body.nests):
            return None
        for extent in sorted((loop.extent for loop in body.nests[0].loops), key=counts_samples, reverse=True):
            stage = Stage(within, extent)
            if all(any(self.join(stage, nest, loop) for loop in self.parallel_loops(nest)) for nest in body.nests):
                stage.groups[0].wants_large_blocks = True  # each step fetches the weights again
                return stage
        return None

    def add(self, nest: Nest) -> None:
        schedule, parallel_loops = self.scheduled.schedules[nest], self.parallel_loops(nest)
        last = self.stages[-1] if self.stages and self.stages[-1].within == nest.within else None
        is_sharded = bool(parallel_loops) and parallel_loops[0] is self.costs.sharded_loop(nest)
        most_cost = cost_per_iteration(nest, schedule) * bounds(total_trip_count(nest))[1]
        # A transposition reads weights from other cores' caches. Each thread should transpose the part it will use.
        large = most_cost * (TRANSPOSITION_WEIGHT if isinstance(schedule, Transposition) else 1) > COST_WORTH_THREADS
        needs_best_loop = is_sharded or bool(self.costs.sample_loop(nest)) or (large and isinstance(schedule, Tiling))
        joinable = parallel_loops[:1] if needs_best_loop else parallel_loops
        if (
            last
            and large
            and not is_sharded
            and not self.costs.sample_loop(nest)
            and schedule.cost > COST_WORTH_THREADS
        ):
            least = BALANCE_TO_JOIN * self.load_balance(nest, parallel_loops[0]) if parallel_loops else 0
            joinable = [loop for loop in parallel_loops[:1] if self.load_balance(nest, loop, last.granule) >= least]
        if last and (by_target := route(nest)) and self.is_table_of(last, nest.writes[0].buffer):
            joinable = [by_target, *joinable]
        if not last or not any(self.join(last, nest, loop) for loop in joinable):
            if parallel_loops and (large or needs_best_loop):
                self.stages.append(Stage(nest.within, parallel_loops[0].extent))
                self.join(self.stages[-1], nest, parallel_loops[0])
            else:
                if not last or last.extent is not None:
                    self.stages.append(Stage(nest.within))
                self.stages[-1].groups[0].kernels.append(Kernel((nest,)))
        self.stages[-1].is_sharded |= is_sharded

    def is_table_of(self, stage: Stage, buffer: Buffer) -> bool:
        """Whether the stage has begun to write a buffer that is too large for the cache."""
        return buffer in stage.written and size_hint(self.scheduled.bytes(buffer)) > self.costs.target.level2_bytes

    def join(self, stage: Stage, nest: Nest, loop: Loop) -> bool:
        """Add the nest to the stage, in parallel along `loop`, unless that creates a dependence between tasks."""
        if loop.extent != stage.extent or stage.checks_empty or stage.block_loop:
            return False
        if nest.commits and (stage.checks or stage.has_inner_loops):  # a check may fail, and a loop may be stopped
            return False
        written, axes = {access.buffer for access in nest.writes}, _aligned_axes(nest, loop)
        changed = (each for each in axes if each in stage.aligned and (each in written or each in stage.written))
        if not all(axes[each] & stage.aligned[each] for each in changed):
            return False
        if nest.within != stage.within and not all(axes[each] for each in written):
            return False
        wants_large_blocks = self.wants_large_blocks(nest, loop)
        if {wants_large_blocks, stage.groups[-1].wants_large_blocks} == {True, False} and not nest.repeats:
            stage.groups.append(BlockGroup())
        group = stage.groups[-1]
        group.kernels.append(Kernel((nest,), loop))
        group.wants_large_blocks = group.wants_large_blocks if wants_large_blocks is None else wants_large_blocks
        stage.granule = math.lcm(stage.granule, granule_of(self.scheduled.schedules[nest], loop))
        stage.written |= written
        stage.aligned |= {each: found & stage.aligned.get(each, found) for each, found in axes.items()}
        stage.checks |= nest.checks
        stage.checks_empty |= any(isinstance(x, Check) and bounds(x.extent)[0] < 1 for x in nest.expressions)
        return True

    def wants_large_blocks(self, nest: Nest, loop: Loop) -> bool | None:
        """True if a matmul needs many samples to amortise loading its weights, False if one does, else None."""
        if not nest.is_matmul:
            return None
        if has_large_samples(nest, loop):
            return False
        weights = (access.buffer for access in nest.reads if loop not in access.leaves)
        return sum(size_hint(self.scheduled.bytes(each)) for each in weights) > self.costs.target.level1_bytes or None

    def load_balance(self, nest: Nest, loop: Loop, granule: int = 1) -> float:
        """The threads' average utilisation if `loop` is divided among them."""
        pieces = math.ceil(size_hint(loop.extent) / math.lcm(granule, granule_of(self.scheduled.schedules[nest], loop)))
        return pieces / (math.ceil(pieces / self.costs.threads) * self.costs.threads or 1)

    def parallel_loops(self, nest: Nest) -> list[Loop]:
        """The loops that can be divided among threads, best first."""
        schedule = self.scheduled.schedules[nest]

        # With so few weights, it is cheaper for every thread to read them all than to exchange the results.
        is_shallow = nest.is_matmul and hinted_trip_count(nest.inner_loops) < SHALLOW_MATMUL

        def rank(loop: Loop) -> tuple[float, ...]:
            # A thread that keeps its columns of the weights keeps them in its cache from call to call.
            by_columns = (
                not isinstance(schedule, VectorLoop) and loop is schedule.lanes.loop and not counts_samples(loop.extent)
            )
            balance = min(self.load_balance(nest, loop), GOOD_BALANCE)
            balance *= COLUMNS_BONUS if by_columns and not is_shallow else 1
            return (
                loop is self.costs.sample_loop(nest),
                loop is self.costs.sharded_loop(nest),
                loop.extent in self.costs.sharded_extents and self.load_balance(nest, loop) >= SHARDED_BALANCE,
                balance,
                stride(nest, loop, schedule.lanes, self.scheduled.layouts),
            )

        if nest.can_be_undone or nest.undoes:  # a serial kernel is never stopped halfway
            return []
        free = [nest.split.loop] if nest.split else [loop for loop in nest.loops if loop not in nest.ordered]
        return sorted(free, key=rank, reverse=True)


def plan_stages(scheduled: Scheduled, costs: CostModel) -> list[Stage]:
    planner = _Planner(scheduled, costs)
    planner.add_all(scheduled.loop_program.nests, ())
    uses = Counter(buffer for nest in scheduled.loop_program.nests for buffer in nest.buffers)
    for stage in planner.stages:
        if stage.extent is None:
            stage.groups[0].kernels = list(_joined([kernel.nests[0] for kernel in stage.kernels], uses, scheduled))
        elif stage.block_loop:
            inside = Counter(buffer for nest in stage.nests for buffer in nest.buffers if buffer.is_scratch)
            stage.local = {buffer: BlockLocal(None, None) for buffer in inside if inside[buffer] == uses[buffer]}
        elif _wants_blocks(stage, scheduled, costs):
            cut_into_blocks(stage, uses, scheduled, costs.target)
    return planner.stages


def _wants_blocks(stage: Stage, scheduled: Scheduled, costs: CostModel) -> bool:
    """Whether a stage runs over samples, over a table's rows, or over a large copy that only vector loops read."""
    kinds = {type(scheduled.schedules[nest]) for nest in stage.nests}
    if kinds == {Transposition, VectorLoop} and any(map(exceeds_cache, stage.written)):
        return True
    return any(x.split is costs.sample_loop(x.nests[0]) or isinstance(x.split, Route) for x in stage.kernels)


def granule_of(schedule: Schedule, loop: Loop) -> int:
    if isinstance(schedule, Tiling) and schedule.grouping and loop is schedule.grouping.depth.loop:
        return schedule.grouping.depth.width
    if isinstance(schedule, Transposition) and loop is schedule.source_lanes.loop:
        return schedule.source_lanes.width
    if schedule.lanes is None or loop is not schedule.lanes.loop:
        return 1
    return schedule.lanes.width * (
        schedule.vectors if isinstance(schedule, Tiling) and not schedule.has_partial_tiles else 1
    )


def _aligned_axes(nest: Nest, loop: Loop) -> dict[Buffer, set[int]]:
    found: dict[Buffer, set[int]] = {}
    position = loop.row if isinstance(loop, Route) else loop.index
    for access in (*nest.reads, *nest.writes):
        axes = {axis for axis, index in enumerate(access.index) if index == position}
        found[access.buffer] = axes & found.get(access.buffer, axes)
    return found


def _joined(nests: Sequence[Nest], uses: Counter[Buffer], scheduled: Scheduled) -> Iterator[Kernel]:
    """A kernel for each nest, or for adjacent tiny ones. An index check ends its kernel, as a fault ends the call."""
    joint: list[list[Nest]] = []
    budget = 0
    for nest in nests:
        tiny = is_tiny(nest, scheduled.schedules[nest]) and not nest.undoes
        if not tiny or len(nest.expressions) > budget:
            joint.append([])
            budget = LARGEST_JOINT_KERNEL
        joint[-1].append(nest)
        budget = budget - len(nest.expressions) if tiny and not nest.checks else 0
    for neighbours in joint:
        inside = Counter(buffer for nest in neighbours for buffer in nest.buffers if buffer.kind == "temporary")
        sizes = {each: scheduled.bytes(each) for each in inside if inside[each] == uses[each]}
        small = tuple(each for each, size in sizes.items() if isinstance(size, int) and size <= LARGEST_ON_STACK)
        yield Kernel(tuple(neighbours), None, small)
