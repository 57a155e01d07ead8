"""Variables that keep a value between calls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..runtime.values.config import config
from ..runtime.values.convert import convert, numbers
from ..runtime.values.memory import require
from ..runtime.values.origin import current_origin, located
from .graph import Array
from .primitives import Shared
from .types import TensorType
from .variable import TensorVariable

Order = tuple[int, ...]


class Home(Protocol):
    """Where a value lives. A borrowed array is the value itself, not a copy."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, borrow: bool) -> Array: ...

    def write(self, array: Array, borrow: bool) -> None: ...


class HostArray:
    """The home of a value that no compiled function uses yet."""

    def __init__(self, array: Array, borrow: bool) -> None:
        self.write(array, borrow)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    def read(self, borrow: bool) -> Array:
        return self._array if borrow else _copied(self._array)

    def write(self, array: Array, borrow: bool) -> None:
        self._array: Array = array if borrow else _copied(array)


def _copied(array: Array) -> Array:
    require(array.nbytes, "a copy of a variable")
    return array.copy()


class Storage:
    """What a shared variable and its clones have in common."""

    serials = itertools.count()

    def __init__(
        self, array: Array, borrow: bool = True, was_set: bool = False, arrival: int = 0, order: Order = ()
    ) -> None:
        self.was_set = was_set  # whether it has had another value than the one that it was made with
        self.serial = next(self.serials)  # tells `scan` which variables its step has made
        # Sorts variables by creation, which is how weight files tell like-named ones apart. The variables of a pickle
        # or a deep copy count as created when it is made, in the order that they had.
        self.order: Order = (arrival, *order) if order else (self.serial,)
        self.home: Home = HostArray(array, borrow)

    def vacancy(self) -> Storage:
        """An empty storage that has this one's place in the order of creation, and keeps it in a pickle."""
        empty = Storage(np.zeros(0))
        empty.order = self.order
        return empty

    def __reduce__(self) -> tuple[Any, ...]:
        was_set = self.was_set or getattr(self.home, "changed", False)
        return Storage, (self.home.read(False), True, was_set, _ARRIVAL, self.order)


class _Arrival:
    """Unpickles as a new serial number. A pickle holds an object once, so all its variables get the same one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_serial, ()


def _new_serial() -> int:
    return next(Storage.serials)


_ARRIVAL = _Arrival()


class SharedVariable(TensorVariable):
    """A variable with a value of its own, which functions read and `updates` replace. Make one with `shared`."""

    default_update: TensorVariable | None = None  # applied by each function that reads the variable

    def __init__(
        self, type: TensorType, storage: Storage, name: str | None = None, allow_downcast: bool | None = None
    ) -> None:
        super().__init__(type, Shared(), (), current_origin())
        self.storage = storage
        self.name = name
        self.allow_downcast = allow_downcast

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Array:
        """A copy of the value or, with `borrow`, the value itself."""
        return self.storage.home.read(borrow)

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value with another of the same rank; its shape may differ. `borrow` spares the copy."""
        self.storage.home.write(convert(new_value, self.type, self.name, self.allow_downcast), borrow)
        self.storage.was_set = True

    def zero(self, borrow: bool = False) -> None:
        """Set every element to 0."""
        self.set_value(np.zeros(self.storage.home.shape, self.dtype), borrow=True)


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
    return SharedVariable(type, Storage(convert(array, type, name), borrow), name, False if strict else allow_downcast)


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, np.ndarray) for each in value)
