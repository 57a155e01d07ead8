"""All that is decided about a CPU program before any of it is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ...runtime.values.layout import Layout
from ..ir.index import Size, varies
from ..ir.loops import Buffer
from ..ir.terms import TermGraph
from ..passes.debug import after_pass
from ..passes.fuse import fuse
from ..passes.lower import lower
from ..passes.memory import Arena, lifetimes, plan_arena
from ..passes.order import order, samples_first
from .host.stopping import needs_pieces, stoppable_stages
from .parallel.kernels import Kernel, Stage
from .parallel.recompute import recomputed
from .parallel.reductions import in_parts
from .parallel.scatters import with_accurate_scatters
from .parallel.stages import plan_stages
from .schedule.costs import CostModel
from .schedule.search import Scheduled, schedule, with_packing_delayed
from .schedule.sharding import shard_axes


@dataclass(frozen=True)
class Plan:
    scheduled: Scheduled
    stages: list[Stage]
    shared: Arena
    private: Arena  # one for each thread

    @cached_property
    def longest_ranges(self) -> dict[Kernel, int | None]:
        return {kernel: run.block for stage in self.stages for run in stage.runs for kernel in run.kernels}

    @cached_property
    def stoppable(self) -> set[Stage]:
        return stoppable_stages(self.stages, self.scheduled)

    @cached_property
    def in_pieces(self) -> set[Stage]:
        """The stages whose tasks cut a long range into pieces, so that they can stop between two."""
        return {stage for stage in self.stoppable if needs_pieces(stage, self.scheduled)}

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for stage in self.stages for kernel in stage.kernels]


def make_plan(graph: TermGraph, layouts: Mapping[int, Layout], costs: CostModel) -> Plan:
    """The CPU's pipeline. `layouts` are those that variables already have, by their numbers."""
    program = after_pass("lower", lower(graph))
    program = after_pass("accurate scatters", with_accurate_scatters(program))
    program = after_pass("fuse", fuse(program))
    program = after_pass("samples first", samples_first(program))
    costs = replace(costs, shards=shard_axes(program, costs))
    program = after_pass("split reductions", in_parts(program, costs))
    program = after_pass("order", order(program), ordered=True)

    # Scheduling chooses layouts too, and adds the nests that pack operands. Those need their places in the order.
    scheduled = schedule(program, {program.variables[number]: layout for number, layout in layouts.items()}, costs)
    program = after_pass("schedule", scheduled.loop_program, ordered=True)
    program = after_pass("order again", order(program), ordered=True)
    program = after_pass("delay packing", with_packing_delayed(program, scheduled.packing, costs), ordered=True)
    scheduled = replace(scheduled, loop_program=program)

    stages = plan_stages(scheduled, costs)
    if leaner := recomputed(scheduled, stages):
        after_pass("recompute", leaner.loop_program, ordered=True)
        scheduled, stages = leaner, plan_stages(leaner, costs)
    return Plan(scheduled, stages, *_arenas(scheduled, stages))


def _arenas(scheduled: Scheduled, stages: list[Stage]) -> tuple[Arena, Arena]:
    """Threads are at different places in a stage, so shared buffers live for all of it, and private ones need not."""
    shared: dict[Buffer, Size] = {}
    private: dict[Buffer, Size] = {}
    for stage in stages:
        for buffer in (each for kernel in stage.kernels for each in kernel.buffers if each.is_scratch):
            if local := stage.local.get(buffer):
                run = local.run or max(stage.runs, key=lambda each: each.block or 0)
                # A sample of unbounded size, such as a sequence, gets no room for rows that the batch lacks.
                is_open = sum(map(varies, buffer.shape)) > 1
                shape = [
                    *buffer.shape[: local.axis],
                    run.rows.index if is_open else run.block,
                    *buffer.shape[local.axis + 1 :],
                ]
                private[buffer] = scheduled.layouts[buffer].size(shape) * buffer.itemsize
            else:
                shared[buffer] = scheduled.bytes(buffer)
    in_turn = []
    for stage in stages:
        for run in stage.runs:
            # What outlives one of the run's blocks must outlive them all.
            touched = (buffer for kernel in run.kernels for buffer in kernel.buffers)
            lasting = [buffer for buffer in touched if buffer in stage.local and not stage.local[buffer].run]
            in_turn += [(kernel.within, [*kernel.buffers, *lasting]) for kernel in run.kernels]
    together = [
        (stage.within, [buffer for kernel in kernels for buffer in kernel.buffers])
        for stage in stages
        for kernels in ([[kernel] for kernel in stage.kernels] if stage.extent is None else [stage.kernels])
    ]
    return plan_arena(lifetimes(together), shared), plan_arena(lifetimes(in_turn), private)
