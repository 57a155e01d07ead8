"""Decides which terms are stored in buffers, and which are inlined wherever they are read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable
from itertools import islice

from ...dsl import primitives as ops
from ..ir.index import product, size_hint
from ..ir.terms import CarriedState, Known, Source, Term, TermGraph

VIEWS = ops.Shuffle | ops.Reshape | ops.Broadcast | ops.Slice | ops.Predicate
POINTWISE = ops.Elementwise | ops.Cast | ops.Gather | ops.Iota | Known
ONE_INSTRUCTION = frozenset({"add", "sub", "mul", "neg", "eq", "neq", "lt", "le", "where", "relu"})
LARGEST_INLINED = 64  # ops in one expression tree; it also bounds the recursion of lowering
LARGEST_RECOMPUTED = 8  # ops; up to here, recomputing a term is taken to be cheaper than loading it (not tuned)


def stored_terms(graph: TermGraph, required: Container[Term] = ()) -> set[Term]:
    """The terms that get a buffer and nests of their own, the `required` ones among them."""
    readers, trivial = graph.readers, _trivial_terms(graph)
    # A site is one path from a stored term to a term. Inlining a term with one site computes each element once.
    sites: defaultdict[Term, set[Hashable]] = defaultdict(set)
    for number, root in enumerate(graph.roots):
        sites[root].add(number)
    repeated, matmul_operands, stored = set(), set(), set()
    for term in reversed(graph.terms):
        if isinstance(term.op, Source | CarriedState):
            continue
        if term in required:
            inlined = False
        elif isinstance(term.op, VIEWS | ops.Pick):
            inlined = True
        elif term in matmul_operands or not isinstance(term.op, POINTWISE):
            inlined = False
        else:
            once = len(sites[term]) == 1 or _rereads_stored(term, readers)
            inlined = term in trivial or _fills_border(term) or (once and term not in repeated)
        if not inlined:
            stored.add(term)
        for position, each in enumerate(term.inputs):
            same_index = isinstance(term.op, ops.Elementwise | ops.Cast) and each.shape == term.shape
            paths = islice(sites[term], 2) if inlined else [term]
            sites[each].update(path if same_index else (term, position, path) for path in paths)
            if _rereads_elements(term, each, graph) or (inlined and term in repeated):
                repeated.add(each)
            if isinstance(term.op, ops.Contract) or (isinstance(term.op, VIEWS) and term in matmul_operands):
                matmul_operands.add(each)
    tree_sizes: dict[Term, int] = {}
    for term in graph.terms:
        tree_sizes[term] = 1 + sum(tree_sizes[each] for each in set(term.inputs) if each not in stored)
        if tree_sizes[term] > LARGEST_INLINED:
            stored.add(term)
    return stored


def _trivial_terms(graph: TermGraph) -> set[Term]:
    """Terms of a few instructions on positions and scalar operands, which cost less to compute than to load."""
    costs: dict[Term, int] = {}
    for term in graph.terms:
        is_scalar = all(extent == 1 for extent in term.shape)
        match term.op:
            case Source(kind=kind):
                cheap = is_scalar and kind != "variable"
            case ops.Elementwise(name=name):
                cheap = name in ONE_INSTRUCTION or (is_scalar and name == "div")
            case _:
                cheap = isinstance(term.op, VIEWS | ops.Cast | ops.Iota | Known)
        if cheap and all(each in costs for each in term.inputs):
            cost = isinstance(term.op, ops.Elementwise | ops.Cast) + sum(costs[each] for each in term.inputs)
            if cost <= LARGEST_RECOMPUTED:
                costs[term] = cost
    return set(costs)


def _fills_border(term: Term) -> bool:
    """Whether `term` gives the border of a zero-padded tensor another value. Storing that would only copy the rest."""
    if term.op != ops.Elementwise("where"):
        return False
    condition, inside, border = term.inputs
    is_by_position = sum(size != 1 for size in condition.shape) == 1 and product(border.shape) == 1
    return is_by_position and (isinstance(inside.op, ops.Unslice) or _fills_border(inside))


def _rereads_stored(term: Term, readers: Counter[Term]) -> bool:
    """Whether `term` is one instruction on at most one tensor of its own size, which others read anyway."""
    if not isinstance(term.op, ops.Elementwise) or term.op.name not in ONE_INSTRUCTION:
        return False
    large = [each for each in term.inputs if each.shape == term.shape]
    return len(large) <= 1 and all(readers[each] > 1 and not isinstance(each.op, Source) for each in large)


def _rereads_elements(term: Term, operand: Term, graph: TermGraph) -> bool:
    """Whether `term` reads elements of `operand` more than once."""
    if graph.counters[term] - graph.counters[operand] and not isinstance(term.op, ops.Slice | ops.Gather):
        return True
    if isinstance(term.op, ops.Elementwise | ops.Broadcast | ops.Slice | ops.Gather):
        return size_hint(product(term.shape)) > size_hint(product(operand.shape))
    return False
