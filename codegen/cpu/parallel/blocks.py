"""Cache blocking: cuts a stage's range into blocks, and finds the temporaries that need only one block's memory."""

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

FEWEST_ROWS_FOR_WEIGHTS = 128  # each block fetches all the weights again, and so many rows amortise that
MOST_ROWS = 256  # a longer block amortises little more, and takes more private memory (not tuned)


def cut_into_blocks(stage: Stage, uses: Counter[Buffer], scheduled: Scheduled, target: Target) -> None:
    """`uses` counts the nests of the whole program that touch each buffer."""
    inside = {group: Counter(buffer for kernel in group.kernels for buffer in kernel.buffers) for group in stage.groups}
    everywhere = sum(inside.values(), Counter())
    for buffer, axes in stage.aligned.items():
        layout = scheduled.layouts[buffer]
        if buffer.kind == "temporary" and everywhere[buffer] == uses[buffer] and axes:
            slowest = next(axis for axis in layout.order if layout.is_panelled or buffer.shape[axis] != 1)
            if slowest in axes:
                group = next((group for group in stage.groups if inside[group][buffer] == uses[buffer]), None)
                stage.local[buffer] = BlockLocal(slowest, group)
                stage.granule = math.lcm(stage.granule, layout.tile_extent(slowest))
    for group in stage.groups:
        group.block = -(-_rows(stage, group, scheduled, target) // stage.granule) * stage.granule


def _rows(stage: Stage, group: BlockGroup, scheduled: Scheduled, target: Target) -> int:
    """The rows in a block: as many as make one kernel's working set a quarter or a half of the L2 cache."""
    assert stage.extent is not None
    once = (kernel.buffers for kernel in group.kernels if kernel.within == stage.within)
    touched = max((sum(size_hint(scheduled.bytes(x)) for x in used if stage.aligned[x]) for used in once), default=0)
    rows = target.level2_bytes * size_hint(stage.extent) // max((2 if group.wants_large_blocks else 4) * touched, 1)
    # With no matmul to amortise the kernel calls, narrow rows get longer blocks, sized by the L1 cache.
    has_tiles = any(isinstance(scheduled.schedules[kernel.nests[0]], Tiling) for kernel in group.kernels)
    most = 0 if has_tiles or not touched else rows * 2 * target.level1_bytes // target.level2_bytes
    rows = min(max(rows, FEWEST_ROWS_FOR_WEIGHTS if group.wants_large_blocks else 1), max(most, MOST_ROWS))
    is_routed = any(isinstance(kernel.split, Route) for kernel in group.kernels)
    return max(rows, size_hint(stage.extent) // MOST_BLOCKS) if is_routed else rows
