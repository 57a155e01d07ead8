"""From a plan to machine code: one object file for each distinct kernel, and one for the host code."""

from __future__ import annotations

from dataclasses import replace

from ...runtime.program import CpuProgram, Operand, Variable
from ..build import Code
from ..ir.loops import Buffer
from ..ir.terms import TermGraph
from ..kernels.printer import anonymous_names
from ..llvm.machine import object_code
from ..target import Target
from .emit.loops import emit
from .host.frame import HostModule
from .host.guards import write_plan
from .host.run import write_run
from .objects import KernelSource, object_files
from .parallel.kernels import wants_unrolling
from .plan import Plan
from .profile import KernelCounters

LONGEST_OPTIMISED_HOST_CODE = 1 << 20  # characters of LLVM IR; optimising takes superlinear time in a function's length


def make_code(name: str, graph: TermGraph, plan: Plan, target: Target, instrument: bool) -> Code:
    counters = KernelCounters(plan) if instrument else None
    sources, calls = [], {}
    for kernel in plan.kernels:
        text = emit(kernel, plan, "kernel", anonymous_names())
        unrolled = all(wants_unrolling(nest, plan.scheduled.schedules[nest]) for nest in kernel.nests)
        dtypes = tuple(each.dtype if isinstance(each, Buffer) else None for each in text.parameters)
        sources.append(KernelSource(text.source, dtypes, unrolled, target))
        calls[kernel] = sources[-1].symbol, text.parameters
    host = HostModule(_program(name, plan), plan, target, counters.address if counters else 0)
    write_plan(host, graph.guards)
    write_run(host, calls)
    program = replace(host.program, private_words=len(host.words))
    module = str(host.module)
    host_object = object_code(module, target, level=int(len(module) <= LONGEST_OPTIMISED_HOST_CODE))
    return Code(program, (host_object, *object_files(sources)), counters)


def _program(name: str, plan: Plan) -> CpuProgram:
    loop_program, layouts = plan.scheduled.loop_program, plan.scheduled.layouts
    touched = {buffer for nest in loop_program.nests for buffer in nest.buffers}
    written = {access.buffer for nest in loop_program.nests for access in nest.writes}

    def operands(buffers: tuple[Buffer, ...]) -> tuple[Operand, ...]:
        return tuple(Operand(each.dtype, len(each.shape)) for each in buffers)

    variables = tuple(
        Variable(
            each.dtype,
            len(each.shape),
            layouts[each] if each in touched or not each.shape else None,
            each in written,
            each in plan.derived.sources,
        )
        for each in loop_program.variables
    )
    arguments, constants, results = map(
        operands, (loop_program.arguments, loop_program.constants, loop_program.results)
    )
    return CpuProgram(name, arguments, variables, constants, results, loop_program.replaced, 0, plan.derived.bytes)
