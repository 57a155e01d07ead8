"""Tensor types, and the promotion of dtypes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.values.config import config
from ..runtime.values.convert import ArrayType
from ..runtime.values.dtypes import DTYPES

if TYPE_CHECKING:
    from .variable import TensorVariable

_PATTERN_NAMES = {
    (): "scalar",
    (False,): "vector",
    (False, False): "matrix",
    (True, False): "row",
    (False, True): "col",
}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype, given in any form that NumPy accepts. None and "floatX" stand for `config.floatX`."""
    if dtype is None or (isinstance(dtype, str) and dtype == "floatX"):
        return config.floatX
    return DTYPES[dtype if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype).name].name


@cache
def upcast(dtype: str, *others: str) -> str:
    """The dtype that holds all of these: float32 with int16 is float32, but with int32 it is float64."""
    return np.result_type(dtype, *others).name


class TensorType(ArrayType):
    """A dtype, the axes that broadcast, and whatever sizes are known. Call it to make an input variable.

    Types are equal if their dtypes and broadcast patterns are.
    """

    __slots__ = ("name",)

    def __init__(
        self,
        dtype: Any,
        broadcastable: Iterable[Any],
        name: str | None = None,
        *,
        extents: Iterable[int | None] | None = None,
    ) -> None:
        self.dtype = dtype_name(dtype)
        self.broadcastable = tuple(map(bool, broadcastable))
        self.name = name
        known = (None,) * self.ndim if extents is None else extents
        self.extents = tuple(
            [1 if broadcasts else extent for broadcasts, extent in zip(self.broadcastable, known, strict=True)]
        )

    if TYPE_CHECKING:  # `methods.py` attaches these, since variables are built on this class

        def __call__(self, name: str | None = None) -> TensorVariable:
            """A new input variable of this type."""

        make_variable = __call__

    def clone(self, dtype: Any = None, broadcastable: Iterable[Any] | None = None) -> TensorType:
        """This type with another dtype or broadcast pattern, and no known extents."""
        return TensorType(dtype or self.dtype, self.broadcastable if broadcastable is None else broadcastable)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and (self.dtype, self.broadcastable) == (other.dtype, other.broadcastable)

    def __hash__(self) -> int:
        return hash((self.dtype, self.broadcastable))

    def __getstate__(self) -> tuple[Any, ...]:
        return self.dtype, self.broadcastable, self.name, self.extents

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype, self.broadcastable, self.name, self.extents = state

    def __repr__(self) -> str:
        other = str(self.broadcastable) if any(self.broadcastable) else f"{self.ndim}D"
        return self.name or f"TensorType({self.dtype}, {_PATTERN_NAMES.get(self.broadcastable, other)})"
