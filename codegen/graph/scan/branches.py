"""The work in a step that `ifelse` may skip. Outside the loop it would be done for all steps, so it stays inside."""

from __future__ import annotations

from ....dsl import primitives as ops
from ....dsl.branches import branches_in, operand_branches
from ....dsl.scan.step import Step
from ....dsl.variable import TensorVariable

_VIEWS = ops.Broadcast | ops.Declare | ops.Reshape | ops.Shuffle


def skippable(step: Step) -> set[TensorVariable]:
    """The nodes of the branches that hold more than elementwise ops, and the choices between those branches."""
    branches, varying = branches_in(step.roots), step.varying()
    costly = {x for node in varying if not _is_cheap(node) for x in branches.get(node, ())}
    around = {node: (*branches.get(node, ()), *operand_branches(node).values()) for node in varying}
    return {node for node in varying if node.inputs and not costly.isdisjoint(around[node])}


def _is_cheap(node: TensorVariable) -> bool:
    return not node.inputs or node.op.pointwise or isinstance(node.op, _VIEWS | ops.Extent | ops.InBranch)
