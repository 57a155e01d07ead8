"""Prints a kernel in the kernel language. All that matters has been decided by now."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from ...ir.index import Size, bounds
from ...ir.loops import Access, Conditional, SequentialLoop
from ...kernels.names import COMBINERS, intrinsic_name
from ...kernels.printer import KernelText, Parameter, Printed, accumulator_dtype, applied, neutral
from ..hardware import WIDEST_COPY
from ..schedule.groups import FAULT, Group, Phase
from ..schedule.layouts import Layouts
from ..schedule.sorting import Merge
from ..schedule.threads import ThreadMapping
from .matmul import emit_matmul
from .merge import emit_merge
from .printer import CudaPrinter

VECTOR = WIDEST_COPY // 4  # the float32 values of one wide load


@dataclass(frozen=True)
class Emitted:
    text: KernelText
    blocks: Size
    threads: int
    shared_bytes: int


def emit(group: Group, layouts: Layouts, guarded: bool, title: str, name: Callable[[Parameter], str]) -> Emitted:
    threads = group.phases[0].schedule.threads
    printer = CudaPrinter(layouts, name, threads, guarded)
    with ExitStack() as branches:  # the host launches the kernels of both, so that it need not wait for the predicate
        for loop in (each for each in group.within if isinstance(each, Conditional)):
            test = printer.load(Access(loop.predicate, ())).text
            branches.enter_context(printer.block(f"if uniform({test if loop.holds else applied('invert', test)})"))
        blocks = _phases(printer, group, guarded)
    return Emitted(printer.finished(title), blocks, threads, printer.shared_bytes)


def _phases(printer: CudaPrinter, group: Group, guarded: bool) -> Size:
    """Returns the number of blocks."""
    accesses = [access for phase in group.phases for access in phase.nest.reads]
    for access in accesses + [Access(FAULT, ())] * (guarded and FAULT in group.uses.read):
        if not access.index and access.buffer not in group.uses.written:
            printer.load(access)  # once, and with no mask
    resident = [_load_resident(printer, phase) for phase in group.phases]
    with _steps(printer, group.loop):
        for phase, arrays, needs_barrier in zip(group.phases, resident, group.barriers(), strict=True):
            if needs_barrier:
                printer.line("barrier()")
            with printer.scope():
                if phase.nest.undoes:
                    printer.only(f"{printer.load(Access(FAULT, ())).text} != 0")
                blocks = _phase(printer, phase, arrays)
    return blocks


@contextmanager
def _steps(printer: CudaPrinter, loop: SequentialLoop | None) -> Iterator[None]:
    if loop is None:
        yield
        return
    with printer.repeated(loop.steps, "step") as step:
        printer.known[loop.counter] = Printed(printer.size(step))
        yield
        printer.line("barrier()")


def _load_resident(printer: CudaPrinter, phase: Phase) -> dict[Access, str]:
    """Load each thread's share of the resident operands, and return the arrays that hold it."""
    if not phase.resident:
        return {}
    assert isinstance(phase.schedule, ThreadMapping)
    count, arrays = bounds(phase.schedule.rounds * phase.schedule.steps)[1], {}
    for access, residence in phase.resident.items():
        if residence == "registers":
            arrays[access] = printer.assign("weights", f"scratch({intrinsic_name(access.buffer.dtype)}, {count})")
        else:
            arrays[access] = printer.shared(access.buffer.dtype, count * printer.threads, owner=object())
    with (
        printer.scope(),
        _outer_iterations(printer, phase, phase.schedule) as (current, member),
        _inner_iterations(printer, phase, phase.schedule, member) as step,
    ):
        for access, pointer in _resident_pointers(printer, phase, arrays, current, step):
            printer.line(f"write({pointer}, {printer.load(access).text})")
    return arrays


def _resident_pointers(
    printer: CudaPrinter, phase: Phase, arrays: Mapping[Access, str], current: Size, step: Size
) -> Iterator[tuple[Access, str]]:
    """Where this thread keeps the element of each resident operand that it reads in a round and a step."""
    for access, array in arrays.items():
        assert isinstance(phase.schedule, ThreadMapping)
        item = current * phase.schedule.steps + step
        in_registers = phase.resident[access] == "registers"
        yield access, printer.at(array, item if in_registers else item * printer.threads + printer.thread)


def _phase(printer: CudaPrinter, phase: Phase, resident: Mapping[Access, str]) -> Size:
    """Returns the number of blocks."""
    nest, mapping = phase.nest, phase.schedule
    if isinstance(nest, Merge):
        return emit_merge(printer, nest)
    if not isinstance(mapping, ThreadMapping):
        return emit_matmul(printer, phase)
    with _outer_iterations(printer, phase, mapping) as (current, member), printer.nested(mapping.serial, "j"):
        if nest.body:
            _reduce(printer, phase, mapping, member, resident, current)
        printer.below(member, 1)
        printer.statements(nest.epilogue, nest.stores)
    return mapping.blocks if mapping.in_block else mapping.rounds


@contextmanager
def _outer_iterations(printer: CudaPrinter, phase: Phase, mapping: ThreadMapping) -> Iterator[tuple[Size, Size]]:
    """Give each team an iteration of the outer loops. Yields the round, and the thread's number in its team."""
    teams = mapping.threads // mapping.team
    if mapping.adjacent:
        team, member = printer.divided(printer.thread, mapping.team, "member")
    else:
        member, team = printer.divided(printer.thread, teams, "team")
    with _rounds(printer, mapping.rounds, mapping, unrolled=bool(phase.resident)) as current:
        printer.unravel(current * teams + team, [*filter(None, [phase.part]), *mapping.loops])
        yield current, member


@contextmanager
def _rounds(printer: CudaPrinter, count: Size, mapping: ThreadMapping, unrolled: bool) -> Iterator[Size]:
    """One block takes all the rounds, or each block takes one. Even with no round, there is a block."""
    if not mapping.in_block:
        yield printer.counter("block", "block_number()", max(bounds(count)[1], 1))
        return
    if mapping.row:
        least, most = bounds(mapping.blocks)
        row = printer.counter("row", "block_number()", mapping.blocks if least > 0 else most + 1)
        printer.unravel(row, [mapping.row])
    with printer.repeated(1 if bounds(count)[1] <= 1 else count, "round", unrolled) as current:
        yield current


@contextmanager
def _inner_iterations(printer: CudaPrinter, phase: Phase, mapping: ThreadMapping, member: Size) -> Iterator[Size]:
    """Run through this thread's share of the inner loops. Yields the step, if there are resident operands."""
    if mapping.team * mapping.parts == 1 and not phase.resident:
        with printer.nested(mapping.inner_loops, "k"):
            yield 0
        return
    steps, part = mapping.steps, phase.part.index if phase.part else 0
    # In an unrolled loop, LLVM merges a thread's loads of neighbouring elements.
    run = VECTOR if phase.resident and steps % VECTOR == 0 else 1
    with printer.scope(), printer.repeated(steps, "k", unrolled=bool(phase.resident)) as step:
        position = (part * steps + step // run * run) * mapping.team + member * run + step % run
        printer.unravel(position, mapping.inner_loops, "k")
        yield step


def _reduce(
    printer: CudaPrinter,
    phase: Phase,
    mapping: ThreadMapping,
    member: Size,
    resident: Mapping[Access, str],
    current: Size,
) -> None:
    """Run the inner loops, and leave the reductions' results with each team's first member."""
    nest, most_steps = phase.nest, bounds(mapping.steps)[1]
    # A long sum of products runs in float64 just as any other long sum does.
    dtypes = {x: accumulator_dtype(replace(x, kind=x.combining_kind), most_steps) for x in nest.reductions}
    names = {x: printer.assign("total", neutral(x.kind, dtype)) for x, dtype in dtypes.items()}
    outer_mask = printer.mask
    with _inner_iterations(printer, phase, mapping, member) as step:
        for access, pointer in _resident_pointers(printer, phase, resident, current, step):
            printer.known[access] = Printed(printer.assign("x", f"read({pointer})"))
        printer.statements(nest.body, nest.inner_stores)
        for reduction, name in names.items():
            if reduction.kind == "dot" and dtypes[reduction] != reduction.dtype:
                term = applied("mul", *printer.widened_operands(reduction, reduction.dtype))
                text = applied("add", applied(dtypes[reduction], term), name)
            else:
                text = printer.accumulated(reduction, name, dtypes[reduction])
            if printer.mask and printer.mask != outer_mask:
                text = applied("where", printer.mask, text, name)
            printer.line(f"{name} = {text}")
    for reduction, name in names.items():
        printer.reduce_team(name, dtypes[reduction], COMBINERS[reduction.kind], mapping.team, mapping.adjacent)
        text = name if dtypes[reduction] == reduction.dtype else printer.assign("t", applied(reduction.dtype, name))
        printer.known[reduction] = Printed(text)
