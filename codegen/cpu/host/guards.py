"""Emits a program's `plan`: it tests the shape guards, and computes a call's sizes, memory and tasks.

`runtime/program.py` describes the interface.
"""

from __future__ import annotations

from functools import reduce

from ....runtime.program import LONG_CALL_NANOSECONDS, FrameField
from ....runtime.values.arrays import ALIGNMENT
from ...ir.blocks import greatest
from ...ir.guards import Derived, Read, ShapeGuards
from ...ir.index import ceiling, product
from ...ir.loops import Nest, hinted_trip_count
from ...kernels import maths
from ...llvm.builder import BYTE, DOUBLE, Value
from ...passes.derived import STALE
from ...passes.memory import Arena
from ..parallel.kernels import Stage, cost_per_iteration, total_trip_count
from ..schedule.schedules import COST_WORTH_THREADS, NANOSECONDS_PER_COST
from .frame import TOO_MANY, HostFunction, HostModule

COST_PER_TASK = 2_000_000  # about 0.3 ms; a longer stage has several tasks for each thread, to balance the load
COST_PER_PARTIAL_RESULT = 100  # each task of a split reduction adds results to store and combine, so it must be longer
SCATTER_WORK_FACTOR = 8  # see `_partition` (not tuned)
MOST_TASKS_PER_THREAD = 4  # it bounds the memory for partial results and the cost of scheduling (not tuned)
MOST_BLOCK_TASKS_PER_THREAD = 16  # blocks may differ in length, and their tasks have no partial results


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
            frame[host.operand_offsets[result] + 1 + axis] = code.size(extent)
    frame[FrameField.WORK] = code.capped(_partition_stages(code) * NANOSECONDS_PER_COST)
    shared, private = _lay_out(code, "shared", plan.shared), _lay_out(code, "private", plan.private)
    frame[FrameField.ARENA_BYTES] = code.capped(shared + private * frame[FrameField.THREADS].convert("sitofp", DOUBLE))
    code.leave(0)


def _read(code: HostFunction, read: Read) -> Value:
    operand = code.host.plan.scheduled.loop_program.operands[read.operand]
    if read.axis is not None:
        return code.frame[code.host.operand_offsets[operand] + 1 + read.axis]
    data = code.frame[code.host.operand_offsets[operand]]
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


def _partition_stages(code: HostFunction) -> Value:
    """Partition the stages in order, since one's work may depend on another's tasks. Returns the elapsed cost."""
    stages = code.host.plan.stages
    # Shards stay in their threads' caches only if all the stages that use them are parallel, or none is.
    sharded = [stage for stage in stages if stage.is_sharded]
    counts = {nest.split.count.index for stage in stages for nest in stage.nests if nest.split}
    known = [x for stage in sharded for x in stage.nests if counts.isdisjoint(loop.extent for loop in x.inner_loops)]
    usual, total = _cost(code, known, 0) / max(len(sharded), 1), code.real(0)
    for stage in stages:
        cost = _cost(code, stage.nests, len(stage.within))
        if stage.extent is not None:
            tasks = _partition(code, stage, cost, usual if stage.is_sharded else cost)
            busy = tasks.intrinsic("smin", code.frame[FrameField.THREADS]).intrinsic("smax", 1)
            if stage.is_spread != 0:
                busy = _spread(code, stage, cost).select(code.frame[FrameField.THREADS], busy)
            cost = cost / busy.convert("sitofp", DOUBLE)
            if stage in code.host.plan.subdivided:
                code.keep(
                    ("subdivisions", stage), code.capped(cost * (NANOSECONDS_PER_COST / LONG_CALL_NANOSECONDS)) + 1
                )
        if STALE not in stage.within:  # few calls run those stages
            total = total + cost * code.real(product(sequential.steps for sequential in stage.within))
    return total


def _cost(code: HostFunction, nests: list[Nest], depth: int) -> Value:
    """The cost of `nests` in one step of their outermost `depth` sequential loops."""
    schedules, cost = code.host.plan.scheduled.schedules, code.real(0)
    for nest in nests:
        steps = product(sequential.steps for sequential in nest.within[depth:])
        cost = cost + code.real(total_trip_count(nest) * steps, cost_per_iteration(nest, schedules[nest]))
    return cost


def _spread(code: HostFunction, stage: Stage, cost: Value) -> Value:
    """Decide whether this call spreads a stage, and compute each kernel's number of tasks in that case."""
    threads = code.frame[FrameField.THREADS]
    is_spread = (code.size(stage.is_spread) != 0) & (cost > COST_WORTH_THREADS * len(stage.kernels)) & (threads > 1)
    code.keep(("spread", stage), is_spread.select(code.word(1), 0))
    for kernel in stage.kernels:
        own = _cost(code, list(kernel.nests), len(stage.within))
        each = code.apply("minimum", code.capped(own / COST_PER_TASK) // threads + 1, MOST_TASKS_PER_THREAD)
        code.keep(kernel, (own > COST_WORTH_THREADS).select(threads * each, 1))
    return is_spread


def _partition(code: HostFunction, stage: Stage, cost: Value, deciding_cost: Value) -> Value:
    """Compute a stage's number of tasks. `deciding_cost` determines whether threads are worth using at all."""
    assert stage.extent is not None
    threads, nests = code.frame[FrameField.THREADS], stage.nests
    partial_results = sum(hinted_trip_count(nest.loops) for nest in nests if nest.split)
    each = code.capped(cost / (COST_PER_TASK + COST_PER_PARTIAL_RESULT * partial_results)) // threads
    most: Value | int = MOST_TASKS_PER_THREAD
    if stage.block_loop:
        most = MOST_BLOCK_TASKS_PER_THREAD
    elif stage.has_inner_loops:
        most = 1  # samples that go through the steps together share each step's fetch of the weights
    elif stage.is_sharded:
        most = 1
    elif (fewest_rows := reduce(greatest, (group.fewest_rows for group in stage.groups))) != 1:
        full_blocks = code.size(stage.extent) // (threads * code.size(fewest_rows))
        most = code.apply("minimum", code.apply("maximum", full_blocks, 1), most)
    parallel_tasks = threads * code.apply("minimum", code.apply("maximum", each, 1), most)
    # Threads that scatter into the same rows pass cache lines back and forth, so they need more work to gain.
    least = COST_WORTH_THREADS * (SCATTER_WORK_FACTOR if any(nest.ordered for nest in nests) else 1)
    wanted = ((deciding_cost > least) & (threads > 1)).select(parallel_tasks, 1)
    tasks = code.apply("minimum", wanted, code.size(ceiling(stage.extent, stage.granule)))
    for group in stage.groups if stage.block else ():
        whole = code.size(ceiling(stage.extent, stage.granule) * stage.granule)
        code.keep(group.rows, code.apply("minimum", whole, code.size(group.fitting_rows)))
    for key in (stage, *(nest.split.count for nest in nests if nest.split)):
        code.keep(key, tasks)
    return tasks
