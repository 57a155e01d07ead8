"""A graph computed for many values of one node at once. The new axis goes last, which leaves most ops as they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from . import primitives as ops
from . import tensor as T
from .graph import Composite, postorder, rewrite, toposort
from .origin import attributed_to, located
from .variable import TensorVariable


def batched(outputs: Sequence[TensorVariable], node: TensorVariable, values: TensorVariable) -> list[TensorVariable]:
    """`outputs` for each entry along the last axis of `values`, in the place of `node`."""
    count = ops.Extent(values.ndim - 1)(values)
    new = {node: values}
    expanded = _without_composites(outputs, node)
    for each in toposort(expanded):
        if each not in new and _varies(each, new):
            with attributed_to(each.origin):
                new[each] = _apply(each, new, count)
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
    return ops.Broadcast((*x.broadcastable, False))(T.shape_padright(x), *T.extents(x), count)


def _apply(node: TensorVariable, new: dict[TensorVariable, TensorVariable], count: TensorVariable) -> TensorVariable:
    op, inputs = node.op, node.inputs
    if isinstance(op, ops.Elementwise | ops.Cast):
        return op(*(new[each] if each in new else T.shape_padright(each) for each in inputs))
    if isinstance(op, ops.Contract):
        label = (max([*op.left, *op.right], default=0) + 1,)
        left, right = (labels + label * (each in new) for labels, each in zip((op.left, op.right), inputs, strict=True))
        return ops.Contract(left, right, op.out + label)(*(new.get(each, each) for each in inputs))
    tensors = len(inputs) if isinstance(op, ops.Concatenate) else 2 if isinstance(op, ops.Scatter) else 1
    first, rest = [new[each] if each in new else _repeated(each, count) for each in inputs[:tensors]], inputs[tensors:]
    if not any(each in new for each in rest):
        match op:
            case ops.Shuffle(order=order):
                return ops.Shuffle((*order, inputs[0].ndim))(*first)
            case ops.Declare(pattern=pattern):
                return ops.Declare((*pattern, False))(*first)
            case ops.Reshape(pattern=pattern) | ops.Broadcast(pattern=pattern):
                return replace(op, pattern=(*pattern, False))(*first, *rest, count)
            case ops.Reduce() | ops.Slice() | ops.Unslice() | ops.Concatenate() | ops.Gather() | ops.Scatter():
                return op(*first, *rest)
    raise NotImplementedError(located(f"a Jacobian cannot go through {op.label}"))
