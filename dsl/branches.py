"""Which nodes are needed only in some branches of `ifelse`. It works on variables, and on the compiler's terms."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .graph import postorder
from .primitives import Cast, Elementwise, Extent, InBranch, Predicate, Shuffle
from .variable import TensorVariable


@dataclass(frozen=True)
class Branch:
    """One side of an `ifelse`: it is taken if the truth of the node `predicate` is `holds`."""

    predicate: Any = field(compare=False)
    condition_id: int
    holds: bool

    @staticmethod
    def of(predicate: Any, holds: bool) -> Branch:
        return Branch(predicate, id(predicate.inputs[0]), holds)


type Branches = tuple[Branch, ...]  # outermost first


def operand_branches(node: Any) -> dict[int, Branch]:
    """For each operand that `node` needs only in a branch, by its position, that branch."""
    if isinstance(node.op, InBranch):
        positions = {0: node.op.holds}
    elif node.op == Elementwise("where"):
        positions = {1: True, 2: False}
    else:
        return {}
    source = condition_of(node)
    while isinstance(source.op, Shuffle) or source.op in (Cast("bool"), Elementwise("invert")):
        if isinstance(source.op, Elementwise):
            positions = {position: not holds for position, holds in positions.items()}
        source = source.inputs[0]
    is_predicate = isinstance(source.op, Predicate)
    return {position: Branch.of(source, holds) for position, holds in positions.items()} if is_predicate else {}


def condition_of(choice: Any) -> Any:
    """The operand by which a "where" or an `InBranch` chooses."""
    return choice.inputs[isinstance(choice.op, InBranch)]


def enclosing_branches[Node: Hashable](
    roots: Sequence[Node],
    operands: Callable[[Node], Sequence[Node]],
    branches: Callable[[Node], dict[int, Branch]] = operand_branches,
    applies: Callable[[Branch, Node], bool] = lambda branch, node: True,
) -> dict[Node, Branches]:
    """For each node that `roots` reach, the branches that must all be taken for it to be needed.

    A node lies in a branch only if the branch `applies` to it.
    """
    found: dict[Node, Branches] = dict.fromkeys(roots, ())
    for node in reversed(postorder(roots, operands)):
        own, chosen = found[node], branches(node)
        decided = {branch.condition_id for branch in own}
        for position, operand in enumerate(operands(node)):
            branch = chosen.get(position)
            path = (*own, branch) if branch and branch.condition_id not in decided else own
            found[operand] = tuple(x for x in found.get(operand, path) if x in path and applies(x, operand))
    return found


def branches_in(
    roots: Sequence[TensorVariable], given: Container[TensorVariable] = ()
) -> dict[TensorVariable, Branches]:
    """The branches around each node that lies in any. Nothing beneath the nodes in `given` counts.

    A read of a node's shape counts only if nothing reads its elements.
    """

    def inputs(node: TensorVariable) -> Sequence[TensorVariable]:
        return () if node in given else node.inputs

    predicates = {node for node in postorder(roots, inputs) if isinstance(node.op, Predicate)}
    if not predicates:
        return {}

    def chosen(node: TensorVariable) -> dict[int, Branch]:
        return {position: x for position, x in operand_branches(node).items() if x.predicate in predicates}

    found = enclosing_branches(roots, inputs, chosen)
    found |= enclosing_branches(roots, lambda node: () if isinstance(node.op, Extent) else inputs(node), chosen)
    return {node: branches for node, branches in found.items() if branches}


def only_in(x: TensorVariable, branches: Branches) -> TensorVariable:
    """`x` if all `branches` are taken, and otherwise zeros, for which `x` is not computed."""
    for branch in reversed(branches):
        x = InBranch(branch.holds)(x, branch.predicate)
    return x
