"""Kernels, and the stages in which threads run them."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...ir.blocks import BlockLoop, greatest, least
from ...ir.index import Loop, Size, Symbol, bounds, ceiling, leaves, product
from ...ir.loops import Buffer, Nest, Number, SequentialLoop, hinted_trip_count
from ..emit.printer import BEGIN, END
from ..schedule.schedules import Schedule, Tiling

FEWEST_ROWS_FOR_WEIGHTS = 128  # each block fetches all the weights again, and so many rows amortise that
TINY_COST = 200  # such nests share a kernel, so that LLVM keeps what passes between them in registers
# Unrolling is slow to compile, so it is kept to loops so short that their overhead matters.
LARGEST_WINDOW = 49  # iterations: a 7 x 7 window
SHORT_ROW = 8  # vectors
SHORT_SUM = 16  # terms
FEW_EXPRESSIONS = 3  # a scalar gather or scatter with so few spends much of its time on loop overhead


class GridAxis(NamedTuple):
    """A loop that tasks divide in pieces of `step`. A call of the kernel runs it from `begin` to `end`."""

    loop: Loop
    step: int
    begin: Symbol = BEGIN
    end: Symbol = END

    @property
    def pieces(self) -> Size:
        return ceiling(self.loop.extent, self.step)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One compiled function. If `split`, its parallel loop, is set, it has one nest and runs a range of that loop."""

    nests: tuple[Nest, ...]
    split: Loop | None = None
    on_stack: tuple[Buffer, ...] = ()
    grid: tuple[GridAxis, ...] = ()  # see `grids.py`; it includes `split`

    @property
    def ranges(self) -> dict[Loop, tuple[Size, Size]]:
        """The loops of which a call runs only a part, and where they start and stop."""
        axes = self.grid or ([GridAxis(self.split, 1)] if self.split else [])
        return {axis.loop: (axis.begin.index, axis.end.index) for axis in axes}

    @cached_property
    def buffers(self) -> list[Buffer]:
        """The buffers that are passed to it as parameters."""
        touched = dict.fromkeys(buffer for nest in self.nests for buffer in nest.buffers)
        return [buffer for buffer in touched if buffer not in self.on_stack]

    @property
    def checks(self) -> bool:
        return any(nest.checks for nest in self.nests)

    @property
    def undoes(self) -> bool:
        """Whether it runs only if the call ends early. It then has one nest."""
        return self.nests[0].undoes

    @property
    def within(self) -> tuple[SequentialLoop, ...]:
        return self.nests[0].within


@dataclass(eq=False)
class BlockGroup:
    """Kernels that all run on one block of a range before the next block. Without `block`, the range is one block."""

    kernels: list[Kernel] = field(default_factory=list)
    wants_large_blocks: bool | None = None  # whether its matmuls need many samples in a block, or few
    block: int | None = None  # the longest block in any call
    fitting_rows: Size = 1  # the rows that a block should have, which depend on the call if a sample's size does
    rows_per_sample: Size | None = None  # that a matmul has, if its weights do not fit the cache
    rows: Symbol = field(default_factory=lambda: Symbol("rows", 0))  # the longest block in the current call

    @property
    def fewest_rows(self) -> Size:
        """How many samples amortise loading the weights. One that is a sequence or an image counts as several."""
        if self.rows_per_sample is None:
            return FEWEST_ROWS_FOR_WEIGHTS if self.wants_large_blocks else 1
        return least((FEWEST_ROWS_FOR_WEIGHTS - 1) // greatest(self.rows_per_sample, 1) + 1, FEWEST_ROWS_FOR_WEIGHTS)


class BlockLocal(NamedTuple):
    """Marks a buffer that holds only one block along `axis`: a block of `group`, or with None of the whole stage.

    In a loop over blocks, a buffer already has a block's shape, and there is no `axis`.
    """

    axis: int | None
    group: BlockGroup | None


@dataclass(eq=False)
class Stage:
    """A parallel region: tasks take ranges of `extent`, with no barrier until its end. With no extent, it is serial.

    Ranges start at multiples of `granule`. A task cuts its range into blocks of the longest size among `groups`, and
    passes each block to all the groups in order. The buffers in `local` lie in each thread's private arena.

    The stage is started anew in each step of the sequential loops `within`. Any deeper sequential loops of its kernels
    run inside its tasks. If the first of those is a `block_loop`, the tasks take ranges of its steps instead, and each
    kernel runs whole.
    """

    within: tuple[SequentialLoop, ...]
    extent: Size | None = None
    groups: list[BlockGroup] = field(default_factory=lambda: [BlockGroup()])
    granule: int = 1
    local: dict[Buffer, BlockLocal] = field(default_factory=dict)
    aligned: dict[Buffer, set[int]] = field(default_factory=dict)  # axes that every access indexes by the split loop
    written: set[Buffer] = field(default_factory=set)
    checks: bool = False
    # Whether a checked axis may be empty, so that even the 0 that replaces a bad index is out of range.
    checks_empty: bool = False
    is_sharded: bool = False  # whether each thread works on its own shard of the weights
    block_loop: BlockLoop | None = None
    is_spread: Size = 0  # 1 in the calls for which `extent` does not suit the number of threads; see `grids.py`

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for group in self.groups for kernel in group.kernels]

    @property
    def nests(self) -> list[Nest]:
        return [nest for kernel in self.kernels for nest in kernel.nests]

    @property
    def has_inner_loops(self) -> bool:
        """Whether each task runs all the steps of a sequential loop."""
        return any(kernel.within != self.within for kernel in self.kernels)

    @property
    def block(self) -> int | None:
        return max(group.block or 0 for group in self.groups) or None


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
    uses_counter = len(inner) == 1 and bounds(inner[0].extent)[1] <= SHORT_SUM and any(inner[0] in x for x in positions)
    is_small_gather = lanes is None and bool(nest.lookups) and len(nest.expressions) <= FEW_EXPRESSIONS
    is_short = is_window or is_short_row or uses_counter or is_small_gather
    return is_tiny(nest, schedule) or (is_short and not isinstance(schedule, Tiling))
