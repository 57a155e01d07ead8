"""The schedule of a matmul: a block brings tiles of both operands into shared memory, and its warps multiply them.

Loops fall into four groups, each run as one flat count: rows, which only the left operand has; columns, which only the
right one has; the depth, which is summed over; and the batch. A convolution is such a matmul as it stands.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ....runtime.cuda.card import Card
from ...ir.index import Loop, bounds, leaves, product, split_multiples
from ...ir.loops import Access, Load, Nest, hinted_trip_count, loads
from ..hardware import LOAD_CYCLES, SECTOR_BYTES, WARP, WIDEST_COPY, occupancy, rates
from .context import ScheduleContext
from .layouts import Layouts
from .threads import by_stride, combining_cycles, powers_of_two

WARP_ROWS, WARP_COLUMNS = (16, 32, 64), (8, 16, 32)
WARP_COUNTS = (4, 8)
MOST_STAGES = 4
MOST_SHARED_BYTES = 96 << 10  # what a block may have on every card since sm_80
MOST_SUM_REGISTERS = 128  # of the 255 that a thread may have; with more, the assembler spills
OTHER_REGISTERS = 64  # for operands and addresses

type Method = Literal["fma", "tf32x3", "tf32", "bf16"]
"""Plain multiply-adds, three tensor-core matmuls that give float32's accuracy, or one in TF32 or bfloat16."""

_METHODS: dict[str, list[Method]] = {"float32": ["tf32x3", "fma"], "tf32": ["tf32"], "bfloat16": ["bf16"]}
_SETS_OF_SUMS = {"fma": 2, "tf32x3": 3, "tf32": 1, "bf16": 1}  # see `intrinsics/matmul.py`


@dataclass(frozen=True)
class Side:
    """An operand, and how a tile of it is copied: `width` elements at a time, along the depth or along its `loops`."""

    access: Access
    loops: tuple[Loop, ...]
    along_depth: bool
    width: int
    warps: int = 1
    warp_length: int = 1

    @property
    def length(self) -> int:
        return self.warps * self.warp_length

    def strides(self, depth: int) -> tuple[int, int]:
        """In shared memory, along its loops and along the depth. The padding spreads a fragment over all the banks."""
        return (depth + 4, 1) if self.along_depth else (1, self.length + 8)

    def shared_elements(self, depth: int) -> int:
        along, down = self.strides(depth)
        return max(self.length * along, depth * down)


@dataclass(frozen=True)
class BlockTiling:
    """`layers` of warps share a tile's depth, and `parts` blocks the whole depth (split-K)."""

    left: Side
    right: Side
    batch: tuple[Loop, ...]
    inner_loops: tuple[Loop, ...]
    layers: int
    stages: int
    writes_along_rows: bool
    method: Method
    parts: int = 1
    cycles: float = 0

    @property
    def warps(self) -> int:
        return self.left.warps * self.right.warps * self.layers

    @property
    def threads(self) -> int:
        return WARP * self.warps

    @property
    def depth(self) -> int:
        return _depth(self.layers)

    @property
    def loops(self) -> tuple[Loop, ...]:
        slow, fast = (self.right, self.left) if self.writes_along_rows else (self.left, self.right)
        return (*self.batch, *slow.loops, *fast.loops)

    @property
    def stage_elements(self) -> int:
        return self.left.shared_elements(self.depth) + self.right.shared_elements(self.depth)

    @property
    def sum_strides(self) -> tuple[int, int, int]:
        """Those of layers, rows and columns, when the sums pass through shared memory to the epilogue."""
        rows, columns = (1, self.left.length + 4) if self.writes_along_rows else (self.right.length + 8, 1)
        return max(self.left.length * rows, self.right.length * columns), rows, columns

    @property
    def shared_elements(self) -> int:
        return max(self.stages * self.stage_elements, self.layers * self.sum_strides[0])

    @property
    def sum_registers(self) -> int:
        sums = self.left.warp_length * self.right.warp_length // WARP
        return sums * _SETS_OF_SUMS[self.method] * self.left.access.buffer.itemsize // 4

    def __str__(self) -> str:
        method = {"fma": "", "tf32x3": " on tensor cores", "tf32": " in TF32", "bf16": " in bfloat16"}[self.method]
        text = f"tiles of {self.left.length} x {self.right.length} x {self.depth}{method}"
        return text + f", split-K {self.parts}" * (self.parts > 1)


def best_tiling(nest: Nest, context: ScheduleContext) -> BlockTiling | None:
    if not nest.is_matmul or len(nest.reductions) > 1 or nest.inner_stores or nest.ordered:
        return None
    [reduction] = nest.reductions
    if reduction.widens:  # tiles are copied to shared memory as they are, and the sums reuse that memory
        return None
    if reduction.dtype not in ("float32", "float64") or not all(isinstance(each, Load) for each in reduction.operands):
        return None
    return min(tilings(nest, context), key=lambda tiling: tiling.cycles, default=None)


def is_scattered(side: Side, inner_loops: Sequence[Loop], layouts: Layouts) -> bool:
    """Whether neighbouring threads copy from different sectors."""
    loops = inner_loops if side.along_depth else side.loops
    return bool(loops) and layouts.stride(side.access, loops[-1]) >= SECTOR_BYTES


def tilings(nest: Nest, context: ScheduleContext) -> Iterator[BlockTiling]:
    """Every candidate, with its estimated time."""
    for tiling in _unsplit_tilings(nest, context):
        tiles, depth = _tile_count(tiling), hinted_trip_count(tiling.inner_loops)
        for parts in powers_of_two(min(depth // (2 * tiling.depth), 2 * context.card.multiprocessors // tiles)):
            yield replace(tiling, parts=parts, cycles=_cycles(tiling, parts, nest, context.card))


def _depth(layers: int) -> int:
    return max(32, 16 * layers)


def _tile_count(tiling: BlockTiling) -> int:
    down, across = (-(-hinted_trip_count(side.loops) // side.length) for side in (tiling.left, tiling.right))
    return hinted_trip_count(tiling.batch) * down * across


def _unsplit_tilings(nest: Nest, context: ScheduleContext) -> Iterator[BlockTiling]:
    layouts, (left, right) = context.layouts, loads(nest.reductions[0].operands)
    rows, columns = (
        by_stride((loop for loop in nest.loops if loop in own.leaves and loop not in other.leaves), [own], layouts)
        for own, other in ((left, right), (right, left))
    )
    if not rows or not columns or not nest.inner_loops:
        return
    batch = tuple(loop for loop in nest.loops if loop not in (*rows, *columns))
    larger = left if hinted_trip_count(rows) > hinted_trip_count(columns) else right
    inner_loops = by_stride(nest.inner_loops, [larger], layouts)
    along_rows = by_stride((columns[-1], rows[-1]), nest.writes, layouts)[-1] is rows[-1]
    operands = [_side(access, loops, inner_loops, layouts) for access, loops in ((left, rows), (right, columns))]
    most_depth, itemsize = bounds(product(loop.extent for loop in inner_loops))[1], left.buffer.itemsize
    methods: list[Method] = ["fma"] if itemsize == 8 else _METHODS[context.precision]
    for warp_rows, warp_columns, *counts in itertools.product(WARP_ROWS, WARP_COLUMNS, *[(1, 2, 4, 8)] * 3):
        down, across, layers = counts
        if (warps := down * across * layers) not in WARP_COUNTS:
            continue
        depth, sides = _depth(layers), []
        for side, count, length in zip(operands, (down, across), (warp_rows, warp_columns), strict=True):
            width = min(side.width, count * length * depth // (warps * WARP))  # so that every thread has a piece
            sides.append(replace(side, width=width, warps=count, warp_length=length))
        stage_bytes = sum(side.shared_elements(depth) for side in sides) * itemsize
        stages = min(MOST_STAGES, MOST_SHARED_BYTES // stage_bytes, -(-max(most_depth, 1) // depth) + 1)
        if stages < 2 or max(side.length * depth // side.width for side in sides) > 16 * warps * WARP:
            continue
        for method in methods:
            tiling = BlockTiling(sides[0], sides[1], batch, inner_loops, layers, stages, along_rows, method)
            if tiling.sum_registers <= MOST_SUM_REGISTERS and tiling.shared_elements * itemsize <= MOST_SHARED_BYTES:
                yield tiling


def _cycles(tiling: BlockTiling, parts: int, nest: Nest, card: Card) -> float:
    left, right, depth, warps = tiling.left, tiling.right, tiling.depth, tiling.warps
    itemsize, rate = left.access.buffer.itemsize, rates(card)
    pieces = sum(side.length * depth / side.width / WARP for side in (left, right))
    fragments = warps * depth / tiling.layers / 8
    multiplies = left.length * right.length * depth
    plain = rate.float64 if itemsize == 8 else rate.float32
    per_cycle = {"fma": plain, "tf32x3": rate.tf32 / 3, "tf32": rate.tf32, "bf16": 2 * rate.tf32}
    issued = (fragments * (left.warp_length + right.warp_length) + multiplies / 256 + 12 * pieces) / 4
    moved = (left.length + right.length) * depth * itemsize / SECTOR_BYTES
    step = max(multiplies / per_cycle[tiling.method], issued, moved)
    ending = left.length * right.length / WARP * (2 * tiling.layers + (len(nest.epilogue) + 10) / 2)
    steps = -(-hinted_trip_count(tiling.inner_loops) // (depth * parts))
    rounds = -(-_tile_count(tiling) * parts // card.multiprocessors)
    together = occupancy(
        card, tiling.threads, tiling.sum_registers + OTHER_REGISTERS, tiling.shared_elements * itemsize
    )
    idle = 1 + 2 / (warps * min(rounds, together))  # few warps cannot hide each other's waits
    cycles = steps * max(rounds * step * idle + 60, 2 * LOAD_CYCLES / (tiling.stages - 1)) + rounds * ending
    return cycles + 4 * LOAD_CYCLES + (parts > 1) * combining_cycles(hinted_trip_count(nest.loops), parts, card)


def _side(access: Access, loops: tuple[Loop, ...], inner_loops: tuple[Loop, ...], layouts: Layouts) -> Side:
    def merit(loop: Loop) -> tuple[int, int]:
        return _aligned_run(access, loop, layouts), -layouts.stride(access, loop)

    along_depth = merit(inner_loops[-1]) >= merit(loops[-1])
    return Side(access, loops, along_depth, merit(inner_loops[-1] if along_depth else loops[-1])[0])


def _aligned_run(access: Access, loop: Loop, layouts: Layouts) -> int:
    """How many iterations of `loop` one copy can cover: they are consecutive in memory, and start at a multiple."""
    rest = layouts.offset(access) - loop.index
    widths = () if loop in leaves(rest) else powers_of_two(WIDEST_COPY // access.buffer.itemsize)
    fitting = (width for width in widths if all(split_multiples(each, width)[1] == 0 for each in (rest, loop.extent)))
    return max(fitting, default=1)
