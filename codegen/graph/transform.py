"""A product with a small constant matrix, as an op that only expansions make."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ...dsl.graph import Array, Gradients, Op, Pattern
from ...dsl.sizes import Shape, Sizes
from ...dsl.variable import TensorVariable

type Matrix = tuple[tuple[Fraction, ...], ...]


@dataclass(frozen=True)
class Transform(Op):
    """Multiplies each vector along `axis` by `matrix`.

    Unlike a `Contract`, it is unrolled: a kernel loads the vector once, has the matrix built in, and skips its zeros.
    """

    axis: int
    matrix: Matrix

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        old = inputs[0].broadcastable
        return inputs[0].dtype, (*old[: self.axis], False, *old[self.axis + 1 :])

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        old = sizes.shape(inputs[0])
        sizes.same(old[self.axis], len(self.matrix[0]), "a transform gets {} elements, but takes {}")
        return (*old[: self.axis], len(self.matrix), *old[self.axis + 1 :])

    def reference(self, *values: Array) -> Array:
        return np.moveaxis(
            np.tensordot(np.array(self.matrix, values[0].dtype), values[0], (1, self.axis)), 0, self.axis
        )

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (Transform(self.axis, tuple(zip(*self.matrix, strict=True)))(g),)
