"""Where values come from: inputs, constants, shared variables, extents and ranges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from ...runtime.values.origin import current_origin
from ..graph import Array, Gradients, Op, Pattern
from ..sizes import Shape, Sizes
from ..types import TensorType
from ..variable import TensorVariable


@dataclass(frozen=True)
class Leaf(Op):
    """The op of a node with no inputs. The node itself has the type and the value, so there is no rule to apply."""

    def _no_rule(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(f"{self.label} nodes are not computed from others")

    result_type = shape = reference = gradient = _no_rule


@dataclass(frozen=True)
class Input(Leaf):
    """A value that each call gives."""


@dataclass(frozen=True)
class Const(Leaf):
    """The `data` of a TensorConstant."""

    @property
    def label(self) -> str:
        return "constant"


@dataclass(frozen=True)
class Shared(Leaf):
    """The value in a SharedVariable's `storage`."""


class TensorConstant(TensorVariable):
    """A variable with a fixed value, `data`. Its axes of size 1 broadcast."""

    exact: float | None = None  # the number as it was written, from which a cast starts, since `data` may be rounded

    def __init__(self, data: Array, name: str | None = None) -> None:
        self.data = np.array(data, data.dtype.newbyteorder("="), order="C")
        self.data.flags.writeable = False
        type = TensorType(data.dtype, [extent == 1 for extent in data.shape], extents=data.shape)
        known = int(data) if not data.ndim and data.dtype.kind in "biu" else None
        super().__init__(type, Const(), (), current_origin(), known)
        self.name = name

    @property
    def value(self) -> Array:
        return self.data

    def __repr__(self) -> str:
        if self.name is not None:
            return self.name
        return " ".join(str(self.data).split()) if self.data.size <= 8 else f"<constant of shape {self.data.shape}>"


@dataclass(frozen=True)
class Extent(Op):
    """The size of one axis."""

    axis: int
    connects: ClassVar[bool] = False

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return "int64", ()

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return ()

    def is_weak(self, dtype: str, inputs: Sequence[TensorVariable]) -> bool:
        return True

    def known_value(self, *inputs: TensorVariable) -> int | None:
        return inputs[0].type.extents[self.axis]

    def reference(self, *values: Array) -> Array:
        return np.array(values[0].shape[self.axis], "int64")

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return ()


@dataclass(frozen=True)
class Iota(Op):
    """The vector 0, 1, ..., n - 1."""

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return "int64", (False,)

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        return inputs

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return (sizes.extent(inputs[0]),)

    def reference(self, *values: Array) -> Array:
        return np.arange(int(values[0]), dtype="int64")

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return ()


def extents(x: TensorVariable) -> list[TensorVariable]:
    """The size of each axis, as int64 scalars."""
    return [Extent(axis)(x) for axis in range(x.ndim)]
