"""Finds the large matmuls whose broadcast operand may be mostly zero, as after a ReLU or in the gradient of one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ....runtime.values.layout import Layout
from ...ir.index import Loop, size_hint
from ...ir.loops import Apply, Buffer, Expression, Load, Nest, Number, hinted_trip_count, loads
from ...target import Target
from .lanes import Lanes, Pattern, pattern
from .schedules import Schedule, Tiling

VECTORS = 8  # of sums for one row: as many as hide the latency of two multiply-adds a cycle
FEWEST_ROWS = 24  # they share the cost of copying each block of the vector operand
# Multiplications for each byte of the L2 cache. A smaller matmul gains less than compiling a second form of it costs.
LEAST_WORK = 8
SHORTEST_SUM = 64  # terms along the loop that is searched for zeros


@dataclass(frozen=True, kw_only=True)
class ZeroSkipping(Tiling):
    """A tiling with a second form, which takes one row at a time and visits only its non-zero entries.

    That form runs if a sample of the rows has enough zeros. It takes `block` iterations of the loop `depth` at a time.
    """

    depth: Lanes
    block: int

    def __str__(self) -> str:
        return f"{super().__str__()}, or skipping zeros"


def with_zero_skipping(
    schedules: Mapping[Nest, Schedule], layouts: Mapping[Buffer, Layout], target: Target
) -> dict[Nest, Schedule]:
    """`schedules` has the nests in the order in which they run."""
    chosen, sparse = dict(schedules), set[Buffer]()
    if target.isa.registers < VECTORS + 2 or not target.isa.has_fma or target.platform.has_little_memory:
        return chosen
    # A block of the vector operand stays in the L1 cache, and a row's non-zeros are the bits of one word.
    block = 64 if 3 * 64 * VECTORS * target.isa.vector_bytes <= 2 * target.level1_bytes else 32
    for nest, tiling in schedules.items():
        is_large = hinted_trip_count((*nest.loops, *nest.inner_loops)) >= LEAST_WORK * target.level2_bytes
        if is_large and isinstance(tiling, Tiling) and (depth := _depth(nest, tiling, sparse, layouts)):
            chosen[nest] = ZeroSkipping(**vars(tiling), depth=depth, block=block)
        sparse |= _sparse_results(nest, sparse)
    return chosen


def row_loops(nest: Nest, tiling: Tiling) -> list[Loop]:
    """The outer loops whose iterations all multiply the same elements of the vector operand."""
    vector_operand = list(loads(nest.reductions[0].operands))[tiling.vector_operand]
    return [loop for loop in nest.loops if loop not in vector_operand.leaves]


def _depth(nest: Nest, tiling: Tiling, sparse: set[Buffer], layouts: Mapping[Buffer, Layout]) -> Lanes | None:
    """The inner loop along which the operand's zeros can be found a vector at a time, if skipping them could pay."""
    [reduction], width = nest.reductions, tiling.lanes.width
    operand = list(loads(reduction.operands))[1 - tiling.vector_operand]
    if operand.buffer not in sparse or tiling.grouping or nest.split or reduction.widens:
        return None
    if (
        hinted_trip_count(row_loops(nest, tiling)) < FEWEST_ROWS
        or hinted_trip_count([tiling.lanes.loop]) < VECTORS * width
    ):
        return None
    for depth in (Lanes(loop, width) for loop in nest.inner_loops if size_hint(loop.extent) >= SHORTEST_SUM):
        found = pattern(operand.substituted(depth.values), layouts[operand.buffer], depth)
        if found in (Pattern.WHOLE, Pattern.MASKED):
            return depth
    return None


def _sparse_results(nest: Nest, sparse: set[Buffer]) -> set[Buffer]:
    """The buffers to which a nest may well write many zeros. A wrong guess costs only compile time."""
    found: set[Expression] = set()
    for each in nest.expressions:
        match each:
            case Load(access=access) if access.buffer in sparse:
                found.add(each)
            case Apply(name="relu"):
                found.add(each)
            case Apply(name="maximum" | "where", operands=operands) if any(map(_is_constant, operands)):
                found.add(each)
            case Apply(name="cast", operands=(source,)) if source.dtype == "bool":
                found.add(each)
            case Apply(name="mul" | "minimum" | "cast" | "where", operands=operands) if not found.isdisjoint(
                operands[-2:]
            ):
                found.add(each)
    return {store.access.buffer for store in (*nest.stores, *nest.inner_stores) if store.value in found}


def _is_constant(x: Expression) -> bool:
    return (isinstance(x, Number) and x.value == 0) or (isinstance(x, Load) and x.access.buffer.kind == "constant")
