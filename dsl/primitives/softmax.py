"""Softmax and its logarithm, which stay whole until they are compiled so that rewrites and gradients can see them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..graph import Array, Composite, Gradients, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .coercion import literal
from .elementwise import apply
from .indexing import Scatter
from .rules import common_dtype
from .sources import Extent, Iota
from .views import Broadcast, with_new_axes


@dataclass(frozen=True)
class _Normalise(Composite):
    axis: int

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return common_dtype(self, inputs, "f"), inputs[0].broadcastable

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = sizes.shape(inputs[0])
        sizes.at_most(1, shape[self.axis], "softmax needs at least {} class, but has {}")
        return shape

    def mixed_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def _parts(self, x: TensorVariable) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """Both ops expand over the same three values, so that a graph with both computes them once."""
        shifted = x - x.max(self.axis, keepdims=True)
        exponentials = apply("exp", shifted)
        return shifted, exponentials, exponentials.sum(self.axis, keepdims=True)

    def _reference_parts(self, x: Array) -> tuple[Array, Array, Array]:
        shifted = x - x.max(self.axis, keepdims=True)
        exponentials = np.exp(shifted)
        return shifted, exponentials, exponentials.sum(self.axis, "float64", keepdims=True).astype(x.dtype)


@dataclass(frozen=True)
class Softmax(_Normalise):
    """exp(x) / sum(exp(x)) along `axis`."""

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        _, exponentials, total = self._parts(*inputs)
        return exponentials / total

    def reference(self, *values: Array) -> Array:
        _, exponentials, total = self._reference_parts(*values)
        return np.asarray(exponentials / total)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (node * (g - (g * node).sum(self.axis, keepdims=True)),)


@dataclass(frozen=True)
class LogSoftmax(_Normalise):
    """x - log(sum(exp(x))) along `axis`."""

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        shifted, _, total = self._parts(*inputs)
        return shifted - apply("log", total)

    def reference(self, *values: Array) -> Array:
        shifted, _, total = self._reference_parts(*values)
        return np.asarray(shifted - np.log(total))

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        probabilities = Softmax(self.axis)(*node.inputs)
        if self.axis == 1 and _is_one_per_row(g, node):  # as from a cross-entropy: the row sums are at hand
            _, values, *indices = g.inputs
            return (g.op(probabilities * with_new_axes(-values, [values.ndim]), values, *indices),)
        return (g - probabilities * g.sum(self.axis, keepdims=True),)


def _is_one_per_row(g: TensorVariable, node: TensorVariable) -> bool:
    """Whether the matrix `g` is zeros with one value added to each row."""
    if g.op != Scatter("add") or g.ndim != 2 or len(g.inputs) != 4:
        return False
    base, _, rows, _ = g.inputs
    return isinstance(base.op, Broadcast) and literal(base.inputs[0]) == 0 and _counts_rows(rows, node)


def _counts_rows(index: TensorVariable, matrix: TensorVariable) -> bool:
    """Whether `index` counts through the rows of `matrix`, or of another softmax of the same scores."""
    if not isinstance(index.op, Iota) or index.inputs[0].op != Extent(0):
        return False
    (counted,) = index.inputs[0].inputs
    both_normalise = isinstance(counted.op, _Normalise) and isinstance(matrix.op, _Normalise)
    return counted is matrix or (both_normalise and counted.inputs[0] is matrix.inputs[0])
