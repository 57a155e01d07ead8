"""Cuts a stage's range into blocks that stay in the cache, and finds the buffers that need room for one block only."""

from __future__ import annotations

import math
from collections import Counter

from ...ir.index import size_hint
from ...ir.loops import Buffer
from ...target import Target
from ..schedule.schedules import Tiling
from ..schedule.search import Scheduled
from .kernels import BlockGroup, BlockLocal, Stage
from .routing import MOST_BLOCKS, Route

FEWEST_ROWS_FOR_WEIGHTS, MOST_ROWS = 128, 256


def cut_into_blocks(stage: Stage, uses: Counter[Buffer], scheduled: Scheduled, target: Target) -> None:
    """`uses` counts the nests of the whole program that touch each buffer."""
    inside = {run: Counter(buffer for kernel in run.kernels for buffer in kernel.buffers) for run in stage.runs}
    everywhere = sum(inside.values(), Counter())
    for buffer, axes in stage.aligned.items():
        layout = scheduled.layouts[buffer]
        if buffer.kind == "temporary" and everywhere[buffer] == uses[buffer] and axes:
            slowest = next(axis for axis in layout.order if layout.is_panelled or buffer.shape[axis] != 1)
            if slowest in axes:
                run = next((run for run in stage.runs if inside[run][buffer] == uses[buffer]), None)
                stage.local[buffer] = BlockLocal(slowest, run)
                stage.granule = math.lcm(stage.granule, layout.tile_extent(slowest))
    for run in stage.runs:
        run.block = -(-_rows(stage, run, scheduled, target) // stage.granule) * stage.granule


def _rows(stage: Stage, run: BlockGroup, scheduled: Scheduled, target: Target) -> int:
    """So many that what one kernel touches of them fills a part of the second cache level."""
    assert stage.extent is not None
    once = (kernel.buffers for kernel in run.kernels if kernel.within == stage.within)
    touched = max((sum(size_hint(scheduled.bytes(x)) for x in used if stage.aligned[x]) for used in once), default=0)
    rows = target.level2_bytes * size_hint(stage.extent) // max((2 if run.needs_rows else 4) * touched, 1)
    # Without a product to pay for each block's calls, narrow rows come in blocks that fill the first level.
    has_tiles = any(isinstance(scheduled.schedules[kernel.nests[0]], Tiling) for kernel in run.kernels)
    most = 0 if has_tiles or not touched else rows * 2 * target.level1_bytes // target.level2_bytes
    rows = min(max(rows, FEWEST_ROWS_FOR_WEIGHTS if run.needs_rows else 1), max(most, MOST_ROWS))
    is_routed = any(isinstance(kernel.split, Route) for kernel in run.kernels)
    return max(rows, size_hint(stage.extent) // MOST_BLOCKS) if is_routed else rows
