"""The cost model. Its unit is the time of one simple vector instruction.

The figures are rough estimates, not measurements of each CPU: they only have to rank the schedules of one nest.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ....runtime.values.dtypes import is_float, itemsize_of
from ....runtime.values.layout import Layout
from ...ir.batch import counts_samples, independent_batch_loops
from ...ir.index import Loop, Size, as_loop, bounds, product, size_hint
from ...ir.loops import Access, Apply, Buffer, Check, Expression, Load, Nest, Store, hinted_trip_count, loads
from ...target import Target
from .clipping import clips
from .lanes import Lanes, Pattern, offset, pattern, short_step
from .schedules import COST_WORTH_THREADS, Grouping, Interleaving, Tiling, Transposition, VectorLoop

_SIMPLE = (
    "add sub mul neg abs sign eq neq lt le isnan isinf and or xor invert shift_left shift_right where relu cast "
    "maximum minimum floor ceil trunc rint"
)
OP_COST = {**dict.fromkeys(_SIMPLE.split(), 1), "div": 6, "sqrt": 8}
ROUTINE_COST = 25  # exp, tanh and the like
LOOP_COST = 2  # an increment and a branch
LOOKUP_COST = 2  # an indirect index: its load, and the address arithmetic
WIDENING_COST = 0.5  # it can run beside the multiplications on some CPUs
INTEGER_PRODUCT_COST = 2  # a multiplication and an addition
ADDITION_LATENCY = 8  # a long sum into one accumulator can go no faster
OVERLAPPED_ITERATIONS = 16  # out-of-order execution overlaps a shorter sum with the next one, which hides the latency
LEVEL2_COST = 2.5  # to load a vector from the L2 cache
MOST_TILE_ROWS = 16  # it limits the code for a tile of one vector; wider tiles run out of registers first
FEWEST_BLOCK_TILES = 16  # a block of rows reads all of the other operand again, which fewer would not repay
MOST_TILE_VECTORS = 8  # it only bounds the search (not tuned)
MOST_SHARDED_VECTORS = 2  # with more panels in a tile, the CPU prefetches from another thread's shard
LARGE_SAMPLES_PER_BLOCK = 2  # the block that is assumed for large samples, few of which fit the cache
LEAST_REUSE = 16  # spatial positions in a sample that use each weight; so many amortise loading it from memory
SMALLEST_LARGE_SAMPLE = 1024  # elements, as in a 32 x 32 image (not tuned)
WORST_IMBALANCE = 1.3  # beyond it, threads can divide the rows instead of the columns (not tuned)
MOST_ROW_POINTERS = 8  # rows that are no fixed distance apart each take an integer register


class _TileWork(NamedTuple):
    """What an iteration of a tile's reduction takes, which depends on the dtypes."""

    product: float  # for each accumulator
    row: float  # to prepare each broadcast
    vector: float  # to prepare each vector
    vector_share: float  # the share of a register's bytes that a vector takes in memory
    rows: int  # further rows of accumulators
    registers: int  # for a product that is not fused with its addition, and for constants


@dataclass(frozen=True)
class CostModel:
    """The cost model for one machine. `few` is the most rows that a batch has before threads split it by rows."""

    target: Target
    threads: int
    few: int
    shards: Mapping[Buffer, int] = field(default_factory=dict)  # see `sharding.py`

    def width(self, nest: Nest) -> int:
        """The number of lanes that fill a register with the nest's widest float."""
        dtypes = {each.dtype for each in nest.expressions if is_float(each.dtype)}
        dtypes |= {reduction.dtype for reduction in nest.reductions if reduction.kind == "dot"}
        return self.target.lanes(max([4, *(itemsize_of(dtype) for dtype in dtypes)]))

    def is_many(self, loop: Loop) -> bool:
        return counts_samples(loop.extent) and bounds(loop.extent)[0] > self.few

    def sample_loop(self, nest: Nest) -> Loop | None:
        """The batch loop that tasks take in blocks, if the batch is large or its samples are."""
        if nest.split:
            return nest.split.loop if nest.split.over_batch else None
        free = independent_batch_loops(nest)
        return next((loop for loop in free if self.is_many(loop) or has_large_samples(nest, loop)), None)

    @cached_property
    def sharded_extents(self) -> set[Size]:
        return {buffer.shape[axis] for buffer, axis in self.shards.items()}

    def sharded_loop(self, nest: Nest) -> Loop | None:
        """The loop along the sharded axis of the weights that the nest accesses."""
        if nest.split and not nest.split.over_batch:
            return nest.split.loop
        sharded = (x.index[self.shards[x.buffer]] for x in (*nest.writes, *nest.reads) if x.buffer in self.shards)
        return next(filter(None, map(as_loop, sharded)), None)

    def vector_loop(self, nest: Nest, lanes: Lanes | None, layouts: Mapping[Buffer, Layout]) -> VectorLoop:
        cost = self._statements(nest.epilogue, nest.stores, lanes if _among(lanes, nest.loops) else None, layouts)
        if nest.inner_loops:
            trip_count = _vector_trip_count(nest.inner_loops, lanes)
            body = self._statements(nest.body, nest.inner_stores, lanes, layouts)
            body += sum(self._registers(reduction.dtype, lanes) for reduction in nest.reductions)
            body += len(nest.lookups) * LOOKUP_COST
            cost += trip_count * max(body, ADDITION_LATENCY * (trip_count > OVERLAPPED_ITERATIONS))
            if lanes and _among(lanes, nest.inner_loops):
                cost += len(nest.reductions) * (2 * math.log2(lanes.width) + 2 * lanes.has_tail * trip_count)
        return VectorLoop(cost * _vector_trip_count(nest.loops, lanes), lanes)

    def tilings(
        self,
        nest: Nest,
        lanes: Lanes,
        vector_operand: int,
        layouts: Mapping[Buffer, Layout],
        grouping: Grouping | None = None,
    ) -> Iterator[Tiling]:
        groups, work = grouping.depth if grouping else None, self._tile_work(nest, vector_operand, grouping)
        operands = list(loads(nest.reductions[0].operands))
        epilogue = self._statements(nest.epilogue, nest.stores, lanes, layouts) * _vector_trip_count(nest.loops, lanes)
        columns, most_depth = (
            _vector_trip_count([lanes.loop], lanes),
            bounds(product(x.extent for x in nest.inner_loops))[1] // (groups.width if groups else 1),
        )
        row_loops: list[Loop | None] = [loop for loop in nest.loops if loop not in operands[vector_operand].leaves]
        # Shard boundaries are the same in every kernel, whatever its tile.
        shard_count = self.threads if lanes.loop.extent in self.sharded_extents else 1
        share = math.ceil(columns / shard_count)
        most_vectors = MOST_SHARDED_VECTORS if shard_count > 1 and nest.commits else MOST_TILE_VECTORS
        for row_loop in row_loops or [None]:
            height, clipped = hinted_trip_count([row_loop] if row_loop else []), clips(nest, (row_loop, lanes.loop))
            clipped = tuple(clip for clip in clipped if not groups or clip.loop is not groups.loop)
            has_few_rows = row_loop is self.sample_loop(nest) and row_loop and has_large_samples(nest, row_loop)
            depth = _vector_trip_count(nest.inner_loops, groups) * math.prod(clip.share for clip in clipped)
            outer_trip_count = hinted_trip_count(loop for loop in nest.loops if loop not in (row_loop, lanes.loop))
            broadcast_operand = operands[1 - vector_operand]
            regular = _evenly_spaced(broadcast_operand, layouts.get(broadcast_operand.buffer), row_loop)
            for vectors in range(1, min(share, most_vectors) + 1):
                # Registers also hold a row of the vector operand, and a broadcast or else one for each row.
                free = self.target.isa.registers - vectors - 1 - work.registers
                rows_that_fit = free // (vectors + self.target.isa.architecture.loads_first) - work.rows
                if rows_that_fit < 1:
                    break
                most = LARGE_SAMPLES_PER_BLOCK if has_few_rows else MOST_TILE_ROWS if regular else MOST_ROW_POINTERS
                row_tiles = math.ceil(height / min(rows_that_fit, most))
                rows, column_tiles = math.ceil(height / row_tiles), shard_count * math.ceil(share / vectors)
                # A block along K fills an eighth of the L2 cache. Blocking pays only for a sum of several blocks.
                block = self.target.level2_bytes // (8 * vectors * self.target.isa.vector_bytes)
                is_deep = most_depth > 4 * block and row_tiles > 1 and not clipped and not nest.split
                cached = (
                    row_tiles > 1 and depth * vectors * self.target.isa.vector_bytes < self.target.level1_bytes // 2
                )
                fetch = rows + vectors * (1 if cached else max(LEVEL2_COST * work.vector_share, 1))
                # An iteration is bound by its FMAs, its loads or their latency, and overlaps most other work.
                arithmetic = (rows + work.rows) * vectors * work.product + rows * work.row + vectors * work.vector
                step = max(arithmetic, fetch, ADDITION_LATENCY) + (fetch + LOOP_COST) / 8
                cost = (
                    outer_trip_count * row_tiles * column_tiles * (depth * step + 3 * rows * vectors + 10 * LOOP_COST)
                    + epilogue
                )
                yield Tiling(
                    cost * self._imbalance(nest, cost, column_tiles),
                    lanes,
                    vector_operand,
                    row_loop,
                    rows,
                    vectors,
                    clipped,
                    block * is_deep,
                    shard_count > 1 and (columns % shard_count != 0 or share % vectors != 0),
                    grouping,
                    self._row_block(nest, broadcast_operand, row_loop, rows),
                )

    def _row_block(self, nest: Nest, operand: Access, row_loop: Loop | None, rows: int) -> int:
        """How many rows of the broadcast operand take half of the L2 cache, or 0 if no call has many more."""
        row_bytes = hinted_trip_count(loop for loop in operand.loops if loop is not row_loop) * operand.buffer.itemsize
        tiles = max(self.target.level2_bytes // (2 * row_bytes * rows), FEWEST_BLOCK_TILES)
        is_blocked = row_loop is self.sample_loop(nest) or len(nest.loops) > 2
        return tiles * rows if row_loop and not is_blocked and bounds(row_loop.extent)[1] > 2 * tiles * rows else 0

    def _tile_work(self, nest: Nest, vector_operand: int, grouping: Grouping | None) -> _TileWork:
        [reduction] = nest.reductions
        size = itemsize_of(reduction.dtype) // (grouping.depth.width if grouping else 1)
        vector, broadcast = (itemsize_of(reduction.operands[n].dtype) for n in (vector_operand, 1 - vector_operand))
        flips = bool(grouping and grouping.microkernel.flips)
        if grouping:
            product, is_fused = 1, grouping.microkernel.instruction.accumulates
        else:
            product, is_fused = 1 if is_float(reduction.dtype) else INTEGER_PRODUCT_COST, self.target.isa.has_fma
        row = WIDENING_COST * (2 * (broadcast < size) + flips)
        return _TileWork(product, row, WIDENING_COST * (vector < size), vector / size, flips, flips + (not is_fused))

    def interleaving(self, nest: Nest, lanes: Lanes, depth: Lanes) -> Interleaving:
        return Interleaving(_vector_trip_count(nest.loops, lanes) * (3 + LOOP_COST / depth.width), lanes, depth)

    def transposition(self, nest: Nest, lanes: Lanes, source_lanes: Lanes) -> Transposition:
        squares = (
            _vector_trip_count(nest.loops, lanes)
            / hinted_trip_count([source_lanes.loop])
            * _vector_trip_count([source_lanes.loop], source_lanes)
        )
        return Transposition(squares * lanes.width * (4 + math.log2(lanes.width)), lanes, source_lanes)

    def _imbalance(self, nest: Nest, cost: float, panels: int) -> float:
        """The factor by which a matmul slows down if its column panels do not divide evenly among the threads."""
        if cost < COST_WORTH_THREADS or self.sample_loop(nest) or self.sharded_loop(nest):
            return 1
        return min(math.ceil(panels / self.threads) * self.threads / panels, WORST_IMBALANCE)

    def _statements(
        self,
        expressions: Sequence[Expression],
        stores: Sequence[Store],
        lanes: Lanes | None,
        layouts: Mapping[Buffer, Layout],
    ) -> float:
        cost = sum(self._access(each, lanes, layouts, is_load=True) for each in dict.fromkeys(loads(expressions)))
        cost += sum(self._access(store.access, lanes, layouts, is_load=False) for store in stores)
        for each in expressions:
            if isinstance(each, Apply):
                cost += OP_COST.get(each.name, ROUTINE_COST) * self._registers(each.operands[-1].dtype, lanes)
            elif isinstance(each, Check):
                cost += 6 * self._registers(each.dtype, lanes)
            elif not isinstance(each, Load):
                cost += 0.5
        return cost + LOOP_COST

    def _access(self, access: Access, lanes: Lanes | None, layouts: Mapping[Buffer, Layout], is_load: bool) -> float:
        if lanes is None or lanes.loop not in access.leaves:
            return 1
        registers = self._registers(access.buffer.dtype, lanes)
        access, layout = access.substituted(lanes.values), layouts[access.buffer]
        match pattern(access, layout, lanes):
            case Pattern.SCATTERED if is_load and (step := short_step(access, layout, lanes)):
                return registers * abs(step) * (4 if self.target.isa.has_masks else 8)
            case Pattern.SCATTERED:
                return 4 * lanes.width + 4
            case Pattern.MASKED:
                return registers * (2 if self.target.isa.has_masks else 4)
        return registers

    def _registers(self, dtype: str, lanes: Lanes | None) -> int:
        return math.ceil(lanes.width / self.target.lanes(itemsize_of(dtype))) if lanes else 1


def has_large_samples(nest: Nest, samples: Loop) -> bool:
    """Whether one iteration of `samples` is much work, as an image is. A matmul then reuses weights within it."""
    if not nest.is_matmul:
        shapes = (access.buffer.shape for access in (*nest.reads, *nest.writes) if samples.index in access.index)
        largest = max((size_hint(product(shape)) for shape in shapes if len(shape) > 2), default=0)
        return largest >= SMALLEST_LARGE_SAMPLE * hinted_trip_count([samples])

    return all(_usage(nest, samples)) or hinted_trip_count(spatial_loops(nest, samples)) >= LEAST_REUSE


def spatial_loops(nest: Nest, samples: Loop) -> list[Loop]:
    """The other loops that a matmul uses just as it uses `samples`, such as an image's rows and columns."""
    usage = _usage(nest, samples)
    return [loop for loop in (*nest.loops, *nest.inner_loops) if loop is not samples and _usage(nest, loop) == usage]


def _usage(nest: Nest, loop: Loop) -> tuple[bool, ...]:
    """Whether `loop` is an outer loop of a matmul, and whether each operand depends on it."""
    return (loop in nest.loops, *(loop in access.leaves for access in loads(nest.reductions[0].operands)))


def _among(lanes: Lanes | None, loops: Sequence[Loop]) -> bool:
    return lanes is not None and lanes.loop in loops


def _vector_trip_count(loops: Iterable[Loop], lanes: Lanes | None) -> int:
    steps = ((loop, lanes.width if lanes and loop is lanes.loop else 1) for loop in loops)
    return math.prod(max(math.ceil(size_hint(loop.extent) / step), 1) for loop, step in steps)


def _evenly_spaced(access: Access, layout: Layout | None, loop: Loop | None) -> bool:
    """Whether the access has a constant stride along `loop`."""
    if layout is None or loop is None:
        return True
    later = access.substituted({loop: loop.index + 1})
    return isinstance(offset(later, layout) - offset(access, layout), int)
