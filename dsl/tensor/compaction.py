"""Stream compaction: the indices of the elements that are not 0, on which `nonzero` and boolean masks are built."""

from __future__ import annotations

import numpy as np

from ..primitives import Extent, Iota, Scatter, TensorConstant
from ..primitives.windows import cropped
from ..variable import TensorVariable
from .arithmetic import switch
from .creation import zeros
from .operands import Operand, as_tensor_variable, cast
from .running import cumsum
from .shaping import flatten, unbroadcast


def flatnonzero(a: Operand) -> TensorVariable:
    """Where the flattened tensor is not 0."""
    if isinstance(a := as_tensor_variable(a), TensorConstant):
        return unbroadcast(np.flatnonzero(a.data), 0)
    found = unbroadcast(cast(flatten(a), "bool"), 0)
    length = Extent(0)(found)
    destinations = switch(found, cumsum(found) - 1, length)  # zeros go to one spare element
    return cropped(Scatter("set")(zeros(length + 1, "int64"), Iota()(length), destinations), 0, 0, found.sum())


def unravel(flat: TensorVariable, shape: list[TensorVariable]) -> tuple[TensorVariable, ...]:
    """The index along each axis of `shape`, given indices into the flattened tensor."""
    digits = []
    for extent in shape[:0:-1]:
        digits.append(flat % extent)
        flat = flat // extent
    return (flat, *digits[::-1])
