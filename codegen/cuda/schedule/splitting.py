"""Ways to turn a nest into two that a GPU runs sooner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...ir.index import Loop, product, size_hint
from ...ir.loops import Nest, hinted_trip_count, load
from ...passes.pack import packing_nest, reading_packed
from ...passes.split_reduction import split_reductions
from .layouts import Layouts
from .tiling import BlockTiling, is_scattered

READS_WORTH_PACKING = 128  # of each element, which is by several tiles; not tuned


def split_k(nest: Nest, parts: int, loops: Sequence[Loop]) -> tuple[Nest, Nest]:
    """A nest that stores each part's results, in the order of `loops`, and one that combines them."""
    part = Loop(parts)
    stores, combining = split_reductions(nest, loops, part.index, parts)
    return replace(nest, loops=(part, *nest.loops), stores=stores), combining


def detached(nest: Nest) -> tuple[Nest, Nest]:
    """A nest that does the stores of the inner loops, and one that reduces what they have stored."""
    first = replace(nest, loops=(*nest.inner_loops, *nest.loops), stores=nest.inner_stores, inner_loops=())
    stored = {each.value: load(each.access) for each in nest.inner_stores if each.value not in nest.epilogue}
    return replace(first, inner_stores=()), nest.replacing(stored)


def packed(nest: Nest, tiling: BlockTiling, layouts: Layouts) -> tuple[Nest, Nest] | None:
    """A copy of an operand that many tiles would gather from, in the order that they want, and the matmul on that."""
    for side, other in ((tiling.left, tiling.right), (tiling.right, tiling.left)):
        source = side.access
        loops = tuple(loop for loop in (*tiling.batch, *side.loops, *tiling.inner_loops) if loop in source.leaves)
        grows = hinted_trip_count(loops) > size_hint(product(source.buffer.shape))
        reread = hinted_trip_count(other.loops) >= READS_WORTH_PACKING
        if reread and not grows and source.buffer.kind != "packed" and is_scattered(side, tiling.inner_loops, layouts):
            copy = packing_nest(source, loops, nest.within, nest.origins, "packed")
            return copy, reading_packed(nest, source, copy.writes[0])
    return None
