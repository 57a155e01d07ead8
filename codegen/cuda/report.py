"""What `source`, `explain` and `profile` show of a program for a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.loops import Conditional
from ..report import KernelProfile, description, model_names, profile_table
from .host import size_text
from .plan import CudaPlan
from .schedule.groups import Group

HEADING = "# Kernel source for a GPU. Its intrinsics and types are defined in forno.codegen.cuda.intrinsics.\n"


def source(plan: CudaPlan) -> str:
    parts, name = [HEADING], model_names()
    for number, each in enumerate(plan.groups, 1):
        comments = "".join(f"# {line}\n" for line in _description(each))
        parts.append(comments + plan.emitted(each, f"kernel{number}", name).text.source)
    return "\n\n".join(parts)


def explain(plan: CudaPlan) -> str:
    lines = []
    for number, each in enumerate(plan.groups, 1):
        emitted = plan.emitted(each)
        blocks = "one block" if emitted.blocks == 1 else f"{size_text(emitted.blocks)} blocks"
        repeats = "".join(
            ", in a branch of ifelse"
            if isinstance(loop, Conditional)
            else f", for each of {size_text(loop.steps)} steps"
            for loop in each.launched_within
        )
        repeats += f", which run all {size_text(each.loop.steps)} steps" if each.loop else ""
        lines.append(f"kernel {number}: {blocks} of {emitted.threads} threads{repeats}")
        lines += [f"  {line}" for line in _description(each)]
    return "\n".join([*lines, f"scratch memory: {sum(plan.arena.slot_bytes)} bytes\n"])


def table(plan: CudaPlan, seconds: Sequence[float]) -> str:
    """A row for each kernel, the slowest first, given the time that each takes in a call."""
    kernels = []
    for group, time in zip(plan.groups, seconds, strict=True):
        phases = sorted(group.phases, key=lambda phase: -phase.schedule.cycles)
        kernels.append(KernelProfile([(phase.nest, phase.schedule) for phase in phases], time))
    return profile_table(kernels, "us", has_flops=False)


def _description(kernel: Group) -> list[str]:
    return [line for phase in kernel.phases for line in description(phase.nest, phase.schedule) if line.strip()]
