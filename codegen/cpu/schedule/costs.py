"""What each way of running a nest would cost. The figures are rough: they only have to rank the ways."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ....runtime.values.dtypes import is_float, itemsize_of
from ....runtime.values.layout import Layout
from ...ir.batch import counts_samples, independent_batch_loops
from ...ir.index import Loop, Size, as_loop, bounds, product, size_hint
from ...ir.loops import Access, Apply, Buffer, Check, Expression, Load, Nest, Store, hinted_trip_count, loads
from ...target import Target
from .clipping import clips
from .lanes import Lanes, Pattern, offset, pattern, short_step
from .schedules import COST_WORTH_THREADS, Tiling, Transposition, VectorLoop

_SIMPLE = (
    "add sub mul neg abs sign eq neq lt le isnan isinf and or xor invert shift_left shift_right where relu cast "
    "maximum minimum floor ceil trunc rint"
)
OP_COST = {**dict.fromkeys(_SIMPLE.split(), 1), "div": 6, "sqrt": 8}
ROUTINE_COST = 25  # exp, tanh and the like
LOOP_COST = 2
LOOKUP_COST = 2
ADDITION_LATENCY = 8  # a long sum into one accumulator can go no faster
OVERLAPPED_TURNS = 16  # shorter sums overlap with the next ones
LEVEL2_SLOTS = 2.5  # to fetch a vector from the second cache level
MOST_TILE_ROWS = 16
MOST_TILE_VECTORS = 8
MOST_OWNED_VECTORS = 2  # stepping through more panels leads the CPU to prefetch another thread's
RICH_BLOCK_ROWS = 2  # samples that are each much work come in blocks this small
LEAST_REUSE = 16  # places in a sample that use one weight, to pay for fetching it from far away
LEAST_RICH_SAMPLE = 1024
MOST_ROW_POINTERS = 8  # rows that are no fixed distance apart each take an integer register


@dataclass(frozen=True)
class CostModel:
    """The cost model for one machine. `few` is the most rows that a batch has before threads split it by rows."""

    target: Target
    threads: int
    few: int
    shards: Mapping[Buffer, int] = field(default_factory=dict)  # see `shards.py`

    def width(self, nest: Nest) -> int:
        """The lanes that fill a register with the nest's widest float."""
        dtypes = {each.dtype for each in nest.expressions if is_float(each.dtype)}
        dtypes |= {total.dtype for total in nest.reductions if total.kind == "dot"}
        return self.target.lanes(max([4, *(itemsize_of(dtype) for dtype in dtypes)]))

    def is_many(self, loop: Loop) -> bool:
        return counts_samples(loop.extent) and bounds(loop.extent)[0] > self.few

    def sample_loop(self, nest: Nest) -> Loop | None:
        """The loop that tasks take in blocks: one over a large batch, or over samples that are each much work."""
        if nest.split:
            return nest.split.loop if nest.split.over_batch else None
        free = independent_batch_loops(nest)
        return next((loop for loop in free if self.is_many(loop) or shares_work_within(nest, loop)), None)

    @cached_property
    def sharded_extents(self) -> set[Size]:
        return {buffer.shape[axis] for buffer, axis in self.shards.items()}

    def sharded_loop(self, nest: Nest) -> Loop | None:
        """The loop along which threads own the weights that the nest touches."""
        if nest.split and not nest.split.over_batch:
            return nest.split.loop
        owned = (x.index[self.shards[x.buffer]] for x in (*nest.writes, *nest.reads) if x.buffer in self.shards)
        return next(filter(None, map(as_loop, owned)), None)

    def sweep(self, nest: Nest, lanes: Lanes | None, layouts: Mapping[Buffer, Layout]) -> VectorLoop:
        cost = self._statements(nest.epilogue, nest.stores, lanes if _among(lanes, nest.loops) else None, layouts)
        if nest.inner_loops:
            turns = _turns(nest.inner_loops, lanes)
            body = self._statements(nest.body, nest.inner_stores, lanes, layouts)
            body += sum(self._registers(total.dtype, lanes) for total in nest.reductions)
            body += len(nest.lookups) * LOOKUP_COST
            cost += turns * max(body, ADDITION_LATENCY * (turns > OVERLAPPED_TURNS))
            if lanes and _among(lanes, nest.inner_loops):
                cost += len(nest.reductions) * (2 * math.log2(lanes.width) + 2 * lanes.has_tail * turns)
        return VectorLoop(cost * _turns(nest.loops, lanes), lanes)

    def tilings(self, nest: Nest, lanes: Lanes, wide: int, layouts: Mapping[Buffer, Layout]) -> Iterator[Tiling]:
        operands = list(loads(nest.reductions[0].operands))
        epilogue = self._statements(nest.epilogue, nest.stores, lanes, layouts) * _turns(nest.loops, lanes)
        columns, most_depth = _turns([lanes.loop], lanes), bounds(product(x.extent for x in nest.inner_loops))[1]
        row_loops: list[Loop | None] = [loop for loop in nest.loops if loop not in operands[wide].leaves]
        # Owners' columns end at the same place in every kernel, whatever its tile.
        sharers = self.threads if lanes.loop.extent in self.sharded_extents else 1
        share = math.ceil(columns / sharers)
        most_vectors = MOST_OWNED_VECTORS if sharers > 1 and nest.commits else MOST_TILE_VECTORS
        for row_loop in row_loops or [None]:
            height, clipped = hinted_trip_count([row_loop] if row_loop else []), clips(nest, (row_loop, lanes.loop))
            in_few = row_loop is self.sample_loop(nest) and row_loop and shares_work_within(nest, row_loop)
            depth = hinted_trip_count(nest.inner_loops) * math.prod(clip.share for clip in clipped)
            repeats = hinted_trip_count(loop for loop in nest.loops if loop not in (row_loop, lanes.loop))
            narrow = operands[1 - wide]
            regular = _evenly_spaced(narrow, layouts.get(narrow.buffer), row_loop)
            for vectors in range(1, min(share, most_vectors) + 1):
                # Beside the tile, registers hold one row of the wide operand, a broadcast, and without FMA a product.
                room = (self.target.isa.registers - vectors - 2 + self.target.isa.has_fma) // vectors
                if room < 1:
                    break
                most = RICH_BLOCK_ROWS if in_few else MOST_TILE_ROWS if regular else MOST_ROW_POINTERS
                down = math.ceil(height / min(room, most))
                rows, across = math.ceil(height / down), sharers * math.ceil(share / vectors)
                block = self.target.level2_bytes // (8 * vectors * self.target.isa.vector_bytes)
                is_deep = most_depth > 4 * block and down > 1 and not clipped and not nest.split
                cached = down > 1 and depth * vectors * self.target.isa.vector_bytes < self.target.level1_bytes // 2
                fetch = rows + vectors * (1 if cached else LEVEL2_SLOTS)
                step = max(rows * vectors, fetch, ADDITION_LATENCY) + (fetch + LOOP_COST) / 8
                cost = repeats * down * across * (depth * step + 3 * rows * vectors + 10 * LOOP_COST) + epilogue
                yield Tiling(
                    cost * self._imbalance(nest, cost, across),
                    lanes,
                    wide,
                    row_loop,
                    rows,
                    vectors,
                    clipped,
                    block * is_deep,
                    sharers > 1 and (columns % sharers != 0 or share % vectors != 0),
                )

    def transposition(self, nest: Nest, lanes: Lanes, source_lanes: Lanes) -> Transposition:
        squares = (
            _turns(nest.loops, lanes)
            / hinted_trip_count([source_lanes.loop])
            * _turns([source_lanes.loop], source_lanes)
        )
        return Transposition(squares * lanes.width * (4 + math.log2(lanes.width)), lanes, source_lanes)

    def _imbalance(self, nest: Nest, cost: float, panels: int) -> float:
        """What a product loses if its panels of columns do not go evenly to the threads."""
        if cost < COST_WORTH_THREADS or self.sample_loop(nest) or self.sharded_loop(nest):
            return 1
        return min(math.ceil(panels / self.threads) * self.threads / panels, 1.3)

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


def shares_work_within(nest: Nest, samples: Loop) -> bool:
    """Whether a single turn of `samples` is work enough, as an image is: a product finds its reuse inside it."""
    if not nest.is_matmul:
        shapes = (access.buffer.shape for access in (*nest.reads, *nest.writes) if samples.index in access.index)
        largest = max((size_hint(product(shape)) for shape in shapes if len(shape) > 2), default=0)
        return largest >= LEAST_RICH_SAMPLE * hinted_trip_count([samples])

    return all(_usage(nest, samples)) or hinted_trip_count(places(nest, samples)) >= LEAST_REUSE


def places(nest: Nest, samples: Loop) -> list[Loop]:
    """The other loops that a product treats as it treats its samples, such as an image's rows and columns."""
    usage = _usage(nest, samples)
    return [loop for loop in (*nest.loops, *nest.inner_loops) if loop is not samples and _usage(nest, loop) == usage]


def _usage(nest: Nest, loop: Loop) -> tuple[bool, ...]:
    return (loop in nest.loops, *(loop in access.leaves for access in loads(nest.reductions[0].operands)))


def _among(lanes: Lanes | None, loops: Sequence[Loop]) -> bool:
    return lanes is not None and lanes.loop in loops


def _turns(loops: Iterable[Loop], lanes: Lanes | None) -> int:
    steps = ((loop, lanes.width if lanes and loop is lanes.loop else 1) for loop in loops)
    return math.prod(max(math.ceil(size_hint(loop.extent) / step), 1) for loop, step in steps)


def _evenly_spaced(access: Access, layout: Layout | None, loop: Loop | None) -> bool:
    """Whether the turns of `loop` lie a constant distance apart."""
    if layout is None or loop is None:
        return True
    later = access.substituted({loop: loop.index + 1})
    return isinstance(offset(later, layout) - offset(access, layout), int)
