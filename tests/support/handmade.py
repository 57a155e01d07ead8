"""A small program written with the builder, which lets tests choose what the compiler would decide."""

from functools import cache

import numpy as np
from llvmlite import ir

from forno.codegen.cpu.driver import DRIVER
from forno.codegen.cpu.driver.adaptive import LONGEST_WORK
from forno.codegen.cpu.driver.builder import FunctionBuilder
from forno.codegen.llvm.builder import DOUBLE, INT32
from forno.codegen.llvm.machine import Library, object_code
from forno.codegen.target import WINDOWS, host_target
from forno.runtime.cpu.binding import Executable
from forno.runtime.cpu.executor import CpuExecutor
from forno.runtime.cpu.pool import pool
from forno.runtime.cpu.records import Accepts
from forno.runtime.program import CpuProgram, FrameField, Operand

# (naps: int64 vector, tiny: float64 scalar) -> (for each task: the times it ran, its thread, and tiny * 0.5)
CENSUS = CpuProgram(
    "census",
    (Operand("int64", 1), Operand("float64", 0)),
    (),
    (),
    (Operand("int64", 1), Operand("int64", 1), Operand("float64", 1)),
    (),
    0,
)


@cache
def _census_library():
    module, target = ir.Module(), host_target()
    naps, tiny, runs, threads, halves, _ = CENSUS.operand_words
    with FunctionBuilder(module, target, "forno_plan", 1) as code:
        (frame,) = code.arguments
        for result in (runs, threads, halves):
            frame[result + 1] = frame[naps + 1]
        frame[FrameField.WORK] = frame[naps + 1] * LONGEST_WORK + 1  # so that all the threads take part
    with FunctionBuilder(module, target, "task", 3) as task:
        frame, number, thread = task.arguments
        task.add_atomically(frame[runs] + 8 * number, task.word(1))
        frame[threads][number] = thread
        frame[halves][number] = frame[tiny].load(DOUBLE) * 0.5
        with task.when(frame[naps][number] > 0):
            sleep, unit = ("Sleep", 1000) if target.platform == WINDOWS else ("usleep", 1)
            task.call(sleep, frame[naps][number] // unit, result=INT32)
    with FunctionBuilder(module, target, "forno_run", 1) as code:
        (frame,) = code.arguments
        with code.count(0, frame[naps + 1]) as number:
            frame[runs][number] = 0
        code.call(frame[FrameField.PARALLEL], frame[FrameField.POOL], code.address_of(task), frame, frame[naps + 1])
    return Library([object_code(str(module), target)], ["forno_plan", "forno_run"])


def census(threads):
    """A function that runs one task for each of `naps`, which sleeps that many microseconds."""
    library = _census_library()
    plan, run = library.address("forno_plan"), library.address("forno_run")
    executable = Executable(CENSUS, plan, run, (), (), threads, DRIVER.parallel, pool(threads), library)
    executor = CpuExecutor(DRIVER, lambda *_: executable, [Accepts.NOTHING] * 2, {}, 3, single=False)
    return lambda naps, tiny=1.0: executor.call([np.asarray(naps, np.int64), np.array(tiny)])
