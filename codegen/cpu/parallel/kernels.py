"""Kernels, and the stages in which threads run them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...ir.index import Loop, Size, Symbol, bounds, leaves, product
from ...ir.loops import Buffer, Nest, Number, SequentialLoop, hinted_trip_count
from ..schedule.schedules import Schedule, Tiling

TINY_COST = 200  # such nests share a kernel, so that LLVM keeps what passes between them in registers
LARGEST_WINDOW = 49
SHORT_ROW = 8  # vectors
SHORT_SUM = 16
BARE_EXPRESSIONS = 3  # a scalar gather or scatter of so few spends much of its time on counting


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

    @property
    def within(self) -> tuple[SequentialLoop, ...]:
        return self.nests[0].within


@dataclass(eq=False)
class BlockGroup:
    """Kernels that take turns on each block of a range. Without `block`, they take the range whole."""

    kernels: list[Kernel] = field(default_factory=list)
    needs_rows: bool | None = None  # whether its products want blocks of many samples, or of few
    block: int | None = None
    rows: Symbol = field(default_factory=lambda: Symbol("rows", 0))  # the most that a block has in the call at hand


class BlockLocal(NamedTuple):
    """Says that a buffer has room along `axis` for only one block, of a run or else of the whole stage."""

    axis: int
    run: BlockGroup | None


@dataclass(eq=False)
class Stage:
    """Work that tasks share by ranges of `extent`, without meeting. With no extent, the calling thread does it all.

    Ranges start at multiples of `granule`. A task cuts its range into the longest of the runs' blocks, and gives each
    piece to all the runs in turn. `local` buffers lie in each thread's own arena.
    The stage is started anew in each step of `within`. Any further repeats of its kernels run inside its tasks.
    """

    within: tuple[SequentialLoop, ...]
    extent: Size | None = None
    runs: list[BlockGroup] = field(default_factory=lambda: [BlockGroup()])
    granule: int = 1
    local: dict[Buffer, BlockLocal] = field(default_factory=dict)
    aligned: dict[Buffer, set[int]] = field(default_factory=dict)  # axes that every access indexes by the split loop
    written: set[Buffer] = field(default_factory=set)
    checks: bool = False
    checks_empty: bool = False  # whether an axis may lack even the element 0 that stands in for a bad index
    is_sharded: bool = False  # whether each thread works on the weights that it owns

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for run in self.runs for kernel in run.kernels]

    @property
    def nests(self) -> list[Nest]:
        return [nest for kernel in self.kernels for nest in kernel.nests]

    @property
    def has_inner_loops(self) -> bool:
        """Whether each task goes through all the steps of a loop."""
        return any(kernel.within != self.within for kernel in self.kernels)

    @property
    def block(self) -> int | None:
        return max(run.block or 0 for run in self.runs) or None


def cost_per_iteration(nest: Nest, schedule: Schedule) -> float:
    return schedule.cost / hinted_trip_count((*nest.loops, *nest.inner_loops))


def total_trip_count(nest: Nest) -> Size:
    return product(loop.extent for loop in (*nest.loops, *nest.inner_loops))


def is_tiny(nest: Nest, schedule: Schedule) -> bool:
    return schedule.cost < TINY_COST and isinstance(total_trip_count(nest), int)


def wants_unrolling(nest: Nest, schedule: Schedule) -> bool:
    """Whether LLVM should unroll, which takes long. It pays where loops are very short, as those over a window are."""
    inner = nest.inner_loops or [loop for loop in nest.loops if loop in nest.ordered][-2:]
    is_window = len(inner) > 1 and bounds(product(loop.extent for loop in inner))[1] <= LARGEST_WINDOW
    lanes = schedule.lanes
    is_short_row = lanes is not None and inner == (lanes.loop,) and 1 < bounds(lanes.vector.extent)[1] <= SHORT_ROW
    # Comparisons with the position in a short sum, as in a running sum, become constants.
    positions = (leaves(each.value) for each in nest.body if isinstance(each, Number))
    is_counted = len(inner) == 1 and bounds(inner[0].extent)[1] <= SHORT_SUM and any(inner[0] in x for x in positions)
    is_bare = lanes is None and bool(nest.lookups) and len(nest.expressions) <= BARE_EXPRESSIONS
    is_short = is_window or is_short_row or is_counted or is_bare
    return is_tiny(nest, schedule) or (is_short and not isinstance(schedule, Tiling))
