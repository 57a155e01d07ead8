"""Converts a user's value into an array of a given type."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from .arrays import Array
from .config import config
from .dtypes import kind_of, storage_dtype
from .errors import ShapeError
from .halves import widened
from .memory import require
from .origin import located

SMALL_FRAME = 2048  # elements: converting so many one by one costs about as much as asking pandas for the dtypes


class ArrayType:
    """What an array must be like: its dtype, the axes that broadcast, and the sizes that are known."""

    __slots__ = ("broadcastable", "dtype", "extents")

    def __init__(self, dtype: str, extents: Iterable[int | None], broadcasts: bool = True) -> None:
        """With `broadcasts`, the axes of length 1 are those that broadcast."""
        self.dtype, self.extents = dtype, tuple(extents)
        self.broadcastable = tuple(broadcasts and extent == 1 for extent in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.broadcastable)


def convert(value: Any, type: ArrayType, name: str | None, allow_downcast: bool | None = None) -> Array:
    """`value` as an array of `type`, which is `value` itself if that will do. `name` is the variable's, for errors.

    Floats narrow as needed, but an integer type takes only values that it holds exactly. With `config.strict`, or
    `allow_downcast=False`, nothing may be lost, and an array may only widen. `allow_downcast=True` allows any cast.
    """
    label = repr(name) if name else f"a variable of {type}"
    array = numbers(value, label)
    _check_shape(array.shape, type, label)
    dtype = storage_dtype(type.dtype)
    if dtype.kind != kind_of(type.dtype):  # NumPy would convert to the storage's bits, not to the dtype
        raise NotImplementedError(located(f"{label} takes {type.dtype}, to which no value can be converted"))
    if array.dtype == dtype:
        return array
    exact = allow_downcast is False or (config.strict and not allow_downcast)
    if exact and isinstance(value, np.ndarray) and not np.can_cast(array.dtype, dtype):
        raise TypeError(
            located(
                f"{label} takes {type.dtype}, but got an array of {array.dtype}, which might lose precision. "
                f"Convert it with .astype({type.dtype!r}), or pass allow_input_downcast=True to function"
            )
        )
    require(array.size * dtype.itemsize, f"converting {label} to {type.dtype}")
    if dtype.kind == "f" and not exact:  # only an overflow is refused, and the cast itself finds that
        with suppress(FloatingPointError), np.errstate(all="ignore", over="raise"):
            return array.astype(dtype, "C")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, "C")
    if allow_downcast or np.can_cast(array.dtype, dtype):
        return converted
    if converted.dtype.kind != "f":
        lost = converted != array
    elif exact and not (allow_downcast is None and value.__class__ is float and type.dtype == config.floatX):
        lost = (converted != array) & ~np.isnan(converted)
    elif (lost := np.isinf(converted)).any():
        lost &= np.isfinite(array)
    if lost.any():
        raise TypeError(located(f"{label} takes {type.dtype}, which cannot hold the value {array[lost][0]}"))
    return converted


def numbers(value: Any, label: str) -> Array:
    """`value` as an array of real numbers, of whichever dtype it has. 16-bit floats become float32."""
    if hasattr(value.__class__, "iloc"):  # on the class, since pandas looks for a missing attribute among its labels
        array = _of_pandas(value)
        if array.dtype.kind in "biuf":
            return widened(array)
    if isinstance(getattr(value, "type", None), ArrayType):
        raise TypeError(located(f"{label} takes numbers, but got the symbolic variable {value}"))
    if value.__class__ is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise TypeError(located(f"{label} cannot take masked values; fill them in first"))
    if hasattr(value, "tocsr"):
        raise TypeError(located(f"{label} got a sparse matrix, which only a function's csr_matrix input takes"))
    try:
        array = widened(np.asarray(value))
        if array.dtype == object:
            array = np.array(array.tolist()).reshape(array.shape)
    except ValueError as error:
        raise ValueError(located(f"{label} takes a rectangular array, but got rows of unequal length")) from error
    if array.dtype.kind not in "biuf":
        raise TypeError(located(f"{label} takes real numbers, but got {type(value).__name__} of {array.dtype.name}"))
    return array


def _of_pandas(value: Any) -> Array:
    """Unless it is asked for a dtype, a frame with boolean or nullable columns makes an object of every number."""
    array: Array | None = value.to_numpy() if value.ndim == 1 or value.size <= SMALL_FRAME else None
    if value.ndim == 2 and (array is None or array.dtype == object):
        with suppress(TypeError, ValueError):
            array = value.to_numpy(np.result_type(*{getattr(each, "numpy_dtype", each) for each in set(value.dtypes)}))
    return np.asarray(value) if array is None else array


def _check_shape(shape: tuple[int, ...], type: ArrayType, label: str) -> None:
    if len(shape) != type.ndim:
        raise TypeError(located(f"{label} takes {type.ndim} dimensions, but got {len(shape)}, of shape {shape}"))
    for axis, (given, wanted) in enumerate(zip(shape, type.extents, strict=True)):
        if wanted is not None and given != wanted:
            error = TypeError if type.broadcastable[axis] else ShapeError
            raise error(located(f"{label} takes length {wanted} on axis {axis}, but got shape {shape}"))
