"""What a function takes: its parameters, and how a call's values are matched to them and converted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .records import Accepts, Array

Extents = tuple[int | None, ...]  # one for each axis, with None for any length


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

    def take(self, value: Any, extents: Extents) -> Array:
        """`value` as an array that programs can read."""
        array: Array = value
        if type(value) is not np.ndarray or value.dtype != self.dtype or not fits(value.shape, extents):
            array = self.convert(value, extents)
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy("C")


def fits(shape: Sequence[int], extents: Extents) -> bool:
    if len(shape) != len(extents):
        return False
    return extents.count(None) == len(shape) or all(b in (a, None) for a, b in zip(shape, extents, strict=True))


class Signature:
    """The parameters of the function that messages call `title`."""

    def __init__(self, title: str, parameters: Sequence[Parameter]) -> None:
        self.title, self.parameters = title, tuple(parameters)

    def arrays(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Array]:
        """A call's arguments, converted."""
        pairs = zip(self.parameters, self.match(positional, named), strict=True)
        return [parameter.take(value, parameter.extents) for parameter, value in pairs]

    def match(self, positional: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """One value for each parameter."""
        parameters = self.parameters
        if len(positional) == len(parameters) and not named:
            return positional
        if len(positional) > len(parameters):
            raise self._error(f"got {len(positional)} arguments")
        values = dict(enumerate(positional))
        for name, value in named.items():
            places = [place for place, parameter in enumerate(parameters) if parameter.name == name]
            if len(places) != 1:
                raise self._error(f"has {len(places) or 'no'} inputs named {name!r}")
            if places[0] in values:
                raise self._error(f"got two values for {name!r}")
            values[places[0]] = value
        for place, parameter in enumerate(parameters):
            if place not in values and parameter.default is None:
                raise self._error(f"got no value for {parameter.label}")
        return [values.get(place, parameter.default) for place, parameter in enumerate(parameters)]

    def _error(self, complaint: str) -> TypeError:
        labels = ", ".join(parameter.label for parameter in self.parameters)
        return TypeError(f"{self.title} {complaint}; it takes {labels or 'none'}")
