"""Spells a kernel in the kernel language. All that matters has been decided by now."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ...ir.index import Loop, Size, bounds, ceiling, product
from ...ir.loops import Access, Nest, SequentialLoop
from ...kernels.names import COMBINERS
from ...kernels.printer import KernelText, Parameter, Printed, accumulator_dtype, applied, neutral
from ..schedule.grouping import FAULT, Group, Phase
from ..schedule.layouts import Layouts
from ..schedule.sorting import Merge
from ..schedule.threads import ThreadMapping
from .matmul import emit_product
from .merge import emit_merge
from .printer import CudaPrinter


@dataclass(frozen=True)
class Emitted:
    text: KernelText
    blocks: Size
    threads: int
    shared_bytes: int


def emit(group: Group, layouts: Layouts, guarded: bool, title: str, name: Callable[[Parameter], str]) -> Emitted:
    threads = group.phases[0].schedule.threads
    printer = CudaPrinter(layouts, name, threads, guarded)
    accesses = [access for phase in group.phases for access in phase.nest.reads]
    for access in accesses + [Access(FAULT, ())] * (guarded and FAULT in group.uses.read):
        if not access.index and access.buffer not in group.uses.written:
            printer.load(access)  # once, and with no mask
    with _steps(printer, group.repeat):
        for phase, waits in zip(group.phases, group.waits(), strict=True):
            if waits:
                printer.line("barrier()")
            with printer.scope():
                blocks = _phase(printer, phase)
    return Emitted(printer.finished(title), blocks, threads, printer.shared_bytes)


@contextmanager
def _steps(printer: CudaPrinter, repeat: SequentialLoop | None) -> Iterator[None]:
    if repeat is None:
        yield
        return
    with printer.repeated(repeat.steps, "step") as step:
        printer.known[repeat.counter] = Printed(printer.size(step))
        yield
        printer.line("barrier()")


def _phase(printer: CudaPrinter, phase: Phase) -> Size:
    """Returns the number of blocks."""
    if isinstance(phase.nest, Merge):
        return emit_merge(printer, phase.nest)
    return (
        _sweep(printer, phase, phase.schedule)
        if isinstance(phase.schedule, ThreadMapping)
        else emit_product(printer, phase)
    )


def _sweep(printer: CudaPrinter, phase: Phase, sweep: ThreadMapping) -> Size:
    nest, teams = phase.nest, sweep.threads // sweep.team
    loops = [*filter(None, [phase.part]), *sweep.loops]
    rounds = ceiling(product(loop.extent for loop in loops), teams)
    if sweep.adjacent:
        team, member = printer.divided(printer.thread, sweep.team, "member")
    else:
        member, team = printer.divided(printer.thread, teams, "team")
    with _rounds(printer, rounds, sweep) as current:
        printer.unravel(current * teams + team, loops)
        with printer.nested(sweep.serial, "j"):
            if nest.body:
                _reduce(printer, nest, sweep, member, phase.part.index if phase.part else 0)
            printer.below(member, 1)
            printer.statements(nest.epilogue, nest.stores)
    return sweep.blocks if sweep.in_block else rounds


@contextmanager
def _rounds(printer: CudaPrinter, count: Size, sweep: ThreadMapping) -> Iterator[Size]:
    """One block takes the rounds in turn, or each block takes one. Even with no round, there is a block."""
    if not sweep.in_block:
        yield printer.counter("block", "block_number()", max(bounds(count)[1], 1))
        return
    if sweep.row:
        least, most = bounds(sweep.blocks)
        printer.unravel(printer.counter("row", "block_number()", sweep.blocks if least > 0 else most + 1), [sweep.row])
    with printer.repeated(1 if bounds(count)[1] <= 1 else count, "round") as current:
        yield current


def _reduce(printer: CudaPrinter, nest: Nest, sweep: ThreadMapping, member: Size, part: Size) -> None:
    """Run the inner loops, and leave the totals with each team's first member."""
    sharers = sweep.team * sweep.parts
    steps = ceiling(product(loop.extent for loop in sweep.inner_loops), sharers)
    # A long sum of products runs in float64 just as any other long sum does.
    as_sums = {total: replace(total, kind=total.combining_kind) for total in nest.reductions}
    dtypes = {total: accumulator_dtype(as_sums[total], bounds(steps)[1]) for total in nest.reductions}
    names = {total: printer.assign("total", neutral(total.kind, dtype)) for total, dtype in dtypes.items()}
    outer_mask, step = printer.mask, Loop(steps)
    with printer.nested([step] if sharers > 1 else sweep.inner_loops, "k"):
        if sharers > 1:
            printer.unravel((part * steps + step.index) * sweep.team + member, sweep.inner_loops, "k")
        printer.statements(nest.body, nest.inner_stores)
        for total, name in names.items():
            if total.kind == "dot" and dtypes[total] != total.dtype:
                term = applied("mul", *printer.widened_operands(total, total.dtype))
                text = applied("add", applied(dtypes[total], term), name)
            else:
                text = printer.accumulated(total, name, dtypes[total])
            if printer.mask and printer.mask != outer_mask:
                text = applied("where", printer.mask, text, name)
            printer.line(f"{name} = {text}")
    for total, name in names.items():
        printer.join_team(name, dtypes[total], COMBINERS[total.kind], sweep.team, sweep.adjacent)
        text = name if dtypes[total] == total.dtype else printer.assign("t", applied(total.dtype, name))
        printer.known[total] = Printed(text)
