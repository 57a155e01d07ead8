"""Batching, as in JAX's `vmap`: a graph computed for many values of one node at once, along a new first axis."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from ..runtime.values.origin import attributed_to, located
from . import primitives as ops
from . import tensor as T
from .graph import Composite, postorder, rewrite, toposort
from .variable import TensorVariable

_BATCHABLE = (
    ops.Broadcast, ops.Cast, ops.Concatenate, ops.Contract, ops.Declare, ops.Elementwise, ops.Gather, ops.LogSoftmax,
    ops.Masked, ops.Reduce, ops.Reshape, ops.Scatter, ops.Shuffle, ops.Slice, ops.Softmax, ops.Unslice,
)  # fmt: skip


def batched(outputs: Sequence[TensorVariable], node: TensorVariable, values: TensorVariable) -> list[TensorVariable]:
    """`outputs` for each entry along the first axis of `values`, in place of `node`."""
    count = ops.Extent(0)(values)
    new = {node: values}
    expanded = _without_composites(outputs, node)
    for each in toposort(expanded):
        if each not in new and _varies(each, new):
            with attributed_to(each.origin):
                if not can_batch(each, new):
                    raise NotImplementedError(located(f"a Jacobian cannot go through {each.op.label}"))
                new[each] = apply_batched(each, new, count)
    return [new.get(each) or _repeated(each, count) for each in expanded]


def _varies(node: TensorVariable, varying: dict[TensorVariable, TensorVariable]) -> bool:
    return not isinstance(node.op, ops.Extent) and any(source in varying for source in node.inputs)


def _without_composites(outputs: Sequence[TensorVariable], start: TensorVariable) -> list[TensorVariable]:
    varying = {start: start}

    def expansion(node: TensorVariable) -> TensorVariable | None:
        for each in postorder([node], lambda each: () if each in seen else each.inputs):
            seen.add(each)
            if _varies(each, varying):
                varying[each] = each
        if node is not start and node in varying and isinstance(node.op, Composite):
            return node.op.expand(*node.inputs)
        return None

    seen: set[TensorVariable] = set()
    return rewrite(outputs, expansion)


def _repeated(x: TensorVariable, count: TensorVariable) -> TensorVariable:
    return ops.Broadcast((False, *x.broadcastable))(T.shape_padleft(x), count, *T.extents(x))


def can_batch(node: TensorVariable, varying: Container[TensorVariable]) -> bool:
    """Whether `apply_batched` can compute `node`, if these nodes have the new axis."""
    return isinstance(node.op, _BATCHABLE) and not any(each in varying for each in node.op.size_inputs(node.inputs))


def apply_batched(
    node: TensorVariable, new: Mapping[TensorVariable, TensorVariable], count: TensorVariable
) -> TensorVariable:
    """`node` with a new first axis of size `count`. `new` gives those of its inputs that have that axis."""
    op, inputs = node.op, node.inputs

    def aligned(each: TensorVariable) -> TensorVariable:
        return new[each] if each in new else T.shape_padleft(each)

    def full(each: TensorVariable) -> TensorVariable:
        return new[each] if each in new else _repeated(each, count)

    def batched_indices(indices: Sequence[TensorVariable]) -> list[TensorVariable]:
        return [T.shape_padright(ops.Iota()(count), indices[0].ndim), *map(aligned, indices)]

    match op:
        case ops.Contract():
            label = (max([*op.left, *op.right], default=0) + 1,)
            left, right = label * (inputs[0] in new) + op.left, label * (inputs[1] in new) + op.right
            return replace(op, left=left, right=right, out=label + op.out)(*(new.get(each, each) for each in inputs))
        case ops.Shuffle():
            return ops.Shuffle((0, *(axis if axis is None else axis + 1 for axis in op.order)))(new[inputs[0]])
        case ops.Declare():
            return ops.Declare((False, *op.pattern))(new[inputs[0]])
        case ops.Reshape() | ops.Broadcast():
            return replace(op, pattern=(False, *op.pattern))(new[inputs[0]], count, *inputs[1:])
        case ops.Reduce():
            return replace(op, axes=tuple(axis + 1 for axis in op.axes))(new[inputs[0]])
        case ops.Slice() | ops.Unslice() | ops.Softmax() | ops.LogSoftmax():
            return replace(op, axis=op.axis + 1)(new[inputs[0]], *inputs[1:])
        case ops.Concatenate():
            return ops.Concatenate(op.axis + 1)(*map(full, inputs))
        case ops.Gather() if inputs[0] not in new:
            return op(inputs[0], *map(aligned, inputs[1:]))
        case ops.Gather():
            return op(new[inputs[0]], *batched_indices(inputs[1:]))
        case ops.Scatter():
            return op(full(inputs[0]), aligned(inputs[1]), *batched_indices(inputs[2:]))
    return op(*map(aligned, inputs))
