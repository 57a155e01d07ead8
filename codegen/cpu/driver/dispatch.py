"""Chooses the program whose shape guards accept a call, and fills in its frame. All of this runs under the GIL.

A word of the frame is stored only if it changes, so `plan` is rarely needed and the frame stays in workers' caches.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from llvmlite import ir

from ....runtime.cpu.records import Accepts, Api, BindingRecord, FunctionRecord, GuardResult, OperandRecord
from ....runtime.cpu.structs import TypeNumber
from ....runtime.program import LONG_CALL_NANOSECONDS, FrameField
from ....runtime.values.arrays import ALIGNMENT
from ....runtime.values.records import ANY_LAYOUT, WRITER, StorageRecord
from ...llvm.builder import BYTE, DOUBLE, FLOAT, INT32, WORD, Value
from ...target import Target
from . import lists
from .builder import FunctionBuilder, StackVariable
from .cpython import NativeArray, api, new_array, python, scalar_address, type_of

# What `choose` returns in address of a binding. With ERROR, a Python exception is set. Any lower value is minus the
# bytes that the call needs, and asks Python to check how much memory is left.
REFUSED, IN_USE, ERROR, TOO_LONG = 0, -1, -2, -3
ACCEPTED = 1

OPERAND_BYTES = 8 * len(OperandRecord)
MAX_NARROWED = 1 << 20  # elements; NumPy converts larger arguments, so that no large buffer outlives its call
NARROWED_LANES = 16  # this many float32 fill the buffer's alignment of 64 bytes
INTEGER_TYPES = (BYTE, ir.IntType(16), INT32, WORD)


def operands(code: FunctionBuilder, binding: Value, kind: BindingRecord) -> AbstractContextManager[Value]:
    """A loop over the operand records of a binding's ARGUMENTS, VARIABLES or RESULTS."""
    return code.count(binding[kind], binding[kind + 1], OPERAND_BYTES)


@contextmanager
def uses(code: FunctionBuilder, function: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over a function's variables, which yields the `StorageRecord` of each, and READER or WRITER."""
    with code.count(0, function[FunctionRecord.USE_COUNT]) as number:
        use = function[FunctionRecord.USES] + 16 * number
        yield use[0], use[1]


def conflicts(use: Value, count: Value) -> Value:
    """Whether a READER or WRITER must wait for the users in `count`: a writer for any, and a reader for writers."""
    return count >= (use == WRITER).select(1, WRITER)


def store_if_changed(code: FunctionBuilder, address: Value, value: Value) -> None:
    with code.when(address[0] != value):
        address[0] = value


def element_count(code: FunctionBuilder, operand: Value) -> Value:
    count = StackVariable(code, 1)
    with code.count(0, operand[OperandRecord.RANK]) as axis:
        count.set(count.get() * operand[OperandRecord.PLACE][1 + axis])
    return count.get()


class Dispatch:
    """The functions that the entry point and the minibatch loop share."""

    def __init__(self, module: ir.Module, target: Target) -> None:
        self._module, self._target = module, target
        self.reserve = self._reserve()
        self.count_running = self._count_running()
        self.choose = self._choose(self._narrow())

    def _function(self, name: str, arity: int) -> FunctionBuilder:
        return FunctionBuilder(self._module, self._target, name, arity, inline=False)

    def _reserve(self) -> FunctionBuilder:
        """`reserve(operand, bytes)` points an operand at its own aligned buffer, grown if need be, or returns 0."""
        with self._function("reserve", 2) as code:
            operand, size = code.arguments
            capacity = operand[OperandRecord.CAPACITY]
            with code.when(size > capacity, likely=False):
                extent, grown = code.stack(1), size.intrinsic("smax", capacity + (capacity >> 1))
                extent[0] = grown + ALIGNMENT
                owner = new_array(code, api(code, Api.BYTE_DTYPE), 1, extent)
                code.leave_if(owner == 0)
                operand[OperandRecord.BUFFER], operand[OperandRecord.CAPACITY] = (
                    (NativeArray(owner).data + ALIGNMENT - 1) & -ALIGNMENT,
                    grown,
                )
                python(code, Api.PyList_SetItem, operand[OperandRecord.HOLDER], 0, owner)
            store_if_changed(code, operand[OperandRecord.PLACE], operand[OperandRecord.BUFFER])
            code.leave(operand[OperandRecord.BUFFER])
        return code

    def _count_running(self) -> FunctionBuilder:
        """`count_running(function, sign)` adds a call to its variables' counts of users, or removes it."""
        with self._function("count_running", 2) as code:
            function, sign = code.arguments
            with uses(code, function) as (state, use):
                state[StorageRecord.RUNNING] += sign * use
        return code

    def _narrow(self) -> FunctionBuilder:
        """`narrow(operand)` converts an argument from float64 or int64, and refuses if a value does not fit."""
        with self._function("narrow", 1) as code:
            (operand,) = code.arguments
            count, source, itemsize = (
                element_count(code, operand),
                operand[OperandRecord.SOURCE],
                operand[OperandRecord.ITEMSIZE],
            )
            code.leave_if(count > MAX_NARROWED, REFUSED)
            buffer = code.call(self.reserve, operand, count * itemsize)
            code.leave_if(buffer == 0, ERROR)
            with code.when(operand[OperandRecord.KIND] == ord("f")):
                whole = count & -NARROWED_LANES
                for lanes, start, stop in ((NARROWED_LANES, code.word(0), whole), (1, whole, count)):
                    with code.count(start, stop, lanes) as index:
                        doubles = code.builder.load((source + 8 * index).pointer(ir.VectorType(DOUBLE, lanes)), align=8)
                        singles = Value(code.builder, doubles).convert("fptrunc", FLOAT)
                        infinite = singles.intrinsic("fabs") == float("inf")
                        code.leave_if(Value(code.builder, code.builder.bitcast(infinite.raw, ir.IntType(lanes))) != 0)
                        (buffer + 4 * index).store(singles)
                code.leave(ACCEPTED)
            signed = operand[OperandRecord.KIND] == ord("i")
            highest = code.word(-1).instruction("lshr", 64 - 8 * itemsize + (signed | (itemsize == 8)).select(1, 0))
            lowest = signed.select(~highest, 0)
            for kind in INTEGER_TYPES:
                with code.when(itemsize == kind.width // 8), code.count(0, count) as index:
                    number = source[index]
                    code.leave_if((number < lowest) | (number > highest), REFUSED)
                    (buffer + index * (kind.width // 8)).store(number.convert("trunc", kind))
            code.leave(ACCEPTED)
        return code

    def _choose(self, narrow: FunctionBuilder) -> FunctionBuilder:
        """`choose(function, arguments, locked, stop)` returns a binding that is ready, for the caller to mark busy."""
        take_argument, offer = self._take_argument(narrow), self._function("offer", 3)
        unpack = lists.unpacking(self._module, self._target)
        with offer as code:
            binding, arguments, stop = code.arguments
            frame, argument = binding[BindingRecord.FRAME], StackVariable(code, arguments)
            with operands(code, binding, BindingRecord.ARGUMENTS) as operand:
                status = code.call(take_argument, binding, operand, argument.get()[0])
                code.leave_if(status != ACCEPTED, status)
                argument.set(argument.get() + 8)
            version = StackVariable(code, 1)
            with operands(code, binding, BindingRecord.VARIABLES) as operand:
                state, layout = operand[OperandRecord.STATE], operand[OperandRecord.LAYOUT]
                misplaced = (layout != ANY_LAYOUT) & (layout != state[StorageRecord.LAYOUT])
                code.leave_if(misplaced | (operand[OperandRecord.WRITTEN] > state[StorageRecord.OWNED]), REFUSED)
                store_if_changed(code, operand[OperandRecord.PLACE], state[StorageRecord.DATA])
                _copy_extents(code, binding, operand, state + 8 * StorageRecord.EXTENTS)
                state[StorageRecord.VERSION] += operand[OperandRecord.WRITTEN] | state[StorageRecord.EXPOSED]
                version.set(version.get() + state[StorageRecord.VERSION] * operand[OperandRecord.IS_SOURCE])
            store_if_changed(code, frame + 8 * FrameField.VERSION, version.get())
            with code.when(
                (binding[BindingRecord.VERDICT] == GuardResult.UNKNOWN) | (binding[BindingRecord.READS_VALUES] != 0)
            ):
                refuses = code.call(binding[BindingRecord.PLAN], frame) != 0
                binding[BindingRecord.VERDICT] = refuses.select(int(GuardResult.REFUSES), int(GuardResult.ACCEPTS))
            code.leave_if(binding[BindingRecord.VERDICT] != GuardResult.ACCEPTS, REFUSED)
            code.leave_if((frame[FrameField.WORK] >= LONG_CALL_NANOSECONDS) & (stop == 0), TOO_LONG)
            store_if_changed(code, frame + 8 * FrameField.STOP, stop)
            with (
                operands(code, binding, BindingRecord.ARGUMENTS) as operand,
                code.when(operand[OperandRecord.SOURCE] != 0),
            ):
                with code.when(operand[OperandRecord.NUMBER] != 0):
                    self._unpack(code, unpack, operand)
                with code.when(operand[OperandRecord.SOURCE] != 0):
                    status = code.call(narrow, operand)
                    code.leave_if(status != ACCEPTED, status)
            _draw_on_allowance(code, binding)
            code.leave_if(
                code.call(self.reserve, binding[BindingRecord.ARENA], frame[FrameField.ARENA_BYTES]) == 0, ERROR
            )
            binding[BindingRecord.ARENA_USED] = binding[BindingRecord.ARENA_USED].intrinsic(
                "smax", frame[FrameField.ARENA_BYTES]
            )
            code.leave(binding)

        with FunctionBuilder(self._module, self._target, "choose", 4) as code:
            function, arguments, locked, stop = code.arguments
            with code.when(locked == 0), uses(code, function) as (state, use):
                code.leave_if(conflicts(use, state[StorageRecord.RUNNING] | state[StorageRecord.LOCKED]), REFUSED)
            candidate, outcome = (
                StackVariable(code, function[FunctionRecord.FIRST_BINDING]),
                StackVariable(code, REFUSED),
            )
            with code.loop():
                binding = candidate.get()
                code.leave_if(binding == 0, outcome.get())
                outcome.set((binding[BindingRecord.BUSY] != 0).select(IN_USE, outcome.get()))
                with code.when(binding[BindingRecord.BUSY] == 0):
                    status = code.call(offer, binding, arguments, stop)
                    code.leave_if(status != REFUSED, status)
                candidate.set(binding[BindingRecord.NEXT])
        return code

    def _unpack(self, code: FunctionBuilder, unpack: FunctionBuilder, operand: Value) -> None:
        """Read a list into the operand's buffer, which becomes its SOURCE if it has yet to be narrowed."""
        buffer, as_floats = (
            code.call(self.reserve, operand, 8 * element_count(code, operand)),
            operand[OperandRecord.KIND] == ord("f"),
        )
        code.leave_if(buffer == 0, ERROR)
        end = code.call(
            unpack,
            operand[OperandRecord.SOURCE],
            operand[OperandRecord.RANK],
            operand[OperandRecord.PLACE] + 8,
            as_floats.select(1, 0),
            buffer,
        )
        code.leave_if(end == 0, REFUSED)
        operand[OperandRecord.SOURCE] = (operand[OperandRecord.TYPE_NUMBER] == TypeNumber.FLOAT64).select(0, buffer)

    def _take_argument(self, narrow: FunctionBuilder) -> FunctionBuilder:
        """`take_argument(binding, operand, object)` checks an argument and enters it in the frame.

        A scalar is narrowed at once, as `plan` may read it. An array or list stays in SOURCE until a program is chosen.
        """
        with FunctionBuilder(self._module, self._target, "take_argument", 3) as code:
            binding, operand, given = code.arguments
            kind, wanted, rank = type_of(given), operand[OperandRecord.TYPE_NUMBER], operand[OperandRecord.RANK]
            data, number, accepts = (
                StackVariable(code, scalar_address(given)),
                StackVariable(code, -1),
                StackVariable(code, operand[OperandRecord.ACCEPTS]),
            )
            with code.when(kind == api(code, Api.LIST_TYPE)):
                is_strict = (accepts.get() & int(Accepts.FLOAT64)) == 0
                code.leave_if(is_strict | (rank == 0) | (operand[OperandRecord.KIND] == ord("b")), REFUSED)
                _copy_extents(code, binding, operand, lists.measure(code, given, rank, MAX_NARROWED))
                operand[OperandRecord.SOURCE], operand[OperandRecord.NUMBER] = given, 1
                code.leave(ACCEPTED)
            is_array = kind == api(code, Api.ARRAY_TYPE)
            with code.when(is_array):
                array = NativeArray(given)
                code.leave_if(~array.is_plain | (array.rank != rank), REFUSED)
                _copy_extents(code, binding, operand, array.extents)
                data.set(array.data)
                number.set(array.type_number)
            with code.when(~is_array):
                code.leave_if(rank != 0, REFUSED)
                _read_scalar(code, operand, given, data, number, accepts)
            operand[OperandRecord.SOURCE] = 0
            with code.when(number.get() == wanted):
                store_if_changed(code, operand[OperandRecord.PLACE], data.get())
                code.leave(ACCEPTED)
            from_float = (number.get() == TypeNumber.FLOAT64) & ((accepts.get() & int(Accepts.FLOAT64)) != 0)
            from_int = (number.get() == TypeNumber.INT64) & ((accepts.get() & int(Accepts.INT64)) != 0)
            to_int = (operand[OperandRecord.KIND] == ord("i")) | (operand[OperandRecord.KIND] == ord("u"))
            code.leave_if(~((from_float & (wanted == TypeNumber.FLOAT32)) | (from_int & to_int)), REFUSED)
            operand[OperandRecord.SOURCE] = data.get()
            with code.when(rank != 0):
                operand[OperandRecord.NUMBER] = 0
                code.leave(ACCEPTED)
            status = code.call(narrow, operand)
            operand[OperandRecord.SOURCE] = 0
            code.leave(status)
        return code


def _draw_on_allowance(code: FunctionBuilder, binding: Value) -> None:
    """As `runtime.values.memory.require`, for the results and the part of the arena that has not been written yet."""
    growth = binding[BindingRecord.FRAME][FrameField.ARENA_BYTES] - binding[BindingRecord.ARENA_USED]
    needed = StackVariable(code, growth.intrinsic("smax", 0))
    with operands(code, binding, BindingRecord.RESULTS) as operand:
        needed.set(needed.get() + element_count(code, operand) * operand[OperandRecord.ITEMSIZE])
    with code.when(needed.get() >= api(code, Api.COUNTED_BYTES), likely=False):
        allowance = api(code, Api.ALLOWANCE)
        code.leave_if(needed.get() > allowance[0], code.word(0) - needed.get())
        allowance[0] -= needed.get()


def _copy_extents(code: FunctionBuilder, binding: Value, operand: Value, extents: Value) -> None:
    address = operand[OperandRecord.PLACE]
    with (
        code.count(0, operand[OperandRecord.RANK]) as axis,
        code.when(address[1 + axis] != extents[axis], likely=False),
    ):
        address[1 + axis] = extents[axis]
        binding[BindingRecord.VERDICT] = int(GuardResult.UNKNOWN)


def _read_scalar(
    code: FunctionBuilder,
    operand: Value,
    given: Value,
    data: StackVariable,
    number: StackVariable,
    accepts: StackVariable,
) -> None:
    """Set `number` if the object is a scalar of a known type, and add to `accepts` what a Python number may become."""
    kind, accepted = type_of(given), accepts.get()
    known = (
        (api(code, Api.FLOAT_TYPE), int(TypeNumber.FLOAT64)),
        (api(code, Api.FLOAT64_TYPE), int(TypeNumber.FLOAT64)),
        (api(code, Api.INT64_TYPE), int(TypeNumber.INT64)),
        (operand[OperandRecord.SCALAR_TYPE], operand[OperandRecord.TYPE_NUMBER]),
    )
    for scalar_type, its_number in known:
        number.set((kind == scalar_type).select(its_number, number.get()))
    with code.when(kind == api(code, Api.FLOAT_TYPE)):
        accepts.set(((accepted & int(Accepts.PYTHON_FLOAT)) != 0).select(int(Accepts.FLOAT64), 0))
    with code.when(kind == api(code, Api.INT_TYPE)):
        address, as_float = operand + 8 * OperandRecord.NUMBER, operand[OperandRecord.KIND] == ord("f")
        lists.store_int(code, given, as_float, address)
        data.set(address)
        number.set(as_float.select(int(TypeNumber.FLOAT64), int(TypeNumber.INT64)))
        accepts.set(int(Accepts.INT64 | Accepts.FLOAT64))
