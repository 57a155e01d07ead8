"""Variables that keep a value between calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..runtime.values.config import config
from ..runtime.values.convert import convert, numbers
from ..runtime.values.origin import current_origin, located
from ..runtime.values.storage import VariableStorage
from .graph import Array
from .primitives import Shared
from .types import TensorType
from .variable import TensorVariable


class SharedVariable(TensorVariable):
    """A variable with a value of its own, which functions read and `updates` replace. Make one with `shared`."""

    default_update: TensorVariable | None = None  # applied by each function that reads the variable

    def __init__(
        self, type: TensorType, storage: VariableStorage, name: str | None = None, allow_downcast: bool | None = None
    ) -> None:
        super().__init__(type, Shared(), (), current_origin())
        self.storage = storage
        self.name = name
        self.allow_downcast = allow_downcast

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Array:
        """A copy of the value or, with `borrow`, the value itself."""
        return self.storage.read(borrow)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value with another of the same rank; its shape may differ. `borrow` spares the copy."""
        self.storage.write(convert(new_value, self.type, self.name, self.allow_downcast), borrow)

    def zero(self, borrow: bool = False) -> None:
        """Set every element to 0."""
        self.set_value(np.zeros(self.storage.shape, self.dtype), borrow=True)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Sequence[bool] | None = None,
    target: str | None = None,
) -> SharedVariable:
    """A variable that holds a copy of `value` or, with `borrow`, `value` itself.

    An array keeps its dtype. Python's floats become `floatX` (float64 under `config.strict`) and its integers int64.
    No axis broadcasts unless `broadcastable` says so. `strict` refuses later values that would have to narrow.
    Theano's `target` has no effect: a value moves to wherever it is used.
    """
    array = numbers(value, repr(name) if name else "a shared variable")
    from_python = isinstance(value, float | list | tuple) and not isinstance(value, np.generic)
    narrow = from_python and array.dtype == "float64" and not config.strict and not _holds_arrays(value)
    pattern = (False,) * array.ndim if broadcastable is None else broadcastable
    if len(pattern) != array.ndim:
        raise TypeError(located(f"broadcastable={pattern} does not fit a value of shape {array.shape}"))
    type = TensorType(config.floatX if narrow else array.dtype, pattern)
    storage = VariableStorage(convert(array, type, name), borrow)
    return SharedVariable(type, storage, name, False if strict else allow_downcast)


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, np.ndarray) for each in value)
