"""Computes nodes of a scan's body for all steps at once, outside the loop."""

from __future__ import annotations

from collections.abc import Iterable

from ....dsl import tensor as T
from ....dsl.batching import apply_batched
from ....dsl.graph import postorder
from ....dsl.primitives import Extent, Slice
from ....dsl.scan.step import Replacements, Step
from ....dsl.tensor.operands import as_size
from ....dsl.variable import TensorVariable
from ....runtime.values.origin import attributed_to, demanding


def for_all_steps(step: Step, nodes: Iterable[TensorVariable], stacks: Replacements | None = None) -> Replacements:
    """`nodes` and their ancestors with a leading axis of steps, computed from the sequences and `stacks` alone."""
    new, varying = dict(stacks or {}), step.varying()

    def sources(node: TensorVariable) -> list[TensorVariable]:
        return [] if node in new else [each for each in node.inputs if each in varying]

    for node in postorder(nodes, sources):
        if node in step.sequences:
            new[node] = _rows_read(step.sequences[node], step.steps)
        elif node not in new:
            with attributed_to(node.origin):
                new[node] = apply_batched(node, new, step.steps)
    return new


def _rows_read(sequence: TensorVariable, steps: TensorVariable) -> TensorVariable:
    with demanding("a sequence must have a row for each step"):
        rows = Slice(0, (False,))(sequence, as_size(0), as_size(1), T.minimum(steps, Extent(0)(sequence)))
        return T.specify_shape(rows, [steps, *[None] * (rows.ndim - 1)])
