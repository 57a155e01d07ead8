"""Where CPython's and NumPy's objects keep the fields that the native driver reads, and a check that they still do."""

from __future__ import annotations

import ctypes
import platform
import sys
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np


class StructField(NamedTuple):
    """A signed integer or pointer in a C struct. Both numbers count bytes."""

    offset: int
    size: int = 8


OBJECT_TYPE = StructField(8)
LIST_LENGTH, LIST_ITEMS = StructField(16), StructField(24)
SCALAR_VALUE = StructField(16)  # of a Python float or a NumPy scalar, which may be narrower
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE = StructField(16), StructField(24, 4), StructField(32)
ARRAY_DTYPE, ARRAY_FLAGS = StructField(56), StructField(64, 4)
DTYPE_BYTE_ORDER, DTYPE_NUMBER, DTYPE_ITEMSIZE = StructField(26, 1), StructField(28, 4), StructField(40)

CONTIGUOUS_AND_ALIGNED = 0x101  # bits of ARRAY_FLAGS
NUMPY_ABI = 0x02000000  # NumPy keeps the order of its C API's functions for as long as it keeps this version


class TypeNumber(IntEnum):
    """NumPy's numbers for dtypes. C's `long` has 32 bits on Windows and 64 elsewhere, so see `type_number`."""

    INT32 = 5
    LONG = 7
    UNSIGNED_LONG = 8
    INT64 = 9
    FLOAT32 = 11
    FLOAT64 = 12


def type_number(dtype: np.dtype[Any]) -> int:
    """NumPy's number for the dtype, with a `long` counted as the other type of its size, signed or not."""
    if dtype.num in (TypeNumber.LONG, TypeNumber.UNSIGNED_LONG):
        return dtype.num - TypeNumber.LONG + (TypeNumber.INT64 if dtype.itemsize == 8 else TypeNumber.INT32)
    return dtype.num


def verify_structs(numpy_api: Any) -> None:
    """Raise ImportError unless every field lies where the driver reads it. `numpy_api` is NumPy's function table."""
    if wrong := next((name for name, holds in _assumptions(numpy_api) if not holds), None):
        raise ImportError(
            "forno needs NumPy 2 and a standard 64-bit build of CPython, with the GIL. "
            f"This is NumPy {np.__version__} on {platform.python_implementation()} {platform.python_version()}, "
            f"in which {wrong} is not as forno's machine code expects"
        )


def _assumptions(numpy_api: Any) -> Iterator[tuple[str, bool]]:
    """Each assumption and whether it holds. A pointer is followed only once those before it have held."""
    yield "an object's header", object.__basicsize__ == 16 and _read(0.5, OBJECT_TYPE) == id(float)
    yield "the version of NumPy's C interface", ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_api[0])() == NUMPY_ABI
    items = [None, 0.5, None]
    yield "a list's length", _read(items, LIST_LENGTH) == len(items)
    yield "a list's items", _points_to(items, LIST_ITEMS, [id(item) for item in items])
    for scalar in (0.3, *(np.dtype(code).type(3) for code in "?bhiqBHIQfd")):
        expected = np.asarray(scalar).tobytes()
        yield "a scalar's value", ctypes.string_at(id(scalar) + SCALAR_VALUE.offset, len(expected)) == expected
    array = np.zeros((3, 5), np.float32)
    yield "an array's data", _read(array, ARRAY_DATA) == array.ctypes.data
    yield "an array's rank", _read(array, ARRAY_RANK) == array.ndim
    yield "an array's shape", _points_to(array, ARRAY_SHAPE, list(array.shape))
    yield "an array's dtype", _read(array, ARRAY_DTYPE) == id(array.dtype)
    misaligned = np.ndarray((2,), np.float32, array.data, 1)
    plain = [_read(each, ARRAY_FLAGS) & CONTIGUOUS_AND_ALIGNED for each in (array, array.T, misaligned)]
    yield "an array's flags", plain[0] == CONTIGUOUS_AND_ALIGNED not in plain[1:]
    for number, code in zip(TypeNumber, "ilLqfd", strict=True):
        dtype = np.dtype(code)
        yield "a dtype's number", _read(dtype, DTYPE_NUMBER) == number
        yield "a dtype's size", _read(dtype, DTYPE_ITEMSIZE) == dtype.itemsize
    yield "the byte order", sys.byteorder == "little" and _read(np.dtype(">f4"), DTYPE_BYTE_ORDER) == ord(">")


def _read(instance: object, field: StructField) -> int:
    return int.from_bytes(ctypes.string_at(id(instance) + field.offset, field.size), "little", signed=True)


def _points_to(instance: object, field: StructField, expected: list[int]) -> bool:
    pointer = _read(instance, field)
    is_address = pointer >= 1 << 16 and pointer % 8 == 0  # and not a count that another version keeps at this offset
    return is_address and list((ctypes.c_int64 * len(expected)).from_address(pointer)) == expected
