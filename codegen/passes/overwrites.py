"""Finds the `set_subtensor` and `inc_subtensor` that can change a variable, or a loop's state, in its own memory.

They can if they form a chain from the old value to the new one. Each link becomes an `Overwrite`, which touches only
the part that changes. `in_place.py` then makes sure that every reader sees the right version.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import UnionType

from ...dsl import primitives as ops
from ...dsl.graph import postorder
from ..graph.simplify import known_value
from ..ir.index import Shape, Size
from ..ir.loops import open_loops
from ..ir.terms import Iterate, Term, TermGraph
from .views import broadcast_index, index_in_source, shuffled_index, strided_index

type Locate = Callable[[Shape], Shape]  # from an index into a part to the index into the whole
type Stripe = tuple[Size, Shape, Shape]  # an axis, by its loop's counter; the start and any step; and any length


@dataclass(frozen=True, eq=False)
class Overwrite:
    """Takes (base, values, *indices). It is a `Scatter` into a part of the base, or with no indices to all of that."""

    mode: str
    part_shape: Shape
    locate: Locate


@dataclass(frozen=True)
class _Link:
    """`term` is `base` with a part changed. `base` is `previous`, or a shuffle of it."""

    term: Term
    base: Term
    op: Overwrite  # it locates the part in `previous`
    operands: tuple[Term, ...]

    @property
    def previous(self) -> Term:
        return _beneath(self.base, ops.Shuffle)[1]


def with_overwrites(graph: TermGraph, can_undo: bool) -> tuple[TermGraph, dict[Term, Term]]:
    """The graph with its chains rewritten, and the new term for each old one.

    Without `can_undo`, a variable is overwritten only if that can wait until the end of the call.
    """
    chains = {number: _chain(graph.variables[number], term) for number, term in graph.updates.items()}
    kept = [chain for number, chain in chains.items() if can_undo or _is_unread(chain, graph.updates[number], graph)]
    for term in graph.terms:
        if isinstance(term.op, Iterate):
            count = term.op.states
            kept += map(_chain, term.inputs[count : 2 * count], term.inputs[2 * count : 3 * count], strict=True)
    links = {link.term: link for chain in kept for link in chain}
    if not links:
        return graph, {term: term for term in graph.terms}
    new = {term: term for term in graph.variables}
    for term in graph.terms:
        if term in links:
            new[term] = _overwriting(links[term], new)
        elif (inputs := tuple(new[each] for each in term.inputs)) == term.inputs:
            new[term] = term
        else:
            new[term] = replace(term, inputs=inputs)
        if isinstance(term.op, ops.Shuffle) and isinstance(_beneath(new[term], ops.Shuffle)[1].op, Overwrite):
            new[term] = _merged(new[term])
    outputs = tuple(new[term] for term in graph.outputs)
    return replace(graph, outputs=outputs, updates={number: new[x] for number, x in graph.updates.items()}), new


def overwritten(term: Term) -> Term:
    """The variable or state whose memory a chain of overwrites changes, or `term` itself if it is no overwrite."""
    while isinstance(term.op, Overwrite):
        term = term.inputs[0]
    return term


def _is_unread(chain: Sequence[_Link], update: Term, graph: TermGraph) -> bool:
    """Whether the chain has one link, whose result only the update reads."""
    return len(chain) == 1 and graph.readers[update] == graph.readers[chain[0].term] == 1


def _chain(old: Term, new: Term) -> list[_Link]:
    """The links that lead from `old` to `new`, or none if anything else lies between them."""
    links: list[_Link] = []
    shuffles, term = _beneath(new, ops.Shuffle)
    while link := _link(term):
        links.append(link)
        more, term = _beneath(link.base, ops.Shuffle)
        shuffles += more
    index = open_loops(new.shape)[1]
    return links if term is old and new.shape == old.shape and _read_at(shuffles, index) == index else []


def _link(term: Term) -> _Link | None:
    """What `term` changes, if it is one of the forms that `set_subtensor` and `inc_subtensor` take."""
    match term.op, term.inputs:
        case ops.Scatter(mode=mode), (base, *operands):
            locate = partial(_read_at, _beneath(base, ops.Shuffle)[0])
            return _Link(term, base, Overwrite(mode, base.shape, locate), tuple(operands))
        case ops.Elementwise(name="add"), (first, second):
            base, padded = (first, second) if isinstance(second.op, ops.Unslice) else (second, first)
            return _sliced_link(term, base, padded, "add")
        case ops.Elementwise(name="where"), (mask, padded, base) if link := _sliced_link(term, base, padded, "set"):
            index = open_loops(term.shape)[1]
            if _true_stripes(mask, broadcast_index(mask, index)) == _stripes(padded, index):
                return _scattering(link) or link
    return None


def _sliced_link(term: Term, base: Term, padded: Term, mode: str) -> _Link | None:
    unslices, values = _beneath(padded, ops.Unslice)
    if not unslices or not base.shape == padded.shape == term.shape or any(map(_may_overlap, unslices)):
        return None
    shuffles = _beneath(base, ops.Shuffle)[0]
    op = Overwrite(mode, values.shape, lambda index: _read_at(shuffles, _placed_at(unslices, index)))
    return _Link(term, base, op, (values,))


def _scattering(link: _Link) -> _Link | None:
    """The link without the copy of its slice, if all that it puts there is that slice with some entries changed."""
    shuffles, scatter = _beneath(link.operands[0], ops.Shuffle)
    if not isinstance(scatter.op, ops.Scatter):
        return None
    views, source = _beneath(scatter.inputs[0], ops.Shuffle | ops.Slice)
    index = open_loops(scatter.shape)[1]
    if source is not link.previous or _read_at(views, index) != link.op.locate(_placed_at(shuffles, index)):
        return None
    op = Overwrite(scatter.op.mode, scatter.shape, partial(_read_at, views))
    return replace(link, op=op, operands=scatter.inputs[1:])


def _may_overlap(unslice: Term) -> bool:
    """Whether several values may land on one element."""
    assert isinstance(unslice.op, ops.Unslice)
    steps = unslice.sizes[1 : 1 + unslice.op.count]
    return len(steps) > 1 or not all(isinstance(step, int) and step for step in steps)


def _stripes(padded: Term, index: Shape) -> set[Stripe]:
    """Where a series of Unslice puts its values, for each axis that it pads."""
    found = set()
    for term in _beneath(padded, ops.Unslice)[0]:
        assert isinstance(term.op, ops.Unslice)
        axis, count = term.op.axis, term.op.count
        found.add((index[axis], term.sizes[: 1 + count], term.inputs[0].shape[axis : axis + count]))
        index = (*index[:axis], *[index[axis]] * count, *index[axis + 1 :])
    return found


def _true_stripes(mask: Term, index: Shape) -> set[Stripe] | None:
    """The stripes in whose intersection `mask` is true, if it is made of ones among zeros."""

    def factors(visit: tuple[Term, Shape]) -> list[tuple[Term, Shape]]:
        term, at = visit
        if isinstance(term.op, ops.Shuffle | ops.Broadcast):
            return [(term.inputs[0], index_in_source(term, at))]
        return [(each, broadcast_index(each, at)) for each in term.inputs] if term.op == ops.Elementwise("and") else []

    found: set[Stripe] = set()
    for term, at in postorder([(mask, index)], factors):
        if factors((term, at)) or known_value(term) == 1:
            continue
        if term.op != ops.Elementwise("lt") or known_value(term.inputs[0]) != 0 or term.inputs[1].shape != term.shape:
            return None
        if known_value(_beneath(term.inputs[1], ops.Unslice)[1]) != 1:
            return None
        found |= _stripes(term.inputs[1], at)
    return found


def _overwriting(link: _Link, new: dict[Term, Term]) -> Term:
    """A shuffle of an Overwrite, which has the axes of the variable or state."""
    previous = new[link.previous]
    shuffles, stored = _beneath(previous, ops.Shuffle)
    op = replace(link.op, locate=lambda index: _read_at(shuffles, link.op.locate(index)))
    inputs = (stored, *(new[each] for each in link.operands))
    result = replace(link.term, op=op, inputs=inputs, shape=stored.shape, sizes=())
    for view in reversed([*_beneath(link.base, ops.Shuffle)[0], *shuffles]):
        result = replace(view, inputs=(result,))
    return _merged(result)


def _merged(term: Term) -> Term:
    """A series of shuffles as one, or as none if they cancel."""
    shuffles, source = _beneath(term, ops.Shuffle)
    index = open_loops(term.shape)[1]
    if (inner := _read_at(shuffles, index)) == index:
        return source
    return replace(term, op=ops.Shuffle(tuple(None if x == 0 else inner.index(x) for x in index)), inputs=(source,))


def _beneath(term: Term, kind: type | UnionType) -> tuple[list[Term], Term]:
    """The terms of `kind` that `term` begins with, outermost first, and what lies beneath them."""
    found = []
    while isinstance(term.op, kind):
        found.append(term)
        term = term.inputs[0]
    return found, term


def _read_at(views: Sequence[Term], index: Shape) -> Shape:
    """Where an element of the outermost view lies in the source of the innermost."""
    for view in views:
        index = index_in_source(view, index)
    return index


def _placed_at(terms: Sequence[Term], index: Shape) -> Shape:
    """Where an element beneath a series of Unslice or Shuffle lands in the outermost."""
    for term in reversed(terms):
        if isinstance(term.op, ops.Shuffle):
            index = shuffled_index(index, term.op.order)
        else:
            assert isinstance(term.op, ops.Unslice)
            index = strided_index(index, term.op.axis, term.op.count, term.sizes)
    return index
