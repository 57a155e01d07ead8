"""Nests that zero a buffer and store values into a part of it, for padding, `Unslice` and scatters."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ...dsl import primitives as ops
from ..graph.simplify import known_value
from ..ir.index import Loop, Shape, Size, as_loop, bounds, leaves, size_hint, substitute
from ..ir.loops import Access, Apply, Buffer, Expression, Nest, Number, Store, load, open_loops
from ..ir.terms import Term, TermGraph

# Borders are zeroed apart only if their shares of the axes add up to no more than this; beyond it, the extra nests cost
# more than zeroing the whole buffer.
THIN_BORDERS = 0.15


def padding_chain(term: Term, graph: TermGraph) -> list[Term]:
    """An Unslice, and the terms below it that also only put values among zeros. They share one buffer."""
    chain, shuffles = [term], []
    while graph.readers[term := term.inputs[0]] == 1 and graph.counters[term] == graph.counters[chain[0]]:
        if isinstance(term.op, ops.Shuffle):
            shuffles.append(term)
        elif isinstance(term.op, ops.Unslice):
            chain, shuffles = [*chain, *shuffles, term], []
        else:
            adds_to_zeros = term.op == ops.Scatter("add") and known_value(term.inputs[0]) == 0
            return [*chain, *shuffles, term] if adds_to_zeros else chain
    return chain


def storing_nest(loops: tuple[Loop, ...], target: Access, value: Expression, ordered: set[Loop], adds: bool) -> Nest:
    """A nest that stores `value` at `target`, or with `adds` accumulates it there."""
    if adds:
        value = Apply(value.dtype, (load(target), value), "or" if value.dtype == "bool" else "add")
    return Nest(loops, (Store(target, value),), ordered=frozenset(ordered - set(map(as_loop, target.index))))


def zeroing(buffer: Buffer, covered: Shape) -> Iterator[Nest]:
    """Nests that zero a buffer, or only its borders if a large box, at the index `covered`, is written afterwards."""
    zero = Number(buffer.dtype, (), 0)
    widths = [_border(position, extent) for position, extent in zip(covered, buffer.shape, strict=False)]
    # The two ends of a short axis could overlap, and iterations must not write the same element.
    may_overlap = any(2 * width > bounds(n)[0] for width, n in zip(widths, buffer.shape, strict=False))
    if (
        not widths
        or may_overlap
        or sum(width / max(size_hint(n), 1) for width, n in zip(widths, buffer.shape, strict=True)) > THIN_BORDERS
    ):
        loops, index = open_loops(buffer.shape)
        yield Nest(loops, (Store(Access(buffer, index), zero),))
        return
    for axis in (axis for axis, width in enumerate(widths) if width):
        loops, index = open_loops((*buffer.shape[:axis], int(widths[axis]), *buffer.shape[axis + 1 :]))
        ends = (index[axis], buffer.shape[axis] - 1 - index[axis])
        yield Nest(loops, tuple(Store(Access(buffer, (*index[:axis], end, *index[axis + 1 :])), zero) for end in ends))


def _border(position: Size, extent: Size) -> float:
    """How many elements at either end of an axis `position` may miss, or infinity if that is unknown."""
    start = substitute(position, dict.fromkeys((atom for atom in leaves(position) if isinstance(atom, Loop)), 0))
    loop = as_loop(position - start)
    length = loop.extent if loop else 1 if position == start else 0
    after = extent - start - length
    return max(start, after) if length != 0 and isinstance(start, int) and isinstance(after, int) else math.inf
