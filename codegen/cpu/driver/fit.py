"""The minibatch loop, and the shuffle that orders its rows."""

from __future__ import annotations

from enum import auto

from llvmlite import ir

from ....runtime.cpu.records import Api, BindingRecord, FunctionRecord, Job, OperandRecord
from ....runtime.cpu.structs import TypeNumber
from ....runtime.program import FrameField
from ....runtime.values.records import Fields, StorageRecord
from ...llvm.builder import DOUBLE, FLOAT, INT32, WORD, Value
from ...target import Target
from .adaptive import run_program
from .builder import FunctionBuilder, StackVariable
from .cpython import NativeArray, api, new_reference, python
from .dispatch import ERROR, INTEGER_TYPES, OPERAND_BYTES, REFUSED, Dispatch, conflicts, element_count, operands, uses

POLL_NANOSECONDS = 200_000  # estimated work between polls of the clock and of waiting threads; a poll costs far less
MIN_STEP_NANOSECONDS = 200  # so that a low estimate cannot put the next poll far off
SHARED_GATHER_BYTES = 16_384  # a smaller batch is copied before a second thread would have paid for its waking
ROWS_AHEAD = 8  # the prefetch distance, so that a shuffled row's cache miss overlaps the copying of earlier rows


class Batch(Fields):
    """The arguments of the tasks that gather a minibatch."""

    BINDING = auto()
    ORDER = auto()  # the address of the batch's first row number
    LAST = auto()  # the address of the last row number that may be read
    ROWS = auto()
    TASKS = auto()


def build(target: Target) -> ir.Module:
    """`forno_steps(function, [job, order, totals, *samples, *data])` and `forno_shuffle(_, [order, keys])`: builtins.

    A sample is a view with the shape of one step's argument, or the data itself if every step takes all of it. The
    loop advances the job's POSITION, and stops before any step that needs Python. While it runs, a batched argument's
    operand record holds the data's address in SOURCE and the bytes of a row in NUMBER.
    """
    module = ir.Module("fit")
    choice = Dispatch(module, target)
    loop = _loop(module, target)
    with FunctionBuilder(module, target, "forno_steps", 4) as code:
        receiver, arguments, _, _ = code.arguments
        function = NativeArray(receiver).data
        job, order, totals = (NativeArray(arguments[index]).data for index in range(3))
        samples = arguments + 24
        binding = code.call(choice.choose, function, samples, 0, 0)
        code.leave_if(binding == ERROR, 0)
        with code.when(binding > REFUSED), code.when(binding[BindingRecord.REPLACED] == 0):
            gathered = _reserve_buffers(code, choice, function, binding, job, samples)
            binding[BindingRecord.BUSY] = 1
            code.call(choice.count_running, function, 1)
            thread_state = python(code, Api.PyEval_SaveThread)
            with code.flushing_denormals():
                code.call(loop, function, binding, job, order, totals, gathered)
            python(code, Api.PyEval_RestoreThread, thread_state)
            code.call(choice.count_running, function, -1)
            binding[BindingRecord.BUSY] = 0
        code.leave(new_reference(code, api(code, Api.NONE)))
    _shuffle(module, target)
    return module


def _reserve_buffers(
    code: FunctionBuilder, choice: Dispatch, function: Value, binding: Value, job: Value, samples: Value
) -> Value:
    """Give buffers to the results and to the rows that must be gathered, and return the bytes gathered in a step."""
    rows, count, gathered = job[Job.ROWS], function[FunctionRecord.ARGUMENT_COUNT], StackVariable(code, 0)
    with code.count(0, count) as index:
        operand, data = binding[BindingRecord.ARGUMENTS] + index * OPERAND_BYTES, samples[count + index]
        with code.when(data != samples[index]):
            size = element_count(code, operand) * operand[OperandRecord.ITEMSIZE]
            operand[OperandRecord.SOURCE], operand[OperandRecord.NUMBER] = NativeArray(data).data, size // rows
            with code.when((job[Job.SHUFFLED] != 0) & (rows > 1)):
                code.leave_if(code.call(choice.reserve, operand, size) == 0, 0)
                gathered.set(gathered.get() + size)
    with operands(code, binding, BindingRecord.RESULTS) as operand:
        operand[OperandRecord.NUMBER] = element_count(code, operand)
        code.leave_if(
            code.call(choice.reserve, operand, operand[OperandRecord.NUMBER] * operand[OperandRecord.ITEMSIZE]) == 0, 0
        )
    return gathered.get()


def _loop(module: ir.Module, target: Target) -> FunctionBuilder:
    """`loop(function, binding, job, order, totals, gathered)` runs the steps, without the GIL."""
    gather, add_mean, replan = _gather(module, target), _add_mean(module, target), _replan(module, target)
    with FunctionBuilder(module, target, "loop", 6, inline=False) as code:
        function, binding, job, order, totals, gathered = code.arguments
        frame, run, rows, stop = binding[BindingRecord.FRAME], binding[BindingRecord.RUN], job[Job.ROWS], job[Job.STOP]
        last = order + 8 * (stop - 1)
        batch = code.stack(len(Batch))
        batch[Batch.BINDING], batch[Batch.LAST], batch[Batch.ROWS] = binding, last, rows
        batch[Batch.TASKS] = (gathered < SHARED_GATHER_BYTES).select(1, frame[FrameField.THREADS])
        deadline = code.nanoseconds() + job[Job.NANOSECONDS]
        stride = code.word(POLL_NANOSECONDS) // frame[FrameField.WORK].intrinsic("smax", MIN_STEP_NANOSECONDS)
        steps_to_poll = StackVariable(code, stride)
        with code.count(job[Job.POSITION], stop - rows + 1, rows) as position:
            first = order + 8 * position
            with code.when(gathered != 0):
                batch[Batch.ORDER] = first
                code.call(
                    frame[FrameField.PARALLEL],
                    frame[FrameField.POOL],
                    code.address_of(gather),
                    batch,
                    batch[Batch.TASKS],
                )
            with code.when(gathered == 0), operands(code, binding, BindingRecord.ARGUMENTS) as operand:
                source, size = operand[OperandRecord.SOURCE], operand[OperandRecord.NUMBER]
                with code.when(source != 0):
                    operand[OperandRecord.PLACE][0] = source + first[0] * size
                    code.prefetch(source + _ahead(first, last) * size)
            with code.when(binding[BindingRecord.READS_VALUES] != 0):
                code.leave_if(code.call(replan, binding) == 0)
            with code.when(run_program(code, run, frame) != 0, likely=False):
                frame[FrameField.FAULT] = 0
                code.leave(0)
            total = StackVariable(code, totals)
            with operands(code, binding, BindingRecord.RESULTS) as operand:
                code.call(add_mean, operand, total.get(), rows)
                total.set(total.get() + 8)
            job[Job.POSITION] = position + rows
            with code.when(job[Job.WATCHED] != 0):
                residue = totals.load(DOUBLE) - totals.load(DOUBLE)
                code.leave_if(residue != residue)
            steps_to_poll.set(steps_to_poll.get() - 1)
            with code.when(steps_to_poll.get() <= 0, likely=False):
                steps_to_poll.set(stride)
                code.leave_if(code.nanoseconds() > deadline)
                with uses(code, function) as (state, use):
                    code.leave_if(conflicts(use, code.acquire(state + 8 * StorageRecord.LOCKED)))
    return code


def _ahead(position: Value, last: Value) -> Value:
    """The number of a row that will be needed soon after the one at the address `position` in the order."""
    return (position + 8 * ROWS_AHEAD).intrinsic("smin", last)[0]


def _replan(module: ir.Module, target: Target) -> FunctionBuilder:
    """`replan(binding)` plans for new values of integer scalars. It returns 0 if they do not fit the buffers."""
    with FunctionBuilder(module, target, "replan", 1, inline=False) as code:
        (binding,) = code.arguments
        frame = binding[BindingRecord.FRAME]
        code.leave_if(code.call(binding[BindingRecord.PLAN], frame) != 0)
        code.leave_if(frame[FrameField.ARENA_BYTES] > binding[BindingRecord.ARENA_USED])
        with operands(code, binding, BindingRecord.RESULTS) as operand:
            operand[OperandRecord.NUMBER] = element_count(code, operand)
            code.leave_if(
                operand[OperandRecord.NUMBER] * operand[OperandRecord.ITEMSIZE] > operand[OperandRecord.CAPACITY]
            )
        code.leave(1)
    return code


def _gather(module: ir.Module, target: Target) -> FunctionBuilder:
    """`gather(batch, task, thread)` copies one share of a batch's rows into the arguments' buffers."""
    with FunctionBuilder(module, target, "gather", 3) as code:
        batch, task, _ = code.arguments
        order, last = batch[Batch.ORDER], batch[Batch.LAST]
        start, stop = (batch[Batch.ROWS] * each // batch[Batch.TASKS] for each in (task, task + 1))
        with (
            operands(code, batch[Batch.BINDING], BindingRecord.ARGUMENTS) as operand,
            code.when(operand[OperandRecord.SOURCE] != 0),
        ):
            source, buffer, size = (
                operand[OperandRecord.SOURCE],
                operand[OperandRecord.BUFFER],
                operand[OperandRecord.NUMBER],
            )
            for kind in (INT32, WORD):
                width = kind.width // 8
                with code.when(size == width), code.count(start, stop) as row:
                    value = code.builder.load((source + order[row] * width).pointer(kind), align=1)
                    (buffer + row * width).store(Value(code.builder, value))
            with code.when((size != 4) & (size != 8)), code.count(start, stop) as row:
                code.prefetch(source + _ahead(order + 8 * row, last) * size)
                code.call("memcpy", buffer + row * size, source + order[row] * size, size)
    return code


def _add_mean(module: ir.Module, target: Target) -> FunctionBuilder:
    """`add_mean(operand, total, rows)` adds the mean of a result's elements, times `rows`, to a float64."""
    with FunctionBuilder(module, target, "add_mean", 3) as code:
        operand, total, rows = code.arguments
        data, count = operand[OperandRecord.BUFFER], operand[OperandRecord.NUMBER]
        bits = StackVariable(code, 0)

        def add_all(kind: ir.Type, width: int, conversion: str | None) -> None:
            with code.count(0, count) as index:
                element = (data + index * width).load(kind)
                element = element.convert(conversion, DOUBLE) if conversion else element
                bits.set((bits.get().convert("bitcast", DOUBLE) + element).convert("bitcast", WORD))

        with code.when(operand[OperandRecord.TYPE_NUMBER] == TypeNumber.FLOAT32):
            add_all(FLOAT, 4, "fpext")
        with code.when(operand[OperandRecord.TYPE_NUMBER] == TypeNumber.FLOAT64):
            add_all(DOUBLE, 8, None)
        with code.when(operand[OperandRecord.KIND] != ord("f")):
            for kind in INTEGER_TYPES:
                with code.when(operand[OperandRecord.ITEMSIZE] == kind.width // 8):
                    with code.when(operand[OperandRecord.KIND] == ord("i")):
                        add_all(kind, kind.width // 8, "sitofp")
                    with code.when(operand[OperandRecord.KIND] != ord("i")):
                        add_all(kind, kind.width // 8, "uitofp")
        weight = rows.convert("sitofp", DOUBLE) / count.convert("sitofp", DOUBLE)
        total.store(total.load(DOUBLE) + bits.get().convert("bitcast", DOUBLE) * weight)
    return code


def _shuffle(module: ir.Module, target: Target) -> None:
    """Fisher and Yates's shuffle, inside out, on the SplitMix64 generator."""
    with FunctionBuilder(module, target, "forno_shuffle", 4) as code:
        _, arguments, _, _ = code.arguments
        order, keys = NativeArray(arguments[0]), NativeArray(arguments[1]).data
        rows, seed, wide = order.data, _mix(_mix(keys[0]) + keys[1]), ir.IntType(128)
        with code.count(0, order.extents[0]) as row:
            bits = _mix(seed + (row + 1) * 0x9E3779B97F4A7C15)
            other = ((bits.convert("zext", wide) * (row + 1).convert("zext", wide)) >> 64).convert("trunc", WORD)
            rows[row] = rows[other]
            rows[other] = row
        code.leave(new_reference(code, api(code, Api.NONE)))


def _mix(bits: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits.instruction("lshr", shift)) * factor
    return bits ^ bits.instruction("lshr", 31)
