"""Prints a register-tiled matmul. A panel of the vector operand stays in the cache while all rows use it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ....runtime.values.arrays import ALIGNMENT
from ....runtime.values.dtypes import itemsize_of
from ...ir.blocks import is_in_blocks
from ...ir.index import Loop, Size, bounds, leaves, product, size_hint, substitute
from ...ir.loops import Access, Buffer, Nest, hinted_trip_count, loads
from ...kernels.names import intrinsic_name
from ...kernels.printer import Printed
from ..schedule.lanes import offset
from ..schedule.schedules import Tiling
from .chunks import LONGEST_UNCUT_MATMUL, MATMUL_CHUNK, Chunks, Ranges
from .printer import CpuPrinter, exceeds_cache

SHORTEST_PREFETCHED_SUM = 32  # terms; a shorter sum ends before the epilogue's prefetched operands could arrive
COST_WORTH_TWO_LOOPS = 20_000  # below this, a separate loop for full tiles gains less than compiling it costs
LITTLE_USED = 32  # with so few rows, a matmul stalls on loading the vector operand, unless it prefetches
PREFETCH_DISTANCE = 32  # iterations of the reduction (not tuned)
LARGEST_WARM_WEIGHTS = 256 << 10  # bytes; a model's other layers push larger ones out of a core's caches
BAND_TILES = 16  # tiles that share each block of a deep matmul's vector operand; their sums wait on the stack


class Tiles:
    def __init__(self, printer: CpuPrinter, nest: Nest, tiling: Tiling, longest_range: int | None) -> None:
        self.printer, self.tiling, self.lanes = printer, tiling, tiling.lanes
        self.depth = depth = tiling.grouping.depth if tiling.grouping else None
        self.nest = nest.substituted(self.lanes.values | ({depth.loop: depth.first} if depth else {}))
        [self.reduction] = self.nest.reductions
        operands = list(loads(self.reduction.operands))
        self.vector_operand, self.broadcast_operand = (
            operands[tiling.vector_operand],
            operands[1 - tiling.vector_operand],
        )
        self.row_loop = tiling.row_loop or Loop(1)
        self.others = printer.by_stride(nest, [x for x in nest.loops if x not in (self.row_loop, self.lanes.loop)])
        self.inner_loops = printer.by_stride(nest, nest.inner_loops)
        self.inner_loops.sort(key=lambda loop: depth is not None and loop is depth.loop)
        self.first_row, self.first_vector = Loop(self.row_loop.extent), Loop(self.lanes.vector.extent)
        self.row, self.vector = Loop(tiling.rows), Loop(tiling.vectors)
        self.inside: dict[Loop, Size] = {
            self.row_loop: self.first_row.index + self.row.index,
            self.lanes.vector: self.first_vector.index + self.vector.index,
        }
        most = {
            loop: longest_range if loop is printer.split and longest_range else bounds(loop.extent)[1]
            for loop in self.inner_loops
        }
        is_long = self.reduction.dtype == "float32" and math.prod(most.values()) > LONGEST_UNCUT_MATMUL
        if depth:
            most[depth.loop] = math.ceil(most[depth.loop] / depth.width)
        lengths = [length for length in (tiling.depth_block, MATMUL_CHUNK * is_long) if length]
        self.chunks = Chunks(printer, most, min(lengths), depth) if lengths else None

    def write(self) -> None:
        printer, tiling = self.printer, self.tiling
        size = tiling.rows * tiling.vectors * self.lanes.width * (BAND_TILES if tiling.depth_block else 1)
        sums = printer.assign("sums", f"scratch({intrinsic_name(self.reduction.dtype)}, {size})")
        if tiling.grouping and tiling.grouping.microkernel.flips:
            dtype, group = self.broadcast_operand.buffer.dtype, tiling.grouping.depth.width
            self.zeros = printer.assign("zeros", f"scratch({dtype}, {group})")
            printer.line(f"store({self.zeros}, splat({dtype}(0), {group}))")
        start, stop = printer.limits(self.lanes.loop, self.lanes)
        with (
            printer.loops([loop for loop in self.others if loop in self.vector_operand.leaves]),
            self._row_blocks() as row_range,
            printer.counting(self.first_vector, start, stop, tiling.vectors, "column"),
        ):
            is_whole = self.lanes.vector.extent % tiling.vectors == 0 and not tiling.has_partial_tiles
            self.vectors = self._valid_count("vectors", self.first_vector, stop, tiling.vectors, is_whole)
            with printer.loops([loop for loop in self.others if loop not in self.vector_operand.leaves]):
                if self.chunks and tiling.depth_block:
                    self._bands(sums, self.chunks, *row_range)
                    return
                with self._rows(*row_range):
                    self._prefetch()
                    with self.chunks.loop() if self.chunks else nullcontext(Ranges()) as ranges:
                        self._multiply(sums, ranges)
                    self._epilogue(sums)

    @contextmanager
    def _row_blocks(self) -> Iterator[tuple[Size, Size]]:
        """Blocking along M: a block of the broadcast operand stays in the cache while all the columns use it."""
        printer, height = self.printer, self.tiling.row_block
        start, stop = printer.limits(self.row_loop)
        if not height:
            yield start, stop
            return
        with printer.counting(top := Loop(self.row_loop.extent), start, stop, height, "top"):
            yield (
                top.index,
                printer.define("bottom", f"minimum({printer.size(top.index + height)}, {printer.size(stop)})"),
            )

    def _bands(self, sums: str, chunks: Chunks, start: Size, stop: Size) -> None:
        """Blocking along K: a band of rows uses each chunk of the vector operand before the next is loaded."""
        printer, tiling = self.printer, self.tiling
        band, height = Loop(self.row_loop.extent), BAND_TILES * tiling.rows
        with (
            printer.counting(band, start, stop, height, "band"),
            chunks.loop() as ranges,
            self._rows(band.index, f"minimum({printer.size(band.index + height)}, {printer.size(stop)})"),
        ):
            waiting = (self.first_row.index - band.index) * tiling.vectors * self.lanes.width
            position = printer.assign("sums", f"{sums} + ({printer.size(waiting)})")
            self._multiply(position, ranges)
            with printer.block(f"if {chunks.is_last}"):
                self._epilogue(position)

    @contextmanager
    def _rows(self, start: Size, stop: Size | str) -> Iterator[None]:
        first, last = self.printer.limits(self.row_loop)
        with self.printer.counting(self.first_row, start, stop, self.tiling.rows, "row"):
            self.rows = self._valid_count(
                "rows", self.first_row, last, self.tiling.rows, (last - first) % self.tiling.rows == 0
            )
            yield

    def _valid_count(self, stem: str, first: Loop, stop: Size, most: int, is_whole: bool) -> str:
        """How many of its `most` rows or vectors a tile really has."""
        printer = self.printer
        return str(most) if is_whole else printer.assign(stem, f"minimum({printer.size(stop - first.index)}, {most})")

    def _new_tile(self, rows: int) -> str:
        shape = f"{intrinsic_name(self.reduction.dtype)}, {rows}, {self.tiling.vectors}, {self.lanes.width}"
        return self.printer.assign("tile", f"zero_tile({shape})")

    def _multiply(self, sums: str, ranges: Ranges) -> None:
        """Sum one chunk in registers, and leave the total so far in `sums`."""
        printer, most, ranges = self.printer, str(self.tiling.rows), dict(ranges)
        tile, grouping = self._new_tile(self.tiling.rows), self.tiling.grouping
        offsets = self._new_tile(1) if grouping and grouping.microkernel.flips else None
        for clip in self.tiling.clips:
            start, stop = ranges.get(clip.loop) or map(printer.size, printer.limits(clip.loop))
            ranges[clip.loop] = (
                f"maximum({start}, {printer.size(clip.start)})",
                f"minimum({stop}, {printer.size(clip.stop)})",
            )

        ahead = self._next_panel()

        def loop(rows: str) -> None:
            for tail in self._steps(ranges):
                left = printer.strips(
                    self.broadcast_operand.buffer, printer.offset_at(self.broadcast_operand, self.inside), self.row
                )
                right = printer.strips(
                    self.vector_operand.buffer,
                    printer.offset_at(self.vector_operand, self.inside | {self.lanes.lane: 0}),
                    self.vector,
                )
                if ahead is not None:
                    printer.line(f"prefetch({printer.pointer(self.vector_operand.buffer, ahead)}, 1)")
                for buffer, position, elements in self._strided_prefetches():
                    printer.line(f"prefetch({printer.pointer(buffer, position)}, {elements})")
                name = "add_dot_products" if grouping else "add_outer"
                printer.line(f"{name}({tile}, {left}, {rows}, {right}, {self.vectors}{tail})")
                if offsets:
                    printer.line(f"{name}({offsets}, {self.zeros}, 0, 1, {right}, {self.vectors}{tail})")

        if self.rows == most or (self.tiling.cost < COST_WORTH_TWO_LOOPS and not is_in_blocks(self.nest)):
            loop(self.rows)
        else:
            with printer.block(f"if {self.rows} == {most}"):
                loop(most)
            with printer.block("else"):
                loop(self.rows)
        if offsets:
            printer.line(f"subtract_row({tile}, {offsets})")
        if self.chunks:
            with printer.block(f"if {self.chunks.is_later}"):
                printer.line(f"add_spilled({tile}, {sums})")
        printer.line(f"spill({tile}, {sums})")

    def _steps(self, ranges: Ranges) -> Iterator[str]:
        """Open the reduction's loops, and yield "" inside them. After them, yield the argument for a partial group."""
        printer, depth = self.printer, self.depth
        if depth is None or not depth.has_tail:
            with printer.loops(self.inner_loops, [depth] if depth else [], "k", ranges):
                yield ""
            return
        start, stop = ranges.get(depth.loop) or map(printer.size, printer.limits(depth.loop, depth))
        whole = printer.size(depth.loop.extent // depth.width)
        with printer.loops(self.inner_loops[:-1], stem="k", ranges=ranges):
            with printer.counting(depth.vector, start, f"minimum({stop}, {whole})", stem="k"):
                yield ""
            with printer.block(f"if {whole} < {stop}"):
                printer.known[depth.vector] = Printed(f"({whole})")
                yield f", {printer.size(depth.loop.extent % depth.width)}"

    def _next_panel(self) -> Size | None:
        """Where in the next panel this tile prefetches, if the weights are too large for the cache."""
        printer, weights = self.printer, self.vector_operand.buffer
        is_cold = size_hint(product(weights.shape)) * weights.itemsize > LARGEST_WARM_WEIGHTS
        if not (printer.layouts[weights].is_panelled and is_cold and self.tiling.row_loop):
            return None
        strip, tile = (
            Loop(self.tiling.vectors),
            (self.first_row.index - printer.limits(self.row_loop)[0]) // self.tiling.rows,
        )
        tile += sum(loop.index for loop in self.others if loop not in self.vector_operand.leaves)
        printer.known[strip] = Printed(
            printer.assign("strip", f"minimum({printer.size(tile)}, {self.tiling.vectors - 1})")
        )
        later, last = Loop(self.lanes.vector.extent), printer.limits(self.lanes.loop, self.lanes)[1] - 1
        wanted = printer.size(self.first_vector.index + self.tiling.vectors + strip.index)
        # A panel past this thread's last would be pulled from the cache of the thread that is writing it.
        printer.known[later] = Printed(printer.assign("strip", f"minimum({wanted}, {printer.size(last)})"))
        return printer.offset_at(self.vector_operand, {self.lanes.vector: later.index, self.lanes.lane: 0})

    def _strided_prefetches(self) -> Iterator[tuple[Buffer, Size, int]]:
        """What to prefetch of a large operand in which each iteration of the reduction reads another cache line."""
        layouts, broadcast_operand, vector_operand = (
            self.printer.layouts,
            self.broadcast_operand.buffer,
            self.vector_operand.buffer,
        )
        position = offset(self.broadcast_operand, layouts[broadcast_operand])
        if exceeds_cache(broadcast_operand) and self.row_loop not in leaves(position - self.row_loop.index):
            later = self.first_row.index + 2 * self.tiling.rows + ALIGNMENT // broadcast_operand.itemsize
            yield broadcast_operand, substitute(position, {self.row_loop: later}), 1
        if self._streams_narrow_weights():
            # The hardware would start late on each of these short panels. The next tile's are one run of memory.
            vectors, first = self.tiling.vectors, {self.lanes.vector: 0, self.lanes.lane: 0}
            done = self.printer.offset_at(self.vector_operand, first)
            next_tile = first | {self.lanes.vector: self.first_vector.index + vectors}
            panels = self.printer.offset_at(self.vector_operand, next_tile) - done
            yield (
                vector_operand,
                panels + done * vectors,
                vectors * self.lanes.width * (self.depth.width if self.depth else 1),
            )
        is_little_used = hinted_trip_count([self.row_loop, *self.others]) <= LITTLE_USED
        if (
            exceeds_cache(vector_operand)
            and not layouts[vector_operand].is_panelled
            and is_little_used
            and len(self.inner_loops) == 1
        ):
            [inner], lanes = self.inner_loops, self.lanes
            ahead: dict[Loop, Size] = {
                lanes.vector: self.first_vector.index,
                lanes.lane: 0,
                inner: inner.index + PREFETCH_DISTANCE,
            }
            position = self.printer.offset_at(self.vector_operand, ahead)
            yield vector_operand, position, self.tiling.vectors * self.lanes.width

    def _streams_narrow_weights(self) -> bool:
        """Whether a single row is multiplied by weights that are narrower than its sums."""
        weights = self.vector_operand.buffer
        is_narrow = weights.itemsize < itemsize_of(self.reduction.dtype) and self.printer.layouts[weights].is_panelled
        return is_narrow and not self.tiling.row_loop and not self.others

    @contextmanager
    def _each_vector(self) -> Iterator[None]:
        printer = self.printer
        with (
            printer.counting(self.vector, 0, 1 if self.tiling.vectors == 1 else self.vectors, stem="v"),
            printer.counting(self.row, 0, 1 if self.tiling.rows == 1 else self.rows, stem="r"),
        ):
            for loop, position in self.inside.items():
                printer.known[loop] = Printed(f"({printer.size(position)})")
            yield

    def _prefetch(self) -> None:
        """Prefetch what the epilogue accesses, if it has time to arrive while the tile is summed."""
        accesses = dict.fromkeys([*loads(self.nest.epilogue), *self.nest.writes])
        uncached: list[Access] = [
            x for x in accesses if {self.row_loop, self.lanes.lane} <= x.leaves and exceeds_cache(x.buffer)
        ]
        if uncached and hinted_trip_count(self.inner_loops) >= SHORTEST_PREFETCHED_SUM:
            with self._each_vector():
                for access in uncached:
                    self.printer.prefetch(access)

    def _epilogue(self, sums: str) -> None:
        printer, width = self.printer, self.lanes.width
        with self._each_vector():
            position = printer.size((self.row.index * self.tiling.vectors + self.vector.index) * width)
            printer.known[self.reduction] = Printed(printer.assign("t", f"load({sums} + ({position}), {width})"), True)
            printer.statements(self.nest.epilogue, self.nest.stores)
