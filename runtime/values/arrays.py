"""NumPy arrays as compiled code needs them: aligned, and known by address."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]  # NDArray[Any], without the cost of importing numpy.typing

ALIGNMENT = 64  # bytes: a cache line, and the widest vector


def address(array: Array) -> int:
    return array.ctypes.data


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[Any], alignment: int = ALIGNMENT) -> Array:
    return _aligned(np.zeros, shape, dtype, alignment)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return _aligned(np.empty, shape, dtype, ALIGNMENT)


def _aligned(allocate: Callable[..., Array], shape: tuple[int, ...], dtype: np.dtype[Any], alignment: int) -> Array:
    size = dtype.itemsize
    for extent in shape:
        size *= extent
    memory = allocate(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % alignment)
