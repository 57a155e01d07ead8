"""The finiteness check that `fit` makes in every epoch: it copies the variables, and looks for NaN or infinity."""

from __future__ import annotations

from enum import auto

from llvmlite import ir

from ....runtime.cpu.records import Api
from ....runtime.cpu.structs import TypeNumber
from ....runtime.values.arrays import ALIGNMENT
from ....runtime.values.records import Fields
from ...llvm.builder import INT32, WORD, Value
from ...target import Target
from .builder import FunctionBuilder, StackVariable
from .cpython import NativeArray, api, list_items, list_length, new_reference, python

BYTES_WORTH_THREADS = 1 << 18  # below this, waking the other threads would cost more than it saves
# For a word of float32 and for one of float64: the exponent bits, the lowest bit of each exponent, and the sign bits.
MASKS = ((0x7F8000007F800000, 0x7FF << 52), (0x0080000000800000, 1 << 52), (-0x7FFFFFFF80000000, -1 << 63))


class ArrayTasks(Fields):
    """The arguments of the tasks that copy or check one array."""

    SOURCE = auto()
    TARGET = auto()
    BYTES = auto()
    IS_SINGLE = auto()
    TASKS = auto()
    FAILED = auto()


def build(target: Target) -> ir.Module:
    """`forno_check_finite([parallel, pool, threads], [sources, targets])`, a builtin on lists of arrays.

    It copies each source to its target, or with no targets tests that the floats are finite. It returns False, and
    stops, at a source that is not finite, or not contiguous and aligned.
    """
    module = ir.Module("finite")
    copy, check = _copy(module, target), _check(module, target)
    with FunctionBuilder(module, target, "forno_check_finite", 4) as code:
        receiver, arguments, count, _ = code.arguments
        pool, frame, copies = NativeArray(receiver).data, code.stack(len(ArrayTasks)), count > 1
        task = copies.select(code.address_of(copy), code.address_of(check))
        with code.count(0, list_length(arguments[0])) as number:
            source = NativeArray(list_items(arguments[0])[number])
            is_single = source.type_number == TypeNumber.FLOAT32
            frame[ArrayTasks.SOURCE], frame[ArrayTasks.BYTES] = source.data, source.bytes(code)
            frame[ArrayTasks.IS_SINGLE], frame[ArrayTasks.FAILED] = is_single.select(1, 0), source.is_plain.select(0, 1)
            with code.when(copies):
                frame[ArrayTasks.TARGET] = NativeArray(list_items(arguments[1])[number]).data
            with code.when(source.is_plain & (copies | is_single | (source.type_number == TypeNumber.FLOAT64))):
                _run(code, task, frame, pool)
            with code.when(frame[ArrayTasks.FAILED] != 0):
                code.leave(new_reference(code, api(code, Api.FALSE)))
        code.leave(new_reference(code, api(code, Api.NONE)))
    return module


def _run(code: FunctionBuilder, task: Value, frame: Value, pool: Value) -> None:
    """One core cannot use all of the memory's bandwidth, so a large array takes all the threads."""
    with code.builder.if_else((frame[ArrayTasks.BYTES] < BYTES_WORTH_THREADS).raw) as (small, large):
        with small:
            frame[ArrayTasks.TASKS] = 1
            code.call(task, frame, 0, 0)
        with large:
            frame[ArrayTasks.TASKS], thread_state = pool[2], python(code, Api.PyEval_SaveThread)
            code.call(pool[0], pool[1], task, frame, pool[2])
            python(code, Api.PyEval_RestoreThread, thread_state)


def _share(frame: Value, task: Value) -> list[Value]:
    """The byte offsets at which a task's share starts and stops. Shares are made of whole cache lines."""
    lines = (frame[ArrayTasks.BYTES] + ALIGNMENT - 1) // ALIGNMENT
    ends = (lines * number // frame[ArrayTasks.TASKS] * ALIGNMENT for number in (task, task + 1))
    return [end.intrinsic("smin", frame[ArrayTasks.BYTES]) for end in ends]


def _copy(module: ir.Module, target: Target) -> FunctionBuilder:
    with FunctionBuilder(module, target, "copy", 3) as code:
        frame, task, _ = code.arguments
        start, stop = _share(frame, task)
        code.call("memcpy", frame[ArrayTasks.TARGET] + start, frame[ArrayTasks.SOURCE] + start, stop - start)
    return code


def _check(module: ir.Module, target: Target) -> FunctionBuilder:
    """Adding 1 to an exponent carries into the sign only if it is all ones."""
    with FunctionBuilder(module, target, "check", 3) as code:
        frame, task, _ = code.arguments
        source, carried, (first, stop) = frame[ArrayTasks.SOURCE], StackVariable(code, 0), _share(frame, task)
        exponents, ones, signs = ((frame[ArrayTasks.IS_SINGLE] != 0).select(*pair) for pair in MASKS)

        def accumulate(bits: Value) -> None:
            carried.set(carried.get() | ((bits & exponents) + ones))

        def word_at(offset: Value) -> Value:
            return Value(code.builder, code.builder.load((source + offset).pointer(WORD), align=4))

        lines_end, words_end = stop & -ALIGNMENT, stop & -8
        with code.count(first, lines_end, ALIGNMENT) as start:
            for offset in range(0, ALIGNMENT, 8):
                accumulate(word_at(start + offset))
        with code.count(lines_end.intrinsic("smax", first), words_end, 8) as start:
            accumulate(word_at(start))
        with code.when(words_end != stop):
            accumulate((source + words_end).load(INT32).convert("zext", WORD))
        with code.when((carried.get() & signs) != 0):
            code.release(frame + 8 * ArrayTasks.FAILED, 1)
    return code
