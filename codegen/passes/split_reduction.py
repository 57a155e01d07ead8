"""Split-K: divides a nest's reductions into independent parts, and adds a nest that combines the partial results.

Whether to split, into how many parts, and which iterations each part runs, is each back end's choice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..ir.index import Loop, Size
from ..ir.loops import Access, Buffer, Expression, Nest, Reduction, Store, axes_of, cast, load


def split_reductions(
    nest: Nest,
    loops: Sequence[Loop],
    part: Size,
    count: Size,
    stored_dtype: Callable[[Reduction], str] = lambda reduction: reduction.dtype,
) -> tuple[tuple[Store, ...], Nest]:
    """The stores of part number `part` of `count`, and the nest that combines all parts and then runs the epilogue.

    The stores take the place of the nest's own. `loops` are its outer loops, in the order in which the partial results
    are to lie in memory.
    """
    shape, index = axes_of(loops)
    over_parts, stores = Loop(count), []
    combined: dict[Expression, Expression] = {}
    for reduction in nest.reductions:
        kind, dtype = reduction.combining_kind, stored_dtype(reduction)
        buffer = Buffer(f"partial {kind}", dtype, (count, *shape))
        stores.append(Store(Access(buffer, (part, *index)), cast(reduction, dtype)))
        partial = load(Access(buffer, (over_parts.index, *index)))
        combined[reduction] = cast(Reduction(dtype, (partial,), kind), reduction.dtype)
    return tuple(stores), replace(nest, inner_loops=(over_parts,)).replacing(combined)
