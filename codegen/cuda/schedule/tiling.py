"""The schedule of a product: a block brings tiles of both operands into shared memory, and its warps multiply them.

Loops fall into four groups, each run as one flat count: rows, which only the left operand has; columns, which only the
right one has; the depth, which is summed over; and the batch. A convolution is such a product as it stands.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...ir.index import Loop, bounds, leaves, product, split_multiples
from ...ir.loops import Access, Load, Nest, hinted_trip_count, loads
from ..hardware import LOAD_CYCLES, PROCESSORS, SECTOR_BYTES, SHARED_BYTES, WARP, WIDEST_COPY
from .layouts import Layouts
from .threads import by_stride, joining_cycles, powers_of_two

WARP_ROWS, WARP_COLUMNS = (16, 32), (8, 16, 32)  # three sets of 32 x 32 sums take 96 of a thread's registers
WARP_COUNTS = (4, 8)
MOST_STAGES = 4
MULTIPLY_CYCLES = {"tf32": 6 / 4, "float32": 18 / 4, "float64": 16}  # a processor's time for 16 x 8 x 8 products


@dataclass(frozen=True)
class Side:
    """An operand, and how a tile of it is copied: `width` elements at a time, along the depth or along its `loops`."""

    access: Access
    loops: tuple[Loop, ...]
    along_depth: bool
    width: int
    warps: int
    warp_length: int

    @property
    def length(self) -> int:
        return self.warps * self.warp_length

    def strides(self, depth: int) -> tuple[int, int]:
        """In shared memory, along its loops and along the depth. The padding spreads a fragment over all the banks."""
        return (depth + 4, 1) if self.along_depth else (1, self.length + 8)

    def room(self, depth: int) -> int:
        along, down = self.strides(depth)
        return max(self.length * along, depth * down)


@dataclass(frozen=True)
class BlockTiling:
    """`layers` of warps share a tile's depth, and `parts` blocks the whole depth."""

    cycles: float
    left: Side
    right: Side
    batch: tuple[Loop, ...]
    inner_loops: tuple[Loop, ...]
    layers: int
    stages: int
    parts: int
    writes_along_rows: bool
    precision: str

    @property
    def threads(self) -> int:
        return WARP * self.left.warps * self.right.warps * self.layers

    @property
    def depth(self) -> int:
        return _depth(self.layers)

    @property
    def loops(self) -> tuple[Loop, ...]:
        slow, fast = (self.right, self.left) if self.writes_along_rows else (self.left, self.right)
        return (*self.batch, *slow.loops, *fast.loops)

    def __str__(self) -> str:
        text = f"tiles of {self.left.length} x {self.right.length} x {self.depth}" + " in TF32" * (
            self.precision == "tf32"
        )
        return text + f", in {self.parts} parts" * (self.parts > 1)


def best_tiling(nest: Nest, layouts: Layouts, precision: str) -> BlockTiling | None:
    """`precision` is that of products of float32."""
    if not nest.is_matmul or len(nest.reductions) > 1 or nest.inner_stores or nest.ordered:
        return None
    [total] = nest.reductions
    if total.widens:  # tiles are copied to shared memory as they are, and the sums reuse that memory
        return None
    if total.dtype not in MULTIPLY_CYCLES or not all(isinstance(each, Load) for each in total.operands):
        return None
    tilings = _tilings(nest, layouts, precision if total.dtype == "float32" else total.dtype)
    return min(tilings, key=lambda tiling: tiling.cycles, default=None)


def is_scattered(side: Side, inner_loops: Sequence[Loop], layouts: Layouts) -> bool:
    """Whether neighbouring threads copy from different sectors."""
    loops = inner_loops if side.along_depth else side.loops
    return bool(loops) and layouts.stride(side.access, loops[-1]) >= SECTOR_BYTES


def _depth(layers: int) -> int:
    return max(32, 16 * layers)


def _tilings(nest: Nest, layouts: Layouts, precision: str) -> Iterator[BlockTiling]:
    left, right = loads(nest.reductions[0].operands)
    rows, columns = (
        by_stride((loop for loop in nest.loops if loop in own.leaves and loop not in other.leaves), [own], layouts)
        for own, other in ((left, right), (right, left))
    )
    if not rows or not columns or not nest.inner_loops:
        return
    batch = tuple(loop for loop in nest.loops if loop not in (*rows, *columns))
    inner_loops = by_stride(
        nest.inner_loops, [left if hinted_trip_count(rows) > hinted_trip_count(columns) else right], layouts
    )
    along_rows = by_stride((columns[-1], rows[-1]), nest.writes, layouts)[-1] is rows[-1]
    copies = [_copying(access, loops, inner_loops, layouts) for access, loops in ((left, rows), (right, columns))]
    m, n, k, batches = map(hinted_trip_count, (rows, columns, inner_loops, batch))
    most_depth, itemsize = bounds(product(loop.extent for loop in inner_loops))[1], left.buffer.itemsize
    for warp_rows, warp_columns, *counts in itertools.product(WARP_ROWS, WARP_COLUMNS, *[(1, 2, 4, 8)] * 3):
        down, across, layers = counts
        if (warps := down * across * layers) not in WARP_COUNTS:
            continue
        depth, sides = _depth(layers), []
        for (access, loops, along_depth, width), count, length in zip(
            copies, (down, across), (warp_rows, warp_columns), strict=True
        ):
            width = min(width, count * length * depth // (warps * WARP))  # so that every thread has a piece
            sides.append(Side(access, loops, along_depth, width, count, length))
        stage_bytes = sum(side.room(depth) for side in sides) * itemsize
        stages = min(MOST_STAGES, SHARED_BYTES // stage_bytes, -(-max(most_depth, 1) // depth) + 1)
        pieces = [side.length * depth / side.width / WARP for side in sides]
        if stages < 2 or max(pieces) > 16 * warps:
            continue
        fragments = warps * depth / layers / 8
        products = fragments * warp_rows * warp_columns / 128
        issued = (fragments * (warp_rows + warp_columns) + 4 * products + 12 * sum(pieces)) / 4
        moved = sum(side.length for side in sides) * depth * itemsize / SECTOR_BYTES
        step = max(products * MULTIPLY_CYCLES[precision], issued, moved)
        ending = warps * warp_rows * warp_columns / WARP * (2 + (len(nest.epilogue) + 10) / layers / 2)
        tiles = batches * -(-m // sides[0].length) * -(-n // sides[1].length)
        for parts in powers_of_two(min(k // (2 * depth), 2 * PROCESSORS // tiles)):
            steps, rounds = -(-k // (depth * parts)), -(-tiles * parts // PROCESSORS)
            idle = 1 + 2 / (warps * min(rounds, 2))  # few warps cannot hide each other's waits
            cycles = steps * max(rounds * step * idle + 60, 2 * LOAD_CYCLES / (stages - 1)) + rounds * ending
            cycles += 4 * LOAD_CYCLES + (parts > 1) * joining_cycles(batches * m * n, parts)
            yield BlockTiling(
                cycles, sides[0], sides[1], batch, inner_loops, layers, stages, parts, along_rows, precision
            )


def _copying(
    access: Access, loops: tuple[Loop, ...], inner_loops: tuple[Loop, ...], layouts: Layouts
) -> tuple[Access, tuple[Loop, ...], bool, int]:
    def merit(loop: Loop) -> tuple[int, int]:
        return _aligned_run(access, loop, layouts), -layouts.stride(access, loop)

    along_depth = merit(inner_loops[-1]) >= merit(loops[-1])
    return access, loops, along_depth, merit(inner_loops[-1] if along_depth else loops[-1])[0]


def _aligned_run(access: Access, loop: Loop, layouts: Layouts) -> int:
    """How many turns of `loop` one copy can serve: they are consecutive in memory, and start at a multiple."""
    rest = layouts.offset(access) - loop.index
    widths = () if loop in leaves(rest) else powers_of_two(WIDEST_COPY // access.buffer.itemsize)
    fitting = (width for width in widths if all(split_multiples(each, width)[1] == 0 for each in (rest, loop.extent)))
    return max(fitting, default=1)
