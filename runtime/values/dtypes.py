"""The table of the dtypes that a tensor may have. Everywhere else a dtype is its name, a string.

Ask this table, and not NumPy, for a dtype's kind or size: NumPy need not know the dtype, only how to store it.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from .origin import located

Kind = Literal["b", "i", "u", "f"]  # NumPy's letters for bool, signed integer, unsigned integer and floating point


class DType(NamedTuple):
    name: str
    kind: Kind
    itemsize: int  # bytes
    storage: np.dtype[Any]  # of the NumPy arrays that hold such values


class _Table(dict[str, DType]):
    def __missing__(self, name: str) -> DType:
        floats = ", ".join(each.name for each in self.values() if each.kind == "f")
        raise TypeError(located(f"the dtype {name} is not supported; use {floats}, an integer type or bool"))


DTYPES = _Table(
    (each.name, each)
    for each in (
        DType("bool", "b", 1, np.dtype(np.bool_)),
        DType("int8", "i", 1, np.dtype(np.int8)),
        DType("int16", "i", 2, np.dtype(np.int16)),
        DType("int32", "i", 4, np.dtype(np.int32)),
        DType("int64", "i", 8, np.dtype(np.int64)),
        DType("uint8", "u", 1, np.dtype(np.uint8)),
        DType("uint16", "u", 2, np.dtype(np.uint16)),
        DType("uint32", "u", 4, np.dtype(np.uint32)),
        DType("uint64", "u", 8, np.dtype(np.uint64)),
        DType("float32", "f", 4, np.dtype(np.float32)),
        DType("float64", "f", 8, np.dtype(np.float64)),
    )
)


# No tensor has these. The compiler casts the operands of contractions to them, and kernels only load and store them.
OPERAND_DTYPES = {
    "bfloat16": DType("bfloat16", "f", 2, np.dtype(np.uint16)),
    "wide_bfloat16": DType("wide_bfloat16", "f", 4, np.dtype(np.float32)),  # a float32 that is rounded to bfloat16
}


def _row(dtype: str) -> DType:
    return OPERAND_DTYPES.get(dtype) or DTYPES[dtype]


def kind_of(dtype: str) -> Kind:
    return _row(dtype).kind


def is_float(dtype: str) -> bool:
    return _row(dtype).kind == "f"


def itemsize_of(dtype: str) -> int:
    return _row(dtype).itemsize


def storage_dtype(dtype: str) -> np.dtype[Any]:
    return _row(dtype).storage


def holds(wide: str, narrow: str) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    outer, inner = _row(wide), _row(narrow)
    if outer.kind == inner.kind:
        return outer.itemsize >= inner.itemsize
    return (inner.kind + outer.kind) in ("ui", "uf", "if") and outer.itemsize > inner.itemsize
