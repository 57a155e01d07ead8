"""Divides kernels along several loops at once, where a stage's own loop is too short to keep all the threads busy.

Each call decides, from its sizes. A stage that it *spreads* runs one kernel at a time, with a barrier after each, and
all the threads share that kernel's grid of pieces. The same kernels serve both ways.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

from ...ir.blocks import greatest, least
from ...ir.index import Loop, Size, Symbol, bounds, ceiling, size_hint
from ..schedule.lanes import stride
from ..schedule.schedules import COST_WORTH_THREADS, Tiling
from ..schedule.search import Scheduled
from .kernels import GridAxis, Kernel, Stage
from .routing import Route
from .stages import granule_of

FEWEST_THREADS = 3  # two threads differ by one piece at most, which seldom costs as much as the added barriers
PIECES_PER_THREAD = 32  # so that the threads that have one more than the others delay them little
# A stage is spread if its own loop would keep the threads busy for less than this share of the time.
LEAST_BALANCE = Fraction(31, 32)
LEAST_BALANCE_IN_CACHE = Fraction(4, 5)  # spreading also sends a stage's blocks through memory (not tuned)


def add_grids(stages: list[Stage], scheduled: Scheduled, threads: int) -> None:
    @cache  # stages with equal conditions can then share memory
    def is_unbalanced(pieces: Size, balance: Fraction) -> Size:
        if bounds(pieces)[0] * (1 - balance) >= balance * threads:
            return 0
        shortfall = ceiling(pieces, threads) * threads * balance.numerator - pieces * balance.denominator
        return least(greatest(shortfall, 0), 1)

    for stage in stages:
        if threads >= FEWEST_THREADS and stage.extent is not None and _is_worth_spreading(stage, scheduled, threads):
            balance = LEAST_BALANCE_IN_CACHE if stage.local else LEAST_BALANCE
            stage.is_spread = is_unbalanced(ceiling(stage.extent, stage.granule), balance)
            for group in stage.groups if stage.is_spread != 0 else ():
                group.kernels = [replace(x, grid=_grid(x, scheduled, threads)) for x in group.kernels]


def _is_worth_spreading(stage: Stage, scheduled: Scheduled, threads: int) -> bool:
    """Whether its kernels are long beside a barrier. Sharded weights must stay with their threads."""
    if stage.has_inner_loops or stage.is_sharded or any(isinstance(x.split, Route) for x in stage.kernels):
        return False
    pieces = max(math.ceil(size_hint(stage.extent or 0) / stage.granule), 1)
    cost = sum(scheduled.schedules[nest].cost for nest in stage.nests) * math.ceil(pieces / threads) / pieces
    return cost > COST_WORTH_THREADS * len(stage.kernels)


def _grid(kernel: Kernel, scheduled: Scheduled, threads: int) -> tuple[GridAxis, ...]:
    """The kernel's own loop and as few others as give enough pieces, slowest first.

    A matmul's columns come first, so that a thread reads only its share of the weights.
    """
    [nest] = kernel.nests
    schedule = scheduled.schedules[nest]
    tiling = schedule if isinstance(schedule, Tiling) else None

    def rank(loop: Loop) -> tuple[bool, bool, bool, bool, int]:
        is_column, is_row = (loop is tiling.lanes.loop, loop is tiling.row_loop) if tiling else (False, False)
        is_part = loop in nest.inner_loops
        return (
            is_part,
            is_column,
            not is_row,
            loop is kernel.split,
            stride(nest, loop, schedule.lanes, scheduled.layouts),
        )

    axes, pieces = list[GridAxis](), 1
    loops = {kernel.split or nest.loops[0]: None} | {loop: None for loop in nest.loops if loop not in nest.ordered}
    for loop in sorted(loops, key=rank, reverse=True):
        if loop is kernel.split or pieces < PIECES_PER_THREAD * threads:
            step = tiling.rows if tiling and loop is tiling.row_loop else granule_of(schedule, loop)
            limits = () if loop is kernel.split else (Symbol(f"{end}{len(axes)}", 0) for end in ("begin", "end"))
            axes.append(GridAxis(loop, step, *limits))
            pieces *= max(bounds(axes[-1].pieces)[0], 1) if loop not in nest.inner_loops else 1
    return tuple(axes)
