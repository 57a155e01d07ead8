"""Sparse matrices as inputs.

In a graph, such an input is a matrix like any other, so layers and `grad` need no rules for it. When a function is
made, each op that reads it becomes gathers and scatters over its stored entries. It is never made dense implicitly.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import attributed_to, current_origin, demanding, located
from . import tensor as T
from .computation import Computation
from .graph import postorder, toposort
from .primitives import Cast, Contract, Declare, Elementwise, Extent, Gather, Identity, Input, Reduce, Scatter, Shuffle
from .tensor.operands import literal
from .types import TensorType
from .variable import TensorVariable

__all__ = ["SparseError", "csc_matrix", "csr_matrix", "dense_from_sparse", "dot", "sp_sum", "structured_dot"]

dot = structured_dot = T.dot


class SparseError(TypeError):
    """A graph that would have to make a sparse matrix dense."""


@dataclass(frozen=True)
class SparseInput(Input):
    """A matrix that each call gives as its stored entries."""


@dataclass(frozen=True)
class Densify(Identity):
    """Allows a sparse matrix to be written out in full."""


def csr_matrix(name: str | None = None, dtype: Any = None) -> TensorVariable:
    """An input that takes SciPy's sparse matrices and arrays. Formats other than CSR are converted at each call.

    It may be transposed, cast, negated, masked, summed, and multiplied or divided by dense tensors, and may enter
    `dot`, so dense and dropout layers take it.
    """
    variable = TensorVariable(TensorType(dtype, (False, False)), SparseInput(), (), current_origin())
    variable.name = name
    return variable


csc_matrix = csr_matrix


def dense_from_sparse(x: TensorVariable) -> TensorVariable:
    """The matrix with its zeros written out, for the ops that need them."""
    return Densify()(x)


def sp_sum(x: TensorVariable, axis: int | None = None, sparse_grad: bool = False) -> TensorVariable:
    """`x.sum(axis)`, under Theano's name."""
    return T.sum(x, axis)


def is_sparse(x: TensorVariable) -> bool:
    return isinstance(x.op, SparseInput)


@dataclass(frozen=True)
class _Entries:
    """A matrix in COO form: `values` at `indices`. Duplicate entries add up, so only linear ops keep this form."""

    values: TensorVariable
    indices: tuple[TensorVariable, ...]  # a vector for each axis
    extents: tuple[TensorVariable, ...]


def without_sparse(computation: Computation) -> tuple[Computation, list[list[TensorVariable]]]:
    """The same computation on dense inputs, and for each old input, those that stand for it."""
    parts = [_parts(node) if is_sparse(node) else [node] for node in computation.inputs]
    sparse = {node: _entries(*own) for node, own in zip(computation.inputs, parts, strict=True) if is_sparse(node)}
    if not sparse:
        return computation, parts
    roots = computation.roots
    new: dict[TensorVariable, Any] = dict(sparse)
    for node in toposort(roots):
        inputs = [new[each] for each in node.inputs]
        if any(isinstance(each, _Entries) for each in inputs):
            with attributed_to(node.origin):
                new[node] = _applied(node, inputs)
        elif node not in new:
            new[node] = node.with_inputs(inputs)
    for node in roots:
        if isinstance(new[node], _Entries):
            raise SparseError(located(f"the result {node} is sparse. To make it dense, use sparse.dense_from_sparse"))
        new[node].name = node.name or new[node].name
    inputs = [part for own in parts for part in own]
    return computation.with_roots([new[node] for node in computation.roots], inputs), parts


def _parts(x: TensorVariable) -> list[TensorVariable]:
    """In the order in which the runtime passes them. The last two matter only for their lengths."""
    dtypes = {"values": x.dtype, "columns": "uint32", "rows": "uint32", "height": "uint8", "width": "uint8"}
    with attributed_to(x.origin):
        return [T.vector(f"{x.name or 'sparse'}.{part}", dtype) for part, dtype in dtypes.items()]


def _entries(*parts: TensorVariable) -> _Entries:
    values, columns, rows, *size_carriers = parts
    indices = tuple(T.specify_shape(each, T.extents(values)) for each in (rows, columns))
    return _Entries(values, indices, tuple(Extent(0)(carrier) for carrier in size_carriers))


def _applied(node: TensorVariable, inputs: Sequence[Any]) -> TensorVariable | _Entries:
    """What `node` becomes, given inputs of which some are sparse."""
    (position, x), *others = [(position, each) for position, each in enumerate(inputs) if isinstance(each, _Entries)]
    match None if others else node.op:
        case Extent(axis=axis):
            return x.extents[axis]
        case Contract(left=left, right=right, out=out, accumulator=accumulator):
            own, other = (right, left) if position else (left, right)
            dense = inputs[1 - position]
            if accumulator:
                x, dense = replace(x, values=T.cast(x.values, accumulator)), T.cast(dense, accumulator)
            return T.patternbroadcast(_contraction(x, own, dense, other, out), node.broadcastable)
        case Reduce(kind="sum", axes=axes):
            kept = [axis for axis in (0, 1) if axis not in axes]
            return T.patternbroadcast(_added(x.values, x, kept), node.broadcastable)
        case Densify():
            return T.patternbroadcast(_added(x.values, x, [0, 1]), node.broadcastable)
        case Declare() | Shuffle(order=(0, 1)):
            return x
        case Shuffle(order=(1, 0)):
            return _Entries(x.values, x.indices[::-1], x.extents[::-1])
        case Cast() if is_float(node.dtype):
            return replace(x, values=node.op(x.values))
        case Elementwise(name=name) if node.broadcastable == node.inputs[position].broadcastable:
            masks = name == "where" and position and literal(inputs[3 - position]) == 0
            if masks or name in ("mul", "neg") or (name, position) == ("div", 0):
                return replace(x, values=node.op(*(x.values if each is x else _sampled(each, x) for each in inputs)))
    raise SparseError(
        located(
            f"{node.op.label} cannot take a sparse matrix here without making it dense. "
            "Multiply the matrix by weights first, or convert it with sparse.dense_from_sparse"
        )
    )


def _fitted(dense: TensorVariable, extents: Sequence[TensorVariable]) -> TensorVariable:
    """`dense`, whose leading axes must have these extents of a sparse matrix."""
    with demanding("a sparse matrix must match the shape of what it multiplies"):
        return T.specify_shape(dense, [*extents, *T.extents(dense)[len(extents) :]])


def _picked(dense: TensorVariable, x: _Entries, axes: Sequence[int]) -> TensorVariable:
    """For each entry, the part of `dense` at its indices. The leading axes of `dense` stand for these `axes` of `x`."""
    if not axes:
        return T.shape_padleft(dense)
    return Gather()(_fitted(dense, [x.extents[axis] for axis in axes]), *(x.indices[axis] for axis in axes))


def _sampled(dense: TensorVariable, x: _Entries) -> TensorVariable:
    """The elements of a matrix, which may broadcast, at the stored entries.

    Elementwise work, such as a dropout mask's, is done at those entries alone.
    """

    def operands(node: TensorVariable) -> Sequence[TensorVariable]:
        return node.inputs if isinstance(node.op, Elementwise | Cast) and not any(node.broadcastable) else ()

    sampled: dict[TensorVariable, TensorVariable] = {}
    for node in postorder([dense], operands):
        if given := [sampled[each] for each in operands(node)]:
            sampled[node] = node.op(*given)
        else:
            axes = [axis for axis in (0, 1) if not node.broadcastable[axis]]
            sampled[node] = _picked(T.dimshuffle(node, axes), x, axes)
    return sampled[dense]


def _added(terms: TensorVariable, x: _Entries, axes: Sequence[int]) -> TensorVariable:
    """The sum of one term for each entry, kept apart along these axes of the matrix."""
    if not axes:
        return T.sum(terms, 0, terms.dtype)
    zeros = T.zeros([*(x.extents[axis] for axis in axes), *T.extents(terms)[1:]], terms.dtype)
    return Scatter("add")(zeros, terms, *(x.indices[axis] for axis in axes))


def _contraction(
    x: _Entries, own: Sequence[int], dense: TensorVariable, other: Sequence[int], out: Sequence[int]
) -> TensorVariable:
    """A contraction, in which `own`, `other` and `out` label the axes of `x`, `dense` and the result."""
    met, kept = ([axis for axis in (0, 1) if own[axis] in labels] for labels in (other, out))
    rest = [label for label in other if label not in own]
    dense = T.dimshuffle(dense, [other.index(label) for label in (*(own[axis] for axis in met), *rest)])
    total = _added(_picked(dense, x, met) * T.shape_padright(x.values, len(rest)), x, kept)
    labels = [*(own[axis] for axis in kept), *rest]
    return T.dimshuffle(total, [labels.index(label) for label in out])
