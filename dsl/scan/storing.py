"""Which of a step's values a loop stores, and which are cheaper to recompute when they are needed."""

from __future__ import annotations

from collections.abc import Collection

from .. import primitives as ops
from ..variable import TensorVariable
from .step import Nodes

# Views that hold no fewer elements than their source.
_WHOLE_VIEWS = ops.Shuffle | ops.Declare | ops.Reshape | ops.Broadcast | ops.Identity | ops.Predicate
# Each costs less than a store and a load.
_QUICK = frozenset({
    "abs", "add", "and", "eq", "invert", "le", "lt", "maximum", "minimum", "mul", "neg", "neq", "or", "relu", "sub",
    "where",
})  # fmt: skip


def choose_stored(
    needed: Collection[TensorVariable], varying: Nodes, at_hand: Collection[TensorVariable]
) -> list[TensorVariable]:
    """The nodes to store, so that views and cheap arithmetic can recompute `needed` from them and from `at_hand`."""
    wanted = set(map(beneath_views, needed))
    stored, known = [], set(at_hand)
    for node in varying:
        if node in known or (_is_quick(node) and all(each in known or each not in varying for each in node.inputs)):
            known.add(node)
        elif node in wanted:
            stored.append(node)
            known.add(node)
    return stored


def beneath_views(node: TensorVariable) -> TensorVariable:
    while isinstance(node.op, _WHOLE_VIEWS):
        node = node.inputs[0]
    return node


def _is_quick(node: TensorVariable) -> bool:
    if isinstance(node.op, ops.Elementwise):
        return node.op.name in _QUICK
    return isinstance(node.op, _WHOLE_VIEWS | ops.Slice | ops.Cast | ops.Gather)
