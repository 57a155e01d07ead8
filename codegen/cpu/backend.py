"""The CPU's half of the pipeline: from fused nests to stages, and from stages to machine code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...runtime.layout import Layout
from ...runtime.program import Operand, Program, Variable
from .. import cache
from ..build import Code
from ..fuse import fuse
from ..loops import Buffer
from ..lower import lower
from ..order import order
from ..terms import Graph
from ..text import anonymous_names
from .costs import Costs
from .emit import emit
from .link import link
from .machine import object_code
from .scheduling import schedule
from .stages import Plan, is_tiny, plan_stages
from .target import Target


def make_plan(graph: Graph, layouts: Mapping[int, Layout], costs: Costs) -> Plan:
    """`layouts` are those that variables already have, by their numbers."""
    routine = order(fuse(lower(graph)))
    given = {routine.variables[number]: layout for number, layout in layouts.items()}
    return plan_stages(schedule(routine, given, costs), costs)


def make_code(name: str, graph: Graph, plan: Plan, target: Target) -> Code:
    objects: dict[str, bytes] = {}
    calls = {}
    for kernel in (kernel for stage in plan.stages for kernel in stage.kernels):
        text = emit(kernel, plan.scheduled, "kernel", anonymous_names())
        unrolled = all(is_tiny(nest, plan.scheduled.schedules[nest]) for nest in kernel.nests)
        dtypes = [each.dtype if isinstance(each, Buffer) else None for each in text.parameters]
        key = cache.key("kernel", text.source, repr((dtypes, unrolled, target)))
        symbol = f"forno_kernel_{key[:24]}"
        if symbol not in objects:
            objects[symbol] = cache.load(key) or _compiled(key, symbol, text.source, dtypes, unrolled, target)
        calls[kernel] = symbol, text.parameters
    program = _program(name, plan)
    module, private_words = link(program, graph.prologue, plan, calls, target)
    return Code(
        replace(program, private_words=private_words), (object_code(module, target, level=1), *objects.values())
    )


def _compiled(key: str, symbol: str, source: str, dtypes: list[str | None], unrolled: bool, target: Target) -> bytes:
    from .language import llvm_text  # Numba is slow to import, and a program whose kernels are cached needs none

    code = object_code(llvm_text(source, symbol, dtypes, target), target, unroll=unrolled)
    cache.store(key, code)
    return code


def _program(name: str, plan: Plan) -> Program:
    routine, layouts = plan.scheduled.routine, plan.scheduled.layouts
    touched = {buffer for nest in routine.nests for buffer in nest.buffers}
    written = {access.buffer for nest in routine.nests for access in nest.writes}

    def operands(buffers: tuple[Buffer, ...]) -> tuple[Operand, ...]:
        return tuple(Operand(each.dtype, len(each.shape)) for each in buffers)

    variables = tuple(
        Variable(
            each.dtype, len(each.shape), layouts[each] if each in touched or not each.shape else None, each in written
        )
        for each in routine.variables
    )
    arguments, constants, results = map(operands, (routine.arguments, routine.constants, routine.results))
    return Program(name, arguments, variables, constants, results, routine.replaced, 0)
