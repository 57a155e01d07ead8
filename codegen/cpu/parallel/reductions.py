"""Sums across samples, done block by block while the samples are in the cache, and sums along owned weights.

Each task adds its blocks into totals of its own, and a second nest combines those. Tasks have fixed ranges, so the
result does not depend on which thread ran which.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.batch import batch_loop, batch_loops
from ...ir.index import AxisRole, Loop, Symbol, size_hint
from ...ir.loops import (
    Apply,
    LoopProgram,
    Nest,
    Number,
    SplitReduction,
    Store,
    hinted_trip_count,
    load,
)
from ...kernels.names import COMBINERS
from ...kernels.printer import accumulator_dtype
from ...passes.split_reduction import split_reductions
from ..schedule.costs import CostModel, shares_work_within

PART = Symbol("part", 0)  # the task's number
FRESH = Symbol("fresh", 0, 1)  # whether this is the task's first block
MOST_PARTS = 1 << 20
FEW_TOTALS = 1 << 14  # so few cost nothing to keep for each task
LONG_SUM = 1 << 16


def in_parts(loop_program: LoopProgram, costs: CostModel) -> LoopProgram:
    nests: list[Nest] = []
    for nest in loop_program.nests:
        own = costs.sharded_loop(nest) if nest.is_matmul else None
        loop = own or _shared_loop(nest, costs)
        if loop and loop in nest.inner_loops:
            # Like a sample, each task's part lies in one piece of memory.
            count = Symbol(f"parts{len(nests)}", 0, MOST_PARTS, costs.threads, role=AxisRole.BATCH)
            nests += _cut(nest, SplitReduction(loop, count, over_batch=not own))
        else:
            nests.append(nest)
    return replace(loop_program, nests=tuple(nests))


def _shared_loop(nest: Nest, costs: CostModel) -> Loop | None:
    """The inner loop that tasks should share, if any."""
    if not nest.reductions or not nest.inner_loops or nest.within or batch_loop(nest):
        return None
    reductions = hinted_trip_count(nest.loops)
    loop = next(iter(batch_loops(nest.inner_loops)), None)
    if loop is None:
        is_long = reductions < 64 and hinted_trip_count(nest.inner_loops) >= LONG_SUM
        return max(nest.inner_loops, key=lambda each: size_hint(each.extent)) if is_long else None
    if shares_work_within(nest, loop):
        return loop if reductions * 4 <= costs.target.level2_bytes else None
    return loop if reductions <= FEW_TOTALS and costs.is_many(loop) else None


def _cut(nest: Nest, parts: SplitReduction) -> Iterator[Nest]:
    """A task's first block stores its partial results, and each later block is combined with them."""
    stores, combining = split_reductions(
        nest, nest.loops, PART.index, parts.count.index, lambda total: accumulator_dtype(total, LONG_SUM)
    )
    running = []
    for total, store in zip(nest.reductions, stores, strict=True):
        new = store.value
        both = Apply(new.dtype, (load(store.access), new), COMBINERS[total.combining_kind])
        running.append(Store(store.access, Apply(new.dtype, (Number("bool", (), FRESH.index), new, both), "where")))
    yield replace(nest, stores=tuple(running), split=parts)
    yield combining
