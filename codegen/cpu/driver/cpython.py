"""CPython's and NumPy's objects, as native code sees them. The runtime verifies their layout on loading the driver."""

from __future__ import annotations

from llvmlite import ir

from ....runtime.cpu import structs
from ....runtime.cpu.records import Api
from ....runtime.cpu.structs import TypeNumber
from ...llvm.builder import WORD, Value
from .builder import FunctionBuilder, StackVariable


def field(address: Value, which: structs.StructField) -> Value:
    """A field of the object at `address`, as a word."""
    return (address + which.offset).load(ir.IntType(8 * which.size)).convert("sext", WORD)


def type_of(address: Value) -> Value:
    return field(address, structs.OBJECT_TYPE)


def list_length(address: Value) -> Value:
    return field(address, structs.LIST_LENGTH)


def list_items(address: Value) -> Value:
    return field(address, structs.LIST_ITEMS)


def scalar_address(address: Value) -> Value:
    """Where a Python float or a NumPy scalar holds its value."""
    return address + structs.SCALAR_VALUE.offset


class NativeArray:
    """The fields of the ndarray at an address."""

    def __init__(self, address: Value) -> None:
        self._address = address

    @property
    def data(self) -> Value:
        return field(self._address, structs.ARRAY_DATA)

    @property
    def rank(self) -> Value:
        return field(self._address, structs.ARRAY_RANK)

    @property
    def extents(self) -> Value:
        return field(self._address, structs.ARRAY_SHAPE)

    def bytes(self, code: FunctionBuilder) -> Value:
        size = StackVariable(code, self._of_dtype(structs.DTYPE_ITEMSIZE))
        with code.count(0, self.rank) as axis:
            size.set(size.get() * self.extents[axis])
        return size.get()

    @property
    def type_number(self) -> Value:
        """As `structs.type_number`."""
        number, size = self._of_dtype(structs.DTYPE_NUMBER), self._of_dtype(structs.DTYPE_ITEMSIZE)
        is_long = (number == TypeNumber.LONG) | (number == TypeNumber.UNSIGNED_LONG)
        twin = (size == 8).select(int(TypeNumber.INT64), int(TypeNumber.INT32))
        return is_long.select(number - TypeNumber.LONG + twin, number)

    @property
    def is_plain(self) -> Value:
        """Whether it is C-contiguous, aligned, and in the byte order of our targets, which are all little-endian."""
        flags = field(self._address, structs.ARRAY_FLAGS) & structs.CONTIGUOUS_AND_ALIGNED
        return (flags == structs.CONTIGUOUS_AND_ALIGNED) & (self._of_dtype(structs.DTYPE_BYTE_ORDER) != ord(">"))

    def _of_dtype(self, which: structs.StructField) -> Value:
        return field(field(self._address, structs.ARRAY_DTYPE), which)


def api(code: FunctionBuilder, field: Api) -> Value:
    """An address from the table `forno_api`, which the runtime fills in when it loads the driver."""
    module = code.builder.module
    if (table := module.globals.get("forno_api")) is None:
        table = ir.GlobalVariable(module, ir.ArrayType(WORD, len(Api)), "forno_api")
        table.initializer = ir.Constant(table.value_type, None)
        table.linkage = "common"  # a package's library holds several parts of the driver, which share one table
    return Value(code.builder, code.builder.load(code.builder.gep(table, [WORD(0), WORD(int(field))])))


def python(code: FunctionBuilder, function: Api, *arguments: Value | int) -> Value:
    """Call a function of the table. All of them need the GIL, apart from `PyEval_RestoreThread`."""
    return code.call(api(code, function), *arguments)


def new_reference(code: FunctionBuilder, address: Value) -> Value:
    python(code, Api.Py_IncRef, address)
    return address


def new_array(code: FunctionBuilder, dtype: Value, rank: Value | int, extents: Value) -> Value:
    """An uninitialised ndarray, or 0 with the error set."""
    return python(code, Api.NEW_ARRAY, api(code, Api.ARRAY_TYPE), new_reference(code, dtype), rank, extents, 0, 0, 0, 0)
