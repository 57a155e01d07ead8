"""The one rule that gives a dtype to an operation on several operands.

A variable is *weak* if it has no explicit dtype, as in JAX: a Python number, a NumPy float64 scalar, a size, and what
is computed from those and from integers. A weak operand does not decide the dtype of the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..runtime.values.config import config
from ..runtime.values.dtypes import is_float, kind_of
from .types import upcast

if TYPE_CHECKING:
    from .variable import TensorVariable

# What an operation does with its operands: it picks or joins them, may overflow, compares them, or needs floats.
Use = Literal["join", "arithmetic", "comparison", "floating"]

_SMALL_INTEGERS = frozenset({"int8", "int16", "uint8", "uint16"})


class Promotion(NamedTuple):
    """The dtype in which an operation runs, and whether its result is weak."""

    dtype: str
    weak: bool = False


def promote(operands: Sequence[TensorVariable], use: Use = "join", rank: int = 0) -> Promotion:
    """The dtype for `operands`. `rank` is that of the result, where it may exceed theirs."""
    if config.strict:
        return Promotion(upcast("float32" if use == "floating" else "bool", *[x.dtype for x in operands]))
    floats = [x for x in operands if is_float(x.dtype)]
    if not floats and use != "floating":
        return _of_integers(operands, use)
    result = _of_floats(floats, max(rank, *[x.ndim for x in operands]))
    if use == "comparison":  # its result is bool, so integers need not be rounded to keep it narrow
        integers = [x.dtype for x in operands if not is_float(x.dtype) and not _is_literal(x)]
        return Promotion(upcast(result.dtype, *integers))
    return result


def fits(value: TensorVariable, dtype: str) -> bool:
    """Whether `value` may be stored in a variable or a loop's state of this dtype without a cast by the user."""
    if np.can_cast(value.dtype, dtype):
        return True
    if config.strict or not value.weak:
        return False
    return is_float(dtype) or (not is_float(value.dtype) and holds(dtype, value.known_value or 0))


def _is_literal(x: TensorVariable) -> bool:
    return x.weak and getattr(x, "exact", None) is not None


def _of_floats(floats: Sequence[TensorVariable], rank: int) -> Promotion:
    if chosen := [x.dtype for x in floats if not x.weak]:
        return Promotion(upcast(*chosen))
    if computed := [x.dtype for x in floats if x.ndim == rank and not _is_literal(x)]:
        return Promotion(upcast(*computed), weak=True)
    # A scalar such as sqrt(size) costs nothing in float64, and is then precise enough for float64 operands too.
    return Promotion(config.floatX if rank else "float64", weak=True)


def _of_integers(operands: Sequence[TensorVariable], use: Use) -> Promotion:
    dtype = upcast("bool", *[x.dtype for x in operands if not _is_literal(x)])
    if literals := [x for x in operands if _is_literal(x)]:
        could_wrap = use == "arithmetic" and dtype in _SMALL_INTEGERS
        if could_wrap or not all(holds(dtype, x.known_value or 0) for x in literals):
            dtype = upcast(dtype, *[x.dtype for x in literals])
    weak = any(x.weak for x in operands) and all(x.weak for x in operands if x.dtype == dtype)
    return Promotion(dtype, weak)


def holds(dtype: str, value: int) -> bool:
    """Whether `dtype` is an integer type with `value` in its range."""
    return kind_of(dtype) in "iu" and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
