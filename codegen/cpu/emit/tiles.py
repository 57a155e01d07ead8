"""Spells a product. A panel of the wide operand stays in the cache while all the rows that need it pass by."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ....runtime.program import ALIGNMENT
from ...ir.index import Loop, Size, bounds, leaves, substitute
from ...ir.loops import Access, Buffer, Nest, loads, nominal_turns
from ...kernels.names import word_for
from ...kernels.printer import Spelled
from ..schedule.lanes import offset
from ..schedule.schedules import Tiling
from .printer import Writer, is_far
from .runs import LONGEST_UNCUT_MATMUL, MATMUL_RUN, Ranges, Runs

SHORTEST_PREFETCHED_SUM = 32
SLOTS_WORTH_TWO_LOOPS = 20_000  # a smaller product gains less from a loop for whole tiles than compiling it costs
LITTLE_USED, TURNS_AHEAD = 32, 32  # with so few rows, a product waits for each element of the other operand
BAND_TILES = 16  # tiles that go through a deep product together; their sums wait on the stack


class Tiles:
    def __init__(self, writer: Writer, nest: Nest, tiling: Tiling, longest_range: int | None) -> None:
        self.writer, self.tiling, self.lanes = writer, tiling, tiling.lanes
        self.nest = nest.substituted(self.lanes.values)
        [self.total] = self.nest.totals
        operands = list(loads(self.total.operands))
        self.wide, self.narrow = operands[tiling.wide], operands[1 - tiling.wide]
        self.row_loop = tiling.row_loop or Loop(1)
        self.others = writer.by_stride(nest, [x for x in nest.loops if x not in (self.row_loop, self.lanes.loop)])
        self.inner_loops = writer.by_stride(nest, nest.inner_loops)
        self.first_row, self.first_vector = Loop(self.row_loop.extent), Loop(self.lanes.vector.extent)
        self.row, self.vector = Loop(tiling.rows), Loop(tiling.vectors)
        self.inside: dict[Loop, Size] = {
            self.row_loop: self.first_row.index + self.row.index,
            self.lanes.vector: self.first_vector.index + self.vector.index,
        }
        most = {
            loop: longest_range if loop is writer.split and longest_range else bounds(loop.extent)[1]
            for loop in self.inner_loops
        }
        is_long = self.total.dtype == "float32" and math.prod(most.values()) > LONGEST_UNCUT_MATMUL
        lengths = [length for length in (tiling.depth_block, MATMUL_RUN * is_long) if length]
        self.runs = Runs(writer, most, min(lengths)) if lengths else None

    def write(self) -> None:
        writer, tiling = self.writer, self.tiling
        size = tiling.rows * tiling.vectors * self.lanes.width * (BAND_TILES if tiling.depth_block else 1)
        sums = writer.assign("sums", f"scratch({word_for(self.total.dtype)}, {size})")
        start, stop = writer.limits(self.lanes.loop, self.lanes)
        with (
            writer.loops([loop for loop in self.others if loop in self.wide.leaves]),
            writer.counting(self.first_vector, start, stop, tiling.vectors, "column"),
        ):
            is_whole = self.lanes.vector.extent % tiling.vectors == 0 and not tiling.ends_anywhere
            self.vectors = self._share("vectors", self.first_vector, stop, tiling.vectors, is_whole)
            with writer.loops([loop for loop in self.others if loop not in self.wide.leaves]):
                if self.runs and tiling.depth_block:
                    self._bands(sums, self.runs)
                    return
                with self._rows(*writer.limits(self.row_loop)):
                    self._prefetch()
                    with self.runs.loop() if self.runs else nullcontext(Ranges()) as ranges:
                        self._multiply(sums, ranges)
                    self._epilogue(sums)

    def _bands(self, sums: str, runs: Runs) -> None:
        """Each run of the wide operand serves a band of rows before the next is fetched."""
        writer, tiling = self.writer, self.tiling
        (start, stop), height = writer.limits(self.row_loop), BAND_TILES * tiling.rows
        band = Loop(self.row_loop.extent)
        with (
            writer.counting(band, start, stop, height, "band"),
            runs.loop() as ranges,
            self._rows(band.index, f"minimum({writer.size(band.index + height)}, {writer.size(stop)})"),
        ):
            waiting = (self.first_row.index - band.index) * tiling.vectors * self.lanes.width
            place = writer.assign("sums", f"{sums} + ({writer.size(waiting)})")
            self._multiply(place, ranges)
            with writer.block(f"if {runs.is_last}"):
                self._epilogue(place)

    @contextmanager
    def _rows(self, start: Size, stop: Size | str) -> Iterator[None]:
        first, last = self.writer.limits(self.row_loop)
        with self.writer.counting(self.first_row, start, stop, self.tiling.rows, "row"):
            self.rows = self._share(
                "rows", self.first_row, last, self.tiling.rows, (last - first) % self.tiling.rows == 0
            )
            yield

    def _share(self, stem: str, first: Loop, stop: Size, most: int, is_whole: bool) -> str:
        """How many of its `most` rows or vectors a tile really has."""
        writer = self.writer
        return str(most) if is_whole else writer.assign(stem, f"minimum({writer.size(stop - first.index)}, {most})")

    def _new_tile(self) -> str:
        shape = f"{word_for(self.total.dtype)}, {self.tiling.rows}, {self.tiling.vectors}, {self.lanes.width}"
        return self.writer.assign("tile", f"zero_tile({shape})")

    def _multiply(self, sums: str, ranges: Ranges) -> None:
        """Sum one run in registers, and leave the total so far in `sums`."""
        writer, most, tile, ranges = self.writer, str(self.tiling.rows), self._new_tile(), dict(ranges)
        for clip in self.tiling.clips:
            start, stop = ranges.get(clip.loop) or map(writer.size, writer.limits(clip.loop))
            ranges[clip.loop] = (
                f"maximum({start}, {writer.size(clip.start)})",
                f"minimum({stop}, {writer.size(clip.stop)})",
            )

        ahead = self._next_panel()

        def loop(rows: str) -> None:
            with writer.loops(self.inner_loops, stem="k", ranges=ranges):
                left = writer.strips(self.narrow.buffer, writer.place(self.narrow, self.inside), self.row)
                right = writer.strips(
                    self.wide.buffer, writer.place(self.wide, self.inside | {self.lanes.lane: 0}), self.vector
                )
                if ahead:
                    writer.line(f"prefetch({ahead} + {writer.size(self.inner_loops[0].index * self.lanes.width)}, 1)")
                for buffer, place, elements in self._strided_needs():
                    writer.line(f"prefetch({writer.pointer(buffer, place)}, {elements})")
                writer.line(f"add_outer({tile}, {left}, {rows}, {right}, {self.vectors})")

        if self.rows == most or self.tiling.cost < SLOTS_WORTH_TWO_LOOPS:
            loop(self.rows)
        else:
            with writer.block(f"if {self.rows} == {most}"):
                loop(most)
            with writer.block("else"):
                loop(self.rows)
        if self.runs:
            with writer.block(f"if {self.runs.is_later}"):
                writer.line(f"add_spilled({tile}, {sums})")
        writer.line(f"spill({tile}, {sums})")

    def _next_panel(self) -> str | None:
        """The strip of the next panel that this tile fetches as it goes, if the weights are too large to be near."""
        writer, layout = self.writer, self.writer.layouts[self.wide.buffer]
        if not (layout.panelled and is_far(self.wide.buffer) and self.tiling.row_loop and len(self.inner_loops) == 1):
            return None
        strip, tile = (
            Loop(self.tiling.vectors),
            (self.first_row.index - writer.limits(self.row_loop)[0]) // self.tiling.rows,
        )
        writer.known[strip] = Spelled(
            writer.assign("strip", f"minimum({writer.size(tile)}, {self.tiling.vectors - 1})")
        )
        later, last = Loop(self.lanes.vector.extent), writer.limits(self.lanes.loop, self.lanes)[1] - 1
        wanted = writer.size(self.first_vector.index + self.tiling.vectors + strip.index)
        # A panel past this thread's last would be taken from the thread that is writing it.
        writer.known[later] = Spelled(writer.assign("strip", f"minimum({wanted}, {writer.size(last)})"))
        place = writer.place(self.wide, {self.lanes.vector: later.index, self.lanes.lane: 0, self.inner_loops[0]: 0})
        return writer.assign("ahead", writer.pointer(self.wide.buffer, place))

    def _strided_needs(self) -> Iterator[tuple[Buffer, Size, int]]:
        """What will soon be needed of a large operand in which each turn of the sum leaps to another line."""
        layouts, narrow, wide = self.writer.layouts, self.narrow.buffer, self.wide.buffer
        place = offset(self.narrow, layouts[narrow])
        if is_far(narrow) and self.row_loop not in leaves(place - self.row_loop.index):
            later = self.first_row.index + 2 * self.tiling.rows + ALIGNMENT // narrow.itemsize
            yield narrow, substitute(place, {self.row_loop: later}), 1
        is_little_used = nominal_turns([self.row_loop, *self.others]) <= LITTLE_USED
        if is_far(wide) and not layouts[wide].panelled and is_little_used and len(self.inner_loops) == 1:
            [turn], lanes = self.inner_loops, self.lanes
            ahead: dict[Loop, Size] = {
                lanes.vector: self.first_vector.index,
                lanes.lane: 0,
                turn: turn.index + TURNS_AHEAD,
            }
            place = self.writer.place(self.wide, ahead)
            yield wide, place, self.tiling.vectors * self.lanes.width

    @contextmanager
    def _each_vector(self) -> Iterator[None]:
        writer = self.writer
        with (
            writer.counting(self.vector, 0, 1 if self.tiling.vectors == 1 else self.vectors, stem="v"),
            writer.counting(self.row, 0, 1 if self.tiling.rows == 1 else self.rows, stem="r"),
        ):
            for loop, position in self.inside.items():
                writer.known[loop] = Spelled(f"({writer.size(position)})")
            yield

    def _prefetch(self) -> None:
        """Ask for what the epilogue would wait for, if it has time to arrive while the tile is summed."""
        accesses = dict.fromkeys([*loads(self.nest.epilogue), *self.nest.writes])
        far: list[Access] = [x for x in accesses if {self.row_loop, self.lanes.lane} <= x.leaves and is_far(x.buffer)]
        if far and nominal_turns(self.inner_loops) >= SHORTEST_PREFETCHED_SUM:
            with self._each_vector():
                for access in far:
                    self.writer.prefetch(access)

    def _epilogue(self, sums: str) -> None:
        writer, width = self.writer, self.lanes.width
        with self._each_vector():
            place = writer.size((self.row.index * self.tiling.vectors + self.vector.index) * width)
            writer.known[self.total] = Spelled(writer.assign("t", f"load({sums} + ({place}), {width})"), True)
            writer.statements(self.nest.epilogue, self.nest.stores)
