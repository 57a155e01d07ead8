"""Turns composite ops, such as softmax and convolution, into primitives, by algorithms that suit the shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ...dsl import primitives as ops
from ...dsl.graph import Composite, rewrite, toposort
from ...dsl.variable import TensorVariable
from ...runtime.values.origin import attributed_to
from .branch_indices import with_branch_indices_deferred
from .filled_parts import with_filled_parts
from .shapes import SymbolicSizes

type Algorithm = Callable[[TensorVariable], TensorVariable]
"""Gives a node's value as an expression, which may hold other composites. Equal algorithms must give the same."""


class Expansion(Protocol):
    """Other algorithms for a composite op. Choosing one adds no shape guard, so it may rely only on constant sizes."""

    def matches(self, node: TensorVariable) -> bool:
        """Whether they can compute this node, going by the graph alone."""

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Algorithm | None:
        """The best for the shapes of the node's operands, or None if the op's own expansion is likely to be faster."""


def expand(roots: Sequence[TensorVariable], chosen: Mapping[TensorVariable, Algorithm]) -> list[TensorVariable]:
    """Copies of `roots` of primitives and predicates alone. A composite that is not in `chosen` expands its own way."""
    return with_filled_parts(with_branch_indices_deferred(_expanded(roots, chosen)))


def _expanded(roots: Sequence[TensorVariable], chosen: Mapping[TensorVariable, Algorithm]) -> list[TensorVariable]:
    def replacement(node: TensorVariable) -> TensorVariable | None:
        if isinstance(loop := node.op, ops.Scan):
            expanded = loop.with_roots(_expanded(loop.roots, {}))
            return None if expanded is loop else expanded.apply(node.inputs, node.origin)
        if not isinstance(node.op, Composite) or isinstance(node.op, ops.Predicate):
            return None
        with attributed_to(node.origin):
            return chosen[node](node) if node in chosen else node.op.expand(*node.inputs)

    return rewrite(roots, replacement)


def refuse_uncompilable(nodes: Sequence[TensorVariable]) -> None:
    """Raise the error of an op that has no expansion when a function is made, and not at its first call."""
    for node in nodes:
        if isinstance(node.op, ops.Scan):
            refuse_uncompilable(toposort(node.op.roots))
        elif isinstance(node.op, Composite) and not node.op.can_compile:
            _expanded([node], {})
