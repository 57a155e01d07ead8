"""Which convolutions Winograd's algorithm can compute."""

from __future__ import annotations

from dataclasses import dataclass

from ....dsl.primitives import Cast, Convolution, Declare, Elementwise, Reshape, Shuffle
from ....dsl.variable import TensorVariable
from ....runtime.values.dtypes import is_float
from ...target import Target
from ..convolution_sizes import convolution_sizes
from ..expand import Algorithm
from ..shapes import SymbolicSizes


@dataclass(frozen=True)
class WinogradExpansion:
    """The `Expansion` of float32 convolutions over two or more spatial dimensions."""

    target: Target

    def matches(self, node: TensorVariable) -> bool:
        if not isinstance(op := node.op, Convolution) or node.dtype != "float32":
            return False
        if len(op.strides) < 2 or {*op.dilations, op.groups} != {1}:
            return False
        if op.result == "image":
            return set(op.strides) == {1}
        return op.result == "filters" or not _is_quantised(node.inputs[1])

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Algorithm | None:
        from .choice import cheapest  # here, so that a function without convolutions starts sooner

        assert isinstance(node.op, Convolution)
        if not all(isinstance(sizes.value(kernel), int) for kernel in node.inputs[4::4]):
            return None
        return cheapest(convolution_sizes(node, sizes), node.op.strides, node.op.result, self.target)


def _is_quantised(filters: TensorVariable) -> bool:
    """Whether the filters are stored as integers, to save the memory that transformed ones would take."""
    while isinstance(filters.op, Cast | Elementwise | Reshape | Shuffle | Declare):
        filters = filters.inputs[0]
    return not is_float(filters.dtype)
