"""What `fit`'s guard does to the variables in every epoch: copy them, and look for NaN or infinity."""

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

BYTES_WORTH_THREADS = 1 << 18
# For a word of float32 and for one of float64: the exponents' bits, the lowest of each, and the signs.
MASKS = ((0x7F8000007F800000, 0x7FF << 52), (0x0080000000800000, 1 << 52), (-0x7FFFFFFF80000000, -1 << 63))


class Pass(Fields):
    """The frame of the tasks."""

    SOURCE = auto()
    TARGET = auto()
    BYTES = auto()
    IS_SINGLE = auto()
    TASKS = auto()
    SPOILT = auto()


def build(target: Target) -> ir.Module:
    """`forno_guard([parallel, pool, threads], [sources, targets])`, a builtin on lists of arrays.

    It copies each source to its target, or with no targets tests that the floats are finite. It returns False, and
    stops, at a source that is not plain or not finite.
    """
    module = ir.Module("finite")
    copy, inspect = _copy(module, target), _inspect(module, target)
    with FunctionBuilder(module, target, "forno_guard", 4) as code:
        receiver, arguments, count, _ = code.arguments
        team, frame, copies = NativeArray(receiver).data, code.stack(len(Pass)), count > 1
        task = copies.select(code.address_of(copy), code.address_of(inspect))
        with code.count(0, list_length(arguments[0])) as number:
            source = NativeArray(list_items(arguments[0])[number])
            is_single = source.type_number == TypeNumber.FLOAT32
            frame[Pass.SOURCE], frame[Pass.BYTES] = source.data, source.bytes(code)
            frame[Pass.IS_SINGLE], frame[Pass.SPOILT] = is_single.select(1, 0), source.is_plain.select(0, 1)
            with code.when(copies):
                frame[Pass.TARGET] = NativeArray(list_items(arguments[1])[number]).data
            with code.when(source.is_plain & (copies | is_single | (source.type_number == TypeNumber.FLOAT64))):
                _run(code, task, frame, team)
            with code.when(frame[Pass.SPOILT] != 0):
                code.leave(new_reference(code, api(code, Api.FALSE)))
        code.leave(new_reference(code, api(code, Api.NONE)))
    return module


def _run(code: FunctionBuilder, task: Value, frame: Value, team: Value) -> None:
    """One core cannot use all of the memory's bandwidth, so a large array takes all the threads."""
    with code.builder.if_else((frame[Pass.BYTES] < BYTES_WORTH_THREADS).raw) as (small, large):
        with small:
            frame[Pass.TASKS] = 1
            code.call(task, frame, 0, 0)
        with large:
            frame[Pass.TASKS], thread_state = team[2], python(code, Api.PyEval_SaveThread)
            code.call(team[0], team[1], task, frame, team[2])
            python(code, Api.PyEval_RestoreThread, thread_state)


def _share(frame: Value, task: Value) -> list[Value]:
    """The bytes at which a task's whole lines start and stop."""
    lines = (frame[Pass.BYTES] + ALIGNMENT - 1) // ALIGNMENT
    ends = (lines * number // frame[Pass.TASKS] * ALIGNMENT for number in (task, task + 1))
    return [end.intrinsic("smin", frame[Pass.BYTES]) for end in ends]


def _copy(module: ir.Module, target: Target) -> FunctionBuilder:
    with FunctionBuilder(module, target, "copy", 3) as code:
        frame, task, _ = code.arguments
        start, stop = _share(frame, task)
        code.call("memcpy", frame[Pass.TARGET] + start, frame[Pass.SOURCE] + start, stop - start)
    return code


def _inspect(module: ir.Module, target: Target) -> FunctionBuilder:
    """Adding 1 to an exponent carries into the sign only if it is all ones."""
    with FunctionBuilder(module, target, "inspect", 3) as code:
        frame, task, _ = code.arguments
        source, carried, (first, stop) = frame[Pass.SOURCE], StackVariable(code, 0), _share(frame, task)
        exponents, ones, signs = ((frame[Pass.IS_SINGLE] != 0).select(*pair) for pair in MASKS)

        def note(bits: Value) -> None:
            carried.set(carried.get() | ((bits & exponents) + ones))

        def word_at(place: Value) -> Value:
            return Value(code.builder, code.builder.load((source + place).pointer(WORD), align=4))

        lines_end, words_end = stop & -ALIGNMENT, stop & -8
        with code.count(first, lines_end, ALIGNMENT) as start:
            for offset in range(0, ALIGNMENT, 8):
                note(word_at(start + offset))
        with code.count(lines_end.intrinsic("smax", first), words_end, 8) as place:
            note(word_at(place))
        with code.when(words_end != stop):
            note((source + words_end).load(INT32).convert("zext", WORD))
        with code.when((carried.get() & signs) != 0):
            code.release(frame + 8 * Pass.SPOILT, 1)
    return code
