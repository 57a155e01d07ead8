"""Finds the shared matrix that a matmul multiplies by, behind any transpositions and broadcasts."""

from __future__ import annotations

from dataclasses import dataclass

from .primitives import Broadcast, Contract, Declare, Shuffle
from .shared import SharedVariable
from .variable import TensorVariable


@dataclass(frozen=True, eq=False)
class MatmulUse:
    """A matmul sums over one axis of a shared matrix and keeps the other. The labels are the matmul's own."""

    weight: SharedVariable
    summed_axis: int
    summed_label: int
    kept_label: int


def is_view(node: TensorVariable) -> bool:
    return isinstance(node.op, Shuffle | Declare | Broadcast)


def matmul_use(node: TensorVariable, side: int) -> MatmulUse | None:
    op = node.op
    assert isinstance(op, Contract)
    own, other = (op.right, op.left) if side else (op.left, op.right)
    source, labels = node.inputs[side], dict(enumerate(own))
    while is_view(source):
        if isinstance(source.op, Shuffle):
            order = source.op.order
            labels = {old: label for axis, label in labels.items() if (old := order[axis]) is not None}
        source = source.inputs[0]
    if not isinstance(source, SharedVariable) or source.ndim != 2 or len(labels) != 2 or any(source.broadcastable):
        return None
    repeats_along_batch = all(label in other and label in op.out for label in own if label not in labels.values())
    for axis in range(2):
        if repeats_along_batch and labels[axis] not in op.out and labels[1 - axis] not in other:
            return MatmulUse(source, axis, labels[axis], labels[1 - axis])
    return None
