"""Sums of products."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .rules import common_dtype, widened


@dataclass(frozen=True)
class Contract(Op):
    """An einsum of two operands. Each label stands in at least two of `left`, `right` and `out`, once in each."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    out: tuple[int, ...]

    @property
    def label(self) -> str:
        return "dot"

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        a, b = inputs
        axes = zip(self.left + self.right, a.broadcastable + b.broadcastable, strict=True)
        single = {label for label, broadcasts in axes if broadcasts}
        return common_dtype(self, inputs, "iuf"), tuple(label in single for label in self.out)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        extents = dict(zip(self.left, sizes.shape(inputs[0]), strict=True))
        for label, size in zip(self.right, sizes.shape(inputs[1]), strict=True):
            if label in extents:
                size = sizes.same(extents[label], size, "a product pairs an axis of length {} with one of length {}")
            extents[label] = size
        return tuple(extents[label] for label in self.out)

    def reference(self, *values: Array) -> Array:
        a, b = map(widened, values)
        total = np.einsum(a, list(self.left), b, list(self.right), list(self.out), optimize=True)
        return np.asarray(total, values[0].dtype)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        a, b = node.inputs
        return Contract(self.out, self.right, self.left)(g, b), Contract(self.left, self.out, self.right)(a, g)
