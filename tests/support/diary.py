"""A handmade function with state, which writes down every label that it is given."""

from functools import cache

import numpy as np
from llvmlite import ir

from forno.codegen.cpu.driver import DRIVER
from forno.codegen.cpu.driver.builder import FunctionBuilder, StackVariable
from forno.codegen.llvm.builder import DOUBLE, FLOAT, INT32, WORD
from forno.codegen.llvm.machine import Library, object_code
from forno.codegen.target import host_target
from forno.runtime.cpu.binding import Executable
from forno.runtime.cpu.executor import CpuExecutor
from forno.runtime.cpu.pool import pool
from forno.runtime.cpu.records import Accepts
from forno.runtime.executor import variables_of
from forno.runtime.function import NativeFunction
from forno.runtime.program import CpuProgram, FrameField, Operand, Variable
from forno.runtime.signature import Parameter, Signature
from forno.runtime.values.layout import Layout
from forno.runtime.values.storage import VariableStorage

CLASSES, PAGE = 1000, 4096

# (x, labels, scale) -> (scale * the sum of each row of x, the number of rows). The variable is a count, then a ring.
ARGUMENTS = (Operand("float32", 2), Operand("int32", 1), Operand("float32", 0))
RESULTS = (Operand("float64", 1), Operand("int64", 0))
PROGRAM = CpuProgram("diary", ARGUMENTS, (Variable("int64", 1, Layout.plain(1), True),), (), RESULTS, (), 0)


@cache
def _library():
    module, target = ir.Module(), host_target()
    x, labels, scale, page, sums, count, _ = PROGRAM.operand_words
    with FunctionBuilder(module, target, "forno_plan", 1) as code:
        (frame,) = code.arguments
        frame[sums + 1], frame[FrameField.WORK] = frame[x + 1], frame[x + 1] * frame[x + 2]
        code.leave_if(frame[x + 1] != frame[labels + 1], 1)
    with FunctionBuilder(module, target, "forno_run", 1) as code:
        (frame,) = code.arguments
        rows, width, written = frame[x + 1], frame[x + 2], frame[page]
        with code.count(0, rows) as row:
            label = (frame[labels] + 4 * row).load(INT32).convert("sext", WORD)
            with code.when(label >= CLASSES):
                frame[FrameField.FAULT_INDEX], frame[FrameField.FAULT_EXTENT] = label, CLASSES
                code.leave(1)
        with code.count(0, rows) as row:
            written[1 + written[0] % PAGE] = (frame[labels] + 4 * row).load(INT32).convert("sext", WORD)
            written[0] += 1
            bits = StackVariable(code, 0)
            with code.count(0, width) as column:
                term = (frame[x] + 4 * (row * width + column)).load(FLOAT) * frame[scale].load(FLOAT)
                bits.set(
                    (bits.get().convert("bitcast", DOUBLE) + term.convert("fpext", DOUBLE)).convert("bitcast", WORD)
                )
            frame[sums][row] = bits.get()
        frame[count][0] = rows
    return Library([object_code(str(module), target)], ["forno_plan", "forno_run"])


def diary(keys=None):
    """The function. `seen()` lists the labels so far, and `converted` the values that took the Python path."""
    library, cell, converted = _library(), VariableStorage(np.zeros(1 + PAGE, np.int64)), []
    plan, run = library.address("forno_plan"), library.address("forno_run")
    executable = Executable(PROGRAM, plan, run, (), ("labels",), 2, DRIVER.parallel, pool(2), library)
    accepts = Accepts.PYTHON_FLOAT | Accepts.FLOAT64 | Accepts.INT64

    def parameter(name, operand, default):
        def convert(value, extents):
            converted.append(value)
            return np.asarray(value).astype(operand.dtype)

        return Parameter(name, repr(name), np.dtype(operand.dtype), (None,) * operand.rank, default, accepts, convert)

    parameters = map(parameter, ["x", "labels", "scale"], ARGUMENTS, [None, None, np.array(1, np.float32)], strict=True)
    executor = CpuExecutor(DRIVER, lambda *_: executable, [accepts] * 3, variables_of([cell], [True]), 2, single=False)
    function = NativeFunction.around(executor, Signature("diary", list(parameters)), keys, ["sums", "rows"])
    function.converted = converted
    function.seen = lambda: (page := cell.read(False))[1 : 1 + page[0]].tolist()
    return function
