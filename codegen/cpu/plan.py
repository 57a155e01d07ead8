"""The CPU's pipeline of passes, and the plan that records their decisions before any code is emitted."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from ...runtime.values.layout import Layout
from ..ir.blocks import greatest, in_any_block
from ..ir.index import Size, varies
from ..ir.loops import Buffer, SequentialLoop, predicates
from ..ir.terms import TermGraph
from ..passes.blocking.chains import with_chains_blocked, with_products_blocked
from ..passes.blocking.sizing import Machine
from ..passes.blocking.transforms import with_transforms_blocked
from ..passes.debug import after_pass
from ..passes.fixed_batch import with_fixed_batch
from ..passes.fuse import fuse
from ..passes.lower import lower
from ..passes.memory import Arena, lifetimes, plan_arena
from ..passes.order import order, samples_first
from .derived import DerivedMemory, derived_memory, with_derived_values
from .host.stopping import needs_subdividing, stoppable_stages
from .parallel.blocks import wants_sample_blocks
from .parallel.grids import add_grids
from .parallel.kernels import Kernel, Stage
from .parallel.recompute import recomputed
from .parallel.reductions import with_split_reductions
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
    derived: DerivedMemory

    @cached_property
    def longest_ranges(self) -> dict[Kernel, int | None]:
        """For each kernel, the most iterations of its parallel loop in one call, or None if there is no limit."""
        return {kernel: group.block for stage in self.stages for group in stage.groups for kernel in group.kernels}

    @cached_property
    def stoppable(self) -> set[Stage]:
        return stoppable_stages(self.stages, self.scheduled)

    @cached_property
    def subdivided(self) -> set[Stage]:
        """The stages whose tasks subdivide a long range, so that they can poll for Ctrl-C in between."""
        return {stage for stage in self.stoppable if needs_subdividing(stage, self.scheduled)}

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for stage in self.stages for kernel in stage.kernels]


def make_plan(graph: TermGraph, layouts: Mapping[int, Layout], costs: CostModel) -> Plan:
    """The CPU's pipeline. `layouts` are those that variables already have, by their numbers."""
    program = after_pass("lower", lower(graph))
    program = after_pass("fixed batch", with_fixed_batch(program, partial(wants_sample_blocks, costs)))
    program = after_pass("accurate scatters", with_accurate_scatters(program))
    program = after_pass("fuse", fuse(program))
    program = after_pass("samples first", samples_first(program))
    machine = Machine(costs.target.level2_bytes, costs.threads)
    program = after_pass("block transforms", with_transforms_blocked(program, machine))
    program = after_pass("block products", with_products_blocked(program, machine))
    program = after_pass("block chains", with_chains_blocked(program, machine))
    costs = replace(costs, shards=shard_axes(program, costs))
    program = after_pass("split reductions", with_split_reductions(program, costs))
    program = after_pass("order", order(program), ordered=True)

    # Scheduling chooses layouts too, and adds the nests that pack operands. So the nests are ordered again.
    scheduled = schedule(program, {program.variables[number]: layout for number, layout in layouts.items()}, costs)
    program = after_pass("schedule", scheduled.loop_program, ordered=True)
    program = after_pass("order again", order(program), ordered=True)
    program = after_pass("delay packing", with_packing_delayed(program, scheduled.packing, costs), ordered=True)
    scheduled = replace(scheduled, loop_program=program)
    if not costs.target.platform.has_little_memory:
        scheduled = with_derived_values(scheduled)
        after_pass("derived values", scheduled.loop_program, ordered=True)

    stages = plan_stages(scheduled, costs)
    if rematerialised := recomputed(scheduled, stages):
        after_pass("recompute", rematerialised.loop_program, ordered=True)
        scheduled, stages = rematerialised, plan_stages(rematerialised, costs)
    add_grids(stages, scheduled, costs.threads)
    derived = derived_memory(scheduled)
    return Plan(scheduled, stages, *_arenas(scheduled, stages, derived), derived)


def _arenas(scheduled: Scheduled, stages: list[Stage], derived: DerivedMemory) -> tuple[Arena, Arena]:
    """The shared arena and each thread's private one.

    Threads progress through a stage at different speeds, so a shared buffer is live for the whole stage. A private
    buffer is live only between its first and last kernel.
    """
    shared: dict[Buffer, Size] = {}
    private: dict[Buffer, Size] = {}
    for stage in stages:
        for buffer in (each for kernel in stage.kernels for each in kernel.buffers if each.is_scratch):
            if (local := stage.local.get(buffer)) and local.axis is None:
                private[buffer] = scheduled.layouts[buffer].size([*map(in_any_block, buffer.shape)]) * buffer.itemsize
            elif local and local.axis is not None:
                groups = [local.group] if local.group else stage.groups
                # If a sample's size is symbolic, as a sequence's is, allocate only the rows that this call has.
                is_symbolic = sum(map(varies, buffer.shape)) > 1
                rows = (x.rows.index if is_symbolic or varies(x.fitting_rows) else x.fitting_rows for x in groups)
                shape = [*buffer.shape[: local.axis], reduce(greatest, rows), *buffer.shape[local.axis + 1 :]]
                private[buffer] = scheduled.layouts[buffer].size(shape) * buffer.itemsize
            elif buffer not in derived.offsets:
                shared[buffer] = scheduled.bytes(buffer)
        shared |= {buffer: scheduled.bytes(buffer) * stage.is_spread for buffer in stage.local if stage.is_spread != 0}
    private_uses: list[tuple[tuple[SequentialLoop, ...], list[Buffer]]] = []
    for stage in stages:
        if stage.block_loop:
            # Only what a kernel outside the inner loop accesses must last from one of its steps to the next.
            outer = [x for each in stage.kernels if each.within[-1] is stage.block_loop for x in each.buffers]
            lasting = outer if any(each.within[-1] is not stage.block_loop for each in stage.kernels) else []
            private_uses += [((), [*kernel.buffers, *lasting]) for kernel in stage.kernels]
            continue
        for group in stage.groups:
            # A buffer that several groups use must stay live across all the blocks of each group.
            touched = (buffer for kernel in group.kernels for buffer in kernel.buffers)
            lasting = [buffer for buffer in touched if buffer in stage.local and not stage.local[buffer].group]
            private_uses += [(kernel.within, [*kernel.buffers, *lasting]) for kernel in group.kernels]
    shared_uses = [(stage.within, buffers) for stage in stages for buffers in _shared_uses(stage)]
    return plan_arena(lifetimes(shared_uses), shared), plan_arena(lifetimes(private_uses), private)


def _shared_uses(stage: Stage) -> list[list[Buffer]]:
    """The buffers of each step of a stage. Its private ones are shared only where barriers separate its kernels."""
    steps = [[*kernel.buffers, *predicates(kernel.within)] for kernel in stage.kernels]
    lasting = [buffer for step in steps for buffer in step if buffer not in stage.local]
    return steps if stage.extent is None else [lasting, *steps, lasting]
