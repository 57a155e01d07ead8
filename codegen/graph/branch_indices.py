"""x[5] within a branch of `ifelse` -> a gather. A kernel checks that if it runs, where a shape guard always would."""

from __future__ import annotations

from collections.abc import Sequence

from ...dsl import primitives as ops
from ...dsl import tensor as T
from ...dsl.branches import branches_in
from ...dsl.graph import toposort
from ...dsl.primitives.views import with_pattern
from ...dsl.tensor.operands import never_negative
from ...dsl.tensor.subscripts import unwrapped
from ...dsl.variable import TensorVariable
from ...runtime.values.origin import attributed_to


def with_branch_indices_deferred(roots: Sequence[TensorVariable], in_branch: bool = False) -> list[TensorVariable]:
    """Copies of `roots`. With `in_branch`, they are the body of a loop that lies in a branch."""
    branches = branches_in(roots)
    new: dict[TensorVariable, TensorVariable] = {}
    for node in toposort(roots):
        inputs, is_optional = tuple(new[each] for each in node.inputs), in_branch or node in branches
        new[node] = node.with_inputs(inputs)
        if isinstance(loop := node.op, ops.Scan):
            changed = loop.with_roots(with_branch_indices_deferred(loop.roots, is_optional))
            new[node] = new[node] if changed is loop else changed.apply(inputs, node.origin)
        elif is_optional:
            with attributed_to(node.origin):
                new[node] = _deferred(new[node])
    return [new[root] for root in roots]


def _deferred(node: TensorVariable) -> TensorVariable:
    match node.op, node.inputs:
        case ops.Slice(axis=axis, pattern=()), (x, position):
            return ops.Gather()(T.moveaxis(x, axis, 0), _index(position))
        case ops.Unslice(axis=axis, count=0), (y, position, extent):
            zeros = T.zeros((extent, *T.extents(y)), y.dtype)
            placed = T.moveaxis(ops.Scatter("add")(zeros, y, _index(position)), 0, axis)
            return with_pattern(placed, node.broadcastable)
    return node


def _index(position: TensorVariable) -> TensorVariable:
    """A slice's position is counted from the front already, so a negative one is out of range."""
    return position if never_negative(position) else unwrapped(position)
