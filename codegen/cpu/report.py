"""`f.source` and `f.explain()` for a CPU plan."""

from __future__ import annotations

from ..ir.index import Size
from ..ir.loops import Conditional, Nest, SequentialLoop, predicates
from ..passes.derived import STALE
from ..report import description, model_names
from .emit.loops import emit
from .parallel.kernels import Stage
from .plan import Plan

HEADING = "# Kernel source. Its intrinsics and types are defined in forno.codegen.kernels.intrinsics.\n"


def source(plan: Plan) -> str:
    name = model_names()
    sections = [HEADING]
    for number, kernel in enumerate(plan.kernels, 1):
        comments = "".join(f"# {line}\n" for nest in kernel.nests for line in _description(nest, plan))
        sections.append(comments + emit(kernel, plan, f"kernel{number}", name).source)
    return "\n\n".join(sections)


def explain(plan: Plan) -> str:
    lines, number = [], 0
    for stage_number, stage in enumerate(plan.stages, 1):
        lines.append(f"stage {stage_number}{_steps(', inside', stage.within)}: {_parallelism(stage)}")
        if not stage.block_loop:
            lines[-1] += _steps("; each task runs", stage.kernels[0].within[len(stage.within) :])
        for kernel in stage.kernels:
            number += 1
            lines.append(f"  kernel {number}")
            lines += [f"    {line}" for nest in kernel.nests for line in _description(nest, plan)]
    memory = f"scratch memory: {_bytes(plan.shared.slot_bytes)}"
    lines.append(memory + (f", and {_bytes(plan.private.slot_bytes)} for each thread" if plan.private.slots else ""))
    if plan.derived.bytes:
        lines.append(f"derived values: {plan.derived.bytes} bytes")
    return "\n".join(lines) + "\n"


def _steps(opening: str, loops: tuple[SequentialLoop, ...]) -> str:
    if STALE in loops:
        return ", only if the variables that it depends on have changed"
    steps = " x ".join(str(loop.steps) for loop in loops if not isinstance(loop, Conditional))
    parts = [f"a sequential loop of {steps} steps"] * bool(steps) + ["a branch of ifelse"] * bool(predicates(loops))
    return f"{opening} {' and '.join(parts)}" if loops else ""


def _bytes(slots: tuple[Size, ...]) -> str:
    return f"{sum(slots)} bytes"


def _parallelism(stage: Stage) -> str:
    if stage.extent is None:
        return "serial"
    if stage.block_loop:
        return f"parallel loop of {stage.extent}, over blocks that each go through all its kernels"
    blocks = ", then ".join(str(group.block) for group in stage.groups)
    return f"parallel loop of {stage.extent}" + (f", in blocks of up to {blocks}" if stage.block else "")


def _description(nest: Nest, plan: Plan) -> list[str]:
    return description(nest, plan.scheduled.schedules[nest])
