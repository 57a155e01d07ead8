"""The entry point: the builtin through which Python calls a function."""

from __future__ import annotations

from llvmlite import ir

from ....runtime.cpu.records import Api, BindingRecord, EntryPoint, FunctionRecord, OperandRecord
from ....runtime.program import FrameField
from ...llvm.builder import Value
from ...target import Target
from .adaptive import run_program
from .builder import FunctionBuilder, StackVariable
from .cpython import NativeArray, api, new_array, new_reference, python
from .dispatch import ERROR, IN_USE, OPERAND_BYTES, REFUSED, TOO_LONG, Dispatch, operands

NANOSECONDS_WORTH_RELEASE = 50_000  # shorter calls keep the GIL, since taking it back can take milliseconds


def build(target: Target) -> ir.Module:
    """`forno_call(entry_point, arguments, count, keywords)`, a METH_FASTCALL | METH_KEYWORDS function.

    If the caller holds the lock on the variables, it returns a list of all the results and then `Program.replaced`.
    Where it cannot run the call, it then returns False if it skipped a binding that is in use, True if the call is long
    and could not be interrupted, or the bytes needed if they exceed the allowance of `runtime.values.memory`.
    """
    module = ir.Module("entry")
    choice = Dispatch(module, target)
    execute = _execute(module, target, choice)
    with FunctionBuilder(module, target, "forno_call", 4) as code:
        receiver, arguments, count, keywords = code.arguments
        entry_point = NativeArray(receiver).data
        function, locked = entry_point[EntryPoint.ENTRY], entry_point[EntryPoint.LOCKED]
        with code.when((keywords == 0) & (count == function[FunctionRecord.ARGUMENT_COUNT]), likely=True):
            binding = code.call(choice.choose, function, arguments, locked, entry_point[EntryPoint.STOP])
            with code.when(binding > REFUSED), code.when((binding[BindingRecord.REPLACED] == 0) | (locked != 0)):
                binding[BindingRecord.BUSY] = 1
                result = code.call(execute, function, binding, locked)
                binding[BindingRecord.BUSY] = 0
                code.leave(result)
            code.leave_if(binding == ERROR, 0)
            with code.when((binding == TOO_LONG) & (locked != 0)):
                code.leave(new_reference(code, api(code, Api.TRUE)))
            with code.when((binding < TOO_LONG) & (locked != 0)):
                code.leave(python(code, Api.PyLong_FromLongLong, code.word(0) - binding))
            with code.when((binding == IN_USE) & (locked != 0)):
                code.leave(new_reference(code, api(code, Api.FALSE)))
        with code.when(entry_point[EntryPoint.OTHERWISE] == 0):
            code.leave(new_reference(code, api(code, Api.NONE)))
        code.leave(python(code, Api.PyObject_Vectorcall, entry_point[EntryPoint.OTHERWISE], arguments, count, keywords))
    return module


def _execute(module: ir.Module, target: Target, choice: Dispatch) -> FunctionBuilder:
    """`execute(function, binding, locked)` makes the results, runs the program, and returns a Python object or 0."""
    with FunctionBuilder(module, target, "discard", 2, inline=False) as discard:
        binding, end = discard.arguments
        with discard.count(binding[BindingRecord.RESULTS], end, OPERAND_BYTES) as operand:
            python(discard, Api.Py_DecRef, operand[OperandRecord.SOURCE])

    with FunctionBuilder(module, target, "execute", 3) as code:
        function, binding, locked = code.arguments
        frame, first, end = binding[BindingRecord.FRAME], binding[BindingRecord.RESULTS], binding[BindingRecord.ARENA]
        with operands(code, binding, BindingRecord.RESULTS) as operand:
            address = operand[OperandRecord.PLACE]
            array = new_array(code, operand[OperandRecord.DTYPE], operand[OperandRecord.RANK], address + 8)
            with code.when(array == 0, likely=False):
                code.leave(code.call(discard, binding, operand))
            operand[OperandRecord.SOURCE], address[0] = array, NativeArray(array).data

        fault = _run(code, choice, function, binding)
        with code.when(fault != 0, likely=False):
            code.call(discard, binding, end)
            frame[FrameField.FAULT] = 0
            number = code.stack(1)
            number[0] = python(code, Api.PyLong_FromLongLong, fault)
            with code.when(number[0] != 0):
                python(code, Api.PyObject_Vectorcall, binding[BindingRecord.ON_FAULT], number, 1, 0)
                python(code, Api.Py_DecRef, number[0])
            code.leave(0)

        code.leave_if((function[FunctionRecord.SINGLE] != 0) & (locked == 0), first[OperandRecord.SOURCE])
        count = (end - first) // OPERAND_BYTES
        results = python(code, Api.PyList_New, count + locked)
        with code.when(results == 0, likely=False):
            code.leave(code.call(discard, binding, end))
        with code.count(0, count) as index:
            python(code, Api.PyList_SetItem, results, index, (first + index * OPERAND_BYTES)[OperandRecord.SOURCE])
        with code.when(locked != 0):
            replaced = (binding[BindingRecord.REPLACED] != 0).select(
                binding[BindingRecord.REPLACED], api(code, Api.NONE)
            )
            python(code, Api.PyList_SetItem, results, count, new_reference(code, replaced))
        code.leave(results)
    return code


def _run(code: FunctionBuilder, choice: Dispatch, function: Value, binding: Value) -> Value:
    frame, thread_state = binding[BindingRecord.FRAME], StackVariable(code, 0)
    is_long = frame[FrameField.WORK] >= NANOSECONDS_WORTH_RELEASE
    with code.when(is_long):
        code.call(choice.count_running, function, 1)
        thread_state.set(python(code, Api.PyEval_SaveThread))
    with code.flushing_denormals():
        fault = run_program(code, binding[BindingRecord.RUN], frame)
    with code.when(is_long):
        python(code, Api.PyEval_RestoreThread, thread_state.get())
        code.call(choice.count_running, function, -1)
    return fault
