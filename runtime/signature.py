"""What a function takes: its parameters, and how a call's values are matched to them and converted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cpu.records import Accepts
from .values.arrays import Array
from .values.memory import require
from .values.sparse import HEIGHT, SparseRows, input_positions

Extents = tuple[int | None, ...]  # a size for each axis, or None if any size is allowed


@dataclass(frozen=True, eq=False)
class Parameter:
    """An input. `convert(value, extents)` gives an array of `dtype`, or raises the error that the user should see."""

    name: str | None
    label: str  # what messages call it
    dtype: np.dtype[Any]
    extents: Extents
    default: Array | None
    accepts: Accepts  # the part of `convert` that the native entry does by itself
    convert: Callable[[Any, Extents], Array]
    sparse: bool = False  # whether it is the values of a sparse matrix, whose other parts are the next parameters

    def take(self, value: Any, extents: Extents) -> Array:
        """`value` as an array that programs can read."""
        array: Array = value
        if type(value) is not np.ndarray or value.dtype != self.dtype or not fits(value.shape, extents):
            array = self.convert(value, extents)
        flags = array.flags
        if flags.c_contiguous and flags.aligned:
            return array
        require(array.nbytes, f"a contiguous copy of {self.label}")
        return array.copy("C")

    def sparse_rows(self, matrix: Any) -> SparseRows:
        return SparseRows(matrix, self.label, lambda values: self.take(values, self.extents))


def fits(shape: Sequence[int], extents: Extents) -> bool:
    if len(shape) != len(extents):
        return False
    return extents.count(None) == len(shape) or all(b in (a, None) for a, b in zip(shape, extents, strict=True))


class Signature:
    """The parameters of the function that messages call `title`. `inputs` are those that users give."""

    def __init__(self, title: str, parameters: Sequence[Parameter]) -> None:
        self.title, self.parameters = title, tuple(parameters)
        self.inputs = tuple(parameters[position] for position in input_positions([each.sparse for each in parameters]))

    def arrays(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        """A call's arguments, converted."""
        arrays = []
        for parameter, value in zip(self.inputs, self.match(positional, named), strict=True):
            if parameter.sparse:
                arrays += parameter.sparse_rows(value).whole()
            else:
                arrays.append(parameter.take(value, parameter.extents))
        return arrays

    def row_count(self, arrays: Sequence[Array]) -> int:
        """The number of rows in the first of a call's converted arguments that is not a scalar, or 1 if all are."""
        for position, parameter in enumerate(self.parameters):
            if parameter.extents:
                return len(arrays[position + HEIGHT if parameter.sparse else position])
        return 1

    def match(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each input."""
        parameters = self.inputs
        if len(positional) == len(parameters) and not named:
            return positional
        if len(positional) > len(parameters):
            raise self._error(f"got {len(positional)} arguments")
        values = dict(enumerate(positional))
        for name, value in named.items():
            positions = [position for position, parameter in enumerate(parameters) if parameter.name == name]
            if len(positions) != 1:
                raise self._error(f"has {len(positions) or 'no'} inputs named {name!r}")
            if positions[0] in values:
                raise self._error(f"got two values for {name!r}")
            values[positions[0]] = value
        for position, parameter in enumerate(parameters):
            if position not in values and parameter.default is None:
                raise self._error(f"got no value for {parameter.label}")
        return [values.get(position, parameter.default) for position, parameter in enumerate(parameters)]

    def _error(self, problem: str) -> TypeError:
        labels = ", ".join(parameter.label for parameter in self.inputs)
        return TypeError(f"{self.title} {problem}; it takes {labels or 'none'}")
