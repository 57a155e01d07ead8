"""A program's `plan`: whether it serves a call, and that call's sizes, memory and tasks. See `runtime.program`."""

from __future__ import annotations

from functools import reduce

from ....runtime.program import LONG_CALL_NANOSECONDS, FrameField
from ....runtime.values.arrays import ALIGNMENT
from ...ir.guards import Derived, Read, ShapeGuards
from ...ir.index import ceiling, product
from ...ir.loops import Nest, hinted_trip_count
from ...kernels import maths
from ...llvm.builder import BYTE, DOUBLE, Value
from ...passes.memory import Arena
from ..parallel.blocks import FEWEST_ROWS_FOR_WEIGHTS
from ..parallel.kernels import Stage, cost_per_iteration, total_trip_count
from ..schedule.schedules import COST_WORTH_THREADS, NANOSECONDS_PER_COST
from .frame import TOO_MANY, HostFunction, HostModule

COST_PER_TASK = 2_000_000  # a long stage has several tasks for each thread, so that a slow thread is helped out
COST_PER_TOTAL = 100  # and fewer if each task keeps many totals
MOST_TASKS_PER_THREAD = 4


def write_plan(host: HostModule, guards: ShapeGuards) -> None:
    code = HostFunction(host, host.program.name + "_plan", 1)
    frame, plan = code.frame, host.plan
    tests = [_read(code, read) != extent for read, extent in guards.fixed.items()]
    for symbol, definition in guards.symbols.items():
        code.values[symbol] = _read(code, definition) if isinstance(definition, Read) else _derive(code, definition)
        code.keep(symbol, code.values[symbol])
    tests += [code.size(size) != 0 for size in guards.zero] + [code.size(size) < 0 for size in guards.not_negative]
    with code.when(reduce(Value.__or__, tests, code.word(0) != 0)):
        code.leave(1)
    for result in plan.scheduled.loop_program.results:
        for axis, extent in enumerate(result.shape):
            frame[host.places[result] + 1 + axis] = code.size(extent)
    frame[FrameField.WORK] = code.capped(_deal_all(code) * NANOSECONDS_PER_COST)
    shared, private = _lay_out(code, "shared", plan.shared), _lay_out(code, "private", plan.private)
    frame[FrameField.ARENA_BYTES] = code.capped(shared + private * frame[FrameField.THREADS].convert("sitofp", DOUBLE))
    code.leave(0)


def _read(code: HostFunction, read: Read) -> Value:
    operand = code.host.plan.scheduled.loop_program.operands[read.operand]
    if read.axis is not None:
        return code.frame[code.host.places[operand] + 1 + read.axis]
    data = code.frame[code.host.places[operand]]
    value = data.load(BYTE) != 0 if operand.dtype == "bool" else data.load(maths.register_type(operand.dtype))
    return maths.cast(value, operand.dtype, "int64")


def _derive(code: HostFunction, definition: Derived) -> Value:
    operands = [code.size(each) for each in definition.operands]
    return operands[0] if definition.name == "copy" else code.apply(definition.name, *operands)


def _lay_out(code: HostFunction, name: str, arena: Arena) -> Value:
    """Give each slot its offset, those of constant size first. Returns the arena's bytes as a float."""
    fixed = 0
    for slot, size in enumerate(arena.slot_bytes):
        if isinstance(size, int):
            code.host.constants[name, slot] = fixed
            fixed = min(fixed + -(-size // ALIGNMENT) * ALIGNMENT, TOO_MANY)
    end = code.real(fixed)
    for slot, size in enumerate(arena.slot_bytes):
        if not isinstance(size, int):
            code.keep((name, slot), code.capped(end))
            end = end + code.real(ceiling(size, ALIGNMENT), ALIGNMENT)
    code.keep(name, code.capped(end))
    return end


def _deal_all(code: HostFunction) -> Value:
    """Deal each stage in turn, since the work of one may depend on the tasks of another. Returns the time in slots."""
    stages = code.host.plan.stages
    # Weights stay with their owners only if all the stages that use them are shared out, or none.
    owning = [stage for stage in stages if stage.is_sharded]
    counts = {nest.split.count.index for stage in stages for nest in stage.nests if nest.split}
    known = [x for stage in owning for x in stage.nests if counts.isdisjoint(loop.extent for loop in x.inner_loops)]
    usual, total = _work(code, known, 0) / max(len(owning), 1), code.real(0)
    for stage in stages:
        slots = _work(code, stage.nests, len(stage.within))
        if stage.extent is not None:
            tasks = _deal(code, stage, slots, usual if stage.is_sharded else slots)
            busy = tasks.intrinsic("smin", code.frame[FrameField.THREADS]).intrinsic("smax", 1)
            slots = slots / busy.convert("sitofp", DOUBLE)
            if stage in code.host.plan.in_pieces:
                code.keep(("pieces", stage), code.capped(slots * (NANOSECONDS_PER_COST / LONG_CALL_NANOSECONDS)) + 1)
        total = total + slots * code.real(product(repeat.steps for repeat in stage.within))
    return total


def _work(code: HostFunction, nests: list[Nest], depth: int) -> Value:
    """The slots that nests take in one step of their first `depth` repeats."""
    schedules, slots = code.host.plan.scheduled.schedules, code.real(0)
    for nest in nests:
        steps = product(repeat.steps for repeat in nest.within[depth:])
        slots = slots + code.real(total_trip_count(nest) * steps, cost_per_iteration(nest, schedules[nest]))
    return slots


def _deal(code: HostFunction, stage: Stage, slots: Value, judged_slots: Value) -> Value:
    """Decide into how many tasks a stage is cut. `judged_slots` settle whether threads are worth it at all."""
    assert stage.extent is not None
    threads, nests = code.frame[FrameField.THREADS], stage.nests
    reductions = sum(hinted_trip_count(nest.loops) for nest in nests if nest.split)
    each = code.capped(slots / (COST_PER_TASK + COST_PER_TOTAL * reductions)) // threads
    most: Value | int = MOST_TASKS_PER_THREAD
    if stage.has_inner_loops:
        most = 1  # samples that go through the steps together share each step's fetch of the weights
    elif stage.is_sharded:
        most = 1
    elif any(run.needs_rows for run in stage.runs):
        full_blocks = code.size(stage.extent) // (threads * FEWEST_ROWS_FOR_WEIGHTS)
        most = code.apply("minimum", code.apply("maximum", full_blocks, 1), most)
    spread = threads * code.apply("minimum", code.apply("maximum", each, 1), most)
    # Threads that scatter into the same rows pass cache lines back and forth, so they need more work to gain.
    least = COST_WORTH_THREADS * (8 if any(nest.ordered for nest in nests) else 1)
    wanted = ((judged_slots > least) & (threads > 1)).select(spread, 1)
    tasks = code.apply("minimum", wanted, code.size(ceiling(stage.extent, stage.granule)))
    for run in stage.runs if stage.block else ():
        whole = code.size(ceiling(stage.extent, stage.granule) * stage.granule)
        code.keep(run.rows, code.apply("minimum", whole, run.block or 0))
    for key in (stage, *(nest.split.count for nest in nests if nest.split)):
        code.keep(key, tasks)
    return tasks
