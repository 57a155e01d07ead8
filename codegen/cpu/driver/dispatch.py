"""Choosing the program that serves a call, and filling in its frame. All of it runs under the GIL.

A word of the frame is stored only if it changes, so that `plan` is rarely needed and workers keep their copy of it.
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

# What `choose` returns if not a binding. On an error, a Python exception is set. Anything lower is minus the bytes
# that the call needs, for which Python must look at the memory that is left.
REFUSED, IN_USE, ERROR, TOO_LONG = 0, -1, -2, -3
ACCEPTED = 1

SLOT_BYTES = 8 * len(OperandRecord)
MOST_NARROWED = 1 << 20  # elements; NumPy converts larger arguments, so that no large buffer outlives its call
NARROWED_LANES = 16  # as many float32 as the buffer is aligned for
INTEGER_TYPES = (BYTE, ir.IntType(16), INT32, WORD)


def slots(code: FunctionBuilder, binding: Value, kind: BindingRecord) -> AbstractContextManager[Value]:
    """A loop over a binding's ARGUMENTS, VARIABLES or RESULTS."""
    return code.count(binding[kind], binding[kind + 1], SLOT_BYTES)


@contextmanager
def uses(code: FunctionBuilder, entry: Value) -> Iterator[tuple[Value, Value]]:
    """A loop over a function's variables, which gives the `StorageRecord` of each, and READER or WRITER."""
    with code.count(0, entry[FunctionRecord.USE_COUNT]) as number:
        use = entry[FunctionRecord.USES] + 16 * number
        yield use[0], use[1]


def conflicts(use: Value, count: Value) -> Value:
    return count >= (use == WRITER).select(1, WRITER)


def store_if_changed(code: FunctionBuilder, place: Value, value: Value) -> None:
    with code.when(place[0] != value):
        place[0] = value


def element_count(code: FunctionBuilder, slot: Value) -> Value:
    count = StackVariable(code, 1)
    with code.count(0, slot[OperandRecord.RANK]) as axis:
        count.set(count.get() * slot[OperandRecord.PLACE][1 + axis])
    return count.get()


class Dispatch:
    """The routines that the call entry and the minibatch loop share."""

    def __init__(self, module: ir.Module, target: Target) -> None:
        self._module, self._target = module, target
        self.reserve = self._reserve()
        self.count_running = self._count_running()
        self.choose = self._choose(self._narrow())

    def _routine(self, name: str, arity: int) -> FunctionBuilder:
        return FunctionBuilder(self._module, self._target, name, arity, inline=False)

    def _reserve(self) -> FunctionBuilder:
        """`reserve(slot, bytes)` points an operand at its own aligned buffer, grown if need be. 0 is an error."""
        with self._routine("reserve", 2) as code:
            slot, size = code.arguments
            capacity = slot[OperandRecord.CAPACITY]
            with code.when(size > capacity, likely=False):
                extent, grown = code.stack(1), size.intrinsic("smax", capacity + (capacity >> 1))
                extent[0] = grown + ALIGNMENT
                owner = new_array(code, api(code, Api.BYTE_DTYPE), 1, extent)
                code.leave_if(owner == 0)
                slot[OperandRecord.BUFFER], slot[OperandRecord.CAPACITY] = (
                    (NativeArray(owner).data + ALIGNMENT - 1) & -ALIGNMENT,
                    grown,
                )
                python(code, Api.PyList_SetItem, slot[OperandRecord.HOLDER], 0, owner)
            store_if_changed(code, slot[OperandRecord.PLACE], slot[OperandRecord.BUFFER])
            code.leave(slot[OperandRecord.BUFFER])
        return code

    def _count_running(self) -> FunctionBuilder:
        """`count_running(entry, sign)` adds a call to its variables' counts, or takes it away."""
        with self._routine("count_running", 2) as code:
            entry, sign = code.arguments
            with uses(code, entry) as (state, use):
                state[StorageRecord.RUNNING] += sign * use
        return code

    def _narrow(self) -> FunctionBuilder:
        """`narrow(slot)` converts an argument from float64 or int64, and refuses if a value does not fit."""
        with self._routine("narrow", 1) as code:
            (slot,) = code.arguments
            count, source, itemsize = (
                element_count(code, slot),
                slot[OperandRecord.SOURCE],
                slot[OperandRecord.ITEMSIZE],
            )
            code.leave_if(count > MOST_NARROWED, REFUSED)
            buffer = code.call(self.reserve, slot, count * itemsize)
            code.leave_if(buffer == 0, ERROR)
            with code.when(slot[OperandRecord.KIND] == ord("f")):
                whole = count & -NARROWED_LANES
                for lanes, start, stop in ((NARROWED_LANES, code.word(0), whole), (1, whole, count)):
                    with code.count(start, stop, lanes) as index:
                        doubles = code.builder.load((source + 8 * index).pointer(ir.VectorType(DOUBLE, lanes)), align=8)
                        singles = Value(code.builder, doubles).convert("fptrunc", FLOAT)
                        infinite = singles.intrinsic("fabs") == float("inf")
                        code.leave_if(Value(code.builder, code.builder.bitcast(infinite.raw, ir.IntType(lanes))) != 0)
                        (buffer + 4 * index).store(singles)
                code.leave(ACCEPTED)
            signed = slot[OperandRecord.KIND] == ord("i")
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
        """`choose(entry, arguments, claimed, stop)` returns a binding that is ready to run, for the caller to mark."""
        take_argument, offer = self._take_argument(narrow), self._routine("offer", 3)
        unpack = lists.unpacking(self._module, self._target)
        with offer as code:
            binding, arguments, stop = code.arguments
            frame, argument = binding[BindingRecord.FRAME], StackVariable(code, arguments)
            with slots(code, binding, BindingRecord.ARGUMENTS) as slot:
                status = code.call(take_argument, binding, slot, argument.get()[0])
                code.leave_if(status != ACCEPTED, status)
                argument.set(argument.get() + 8)
            with slots(code, binding, BindingRecord.VARIABLES) as slot:
                state, layout = slot[OperandRecord.STATE], slot[OperandRecord.LAYOUT]
                misplaced = (layout != ANY_LAYOUT) & (layout != state[StorageRecord.LAYOUT])
                code.leave_if(misplaced | (slot[OperandRecord.WRITTEN] > state[StorageRecord.OWNED]), REFUSED)
                store_if_changed(code, slot[OperandRecord.PLACE], state[StorageRecord.DATA])
                _copy_extents(code, binding, slot, state + 8 * StorageRecord.EXTENTS)
            with code.when(
                (binding[BindingRecord.VERDICT] == GuardResult.UNKNOWN) | (binding[BindingRecord.READS_VALUES] != 0)
            ):
                refuses = code.call(binding[BindingRecord.PLAN], frame) != 0
                binding[BindingRecord.VERDICT] = refuses.select(int(GuardResult.REFUSES), int(GuardResult.SERVES))
            code.leave_if(binding[BindingRecord.VERDICT] != GuardResult.SERVES, REFUSED)
            code.leave_if((frame[FrameField.WORK] >= LONG_CALL_NANOSECONDS) & (stop == 0), TOO_LONG)
            store_if_changed(code, frame + 8 * FrameField.STOP, stop)
            with slots(code, binding, BindingRecord.ARGUMENTS) as slot, code.when(slot[OperandRecord.SOURCE] != 0):
                with code.when(slot[OperandRecord.NUMBER] != 0):
                    self._unpack(code, unpack, slot)
                with code.when(slot[OperandRecord.SOURCE] != 0):
                    status = code.call(narrow, slot)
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
            entry, arguments, claimed, stop = code.arguments
            with code.when(claimed == 0), uses(code, entry) as (state, use):
                code.leave_if(conflicts(use, state[StorageRecord.RUNNING] | state[StorageRecord.CLAIMED]), REFUSED)
            candidate, outcome = StackVariable(code, entry[FunctionRecord.FIRST_BINDING]), StackVariable(code, REFUSED)
            with code.loop():
                binding = candidate.get()
                code.leave_if(binding == 0, outcome.get())
                outcome.set((binding[BindingRecord.BUSY] != 0).select(IN_USE, outcome.get()))
                with code.when(binding[BindingRecord.BUSY] == 0):
                    status = code.call(offer, binding, arguments, stop)
                    code.leave_if(status != REFUSED, status)
                candidate.set(binding[BindingRecord.NEXT])
        return code

    def _unpack(self, code: FunctionBuilder, unpack: FunctionBuilder, slot: Value) -> None:
        """Read a list into the slot's buffer, where it stays as the SOURCE if it has yet to be narrowed."""
        buffer, as_floats = (
            code.call(self.reserve, slot, 8 * element_count(code, slot)),
            slot[OperandRecord.KIND] == ord("f"),
        )
        code.leave_if(buffer == 0, ERROR)
        end = code.call(
            unpack,
            slot[OperandRecord.SOURCE],
            slot[OperandRecord.RANK],
            slot[OperandRecord.PLACE] + 8,
            as_floats.select(1, 0),
            buffer,
        )
        code.leave_if(end == 0, REFUSED)
        slot[OperandRecord.SOURCE] = (slot[OperandRecord.TYPE_NUMBER] == TypeNumber.FLOAT64).select(0, buffer)

    def _take_argument(self, narrow: FunctionBuilder) -> FunctionBuilder:
        """`take_argument(binding, slot, object)` checks an argument and enters it in the frame.

        A scalar is narrowed at once, as `plan` may read it. An array or list waits in SOURCE for a program.
        """
        with FunctionBuilder(self._module, self._target, "take_argument", 3) as code:
            binding, slot, given = code.arguments
            kind, wanted, rank = type_of(given), slot[OperandRecord.TYPE_NUMBER], slot[OperandRecord.RANK]
            data, number, accepts = (
                StackVariable(code, scalar_address(given)),
                StackVariable(code, -1),
                StackVariable(code, slot[OperandRecord.ACCEPTS]),
            )
            with code.when(kind == api(code, Api.LIST_TYPE)):
                is_strict = (accepts.get() & int(Accepts.FLOAT64)) == 0
                code.leave_if(is_strict | (rank == 0) | (slot[OperandRecord.KIND] == ord("b")), REFUSED)
                _copy_extents(code, binding, slot, lists.measure(code, given, rank, MOST_NARROWED))
                slot[OperandRecord.SOURCE], slot[OperandRecord.NUMBER] = given, 1
                code.leave(ACCEPTED)
            is_array = kind == api(code, Api.ARRAY_TYPE)
            with code.when(is_array):
                array = NativeArray(given)
                code.leave_if(~array.is_plain | (array.rank != rank), REFUSED)
                _copy_extents(code, binding, slot, array.extents)
                data.set(array.data)
                number.set(array.type_number)
            with code.when(~is_array):
                code.leave_if(rank != 0, REFUSED)
                _read_scalar(code, slot, given, data, number, accepts)
            slot[OperandRecord.SOURCE] = 0
            with code.when(number.get() == wanted):
                store_if_changed(code, slot[OperandRecord.PLACE], data.get())
                code.leave(ACCEPTED)
            from_float = (number.get() == TypeNumber.FLOAT64) & ((accepts.get() & int(Accepts.FLOAT64)) != 0)
            from_int = (number.get() == TypeNumber.INT64) & ((accepts.get() & int(Accepts.INT64)) != 0)
            to_int = (slot[OperandRecord.KIND] == ord("i")) | (slot[OperandRecord.KIND] == ord("u"))
            code.leave_if(~((from_float & (wanted == TypeNumber.FLOAT32)) | (from_int & to_int)), REFUSED)
            slot[OperandRecord.SOURCE] = data.get()
            with code.when(rank != 0):
                slot[OperandRecord.NUMBER] = 0
                code.leave(ACCEPTED)
            status = code.call(narrow, slot)
            slot[OperandRecord.SOURCE] = 0
            code.leave(status)
        return code


def _draw_on_allowance(code: FunctionBuilder, binding: Value) -> None:
    """As `runtime.values.memory.require`, for the results and the part of the arena that has not been written yet."""
    growth = binding[BindingRecord.FRAME][FrameField.ARENA_BYTES] - binding[BindingRecord.ARENA_USED]
    needed = StackVariable(code, growth.intrinsic("smax", 0))
    with slots(code, binding, BindingRecord.RESULTS) as slot:
        needed.set(needed.get() + element_count(code, slot) * slot[OperandRecord.ITEMSIZE])
    with code.when(needed.get() >= api(code, Api.COUNTED_BYTES), likely=False):
        allowance = api(code, Api.ALLOWANCE)
        code.leave_if(needed.get() > allowance[0], code.word(0) - needed.get())
        allowance[0] -= needed.get()


def _copy_extents(code: FunctionBuilder, binding: Value, slot: Value, extents: Value) -> None:
    place = slot[OperandRecord.PLACE]
    with code.count(0, slot[OperandRecord.RANK]) as axis, code.when(place[1 + axis] != extents[axis], likely=False):
        place[1 + axis] = extents[axis]
        binding[BindingRecord.VERDICT] = int(GuardResult.UNKNOWN)


def _read_scalar(
    code: FunctionBuilder, slot: Value, given: Value, data: StackVariable, number: StackVariable, accepts: StackVariable
) -> None:
    """Set `number` if the object is a scalar that we know, and add to `accepts` what a Python number may become."""
    kind, accepted = type_of(given), accepts.get()
    known = (
        (api(code, Api.FLOAT_TYPE), int(TypeNumber.FLOAT64)),
        (api(code, Api.FLOAT64_TYPE), int(TypeNumber.FLOAT64)),
        (api(code, Api.INT64_TYPE), int(TypeNumber.INT64)),
        (slot[OperandRecord.SCALAR_TYPE], slot[OperandRecord.TYPE_NUMBER]),
    )
    for scalar_type, its_number in known:
        number.set((kind == scalar_type).select(its_number, number.get()))
    with code.when(kind == api(code, Api.FLOAT_TYPE)):
        accepts.set(((accepted & int(Accepts.PYTHON_FLOAT)) != 0).select(int(Accepts.FLOAT64), 0))
    with code.when(kind == api(code, Api.INT_TYPE)):
        place, as_float = slot + 8 * OperandRecord.NUMBER, slot[OperandRecord.KIND] == ord("f")
        lists.store_int(code, given, as_float, place)
        data.set(place)
        number.set(as_float.select(int(TypeNumber.FLOAT64), int(TypeNumber.INT64)))
        accepts.set(int(Accepts.INT64 | Accepts.FLOAT64))
