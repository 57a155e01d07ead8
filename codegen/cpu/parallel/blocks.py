"""Cache blocking: cuts a stage's range into blocks, and finds the temporaries that need only one block's memory."""

from __future__ import annotations

import math
from collections import Counter

from ...ir.blocks import greatest, least
from ...ir.index import Loop, Size, bounds, ceiling, product, size_hint, varies
from ...ir.loops import Buffer, Nest, loads
from ...target import Target
from ..schedule.costs import CostModel, has_large_samples, spatial_loops
from ..schedule.schedules import Tiling
from ..schedule.search import Scheduled
from .kernels import BlockGroup, BlockLocal, Stage
from .routing import MOST_BLOCKS, Route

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
        group.rows_per_sample = None if group.wants_large_blocks else _rows_per_sample(group, scheduled, target)
        rows = greatest(_rows(stage, group, scheduled, target), group.fewest_rows)
        group.fitting_rows = ceiling(rows, stage.granule) * stage.granule
        group.block = bounds(group.fitting_rows)[1]


def _rows_per_sample(group: BlockGroup, scheduled: Scheduled, target: Target) -> Size | None:
    """The fewest rows that one sample gives any matmul whose weights overflow the cache."""
    rows_per_sample = []
    for kernel in (each for each in group.kernels if each.nests[0].is_matmul and not each.nests[0].split):
        [nest], samples = kernel.nests, kernel.split
        weights = (access.buffer for access in loads(nest.body) if samples not in access.leaves)
        if samples and sum(size_hint(scheduled.bytes(each)) for each in weights) > target.level2_bytes:
            rows_per_sample.append(product(loop.extent for loop in spatial_loops(nest, samples)))
    return min(rows_per_sample, key=size_hint, default=None)


def _rows(stage: Stage, group: BlockGroup, scheduled: Scheduled, target: Target) -> Size:
    """The rows in a block: as many as make one kernel's working set a quarter or a half of the L2 cache."""
    assert stage.extent is not None
    once = (kernel.buffers for kernel in group.kernels if kernel.within == stage.within)
    blocked = ([x for x in used if stage.aligned[x]] for used in once)
    most_used = max(blocked, key=lambda used: sum(size_hint(scheduled.bytes(x)) for x in used), default=[])
    touched = sum((scheduled.bytes(x) for x in most_used), start=0)
    share = 2 if group.wants_large_blocks else 4
    if any(sum(map(varies, x.shape)) > 1 for x in most_used):  # only the call knows the size of a sample
        return least(target.level2_bytes * stage.extent // greatest(share * touched, 1), MOST_ROWS)
    touched = size_hint(touched)
    rows = target.level2_bytes * size_hint(stage.extent) // max(share * touched, 1)
    # With no matmul to amortise the kernel calls, narrow rows get longer blocks, sized by the L1 cache.
    has_tiles = any(isinstance(scheduled.schedules[kernel.nests[0]], Tiling) for kernel in group.kernels)
    most = 0 if has_tiles or not touched else rows * 2 * target.level1_bytes // target.level2_bytes
    rows = min(max(rows, 1), max(most, MOST_ROWS))
    is_routed = any(isinstance(kernel.split, Route) for kernel in group.kernels)
    return max(rows, size_hint(stage.extent) // MOST_BLOCKS) if is_routed else rows


def wants_sample_blocks(costs: CostModel, matmul: Nest, samples: Loop) -> bool:
    """Whether a matmul's loop of a fixed size would run in blocks if it were known to be the batch."""
    is_weighted = any(samples not in access.leaves for access in loads(matmul.reductions[0].operands))
    count = size_hint(samples.extent)
    return is_weighted and (count > costs.few or (count >= costs.threads and has_large_samples(matmul, samples)))
