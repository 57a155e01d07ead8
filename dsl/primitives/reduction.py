"""Sums, products and extremes along axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import tensor as T
from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .rules import common_dtype

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Reduce(Op):
    """`kind` is "sum", "prod", "max" or "min". The sorted `axes` are dropped, and the dtype is kept."""

    kind: str
    axes: tuple[int, ...]

    @property
    def label(self) -> str:
        return self.kind

    @property
    def _picks(self) -> bool:
        return self.kind in ("max", "min")

    def _kept(self, entries: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(entry for axis, entry in enumerate(entries) if axis not in self.axes)

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return common_dtype(self, inputs, "biuf" if self._picks else "iuf"), self._kept(inputs[0].broadcastable)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = sizes.shape(inputs[0])
        for axis in self.axes if self._picks else ():
            sizes.at_most(1, shape[axis], f"axis {axis} is empty, so it has no {self.kind}imum")
        return self._kept(shape)

    def reference(self, *values: Array) -> Array:
        (x,) = values
        wide = "float64" if x.dtype.kind == "f" and self.kind == "sum" else x.dtype
        return np.asarray(_UFUNCS[self.kind].reduce(x, self.axes, wide), x.dtype)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        (x,) = node.inputs
        g = T.expand_dims(g, self.axes)
        if self._picks:  # each of several equal extremes gets the whole gradient
            return (T.switch(T.eq(x, T.expand_dims(node, self.axes)), g, 0),)
        if self.kind == "prod":
            return (g * self._product_of_others(x),)
        return (T.fill(x, g),)  # which keeps the demands on the shape of x in a graph that has no other use for it

    def _product_of_others(self, x: TensorVariable) -> TensorVariable:
        zero = T.eq(x, 0)
        nonzero, zeros = T.switch(zero, 1, x), T.switch(zero, x, 0)
        other_zeros = zero.sum(self.axes, keepdims=True) - zero
        # The only other zero is a factor of 0, but it has a slope, which a second derivative needs.
        only_zero = T.switch(T.eq(other_zeros, 1), zeros.sum(self.axes, keepdims=True) - zeros, 0)
        return nonzero.prod(self.axes, keepdims=True) / nonzero * T.switch(T.eq(other_zeros, 0), 1, only_zero)
