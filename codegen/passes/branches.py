"""Runs only the branch of an `ifelse` that is taken: finds the terms of each branch, and gathers their nests."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...dsl import primitives as ops
from ...dsl.branches import Branch, Branches, enclosing_branches, operand_branches
from ..ir.index import bounds, product
from ..ir.loops import Conditional, Nest, SequentialLoop
from ..ir.terms import CarriedState, Known, Source, Term, TermGraph
from ..ir.units import LoopBody, Unit, Worklist, flattened, units
from .inline import ONE_INSTRUCTION, VIEWS

FEW_ELEMENTS = 256  # any elementwise op on so few costs less than the kernels that a branch adds (not tuned)


@dataclass(frozen=True)
class Branching:
    choices: set[Term]  # the "where" terms whose operands are computed in branches
    branches: dict[Term, Branches]  # around each term

    @property
    def predicates(self) -> set[Term]:
        return {operand_branches(choice)[1].predicate for choice in self.choices}


def find_branches(graph: TermGraph) -> Branching:
    """A choice between cheap operands stays an elementwise op, which fuses with its neighbours."""
    candidates = {term for term in graph.terms if operand_branches(term)}
    if not candidates:
        return Branching(set(), dict.fromkeys(graph.terms, ()))
    branches = _enclosing(graph, candidates)
    saving: dict[Term, set[Branch]] = {}  # the branches around each term that would skip real work with it
    for term in graph.terms:
        beneath = set[Branch]().union(*(saving[each] for each in term.inputs))
        saving[term] = {branch for branch in branches[term] if branch in beneath or not _is_cheap(term)}
    choices = {
        term
        for term in candidates
        for position, branch in operand_branches(term).items()
        if branch in saving[term.inputs[position]] and branch not in branches[term]
    }
    return Branching(choices, _enclosing(graph, choices))


def _enclosing(graph: TermGraph, choices: set[Term]) -> dict[Term, Branches]:
    """A term that is hoisted out of a loop also leaves the branches that are chosen anew in each step."""

    def depth(term: Term) -> int:
        return max((counter.serial for counter in graph.counters[term]), default=-1)

    return enclosing_branches(
        graph.roots,
        lambda term: term.inputs,
        lambda term: operand_branches(term) if term in choices else {},
        lambda branch, term: depth(branch.predicate) <= depth(term),
    )


def _is_cheap(term: Term) -> bool:
    if isinstance(term.op, ops.Elementwise):
        return term.op.name in ONE_INSTRUCTION or bounds(product(term.shape))[1] <= FEW_ELEMENTS
    return isinstance(term.op, VIEWS | ops.Cast | ops.Iota | ops.Pick | Known | Source | CarriedState)


def with_branches_gathered(nests: Sequence[Nest]) -> list[Nest]:
    """Lowering gives each term a conditional of its own. Those of one branch are merged, so that their nests fuse."""
    has_branches = any(isinstance(loop, Conditional) for nest in nests for loop in nest.within)
    return list(_gathered(nests, 0) if has_branches else nests)


def _gathered(nests: Sequence[Nest], depth: int) -> Iterator[Nest]:
    """Everything else runs as early as it can, so that much of a branch is ready when its turn comes."""
    program_units = units(nests, depth)
    work = Worklist(program_units)
    ready: list[tuple[bool, int]] = []

    def release(followers: list[Unit]) -> None:
        for unit in followers:
            heapq.heappush(ready, (isinstance(_loop_of(unit, depth), Conditional), work.position[unit]))

    release(work.first)
    while ready:
        first = program_units[heapq.heappop(ready)[1]]
        loop, body = _loop_of(first, depth), [first]
        release(work.finish(first))
        while loop and (same := [x for x in ready if _is_same_branch(loop, _loop_of(program_units[x[1]], depth))]):
            ready.remove(chosen := min(same))
            heapq.heapify(ready)
            body.append(program_units[chosen[1]])
            release(work.finish(body[-1]))
        if loop is None:
            yield from flattened(body)
        else:
            moved = [replace(x, within=(*x.within[:depth], loop, *x.within[depth + 1 :])) for x in flattened(body)]
            yield from _gathered(moved, depth + 1)


def _loop_of(unit: Unit, depth: int) -> SequentialLoop | None:
    return unit.nests[0].within[depth] if isinstance(unit, LoopBody) else None


def _is_same_branch(first: SequentialLoop | None, second: SequentialLoop | None) -> bool:
    if not isinstance(first, Conditional) or not isinstance(second, Conditional):
        return False
    return first.predicate is second.predicate and first.holds == second.holds
