"""CPython's and NumPy's objects, as native code sees them. NumPy keeps these structs fixed within a major version."""

from __future__ import annotations

from enum import IntEnum

from llvmlite import ir

from ....runtime.records import Api
from ...llvm.builder import BYTE, INT32, WORD, Value
from .routine import Local, Routine

TYPE = 1  # the word of any object that holds its type
LENGTH, LIST_ITEMS = 2, 3  # words of a list
SCALAR_VALUE = 16  # bytes from the start of a Python float or a NumPy scalar to its value
CONTIGUOUS_AND_ALIGNED = 0x101


class TypeNumber(IntEnum):
    """NumPy's numbers for dtypes."""

    INT64 = 7
    UINT64 = 8
    LONG_LONG = 9
    UNSIGNED_LONG_LONG = 10
    FLOAT32 = 11
    FLOAT64 = 12


class NativeArray:
    """The fields of the ndarray at an address."""

    def __init__(self, address: Value) -> None:
        self._address = address

    @property
    def data(self) -> Value:
        return self._address[2]

    @property
    def rank(self) -> Value:
        return _int(self._address + 24)

    @property
    def extents(self) -> Value:
        return self._address[4]

    def bytes(self, code: Routine) -> Value:
        size = Local(code, (self._address[7] + 40).load())
        with code.count(0, self.rank) as axis:
            size.set(size.get() * self.extents[axis])
        return size.get()

    @property
    def type_number(self) -> Value:
        """With `long long` counted as `long`, which is as wide."""
        number = _int(self._address[7] + 28)
        twin = (number == TypeNumber.LONG_LONG) | (number == TypeNumber.UNSIGNED_LONG_LONG)
        return twin.select(number - (TypeNumber.LONG_LONG - TypeNumber.INT64), number)

    @property
    def is_plain(self) -> Value:
        """Whether it is C-contiguous, aligned, and in the byte order of our targets, which are all little-endian."""
        laid_out = (_int(self._address + 64) & CONTIGUOUS_AND_ALIGNED) == CONTIGUOUS_AND_ALIGNED
        return laid_out & ((self._address[7] + 26).load(BYTE) != ord(">"))


def _int(address: Value) -> Value:
    return address.load(INT32).convert("sext", WORD)


def api(code: Routine, field: Api) -> Value:
    """An address from the table `forno_api`, which the runtime fills in when it loads the driver."""
    module = code.builder.module
    if (table := module.globals.get("forno_api")) is None:
        table = ir.GlobalVariable(module, ir.ArrayType(WORD, len(Api)), "forno_api")
        table.initializer = ir.Constant(table.value_type, None)
        table.linkage = "weak"  # a package's library holds several parts of the driver, which then share one table
    return Value(code.builder, code.builder.load(code.builder.gep(table, [WORD(0), WORD(int(field))])))


def python(code: Routine, function: Api, *arguments: Value | int) -> Value:
    """Call a function of the table. It needs the GIL, apart from the one that takes it back."""
    return code.call(api(code, function), *arguments)


def new_reference(code: Routine, address: Value) -> Value:
    python(code, Api.Py_IncRef, address)
    return address


def new_array(code: Routine, dtype: Value, rank: Value | int, extents: Value) -> Value:
    """An uninitialised ndarray, or 0 with the error set."""
    return python(code, Api.NEW_ARRAY, api(code, Api.ARRAY_TYPE), new_reference(code, dtype), rank, extents, 0, 0, 0, 0)
