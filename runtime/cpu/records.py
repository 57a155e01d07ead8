"""The records, arrays of 64-bit words, that Python fills in and the native driver reads.

Each enumeration names the words of one kind of record. Python objects appear by address, and Python keeps them alive.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntFlag, auto
from typing import Any

import numpy as np

from ..values.records import Fields

Record = np.ndarray[tuple[Any, ...], np.dtype[np.int64]]


class Api(Fields):
    """What the driver uses of CPython, NumPy and the runtime. Those named `Py...` are CPython's functions."""

    NONE = auto()
    FALSE = auto()
    TRUE = auto()
    FLOAT_TYPE = auto()
    INT_TYPE = auto()
    LIST_TYPE = auto()
    ARRAY_TYPE = auto()
    FLOAT64_TYPE = auto()
    INT64_TYPE = auto()
    BYTE_DTYPE = auto()
    NEW_ARRAY = auto()
    ALLOWANCE = auto()  # the address of the word `memory.allowance`
    COUNTED_BYTES = auto()
    Py_DecRef = auto()
    Py_IncRef = auto()
    PyEval_RestoreThread = auto()
    PyEval_SaveThread = auto()
    PyList_New = auto()
    PyList_SetItem = auto()
    PyLong_AsLongLongAndOverflow = auto()
    PyLong_FromLongLong = auto()
    PyObject_Vectorcall = auto()


class EntryPoint(Fields):
    """The settings of one builtin that calls a function."""

    ENTRY = auto()
    OTHERWISE = auto()  # the callable that gets the calls that are refused; with 0, they return None
    LOCKED = auto()  # whether the caller holds the lock on the variables
    STOP = auto()  # the address to put in `FrameField.STOP`; with 0, long calls are refused


class FunctionRecord(Fields):
    """A function's operands, and the head of the linked list of its `BindingRecord`s."""

    FIRST_BINDING = auto()
    ARGUMENT_COUNT = auto()
    OUTPUT_COUNT = auto()
    SINGLE = auto()  # whether it returns its one output itself, and not in a list
    USE_COUNT = auto()
    USES = auto()  # for each variable, the address of its `StorageRecord`, and READER or WRITER


class BindingRecord(Fields):
    """A program with a frame and buffers, which one call at a time may use."""

    NEXT = auto()
    BUSY = auto()
    VERDICT = auto()  # a cached `GuardResult`
    PLAN = auto()
    RUN = auto()
    FRAME = auto()
    READS_VALUES = auto()  # whether it has an integer scalar, whose value may change the plan
    ON_FAULT = auto()  # a callable that raises the error that the frame describes
    REPLACED = auto()  # the tuple `Program.replaced`, or 0 if that is empty
    ARENA_USED = auto()  # the most bytes of the arena that a call has needed
    ARGUMENTS = auto()  # this field and the next three delimit three consecutive arrays of `OperandRecord`s
    VARIABLES = auto()
    RESULTS = auto()
    ARENA = auto()  # a last `OperandRecord`, which only holds the scratch buffer


class GuardResult(Fields):
    """The result of the shape guards for the sizes that are now in the frame."""

    UNKNOWN = auto()
    ACCEPTS = auto()
    REFUSES = auto()


class OperandRecord(Fields):
    """An operand of a bound program."""

    PLACE = auto()  # the address of its first word in the frame
    RANK = auto()
    DTYPE = auto()
    TYPE_NUMBER = auto()
    ITEMSIZE = auto()
    KIND = auto()  # the code of NumPy's letter
    SCALAR_TYPE = auto()
    ACCEPTS = auto()
    STATE = auto()
    LAYOUT = auto()
    WRITTEN = auto()
    IS_SOURCE = auto()  # of derived values
    SOURCE = auto()  # during a call: an argument's data before narrowing, or a result's array
    NUMBER = auto()  # during a call: the value of a Python int, or whether SOURCE is a list
    BUFFER = auto()
    CAPACITY = auto()
    HOLDER = auto()  # a list, whose one item is the array that owns the buffer


class Accepts(IntFlag):
    """What an argument may be narrowed from."""

    NOTHING = 0
    PYTHON_FLOAT = 1
    FLOAT64 = 2
    INT64 = 4  # if every value fits


class Job(Fields):
    """A request to the native loop for consecutive minibatches of one size."""

    POSITION = auto()  # the first row to feed
    STOP = auto()
    ROWS = auto()
    SHUFFLED = auto()
    WATCHED = auto()  # whether to stop once the first output's running sum is NaN or infinite
    NANOSECONDS = auto()  # how long to go on before returning to Python


class PoolRecord(Fields):
    """A thread pool. It takes `SHARE_WORDS`, and each of its threads as many again."""

    THREADS = auto()
    HELD = auto()
    STARTED = auto()
    RUN = auto()  # once it has started, the function `(frame, run)` through which to call a program's `run`
    ACTIVE = auto()  # how many of its threads get tasks; 0 means all


LINE_WORDS = 16  # 128 bytes: some CPUs have lines this long, and others fetch lines in pairs
SHARE_WORDS = 4 * LINE_WORDS


def words[Field: Fields](kind: type[Field], values: Mapping[Field, int]) -> list[int]:
    """The words of a record: `values`, and 0 for the rest."""
    filled = [0] * len(kind)
    for field, value in values.items():
        filled[field] = value
    return filled


def record[Field: Fields](kind: type[Field], values: Mapping[Field, int]) -> Record:
    return np.array(words(kind, values), np.int64)
