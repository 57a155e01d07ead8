"""Describes a function's input to the runtime, with the rules by which its arguments are converted."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .cpu.records import Accepts
from .signature import Extents, Parameter
from .values.arrays import Array
from .values.config import config
from .values.convert import ArrayType, convert
from .values.dtypes import storage_dtype
from .values.origin import located


def parameter(
    type: ArrayType,
    name: str | None,
    position: int,
    default: Any = None,
    allow_downcast: bool | None = None,
    strict: bool = False,
    sparse: bool = False,
) -> Parameter:
    """The input at `position`, which counts from 1."""
    label = repr(name) if name else f"input {position}"
    converter = partial(_convert, type, name or label, allow_downcast, strict)
    default = None if default is None else np.array(converter(default, type.extents), order="C")
    accepts = Accepts.NOTHING if strict else _accepts(type.dtype, allow_downcast)
    return Parameter(name, label, storage_dtype(type.dtype), type.extents, default, accepts, converter, sparse)


def _convert(
    type: ArrayType, name: str, allow_downcast: bool | None, strict: bool, value: Any, extents: Extents
) -> Array:
    if strict and not (isinstance(value, np.ndarray | np.generic) and value.dtype == type.dtype):
        raise TypeError(located(f"{name!r} is strict, and takes only NumPy arrays of {type.dtype}"))
    if extents != type.extents:
        type = ArrayType(type.dtype, extents)
    return convert(value, type, name, allow_downcast)


def _accepts(dtype: str, allow_downcast: bool | None) -> Accepts:
    """The narrowings that `convert` would allow."""
    if allow_downcast or (allow_downcast is None and not config.strict):
        return Accepts.PYTHON_FLOAT | Accepts.FLOAT64 | Accepts.INT64
    return Accepts.PYTHON_FLOAT if allow_downcast is None and dtype == config.floatX else Accepts.NOTHING
