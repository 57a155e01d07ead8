"""x @ A and x @ B -> slices of x @ [A B], for narrow weights that no step changes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ....dsl.branches import branches_in
from ....dsl.graph import rewrite
from ....dsl.primitives import Concatenate, Contract, Extent, Shuffle, Slice
from ....dsl.scan.step import Replacements, Step
from ....dsl.shared import SharedVariable
from ....dsl.tensor.operands import as_size
from ....dsl.variable import TensorVariable
from ....runtime.values.origin import attributed_to

# From this width on, a matmul keeps the arithmetic units busy by itself. Merging would then only copy the weights, and
# separate the matmul from the elementwise work that follows it.
_WIDE = 64


def merge_matmuls(step: Step) -> None:
    varying, branches = step.varying(), branches_in(step.roots)
    groups: dict[Hashable, list[TensorVariable]] = {}
    for node in varying:
        if isinstance(node.op, Contract) and (node.inputs[0] in varying) != (node.inputs[1] in varying):
            side = int(node.inputs[0] in varying)
            key = node.op, side, node.inputs[1 - side], node.inputs[side].type, branches.get(node)
            groups.setdefault(key, []).append(node)
    slices: Replacements = {}
    for matmuls in groups.values():
        if len(matmuls) > 1:
            with attributed_to(matmuls[0].origin):
                slices |= _as_slices(matmuls, int(matmuls[0].inputs[0] in varying))
    step.roots = rewrite(step.roots, slices.get)


def _as_slices(matmuls: Sequence[TensorVariable], side: int) -> Replacements:
    """`side` says which operand holds the weights. They are joined along the last axis that is theirs alone."""
    op, weights = matmuls[0].op, [node.inputs[side] for node in matmuls]
    assert isinstance(op, Contract)
    own, other = (op.right, op.left) if side else (op.left, op.right)
    free = [axis for axis, label in enumerate(own) if label not in other and not weights[0].broadcastable[axis]]
    if not free or not all(_is_narrow(each, free[-1]) for each in weights):
        return {}
    operands = list(matmuls[0].inputs)
    operands[side] = Concatenate(free[-1])(*weights)
    whole, start, slices = op(*operands), as_size(0), {}
    for node, each in zip(matmuls, weights, strict=True):
        width = Extent(free[-1])(each)
        slices[node] = Slice(op.out.index(own[free[-1]]), (False,))(whole, start, as_size(1), width)
        slices[node].name, start = node.name, start + width
    return slices


def _is_narrow(weights: TensorVariable, axis: int) -> bool:
    """A shared variable's shape may change later, but a wrong guess costs only speed."""
    while isinstance(weights.op, Shuffle) and (source := weights.op.order[axis]) is not None:
        weights, axis = weights.inputs[0], source
    width = (weights.storage.shape if isinstance(weights, SharedVariable) else weights.type.extents)[axis]
    return width is not None and width < _WIDE
