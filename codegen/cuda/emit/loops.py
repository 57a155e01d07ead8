"""Spells a kernel in the kernel language. All that matters has been decided by now."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ...ir.index import Loop, Size, bounds, ceiling, product
from ...ir.loops import Access, Nest, Repeat
from ...kernels.names import COMBINERS
from ...kernels.printer import KernelText, Parameter, Spelled, accumulator_dtype, applied, neutral
from ..schedule.grouping import FAULT, Group, Phase
from ..schedule.layouts import Layouts
from ..schedule.sorting import Merge
from ..schedule.threads import Sweep
from .matmul import emit_product
from .merge import emit_merge
from .printer import Writer


@dataclass(frozen=True)
class Emitted:
    text: KernelText
    blocks: Size
    threads: int
    shared_bytes: int


def emit(group: Group, layouts: Layouts, guarded: bool, title: str, name: Callable[[Parameter], str]) -> Emitted:
    threads = group.phases[0].schedule.threads
    writer = Writer(layouts, name, threads, guarded)
    accesses = [access for phase in group.phases for access in phase.nest.reads]
    for access in accesses + [Access(FAULT, ())] * (guarded and FAULT in group.uses.read):
        if not access.index and access.buffer not in group.uses.written:
            writer.load(access)  # once, and with no mask
    with _steps(writer, group.repeat):
        for phase, waits in zip(group.phases, group.waits(), strict=True):
            if waits:
                writer.line("barrier()")
            with writer.scope():
                blocks = _phase(writer, phase)
    return Emitted(writer.finished(title), blocks, threads, writer.shared_bytes)


@contextmanager
def _steps(writer: Writer, repeat: Repeat | None) -> Iterator[None]:
    if repeat is None:
        yield
        return
    with writer.repeated(repeat.steps, "step") as step:
        writer.known[repeat.counter] = Spelled(writer.size(step))
        yield
        writer.line("barrier()")


def _phase(writer: Writer, phase: Phase) -> Size:
    """Returns the number of blocks."""
    if isinstance(phase.nest, Merge):
        return emit_merge(writer, phase.nest)
    return _sweep(writer, phase, phase.schedule) if isinstance(phase.schedule, Sweep) else emit_product(writer, phase)


def _sweep(writer: Writer, phase: Phase, sweep: Sweep) -> Size:
    nest, teams = phase.nest, sweep.threads // sweep.team
    loops = [*filter(None, [phase.part]), *sweep.loops]
    rounds = ceiling(product(loop.extent for loop in loops), teams)
    if sweep.adjacent:
        team, member = writer.divided(writer.thread, sweep.team, "member")
    else:
        member, team = writer.divided(writer.thread, teams, "team")
    with _rounds(writer, rounds, sweep) as current:
        writer.unravel(current * teams + team, loops)
        with writer.nested(sweep.serial, "j"):
            if nest.body:
                _reduce(writer, nest, sweep, member, phase.part.index if phase.part else 0)
            writer.below(member, 1)
            writer.statements(nest.epilogue, nest.stores)
    return sweep.blocks if sweep.in_block else rounds


@contextmanager
def _rounds(writer: Writer, count: Size, sweep: Sweep) -> Iterator[Size]:
    """One block takes the rounds in turn, or each block takes one. Even with no round, there is a block."""
    if not sweep.in_block:
        yield writer.counter("block", "block_number()", max(bounds(count)[1], 1))
        return
    if sweep.row:
        least, most = bounds(sweep.blocks)
        writer.unravel(writer.counter("row", "block_number()", sweep.blocks if least > 0 else most + 1), [sweep.row])
    with writer.repeated(1 if bounds(count)[1] <= 1 else count, "round") as current:
        yield current


def _reduce(writer: Writer, nest: Nest, sweep: Sweep, member: Size, part: Size) -> None:
    """Run the inner loops, and leave the totals with each team's first member."""
    sharers = sweep.team * sweep.parts
    steps = ceiling(product(loop.extent for loop in sweep.inner_loops), sharers)
    # A long sum of products runs in float64 just as any other long sum does.
    as_sums = {total: replace(total, kind=total.kind.replace("dot", "sum")) for total in nest.totals}
    dtypes = {total: accumulator_dtype(as_sums[total], bounds(steps)[1]) for total in nest.totals}
    names = {total: writer.assign("total", neutral(total.kind, dtype)) for total, dtype in dtypes.items()}
    outer_mask, step = writer.mask, Loop(steps)
    with writer.nested([step] if sharers > 1 else sweep.inner_loops, "k"):
        if sharers > 1:
            writer.unravel((part * steps + step.index) * sweep.team + member, sweep.inner_loops, "k")
        writer.statements(nest.body, nest.inner_stores)
        for total, name in names.items():
            if total.kind == "dot" and dtypes[total] != total.dtype:
                term = applied("mul", *(writer.known[operand].text for operand in total.operands))
                text = applied("add", applied(dtypes[total], term), name)
            else:
                text = writer.accumulated(total, name, dtypes[total])
            if writer.mask and writer.mask != outer_mask:
                text = applied("where", writer.mask, text, name)
            writer.line(f"{name} = {text}")
    for total, name in names.items():
        writer.join_team(name, dtypes[total], COMBINERS[total.kind], sweep.team, sweep.adjacent)
        text = name if dtypes[total] == total.dtype else writer.assign("t", applied(total.dtype, name))
        writer.known[total] = Spelled(text)
