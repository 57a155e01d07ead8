"""Emits a program's `run`, and the task function of each parallel stage. See `runtime/program.py`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import groupby

from ....runtime.program import STOPPED, FrameField
from ...ir.index import Symbol, never_above, product
from ...ir.loops import Access, Buffer, Conditional, SequentialLoop
from ...ir.units import Enclosed, inside_loops
from ...kernels.printer import Parameter
from ...llvm.builder import BYTE, Value
from ...passes.derived import STALE
from ..emit.printer import BEGIN, END, FRAME
from ..parallel.kernels import BlockGroup, Kernel, Stage
from ..parallel.reductions import FRESH, PART
from ..schedule.lanes import offset
from .frame import HostFunction, HostModule, KernelCounter
from .shares import Range, blocks, runs_in_grid, task_range
from .stopping import leave_if_stopped

Calls = Mapping[Kernel, tuple[str, Sequence[Parameter]]]  # each kernel's symbol and parameters
Step = Enclosed[Callable[[], None]]  # a callback that emits code, inside sequential loops

_OUTER_BEGIN = Symbol("outer begin", 0)


def write_run(host: HostModule, calls: Calls) -> None:
    name, undoing = host.program.name + "_run", [kernel for kernel in host.plan.kernels if kernel.undoes]
    if not undoing:
        _write_stages(host, calls, name)
        return
    code = HostFunction(host, name, 1)
    remaining = Counter(kernel.nests[0].writes[0].buffer for kernel in undoing)
    for variable in remaining:
        code.keep(("overwrites", variable), 0)
    result = code.call(_write_stages(host, calls, "stages"), code.frame)
    with code.when(result != 0, likely=False):
        for kernel in undoing:  # each variable's last write comes first
            variable = kernel.nests[0].writes[0].buffer
            with code.when(code.kept(("overwrites", variable)) >= remaining[variable]):
                _call(code, calls, Stage(()), kernel)
            remaining[variable] -= 1
    code.leave(result)


def _write_stages(host: HostModule, calls: Calls, name: str) -> HostFunction:
    """All of `run` but the undoing of overwrites, for which it counts those that it has made to each variable."""
    code = HostFunction(host, name, 1)
    if any(kernel.checks for kernel in calls):
        code.frame[FrameField.FAULT] = 0

    def run_kernel(stage: Stage, kernel: Kernel) -> None:
        _call(code, calls, stage, kernel)
        for key in (("overwrites", nest.writes[0].buffer) for nest in kernel.nests if nest.can_be_undone):
            code.keep(key, code.kept(key) + 1)
        _stop_at_fault(code, kernel.checks)

    def run_stage(stage: Stage, number: int) -> None:
        for sequential in stage.within:
            code.keep(sequential.counter, code.values[sequential.counter])
        count = code.kept(stage)
        if stage.is_spread != 0:
            with code.when(is_spread := code.kept(("spread", stage)) != 0):
                for place, (group, kernel) in enumerate((x, each) for x in stage.groups for each in x.kernels):
                    task = _write_grid_task(host, calls, stage, group, kernel, f"stage{number}_grid{place}")
                    _run_tasks(code, task, code.kept(kernel))
                    if stage in host.plan.stoppable:
                        leave_if_stopped(code, code.frame, STOPPED)
            count = is_spread.select(code.word(0), count)
        _run_tasks(code, _write_task(host, calls, stage, f"stage{number}"), count)
        _stop_at_fault(code, stage.checks)

    steps: list[Step] = []
    for number, stage in enumerate(host.plan.stages):
        if stage.extent is None:
            steps += [(stage.within, partial(run_kernel, stage, x)) for x in stage.kernels if not x.undoes]
        else:
            steps.append((stage.within, partial(run_stage, stage, number)))
        if stage in host.plan.stoppable:
            steps.append((stage.within, partial(leave_if_stopped, code, code.frame, STOPPED)))
    _write_steps(code, steps, 0)
    code.leave(0)
    return code


def _write_steps(code: HostFunction, steps: Sequence[Step], depth: int) -> None:
    for write in inside_loops(steps, partial(_sequential_loop, code), depth):
        write()


@contextmanager
def _sequential_loop(code: HostFunction, loop: SequentialLoop) -> Iterator[None]:
    stopped, steps = code.function.append_basic_block(), code.size(loop.steps)
    if loop is STALE:
        steps = code.apply("neq", code.frame[FrameField.DERIVED][0], code.frame[FrameField.VERSION])
    elif isinstance(loop, Conditional):
        is_true = _shared(code, loop.predicate).load(BYTE) != 0
        steps = is_true.select(code.word(int(loop.holds)), int(not loop.holds))
    with code.count(0, steps) as code.values[loop.counter]:
        yield
        if loop is STALE:
            code.frame[FrameField.DERIVED][0] = code.frame[FrameField.VERSION]
        if loop.stop:
            with code.when(_shared(code, loop.stop).load(BYTE) != 0):
                code.builder.branch(stopped)
    code.builder.branch(stopped)
    code.builder.position_at_end(stopped)


def _stop_at_fault(code: HostFunction, checks: bool) -> None:
    if checks:
        fault = code.frame[FrameField.FAULT]
        with code.when(fault != 0, likely=False):
            code.leave(fault)


def _write_task(host: HostModule, calls: Calls, stage: Stage, name: str) -> HostFunction:
    """`task(frame, number, thread)` runs its even share of the stage's granules, in even blocks."""
    code = HostFunction(host, name, 3)
    own = task_range(code, stage, code.arguments[1])
    if stage.block_loop:
        with code.count(own[0], own[1]) as code.values[stage.block_loop.counter]:
            _write_kernels(code, calls, stage, stage.kernels, len(stage.within) + 1)
        code.leave(0)
        return code
    for axis in (axis for kernel in stage.kernels for axis in kernel.grid if axis.loop is not kernel.split):
        code.values |= {axis.begin: code.word(0), axis.end: code.size(axis.loop.extent)}
    with blocks(code, stage, own, stage.groups, stage in host.plan.subdivided) as outer:
        for group in stage.groups:
            is_longest = all(never_above(other.fitting_rows, group.fitting_rows) for other in stage.groups)
            with blocks(code, stage, outer, [] if is_longest else [group]) as inner:
                code.values[_OUTER_BEGIN] = outer[0] * stage.granule
                _enter_block(code, stage, code.arguments[1], own, inner)
                _write_kernels(code, calls, stage, group.kernels, len(stage.within))
    code.leave(0)
    return code


def _enter_block(code: HostFunction, stage: Stage, task: Value, own: Range, block: Range) -> None:
    assert stage.extent is not None
    code.values |= {PART: task, FRESH: code.apply("eq", block[0], own[0])}
    for symbol, granules in zip((BEGIN, END), block, strict=True):
        code.values[symbol] = code.apply("minimum", granules * stage.granule, code.size(stage.extent))


def _write_grid_task(
    host: HostModule, calls: Calls, stage: Stage, group: BlockGroup, kernel: Kernel, name: str
) -> HostFunction:
    """A task of one kernel of a spread stage. A split reduction has a piece for each of the stage's usual tasks."""
    code, split = HostFunction(host, name, 3), kernel.nests[0].split
    lengths = [code.kept(stage) if split and x.loop is split.loop else code.size(x.pieces) for x in kernel.grid]
    with runs_in_grid(code, lengths, code.kept(kernel), code.arguments[1]) as ranges, ExitStack() as stack:
        for axis, pieces in zip(kernel.grid, ranges, strict=True):
            if split and axis.loop is split.loop:
                own = task_range(code, stage, part := stack.enter_context(code.count(*pieces)))
                _enter_block(code, stage, part, own, stack.enter_context(blocks(code, stage, own, [group])))
            else:
                for symbol, piece in zip((axis.begin, axis.end), pieces, strict=True):
                    code.values[symbol] = code.apply("minimum", piece * axis.step, code.size(axis.loop.extent))
        _call(code, calls, Stage(stage.within), kernel)  # with no private buffers
        if stage in host.plan.stoppable:
            leave_if_stopped(code, code.frame, 0)
    code.leave(0)
    return code


def _run_tasks(code: HostFunction, task: HostFunction, count: Value) -> None:
    frame = code.frame
    with code.builder.if_else((count > 1).raw) as (parallel, serial):
        with parallel:
            code.call(frame[FrameField.PARALLEL], frame[FrameField.POOL], code.address_of(task), frame, count)
        with serial, code.when(count == 1):
            code.call(task, frame, 0, 0)


def _write_kernels(code: HostFunction, calls: Calls, stage: Stage, kernels: Sequence[Kernel], depth: int) -> None:
    """What a task runs for one block, with the outermost `depth` sequential loops already open."""
    steps: list[Step] = []
    for within, neighbours in groupby(kernels, lambda kernel: kernel.within):
        steps += [(within, partial(_call, code, calls, stage, kernel)) for kernel in neighbours]
        if stage in code.host.plan.stoppable:
            steps.append((within, partial(leave_if_stopped, code, code.frame, 0)))
    _write_steps(code, steps, depth)


def _call(code: HostFunction, calls: Calls, stage: Stage, kernel: Kernel) -> None:
    name, parameters = calls[kernel]
    start = code.nanoseconds() if code.host.counters_address else None
    code.call(name, *(_argument(code, stage, parameter) for parameter in parameters))
    for size in (each for each in kernel.buffers if each.kind == "size"):
        code.loaded[size] = _argument(code, stage, size)[0]
    if start is not None:
        row = code.word(code.host.counters_address + 8 * len(KernelCounter) * code.host.plan.kernels.index(kernel))
        code.add_atomically(row + 8 * KernelCounter.NANOSECONDS, code.nanoseconds() - start)
        for nest in kernel.nests:
            ranges = (kernel.ranges.get(loop, (0, loop.extent)) for loop in (*nest.loops, *nest.inner_loops))
            lengths = (stop - start for start, stop in ranges)
            flops = 2 * sum(reduction.kind == "dot" for reduction in nest.reductions) * product(lengths)
            code.add_atomically(row + 8 * KernelCounter.FLOPS, code.size(flops))


def _argument(code: HostFunction, stage: Stage, parameter: Parameter) -> Value:
    if isinstance(parameter, Symbol):
        return code.atom(parameter)
    if parameter is FRAME:
        return code.frame
    if parameter in code.host.operand_offsets:
        return code.frame[code.host.operand_offsets[parameter]]
    if parameter in code.host.plan.derived.offsets:
        return code.frame[FrameField.DERIVED] + code.host.plan.derived.offsets[parameter]
    if parameter not in stage.local:
        return _shared(code, parameter)
    # The buffer holds one block. Kernels index it as if it were whole, so the block's offset is subtracted.
    plan, local = code.host.plan, stage.local[parameter]
    begin = BEGIN if local.group else _OUTER_BEGIN
    index = (begin.index * (axis == local.axis) for axis in range(len(parameter.shape)))
    before = offset(Access(parameter, tuple(index)), plan.scheduled.layouts[parameter]) * parameter.itemsize
    own = code.frame[FrameField.ARENA] + code.kept("shared") + code.kept("private") * code.arguments[2]
    return own + code.kept(("private", plan.private.slots[parameter])) - code.size(before)


def _shared(code: HostFunction, buffer: Buffer) -> Value:
    return code.frame[FrameField.ARENA] + code.kept(("shared", code.host.plan.shared.slots[buffer]))
