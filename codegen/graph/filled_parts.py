"""written[:position + 1], the filled part of a cache, is a sequence. So one program takes all its lengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...dsl import primitives as ops
from ...dsl.graph import postorder, rewrite
from ...dsl.sizes import Shape, Sizes
from ...dsl.tensor.operands import literal
from ...dsl.variable import TensorVariable


@dataclass(frozen=True)
class FilledPart(ops.Slice):
    """A slice whose length has one size class, as a loop's number of steps has, and not those of a batch."""

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        sizes.step_count(inputs[-1])
        return super().shape(sizes, *inputs)


def with_filled_parts(roots: Sequence[TensorVariable]) -> list[TensorVariable]:
    return rewrite(roots, _filled_part)


def _filled_part(node: TensorVariable) -> TensorVariable | None:
    """It starts at 0, ends where an integer scalar says, and slices the result of a `set_subtensor` or the like."""
    if type(op := node.op) is not ops.Slice or op.pattern != (False,) or literal(node.inputs[1]) != 0:
        return None
    source = node.inputs[0]
    while isinstance(source.op, ops.Shuffle | ops.Slice | ops.Declare):
        source = source.inputs[0]
    is_changed_slice = source.op.pointwise and any(isinstance(each.op, ops.Unslice) for each in source.inputs)
    if not is_changed_slice and not isinstance(source.op, ops.Scatter):
        return None
    causes = postorder(node.inputs[-1:], lambda each: () if isinstance(each.op, ops.Extent) else each.inputs)
    if not any(isinstance(each.op, ops.Input | ops.Shared) for each in causes):
        return None
    filled = FilledPart(op.axis, op.pattern).apply(node.inputs, node.origin)
    filled.name = node.name
    return filled
