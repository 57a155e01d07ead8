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
    """A symbolic variable that holds a value between calls, as a parameter or a buffer does in PyTorch.

    Make one with `forno.shared`. Expressions use it like any other tensor. Every function that reads it sees its
    current value, and a function's `updates` replace that value.

    Attributes
    ----------
    name : str or None
        Its name in messages and in weight files.
    default_update : TensorVariable or None
        If set, its next value, which each function that reads the variable applies without being asked.

    Examples
    --------
    >>> weights = forno.shared([1.0, 2.0], "weights")
    >>> total = weights.sum()
    >>> weights.set_value([3.0, 4.0])
    >>> float(total.eval())
    7.0
    """

    default_update: TensorVariable | None = None  # applied by each function that reads the variable

    def __init__(
        self, type: TensorType, storage: VariableStorage, name: str | None = None, allow_downcast: bool | None = None
    ) -> None:
        super().__init__(type, Shared(), (), current_origin())
        self.storage = storage
        self.name = name
        self.allow_downcast = allow_downcast

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> Array:
        """Return the current value as a NumPy array, fetching it from a GPU if need be.

        Parameters
        ----------
        borrow : bool, default False
            Whether to return the variable's own array, and not a copy. Edits to it count until a call next reads it.
        return_internal_type : bool, default False
            Accepted for Theano programs, and ignored.

        Returns
        -------
        ndarray
            The value, of the variable's dtype and rank.
        """
        value = self.storage.read(borrow)
        if borrow:
            self.storage.expose()
        return value

    def set_value(self, new_value: Any, borrow: bool = False) -> None:
        """Replace the value. Every function that reads the variable sees the new one from its next call.

        Parameters
        ----------
        new_value : array-like
            A value of the variable's rank, which is converted to its dtype. The shape may differ from the old one.
        borrow : bool, default False
            Whether the variable may keep the given array itself, and not a copy.
        """
        self.storage.write(convert(new_value, self.type, self.name, self.allow_downcast), borrow)
        if borrow:
            self.storage.expose()

    def zero(self, borrow: bool = False) -> None:
        """Set every element to 0, and keep the shape.

        Parameters
        ----------
        borrow : bool, default False
            Accepted for Theano programs, and ignored.
        """
        self.storage.write(np.zeros(self.storage.shape, self.dtype), borrow=True)


def shared(
    value: Any,
    name: str | None = None,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool = False,
    broadcastable: Sequence[bool] | None = None,
    target: str | None = None,
) -> SharedVariable:
    """Make a variable that holds a value between calls: a weight, an optimiser's state, or a learning rate.

    Parameters
    ----------
    value : array-like or number
        The initial value, which fixes the rank and the dtype. An array keeps its dtype. Python's floats become
        `config.floatX` (float64 under `config.strict`), and its integers int64.
    name : str, optional
        Its name in messages and in weight files.
    strict : bool, default False
        Whether `set_value` refuses values that would have to narrow, as with `allow_downcast=False`.
    allow_downcast : bool, optional
        True lets `set_value` cast whatever is lost, and False refuses every narrowing. By default float64 narrows to
        float32.
    borrow : bool, default False
        Whether the variable may keep the given array itself, and not a copy.
    broadcastable : sequence of bool, optional
        For each axis, whether it always has size 1 and broadcasts. By default none does.
    target : str, optional
        Accepted for Theano programs, and ignored. A value moves to whichever device uses it.

    Returns
    -------
    SharedVariable
        The variable.

    Examples
    --------
    >>> W = forno.shared(np.zeros((3, 2), "float32"), "W")
    >>> W.dtype, W.get_value().shape
    ('float32', (3, 2))
    """
    array = numbers(value, repr(name) if name else "a shared variable")
    from_python = isinstance(value, float | list | tuple) and not isinstance(value, np.generic)
    narrow = from_python and array.dtype == "float64" and not config.strict and not _holds_arrays(value)
    pattern = (False,) * array.ndim if broadcastable is None else broadcastable
    if len(pattern) != array.ndim:
        raise TypeError(located(f"broadcastable={pattern} does not fit a value of shape {array.shape}"))
    type = TensorType(config.floatX if narrow else array.dtype, pattern)
    storage = VariableStorage(convert(array, type, name), borrow)
    if borrow:
        storage.expose()
    return SharedVariable(type, storage, name, False if strict else allow_downcast)


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, np.ndarray) for each in value)
