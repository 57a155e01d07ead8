"""`In` and `Out`, and the signature that a list of inputs stands for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .dsl.config import config
from .dsl.conversion import convert
from .dsl.graph import Array
from .dsl.origin import located
from .dsl.types import TensorType
from .dsl.variable import TensorVariable
from .runtime.records import Accepts
from .runtime.signature import Extents, Parameter, Signature


class In:
    """An input with a keyword `name`, a default `value`, or rules of its own for conversion.

    `strict` takes only arrays of the exact dtype. `mutable` and `borrow` have no effect: arguments are never written.
    """

    def __init__(
        self,
        variable: TensorVariable,
        name: str | None = None,
        value: Any = None,
        update: None = None,
        mutable: bool | None = None,
        strict: bool = False,
        allow_downcast: bool | None = None,
        autoname: bool = True,
        borrow: bool | None = None,
    ) -> None:
        if not isinstance(variable, TensorVariable):
            raise TypeError(located(f"an input must be a symbolic variable, not {type(variable).__name__}"))
        if update is not None:
            raise TypeError(located("an input cannot have an update; keep the state in a shared variable"))
        self.variable, self.value, self.strict, self.allow_downcast = variable, value, strict, allow_downcast
        self.name = variable.name if name is None and autoname else name


def Param(
    variable: TensorVariable,
    default: Any = None,
    name: str | None = None,
    mutable: bool = False,
    strict: bool = False,
    allow_downcast: bool | None = None,
    borrow: bool | None = None,
) -> In:
    """The older spelling of `In`."""
    return In(variable, name, default, strict=strict, allow_downcast=allow_downcast)


class Out:
    """An output. `borrow` has no effect: results always belong to the caller."""

    def __init__(self, variable: TensorVariable, borrow: bool = False) -> None:
        self.variable = variable


def signature(title: str, inputs: Sequence[In], allow_downcast: bool | None) -> Signature:
    return Signature(title, [_parameter(each, place, allow_downcast) for place, each in enumerate(inputs, 1)])


def _parameter(given: In, place: int, allow_downcast: bool | None) -> Parameter:
    type = given.variable.type
    name = given.name or given.variable.name
    label = repr(name) if name else f"input {place}"
    allow_downcast = allow_downcast if given.allow_downcast is None else given.allow_downcast
    converter = partial(_convert, type, name or label, allow_downcast, given.strict)
    default = None if given.value is None else np.array(converter(given.value, type.extents), order="C")
    accepts = Accepts.NOTHING if given.strict else _accepts(type.dtype, allow_downcast)
    return Parameter(given.name, label, np.dtype(type.dtype), type.extents, default, accepts, converter)


def _convert(
    type: TensorType, name: str, allow_downcast: bool | None, strict: bool, value: Any, extents: Extents
) -> Array:
    if strict and not (isinstance(value, np.ndarray | np.generic) and value.dtype == type.dtype):
        raise TypeError(located(f"{name!r} is strict, and takes only NumPy arrays of {type.dtype}"))
    if extents != type.extents:
        type = TensorType(type.dtype, [extent == 1 for extent in extents], extents=extents)
    return convert(value, type, name, allow_downcast)


def _accepts(dtype: str, allow_downcast: bool | None) -> Accepts:
    """The narrowings that `convert` would allow."""
    if allow_downcast or (allow_downcast is None and not config.strict):
        return Accepts.PYTHON_FLOAT | Accepts.FLOAT64 | Accepts.INT64
    return Accepts.PYTHON_FLOAT if allow_downcast is None and dtype == config.floatX else Accepts.NOTHING
