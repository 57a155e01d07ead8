"""The ops that tell the compiler which values need not be computed. `dsl/branches.py` finds those."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...runtime.values.origin import Origin
from ..graph import Array
from ..variable import TensorVariable
from .coercion import aligned, cast
from .elementwise import Elementwise
from .views import FirstInput, padded


@dataclass(frozen=True)
class Predicate(FirstInput):
    """The condition of an `ifelse`, true if nonzero. A "where" that chooses by it needs only the chosen operand."""

    pointwise: ClassVar[bool] = True

    def apply(self, inputs: tuple[TensorVariable, ...], origin: Origin) -> TensorVariable:
        """A condition that has gained an axis, as that of all steps of a loop, chooses element by element."""
        return inputs[0] if inputs[0].ndim else super().apply(inputs, origin)


@dataclass(frozen=True)
class InBranch(FirstInput):
    """Takes (x, predicate), and gives x if the predicate's truth is `holds`, and else zeros, without needing x.

    Gradients use it for what leaves a branch. Those zeros are masked anyway, so it changes no result.
    """

    holds: bool

    def reference(self, *values: Array) -> Array:
        return values[0] if bool(values[1]) == self.holds else np.zeros_like(values[0])

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        x, predicate = inputs
        operands = x, padded(cast(0, x.dtype), x.ndim)
        return Elementwise("where")(
            aligned(predicate, "bool", x.ndim), *(operands if self.holds else reversed(operands))
        )
