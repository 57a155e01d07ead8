"""Split-K on the CPU: for reductions across the batch, along a sharded axis, or too narrow to run in parallel.

Each task accumulates its blocks into partial results of its own, while their operands are still in the cache, and a
second nest combines those. Tasks have fixed ranges, so the result does not depend on which thread ran which task.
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
from ..schedule.costs import CostModel, has_large_samples

PART = Symbol("part", 0)  # the task's number
FRESH = Symbol("fresh", 0, 1)  # whether this is the task's first block
MOST_PARTS = 1 << 20  # only a bound for the symbol, far above any number of tasks
FEW_RESULTS = 1 << 14  # elements; a copy of so few for each task costs next to nothing
FEWEST_PARALLEL_RESULTS = 64  # fewer are only a few vectors, too few to divide among threads
LONG_SUM = 1 << 16  # terms; such a sum is worth splitting even without a batch axis, and has float64 partial results


def with_split_reductions(loop_program: LoopProgram, costs: CostModel) -> LoopProgram:
    nests: list[Nest] = []
    for nest in loop_program.nests:
        sharded = costs.sharded_loop(nest) if nest.is_matmul else None
        loop = sharded or _loop_to_split(nest, costs)
        if loop and loop in nest.inner_loops:
            # With the batch's role, each task's partial results are contiguous in memory.
            count = Symbol(f"parts{len(nests)}", 0, MOST_PARTS, costs.threads, role=AxisRole.BATCH)
            nests += _split(nest, SplitReduction(loop, count, over_batch=not sharded))
        else:
            nests.append(nest)
    return replace(loop_program, nests=tuple(nests))


def _loop_to_split(nest: Nest, costs: CostModel) -> Loop | None:
    """The inner loop to divide among tasks, if any."""
    if not nest.reductions or not nest.inner_loops or nest.repeats or batch_loop(nest):
        return None
    results = hinted_trip_count(nest.loops)
    loop = next(iter(batch_loops(nest.inner_loops)), None)
    if loop is None:
        is_long = results < FEWEST_PARALLEL_RESULTS and hinted_trip_count(nest.inner_loops) >= LONG_SUM
        return max(nest.inner_loops, key=lambda each: size_hint(each.extent)) if is_long else None
    if has_large_samples(nest, loop):
        return loop if results * 4 <= costs.target.level2_bytes else None
    return loop if results <= FEW_RESULTS and costs.is_many(loop) else None


def _split(nest: Nest, split: SplitReduction) -> Iterator[Nest]:
    """A task's first block stores its partial results, and each later block is combined with them."""
    stores, combining = split_reductions(
        nest, nest.loops, PART.index, split.count.index, lambda reduction: accumulator_dtype(reduction, LONG_SUM)
    )
    running = []
    for reduction, store in zip(nest.reductions, stores, strict=True):
        new = store.value
        both = Apply(new.dtype, (load(store.access), new), COMBINERS[reduction.combining_kind])
        running.append(Store(store.access, Apply(new.dtype, (Number("bool", (), FRESH.index), new, both), "where")))
    yield replace(nest, stores=tuple(running), split=split)
    yield combining
