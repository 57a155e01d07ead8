"""Exposes the native driver's machine code as Python builtins."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from ..values import memory
from ..values.arrays import address
from .c_api import capsule_pointer, keep_forever, new_builtin
from .pool import pool, thread_count
from .records import Api, Record, record
from .structs import verify_structs

Symbols = Callable[[str], int]  # the address of an exported name

METH_FASTCALL_WITH_KEYWORDS = 0x82
NEW_FROM_DESCR = 94  # the index of PyArray_NewFromDescr in NumPy's C API


@cache
def _api() -> Record:
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    numpy_api = ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    verify_structs(numpy_api)
    objects = {
        Api.NONE: None,
        Api.FALSE: False,
        Api.TRUE: True,
        Api.FLOAT_TYPE: float,
        Api.INT_TYPE: int,
        Api.LIST_TYPE: list,
        Api.ARRAY_TYPE: np.ndarray,
        Api.FLOAT64_TYPE: np.float64,
        Api.INT64_TYPE: np.int64,
        Api.BYTE_DTYPE: np.dtype(np.uint8),
    }
    values = {field: id(each) for field, each in objects.items()}
    values[Api.NEW_ARRAY] = numpy_api[NEW_FROM_DESCR]
    values |= {Api.ALLOWANCE: address(memory.allowance), Api.COUNTED_BYTES: memory.COUNTED_BYTES}
    keep_forever(memory.allowance)
    for field in Api:
        if field.name.startswith("Py"):
            values[field] = ctypes.c_int64.from_buffer(ctypes.pythonapi[field.name]).value
    return record(Api, values)


class _Receiver(np.ndarray[Any, Any]):
    """A builtin's `self`: a record that keeps alive what it points to."""

    kept: object


class Method:
    """A native function with the signature of a builtin, whose `self` is a record."""

    def __init__(self, symbols: Symbols, name: str) -> None:
        api = _api()
        ctypes.memmove(symbols("forno_api"), api.tobytes(), api.nbytes)
        self._name = ctypes.create_string_buffer(name.encode())
        self._definition = (ctypes.c_int64 * 4)(
            ctypes.addressof(self._name), symbols(name), METH_FASTCALL_WITH_KEYWORDS, 0
        )
        keep_forever((self, symbols))

    def bind(self, words: Record, kept: object) -> Callable[..., Any]:
        receiver = words.view(_Receiver)
        receiver.kept = kept
        builtin: Callable[..., Any] = new_builtin(ctypes.addressof(self._definition), receiver, None)
        return builtin


class NativeDriver:
    """The driver's entry points. `load(part)` gives the symbols of a part when it is first needed."""

    def __init__(self, load: Callable[[str], Symbols]) -> None:
        self._load = load

    @cached_property
    def call(self) -> Method:
        return Method(self._load("entry"), "forno_call")

    @cached_property
    def parallel(self) -> int:
        symbols = self._load("pool")
        keep_forever(symbols)
        return symbols("forno_parallel")

    @cached_property
    def steps(self) -> Method:
        return Method(self._fit, "forno_steps")

    @cached_property
    def shuffle(self) -> Callable[..., Any]:
        """`shuffle(order, keys)` fills an int64 array with the permutation that two 64-bit keys stand for."""
        return Method(self._fit, "forno_shuffle").bind(np.zeros(0, np.int64), None)

    @cached_property
    def guard(self) -> Callable[..., Any]:
        """`guard(arrays, targets)` copies arrays, and `guard(arrays)` checks that they are finite. False is failure."""
        threading_record = np.array([self.parallel, pool(threads := thread_count()), threads], np.int64)
        return Method(self._load("finite"), "forno_check_finite").bind(threading_record, None)

    @cached_property
    def _fit(self) -> Symbols:
        return self._load("fit")
