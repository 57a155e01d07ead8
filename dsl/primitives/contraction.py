"""The contraction, to which every matmul, dot product and einsum is reduced."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...runtime.values.dtypes import DTYPES, holds, is_float
from ...runtime.values.origin import located
from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .coercion import Cast
from .rules import common_dtype, widened


@dataclass(frozen=True)
class Contract(Op):
    """An einsum of two operands. Each label occurs in at least two of `left`, `right` and `out`, once in each.

    Both operands have one dtype. `accumulator` may name a wider one of the same kind, which the products, their sum
    and the result then have.
    """

    left: tuple[int, ...]
    right: tuple[int, ...]
    out: tuple[int, ...]
    accumulator: str | None = None

    @property
    def label(self) -> str:
        return "dot"

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        a, b = inputs
        axes = zip(self.left + self.right, a.broadcastable + b.broadcastable, strict=True)
        single = {label for label, broadcasts in axes if broadcasts}
        dtype = common_dtype(self, inputs, "iuf")
        if self.accumulator not in (None, *accumulator_dtypes(dtype)):
            choices = ", ".join(accumulator_dtypes(dtype))
            raise TypeError(located(f"dot cannot accumulate {dtype} in {self.accumulator!r}, only in {choices}"))
        return self.accumulator or dtype, tuple(label in single for label in self.out)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        extents = dict(zip(self.left, sizes.shape(inputs[0]), strict=True))
        for label, size in zip(self.right, sizes.shape(inputs[1]), strict=True):
            if label in extents:
                size = sizes.same(extents[label], size, "a matmul contracts axes of different sizes, {} and {}")
            extents[label] = size
        return tuple(extents[label] for label in self.out)

    def reference(self, *values: Array) -> Array:
        dtype = self.accumulator or values[0].dtype
        a, b = (widened(each.astype(dtype, copy=False)) for each in values)
        total = np.einsum(a, list(self.left), b, list(self.right), list(self.out), optimize=True)
        return np.asarray(total, dtype)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        a, b = node.inputs
        # Both gradients are matmuls like this one: narrow operands, and a wide sum.
        g = _as_dtype(g, a.dtype)
        to_a = replace(self, left=self.out, out=self.left)(g, b)
        to_b = replace(self, right=self.out, out=self.right)(a, g)
        return _as_dtype(to_a, a.dtype), _as_dtype(to_b, b.dtype)


def accumulator_dtypes(dtype: str) -> list[str]:
    """The dtypes that hold every value of `dtype`, and are floats only if it is."""
    return [wide for wide in DTYPES if holds(wide, dtype) and is_float(wide) == is_float(dtype)]


def _as_dtype(x: TensorVariable, dtype: str) -> TensorVariable:
    return x if x.dtype == dtype else Cast(dtype)(x)
