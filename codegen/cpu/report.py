"""A plan for people to read: the kernels' text, or a list of what each one does."""

from __future__ import annotations

import re
from collections import Counter

from ..index import Size, Symbol
from ..loops import Apply, Check, Nest, Total
from .emit import emit
from .stages import Plan, Stage
from .writer import Parameter

LONGEST_NAME = 40
HEADING = "# Numba kernels. Their functions and types come from forno.codegen.cpu.language.\n"


def source(plan: Plan) -> str:
    numbers: dict[Parameter, int] = {}

    def name(parameter: Parameter) -> str:
        if isinstance(parameter, Symbol):
            return parameter.name
        stem = re.sub(r"[^A-Za-z0-9]+|^(?=\d)", "_", parameter.name[:LONGEST_NAME])
        return f"{stem}_{numbers.setdefault(parameter, len(numbers))}"  # no word of the language ends like this

    parts = [HEADING]
    for number, kernel in enumerate((kernel for stage in plan.stages for kernel in stage.kernels), 1):
        comments = "".join(f"# {line}\n" for nest in kernel.nests for line in _description(nest, plan))
        parts.append(comments + emit(kernel, plan.scheduled, f"kernel{number}", name).source)
    return "\n\n".join(parts)


def explain(plan: Plan) -> str:
    lines, number = [], 0
    for place, stage in enumerate(plan.stages, 1):
        lines.append(f"stage {place}: {_sharing(stage)}")
        for kernel in stage.kernels:
            number += 1
            lines.append(f"  kernel {number}")
            lines += [f"    {line}" for nest in kernel.nests for line in _description(nest, plan)]
    memory = f"scratch memory: {_bytes(plan.shared.slot_bytes)}"
    lines.append(memory + (f", and {_bytes(plan.private.slot_bytes)} for each thread" if plan.private.slots else ""))
    return "\n".join(lines) + "\n"


def _bytes(slots: tuple[Size, ...]) -> str:
    return f"{sum(slots)} bytes"


def _sharing(stage: Stage) -> str:
    if stage.extent is None:
        return "on the calling thread"
    return f"threads share a loop of {stage.extent}" + (f", in blocks of up to {stage.block}" if stage.block else "")


def _description(nest: Nest, plan: Plan) -> list[str]:
    """Three lines: what is made from what, by which ops, and where the user asked for it."""
    made, read = (", ".join(dict.fromkeys(access.buffer.name for access in each)) for each in (nest.writes, nest.reads))
    names = Counter(
        each.name if isinstance(each, Apply) else each.kind if isinstance(each, Total) else "index check"
        for each in nest.expressions
        if isinstance(each, Apply | Total | Check)
    )
    ops = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in names.items()) or "copy"
    loops, inner = (" x ".join(str(loop.extent) for loop in each) for each in (nest.loops, nest.inner_loops))
    lines = [
        f"{made} <- {read or 'nothing'}",
        f"  {ops}; over {loops or 1}{f', reducing {inner}' if inner else ''}; {plan.scheduled.schedules[nest]}",
        f"  {'; '.join(dict.fromkeys(map(str, nest.origins)))}",
    ]
    return ["".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines]
