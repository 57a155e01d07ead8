"""Groups nests into kernels, and kernels into stages that the threads share without meeting."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...ir.batch import counts_samples
from ...ir.index import Loop, bounds, size_hint
from ...ir.loops import Buffer, Check, Nest, SequentialLoop, hinted_trip_count
from ...ir.units import LoopBody, units
from ..emit.printer import is_far
from ..schedule.costs import CostModel, shares_work_within
from ..schedule.lanes import stride
from ..schedule.schedules import COST_WORTH_THREADS, Schedule, Tiling, Transposition, VectorLoop
from ..schedule.search import Scheduled
from .blocks import cut_into_blocks
from .kernels import BlockGroup, Kernel, Stage, cost_per_iteration, is_tiny, total_trip_count
from .routing import Route, route

LARGEST_JOINT_KERNEL = 300  # expressions
SHALLOW_PRODUCT = 8  # terms
LARGEST_ON_STACK = 1024  # bytes


class _Planner:
    def __init__(self, scheduled: Scheduled, costs: CostModel) -> None:
        self.scheduled, self.costs = scheduled, replace(costs, shards=(shards := dict(costs.shards)))
        for nest in scheduled.loop_program.nests:  # a repacked copy has its source's owners
            if len(nest.expressions) == 1 and (loop := costs.sharded_loop(nest)) and loop.index in nest.writes[0].index:
                shards.setdefault(nest.writes[0].buffer, nest.writes[0].index.index(loop.index))
        self.stages: list[Stage] = []

    def place_all(self, nests: Sequence[Nest], within: tuple[SequentialLoop, ...]) -> None:
        for unit in units(nests, len(within)):
            if isinstance(unit, Nest):
                self.place(unit)
            elif stage := self.whole_repeat(unit, within):
                self.stages.append(stage)
            else:
                self.place_all(unit.nests, unit.nests[0].within[: len(within) + 1])

    def whole_repeat(self, body: LoopBody, within: tuple[SequentialLoop, ...]) -> Stage | None:
        """A stage in which each task takes its own samples through all the steps, if samples never meet."""
        if all(is_tiny(nest, self.scheduled.schedules[nest]) for nest in body.nests):
            return None
        for extent in sorted((loop.extent for loop in body.nests[0].loops), key=counts_samples, reverse=True):
            stage = Stage(within, extent)
            if all(any(self.join(stage, nest, loop) for loop in self.splits(nest)) for nest in body.nests):
                stage.runs[0].needs_rows = True  # each step fetches the weights again
                return stage
        return None

    def place(self, nest: Nest) -> None:
        schedule, splits = self.scheduled.schedules[nest], self.splits(nest)
        last = self.stages[-1] if self.stages and self.stages[-1].within == nest.within else None
        is_owned = bool(splits) and splits[0] is self.costs.sharded_loop(nest)
        most_slots = cost_per_iteration(nest, schedule) * bounds(total_trip_count(nest))[1]
        # A transposition reads weights that other cores hold. Each of its reader's threads should make its own part.
        large = most_slots * (8 if isinstance(schedule, Transposition) else 1) > COST_WORTH_THREADS
        insists = is_owned or bool(self.costs.sample_loop(nest)) or (large and isinstance(schedule, Tiling))
        joinable = splits[:1] if insists else splits
        if last and large and not is_owned and not self.costs.sample_loop(nest) and schedule.cost > COST_WORTH_THREADS:
            best = self.evenness(nest, splits[0]) if splits else 0
            joinable = [loop for loop in splits[:1] if self.evenness(nest, loop, last.granule) >= 0.8 * best]
        if last and (by_target := route(nest)) and self.is_table_of(last, nest.writes[0].buffer):
            joinable = [by_target, *joinable]
        if not last or not any(self.join(last, nest, loop) for loop in joinable):
            if splits and (large or insists):
                self.stages.append(Stage(nest.within, splits[0].extent))
                self.join(self.stages[-1], nest, splits[0])
            else:
                if not last or last.extent is not None:
                    self.stages.append(Stage(nest.within))
                self.stages[-1].runs[0].kernels.append(Kernel((nest,)))
        self.stages[-1].is_sharded |= is_owned

    def is_table_of(self, stage: Stage, buffer: Buffer) -> bool:
        """Whether the stage has begun to write a buffer that is too large for the cache."""
        return buffer in stage.written and size_hint(self.scheduled.bytes(buffer)) > self.costs.target.level2_bytes

    def join(self, stage: Stage, nest: Nest, loop: Loop) -> bool:
        """Add the nest, split along `loop`, if it would depend on no other task's work, nor they on its."""
        if loop.extent != stage.extent or stage.checks_empty:
            return False
        if nest.commits and (stage.checks or stage.has_inner_loops):  # a check may fail, and a loop may be stopped
            return False
        written, axes = {access.buffer for access in nest.writes}, _aligned_axes(nest, loop)
        changed = (each for each in axes if each in stage.aligned and (each in written or each in stage.written))
        if not all(axes[each] & stage.aligned[each] for each in changed):
            return False
        if nest.within != stage.within and not all(axes[each] for each in written):
            return False
        needs_rows = self.needs_rows(nest, loop)
        if {needs_rows, stage.runs[-1].needs_rows} == {True, False} and not nest.within:
            stage.runs.append(BlockGroup())
        run = stage.runs[-1]
        run.kernels.append(Kernel((nest,), loop))
        run.needs_rows = run.needs_rows if needs_rows is None else needs_rows
        stage.granule = math.lcm(stage.granule, _granule(self.scheduled.schedules[nest], loop))
        stage.written |= written
        stage.aligned |= {each: found & stage.aligned.get(each, found) for each, found in axes.items()}
        stage.checks |= nest.checks
        stage.checks_empty |= any(isinstance(x, Check) and bounds(x.extent)[0] < 1 for x in nest.expressions)
        return True

    def needs_rows(self, nest: Nest, loop: Loop) -> bool | None:
        """Whether only many samples at once can pay for fetching a product's weights, or one alone does."""
        if not nest.is_matmul:
            return None
        if shares_work_within(nest, loop):
            return False
        weights = (access.buffer for access in nest.reads if loop not in access.leaves)
        return sum(size_hint(self.scheduled.bytes(each)) for each in weights) > self.costs.target.level1_bytes or None

    def evenness(self, nest: Nest, loop: Loop, granule: int = 1) -> float:
        """How busy the threads are, on average, if they share out `loop`."""
        pieces = math.ceil(size_hint(loop.extent) / math.lcm(granule, _granule(self.scheduled.schedules[nest], loop)))
        return pieces / (math.ceil(pieces / self.costs.threads) * self.costs.threads or 1)

    def splits(self, nest: Nest) -> list[Loop]:
        """The loops that threads can share out, best first."""
        schedule = self.scheduled.schedules[nest]

        # So few weights are cheaper for every thread to read than their results are to pass on.
        is_shallow = nest.is_matmul and hinted_trip_count(nest.inner_loops) < SHALLOW_PRODUCT

        def rank(loop: Loop) -> tuple[float, ...]:
            # A thread that keeps its columns of the weights keeps them in its cache from call to call.
            by_columns = (
                not isinstance(schedule, VectorLoop) and loop is schedule.lanes.loop and not counts_samples(loop.extent)
            )
            balance = min(self.evenness(nest, loop), 0.9) * (1.3 if by_columns and not is_shallow else 1)
            return (
                loop is self.costs.sample_loop(nest),
                loop is self.costs.sharded_loop(nest),
                loop.extent in self.costs.sharded_extents and self.evenness(nest, loop) >= 0.75,
                balance,
                stride(nest, loop, schedule.lanes, self.scheduled.layouts),
            )

        free = [nest.split.loop] if nest.split else [loop for loop in nest.loops if loop not in nest.ordered]
        return sorted(free, key=rank, reverse=True)


def plan_stages(scheduled: Scheduled, costs: CostModel) -> list[Stage]:
    planner = _Planner(scheduled, costs)
    planner.place_all(scheduled.loop_program.nests, ())
    uses = Counter(buffer for nest in scheduled.loop_program.nests for buffer in nest.buffers)
    for stage in planner.stages:
        if stage.extent is None:
            stage.runs[0].kernels = list(_joined([kernel.nests[0] for kernel in stage.kernels], uses, scheduled))
        elif _wants_blocks(stage, scheduled, costs):
            cut_into_blocks(stage, uses, scheduled, costs.target)
    return planner.stages


def _wants_blocks(stage: Stage, scheduled: Scheduled, costs: CostModel) -> bool:
    """Whether it runs over samples, over a table's rows, or over a large copy that only sweeps read."""
    kinds = {type(scheduled.schedules[nest]) for nest in stage.nests}
    if kinds == {Transposition, VectorLoop} and any(map(is_far, stage.written)):
        return True
    return any(x.split is costs.sample_loop(x.nests[0]) or isinstance(x.split, Route) for x in stage.kernels)


def _granule(schedule: Schedule, loop: Loop) -> int:
    if isinstance(schedule, Transposition) and loop is schedule.source_lanes.loop:
        return schedule.source_lanes.width
    if schedule.lanes is None or loop is not schedule.lanes.loop:
        return 1
    return schedule.lanes.width * (
        schedule.vectors if isinstance(schedule, Tiling) and not schedule.ends_anywhere else 1
    )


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
