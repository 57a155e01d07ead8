"""Parallelises a scatter into a large table by its target: each block of rows selects the entries that land in it.

A block then stays in the cache from being zeroed to being read, and the whole table is never materialised.
"""

from __future__ import annotations

from ...ir.index import Loop, Size, leaves, terms
from ...ir.loops import IndirectIndex, Nest

MOST_BLOCKS = 128  # every block tests every entry's index, so this bounds the repeated work
TESTED_AT_ONCE = 32  # indices; most miss the block, and one vector comparison rejects them together


class Route(Loop):
    """A pseudo-loop over the first axis of a scatter's target. It has no counter: `row` is the entry's row."""

    def __init__(self, extent: Size, lookup: IndirectIndex) -> None:
        super().__init__(extent)
        self.row, self.indices = lookup.index, lookup.access


def route(nest: Nest) -> Route | None:
    if not nest.ordered or nest.inner_loops or len(nest.writes) != 1:
        return None
    [target] = nest.writes
    if any(loop in leaves(target.index[0]) for loop in nest.loops if loop not in nest.ordered):
        return None
    match terms(target.index[0]):
        case [((IndirectIndex() as lookup,), 1)] if isinstance(target.buffer.shape[0], int):
            return Route(target.buffer.shape[0], lookup)
    return None
