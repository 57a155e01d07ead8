"""Gives contractions narrow operands, which kernels widen in registers or multiply as they are.

With the precision "bfloat16", a float32 contraction rounds its operands, and still sums in float32. In any precision,
an operand that is a cast of small integers is read as those integers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

from ...dsl import primitives as ops
from ...dsl.graph import postorder
from ..ir.index import product, size_hint, varies
from ..ir.terms import CarriedState, Source, Term, TermGraph
from .simplify import joint_shape

# Rounding an operand is a pass over it. That pays only if each element is used this often, in sums at least this long.
LEAST_EXTENT = 32
UNROUNDED = "float32"  # a contraction that names its accumulator keeps its operands as they are
VIEWS = ops.Shuffle | ops.Reshape | ops.Broadcast | ops.Slice
SMALL_INTEGERS = ("int8", "uint8", "int16")


class Operand(NamedTuple):
    """The narrowest dtype that holds an operand of a contraction, and whether it comes from fixed weights alone."""

    dtype: str
    is_fixed: bool


# Given a contraction's operands and the dtype of its sum, the dtypes in which a back end wants them in memory.
type Storage = Callable[[Operand, Operand, str], tuple[str, str]]


def with_narrow_operands(graph: TermGraph, precision: str, storage: Storage) -> TermGraph:
    narrower = _Narrower(graph, precision, storage)
    new: dict[Term, Term] = {}
    for term in graph.terms:
        inputs = tuple(new[each] for each in term.inputs)
        new[term] = term if inputs == term.inputs else replace(term, inputs=inputs)
        if isinstance(term.op, ops.Contract):
            new[term] = narrower.contraction(new[term], [each in narrower.fixed for each in term.inputs])
    outputs = tuple(new[term] for term in graph.outputs)
    return replace(graph, outputs=outputs, updates={number: new[term] for number, term in graph.updates.items()})


class _Narrower:
    def __init__(self, graph: TermGraph, precision: str, storage: Storage) -> None:
        self._precision, self._storage = precision, storage
        self._made: dict[Hashable, Term] = {}
        changing = {*graph.arguments, *(graph.variables[number] for number in graph.updates)}
        self.fixed: set[Term] = set()
        for term in graph.terms:
            moves = isinstance(term.op, CarriedState) or (
                isinstance(term.op, ops.Slice) and any(map(varies, term.sizes))
            )
            if term not in changing and not moves and self.fixed.issuperset(term.inputs):
                self.fixed.add(term)

    def contraction(self, term: Term, are_fixed: list[bool]) -> Term:
        assert isinstance(term.op, ops.Contract)
        sources = [_before_widening(each) for each in term.inputs]
        dtypes = [source.dtype for source in sources]
        if term.op.accumulator:
            return term
        operands = zip(term.inputs, (term.op.left, term.op.right), strict=True)
        if any(_is_read_once_and_decoded(*each, term) for each in operands):
            return _as_sum(term)
        if self._precision == "bfloat16" and dtypes == ["float32"] * 2 == [term.dtype] * 2 and _pays(term, are_fixed):
            dtypes = ["bfloat16"] * 2
        elif term.dtype not in ("int32", "float32") or not any(dtype in SMALL_INTEGERS for dtype in dtypes):
            return term
        left, right = map(Operand, dtypes, are_fixed, strict=True)
        inputs = tuple(map(self._stored_as, term.inputs, self._storage(left, right, term.dtype), strict=True))
        return replace(term, op=replace(term.op, accumulator=term.dtype), inputs=inputs)

    def _stored_as(self, operand: Term, dtype: str) -> Term:
        """`operand` in `dtype`. The cast precedes any views and padding, so that it fuses with its producer."""
        if operand.dtype == dtype:
            return operand
        if _is_widening(operand):
            return self._stored_as(operand.inputs[0], dtype)
        if (operand, dtype) not in self._made:
            # A slice may be a small part of its source, which is then not worth converting.
            is_part = isinstance(operand.op, ops.Slice) and len(operand.op.pattern) < 2
            if _only_moves(operand) and (not is_part or _before_widening(operand).dtype == dtype):
                made = replace(operand, inputs=(self._stored_as(operand.inputs[0], dtype),), dtype=dtype)
            else:
                name = operand.name if isinstance(operand.op, Source) else None
                made = Term(ops.Cast(dtype), (operand,), dtype, operand.shape, (), name, operand.origin)
            self._made[operand, dtype] = made
        return self._made[operand, dtype]


def _only_moves(term: Term) -> bool:
    """Whether each element is an element of the input, or a zero."""
    if isinstance(term.op, ops.Unslice):
        return term.op.count == 1 and isinstance(term.sizes[1], int) and term.sizes[1] != 0
    return isinstance(term.op, VIEWS)


def _is_widening(term: Term) -> bool:
    return (
        isinstance(term.op, ops.Cast) and term.dtype in ("int32", "float32") and term.inputs[0].dtype in SMALL_INTEGERS
    )


def _before_widening(operand: Term) -> Term:
    """The small integers that an operand is a cast of, or else the operand itself."""
    source = operand
    while _only_moves(source):
        source = source.inputs[0]
    return source.inputs[0] if _is_widening(source) else operand


def _is_read_once_and_decoded(operand: Term, labels: tuple[int, ...], contraction: Term) -> bool:
    """Whether elementwise ops make an operand from weights of one byte, and the contraction uses each element once."""
    assert isinstance(contraction.op, ops.Contract)
    if any(size != 1 for label, size in zip(contraction.op.out, contraction.shape, strict=True) if label not in labels):
        return False
    sources = postorder([operand], lambda x: x.inputs if isinstance(x.op, ops.Elementwise | ops.Cast | VIEWS) else ())
    return any(isinstance(x.op, ops.Elementwise) for x in sources) and any(
        isinstance(x.op, Source) and x.op.kind == "variable" and x.dtype == "uint8" for x in sources
    )


def _as_sum(term: Term) -> Term:
    """A contraction as a sum of products. It then has no register tile, but its operands need not be stored."""
    op = term.op
    assert isinstance(op, ops.Contract)
    labels = (*op.out, *(label for label in op.left if label not in op.out))
    factors = []
    for operand, own in zip(term.inputs, (op.left, op.right), strict=True):
        order = tuple(own.index(label) if label in own else None for label in labels)
        shape = tuple(1 if axis is None else operand.shape[axis] for axis in order)
        factors.append(Term(ops.Shuffle(order), (operand,), term.dtype, shape, (), None, term.origin))
    products = replace(term, op=ops.Elementwise("mul"), inputs=tuple(factors), shape=joint_shape(factors))
    return replace(term, op=ops.Reduce("sum", tuple(range(len(op.out), len(labels)))), inputs=(products,))


def _pays(term: Term, are_fixed: list[bool]) -> bool:
    """Whether a contraction gains from bfloat16. Fixed weights are rounded only once, so they need no reuse."""
    op = term.op
    assert isinstance(op, ops.Contract)
    extents = dict(zip((*op.left, *op.right), (*term.inputs[0].shape, *term.inputs[1].shape), strict=True))
    depth = size_hint(product(extent for label, extent in extents.items() if label not in op.out))
    uses = (size_hint(product(extents[x] for x in op.out if x not in own)) for own in (op.left, op.right))
    return depth >= LEAST_EXTENT and all(
        is_fixed or count >= LEAST_EXTENT for count, is_fixed in zip(uses, are_fixed, strict=True)
    )
