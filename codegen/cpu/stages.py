"""Groups nests into kernels, and kernels into stages that the threads share without meeting."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...runtime.layout import Layout
from ..index import Index, Loop, Size, as_loop, bounds, nominal, product
from ..loops import Buffer, Nest, nominal_turns
from ..memory import Arena, plan_arena
from .costs import Costs
from .schedules import SLOTS_WORTH_THREADS, Schedule, Tiling, Transposition
from .scheduling import Scheduled

TINY_SLOTS = 200  # such nests share a kernel, so that LLVM keeps what passes between them in registers
LARGEST_JOINT_KERNEL = 300  # expressions
LARGEST_ON_STACK = 1024  # bytes
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 32, 256


@dataclass(frozen=True, eq=False)
class Kernel:
    """One function. With `split`, it has one nest, and runs a range of that loop."""

    nests: tuple[Nest, ...]
    split: Loop | None = None
    on_stack: tuple[Buffer, ...] = ()

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Those that it is given."""
        touched = dict.fromkeys(buffer for nest in self.nests for buffer in nest.buffers)
        return [buffer for buffer in touched if buffer not in self.on_stack]

    @property
    def checks(self) -> bool:
        return any(nest.checks for nest in self.nests)


@dataclass(eq=False)
class Stage:
    """Kernels that a task runs in turn on one range of `extent`. With no extent, the calling thread runs them once.

    Ranges start at multiples of `granule`. With `block`, none is longer than that, and a buffer that lives only
    within the stage has room for one range, along its axis in `local`, in each thread's own arena.
    """

    kernels: list[Kernel] = field(default_factory=list)
    extent: Size | None = None
    granule: int = 1
    block: int | None = None
    local: dict[Buffer, int] = field(default_factory=dict)
    aligned: dict[Buffer, set[int]] = field(default_factory=dict)  # axes that every access indexes by the split loop
    written: set[Buffer] = field(default_factory=set)

    def admits(self, nest: Nest, loop: Loop) -> bool:
        """Whether the nest, split along `loop`, would depend on no other task's work, nor they on its."""
        if loop.extent != self.extent or (nest.commits and any(kernel.checks for kernel in self.kernels)):
            return False
        changed = self.written | {access.buffer for access in nest.writes}
        axes = _aligned_axes(nest, loop)
        return all(axes[each] & self.aligned[each] for each in axes if each in changed and each in self.aligned)

    def add(self, nest: Nest, loop: Loop, granule: int) -> None:
        self.kernels.append(Kernel((nest,), loop))
        self.granule = math.lcm(self.granule, granule)
        self.written |= {access.buffer for access in nest.writes}
        self.aligned |= {each: axes & self.aligned.get(each, axes) for each, axes in _aligned_axes(nest, loop).items()}


@dataclass(frozen=True)
class Plan:
    """All that the emitter and the linker need."""

    scheduled: Scheduled
    stages: list[Stage]
    shared: Arena
    private: Arena  # one for each thread


def plan_stages(scheduled: Scheduled, costs: Costs) -> Plan:
    stages: list[Stage] = []
    for nest in scheduled.routine.nests:
        _place(nest, scheduled.schedules[nest], stages, costs)
    uses = Counter(buffer for nest in scheduled.routine.nests for buffer in nest.buffers)
    for stage in stages:
        if stage.extent is None:
            stage.kernels = list(_joined([kernel.nests[0] for kernel in stage.kernels], uses, scheduled))
        elif costs.many_rows(stage.kernels[0].nests[0]):
            _cut_into_blocks(stage, uses, scheduled.layouts, costs)
    shared, private = {}, {}
    for stage in stages:
        for buffer in (each for kernel in stage.kernels for each in kernel.buffers if each.kind == "temporary"):
            if stage.block and buffer in stage.local:
                shape = [stage.block if axis == stage.local[buffer] else n for axis, n in enumerate(buffer.shape)]
                private[buffer] = scheduled.layouts[buffer].size(shape) * buffer.itemsize
            else:
                shared[buffer] = _bytes(buffer, scheduled.layouts[buffer])
    steps: list[list[Buffer]] = []
    for stage in stages:
        touched = [kernel.buffers for kernel in stage.kernels]
        steps += touched if stage.extent is None else [[buffer for buffers in touched for buffer in buffers]]
    in_turn = [kernel.buffers for stage in stages for kernel in stage.kernels]
    return Plan(scheduled, stages, plan_arena(steps, shared), plan_arena(in_turn, private))


def slots_per_turn(nest: Nest, schedule: Schedule) -> float:
    return schedule.cost / nominal_turns((*nest.loops, *nest.inner_loops))


def all_turns(nest: Nest) -> Size:
    return product(loop.extent for loop in (*nest.loops, *nest.inner_loops))


def is_tiny(nest: Nest, schedule: Schedule) -> bool:
    return schedule.cost < TINY_SLOTS and isinstance(all_turns(nest), int)


def _place(nest: Nest, schedule: Schedule, stages: list[Stage], costs: Costs) -> None:
    splits = _splits(nest, schedule, costs)
    large = costs.threads > 1 and slots_per_turn(nest, schedule) * bounds(all_turns(nest))[1] > SLOTS_WORTH_THREADS
    insists = bool(costs.many_rows(nest)) or (large and isinstance(schedule, Tiling))
    for loop in splits[:1] if insists else splits:
        if stages and stages[-1].admits(nest, loop):
            stages[-1].add(nest, loop, _granule(schedule, loop))
            return
    if splits and (large or insists):
        stages.append(Stage(extent=splits[0].extent))
        stages[-1].add(nest, splits[0], _granule(schedule, splits[0]))
        return
    if not stages or stages[-1].extent is not None:
        stages.append(Stage())
    stages[-1].kernels.append(Kernel((nest,)))


def _splits(nest: Nest, schedule: Schedule, costs: Costs) -> list[Loop]:
    """The loops that threads can share out, best first."""

    def rank(loop: Loop) -> tuple[float, ...]:
        pieces = math.ceil(nominal(loop.extent) / _granule(schedule, loop))
        evenness = pieces / (math.ceil(pieces / costs.threads) * costs.threads or 1)
        # A thread that keeps its columns of the weights keeps them in its cache, for the product and for the update.
        by_columns = isinstance(schedule, Tiling) and loop is schedule.lanes.loop and not isinstance(loop.extent, Index)
        return loop is costs.many_rows(nest), min(evenness, 0.9) * (1.3 if by_columns else 1)

    return sorted((loop for loop in nest.loops if loop not in nest.ordered), key=rank, reverse=True)


def _granule(schedule: Schedule, loop: Loop) -> int:
    if isinstance(schedule, Transposition) and loop is schedule.source_lanes.loop:
        return schedule.source_lanes.width
    if schedule.lanes is None or loop is not schedule.lanes.loop:
        return 1
    return schedule.lanes.width * (schedule.vectors if isinstance(schedule, Tiling) else 1)


def _aligned_axes(nest: Nest, loop: Loop) -> dict[Buffer, set[int]]:
    found: dict[Buffer, set[int]] = {}
    for access in (*nest.reads, *nest.writes):
        axes = {axis for axis, index in enumerate(access.index) if as_loop(index) is loop}
        found[access.buffer] = axes & found.get(access.buffer, axes)
    return found


def _cut_into_blocks(stage: Stage, uses: Counter[Buffer], layouts: dict[Buffer, Layout], costs: Costs) -> None:
    """Size a stage's blocks of rows so that what one kernel touches of a block stays in the second cache level."""
    inside = Counter(buffer for kernel in stage.kernels for buffer in kernel.buffers)
    for buffer, axes in stage.aligned.items():
        layout = layouts[buffer]
        if buffer.kind == "temporary" and inside[buffer] == uses[buffer] and axes:
            slowest = layout.order[-1] if layout.panelled else next(n for n in layout.order if buffer.shape[n] != 1)
            if slowest in axes:
                stage.local[buffer] = slowest
                stage.granule = math.lcm(stage.granule, layout.width if slowest == layout.order[-1] else 1)
    assert stage.extent is not None
    touched = max(
        sum(nominal(_bytes(each, layouts[each])) for each in kernel.buffers if stage.aligned[each])
        for kernel in stage.kernels
    )
    rows = costs.target.level2_bytes * nominal(stage.extent) // max(2 * touched, 1)
    has_products = any(kernel.nests[0].is_product for kernel in stage.kernels)
    # Without a product to pay for each block's calls, narrow rows come in blocks that fill the first level.
    most = max(MOST_BLOCK_ROWS, 0 if has_products else rows * costs.target.level1_bytes // costs.target.level2_bytes)
    rows = min(max(rows, FEWEST_BLOCK_ROWS if has_products else 1), most)
    stage.block = -(-rows // stage.granule) * stage.granule


def _joined(nests: Sequence[Nest], uses: Counter[Buffer], scheduled: Scheduled) -> Iterator[Kernel]:
    """A kernel for each nest, or for each run of tiny ones. A check ends its kernel, since a fault must end the run."""
    runs: list[list[Nest]] = []
    room = 0
    for nest in nests:
        tiny = is_tiny(nest, scheduled.schedules[nest])
        if not tiny or len(nest.expressions) > room:
            runs.append([])
            room = LARGEST_JOINT_KERNEL
        runs[-1].append(nest)
        room = room - len(nest.expressions) if tiny and not nest.checks else 0
    for run in runs:
        inside = Counter(buffer for nest in run for buffer in nest.buffers if buffer.kind == "temporary")
        sizes = {each: _bytes(each, scheduled.layouts[each]) for each in inside if inside[each] == uses[each]}
        yield Kernel(
            tuple(run), None, tuple(each for each, n in sizes.items() if isinstance(n, int) and n <= LARGEST_ON_STACK)
        )


def _bytes(buffer: Buffer, layout: Layout) -> Size:
    size: Size = layout.size(buffer.shape) * buffer.itemsize
    return size
