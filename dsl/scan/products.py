"""x @ A and x @ B -> parts of x @ [A B], for weights that no step changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from ..graph import rewrite
from ..origin import attributed_to
from ..primitives import Concatenate, Contract, Extent, Slice
from ..tensor.operands import as_size
from ..variable import TensorVariable
from .step import Replacements, Step


def merge_products(step: Step, among: Iterable[TensorVariable]) -> None:
    varying = step.varying()
    groups: dict[Hashable, list[TensorVariable]] = {}
    for node in among:
        if isinstance(node.op, Contract) and (node.inputs[0] in varying) != (node.inputs[1] in varying):
            side = int(node.inputs[0] in varying)
            groups.setdefault((node.op, side, node.inputs[1 - side], node.inputs[side].type), []).append(node)
    parts: Replacements = {}
    for products in groups.values():
        if len(products) > 1:
            with attributed_to(products[0].origin):
                parts |= _as_parts(products, int(products[0].inputs[0] in varying))
    step.roots = rewrite(step.roots, parts.get)


def _as_parts(products: Sequence[TensorVariable], side: int) -> Replacements:
    """`side` says which operand holds the weights. They are joined along the last axis that is theirs alone."""
    op, weights = products[0].op, [node.inputs[side] for node in products]
    assert isinstance(op, Contract)
    own, other = (op.right, op.left) if side else (op.left, op.right)
    free = [axis for axis, label in enumerate(own) if label not in other and not weights[0].broadcastable[axis]]
    if not free:
        return {}
    operands = list(products[0].inputs)
    operands[side] = Concatenate(free[-1])(*weights)
    whole, start, parts = op(*operands), as_size(0), {}
    for node, each in zip(products, weights, strict=True):
        width = Extent(free[-1])(each)
        parts[node] = Slice(op.out.index(own[free[-1]]), (False,))(whole, start, as_size(1), width)
        parts[node].name, start = node.name, start + width
    return parts
