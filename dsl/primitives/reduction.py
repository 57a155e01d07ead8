"""Sums, products and extremes along axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.values.config import config
from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from .coercion import cast
from .elementwise import Masked, apply, eq, switch
from .rules import common_dtype
from .views import broadcast_like, with_new_axes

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
        g = with_new_axes(g, self.axes)
        if self._picks:
            extreme = with_new_axes(node, self.axes)
            if config.strict:  # Theano gives the whole gradient to each of several equal extremes
                return (switch(eq(x, extreme), g, 0),)
            passed_over = x < extreme if self.kind == "max" else x > extreme
            ties = cast(~passed_over, x.dtype).sum(self.axes, keepdims=True)
            return (switch(passed_over, 0, g / ties),)
        if self.kind == "prod":
            # A running product also multiplies blocks that no result reads, and those may overflow.
            others = Masked()(self._product_of_others(x), apply("neq", g, 0))
            return (cast(cast(g, "float64") * others, x.dtype),)
        # The broadcast keeps the shape checks of x, even in a graph that has no other use for x.
        return (broadcast_like(g, x),)

    def _product_of_others(self, x: TensorVariable) -> TensorVariable:
        """In float64, which holds the whole product of float32 factors wherever float32 holds a part of it."""
        wide, zero, infinite = cast(x, "float64"), eq(x, 0), apply("isinf", x)
        ordinary = switch(zero, 1, switch(infinite, apply("sign", wide), wide))
        product = ordinary.prod(self.axes, keepdims=True)
        others = product / ordinary
        if x.dtype == "float64":
            in_range = (abs(product) >= float(np.finfo("float64").tiny)) & ~apply("isinf", product)
            others = switch(in_range, others, self._others_by_logarithms(ordinary))
        other_zeros = self._sum_of_others(zero)
        # The only other zero is a factor of 0, but it has a derivative, which a second derivative needs.
        only_zero = switch(eq(other_zeros, 1), self._sum_of_others(switch(zero, wide, 0)), 0)
        others = switch(eq(other_zeros, 0), others, switch(apply("isinf", others), 0, others) * only_zero)
        return switch(self._sum_of_others(infinite) > 0, others * np.inf, others)

    def _sum_of_others(self, x: TensorVariable) -> TensorVariable:
        return x.sum(self.axes, keepdims=True) - x

    def _others_by_logarithms(self, x: TensorVariable) -> TensorVariable:
        signs = apply("sign", x)
        return signs.prod(self.axes, keepdims=True) * signs * apply("exp", self._sum_of_others(apply("log", abs(x))))
