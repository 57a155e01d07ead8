"""What `fit`'s guard does to a large variable in every epoch, on all threads: copy it, and look for NaN or infinity."""

from __future__ import annotations

from enum import auto

from llvmlite import ir

from ....runtime.records import Api, Fields
from ...llvm.builder import WORD, Value
from ...llvm.target import Target
from .objects import NativeArray, TypeNumber, api, new_reference, python
from .routine import Local, Routine

LINE_BYTES = 64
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
    """`forno_guard([parallel, pool, threads], [source, target])`, a builtin.

    It copies `source`, which is contiguous and at least a line long. With no target, it returns False if a float in it
    is not finite.
    """
    module = ir.Module("guard")
    copy, inspect = _copy(module, target), _inspect(module, target)
    with Routine(module, target, "forno_guard", 4) as code:
        receiver, arguments, count, _ = code.arguments
        team, source, frame = NativeArray(receiver).data, NativeArray(arguments[0]), code.stack(len(Pass))
        frame[Pass.SOURCE], frame[Pass.TASKS], frame[Pass.SPOILT] = source.data, team[2], 0
        frame[Pass.BYTES] = source.bytes(code)
        frame[Pass.IS_SINGLE] = (source.type_number == TypeNumber.FLOAT32).select(1, 0)
        with code.when(count > 1):
            frame[Pass.TARGET] = NativeArray(arguments[1]).data
        thread_state = python(code, Api.PyEval_SaveThread)
        code.call(team[0], team[1], (count > 1).select(code.address_of(copy), code.address_of(inspect)), frame, team[2])
        python(code, Api.PyEval_RestoreThread, thread_state)
        code.leave(new_reference(code, (frame[Pass.SPOILT] != 0).select(api(code, Api.FALSE), api(code, Api.NONE))))
    return module


def _share(frame: Value, task: Value) -> list[Value]:
    """The bytes at which a task's whole lines start and stop."""
    lines = (frame[Pass.BYTES] + LINE_BYTES - 1) // LINE_BYTES
    ends = (lines * number // frame[Pass.TASKS] * LINE_BYTES for number in (task, task + 1))
    return [end.intrinsic("smin", frame[Pass.BYTES]) for end in ends]


def _copy(module: ir.Module, target: Target) -> Routine:
    with Routine(module, target, "copy", 3) as code:
        frame, task, _ = code.arguments
        start, stop = _share(frame, task)
        code.call("memcpy", frame[Pass.TARGET] + start, frame[Pass.SOURCE] + start, stop - start)
    return code


def _inspect(module: ir.Module, target: Target) -> Routine:
    """Adding 1 to an exponent carries into the sign only if it is all ones."""
    with Routine(module, target, "inspect", 3) as code:
        frame, task, _ = code.arguments
        source, last, carried = frame[Pass.SOURCE], frame[Pass.BYTES] - LINE_BYTES, Local(code, 0)
        exponents, ones, signs = ((frame[Pass.IS_SINGLE] != 0).select(*pair) for pair in MASKS)
        first, stop = _share(frame, task)
        with code.count(first, stop, LINE_BYTES) as start:
            line = source + start.intrinsic("smin", last)
            for word in range(LINE_BYTES // 8):
                bits = Value(code.builder, code.builder.load((line + 8 * word).pointer(WORD), align=4))
                carried.set(carried.get() | ((bits & exponents) + ones))
        with code.when((carried.get() & signs) != 0):
            code.release(frame + 8 * Pass.SPOILT, 1)
    return code
