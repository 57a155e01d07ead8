"""Prints the form of a matmul that skips the zeros of its broadcast operand, and the test that chooses that form.

A block of the vector operand is copied to the stack. Each row of a band then adds to its sums just those rows of the
block that meet its non-zero entries. A block that holds NaN or infinity is multiplied by the zeros too.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.index import Loop, Size, ceiling, product
from ...ir.loops import Nest, loads
from ...kernels.names import intrinsic_name
from ...kernels.printer import Printed
from ..schedule.zeros import VECTORS, ZeroSkipping, row_loops
from .printer import CpuPrinter

BAND_ROWS = 128  # they share each copy of a block; their sums wait on the stack
SAMPLED_ROWS = 8
LONGEST_SUM = 1 << 14  # terms; the blocks' sums are added up in float32
# The time of this form, in hundredths of the other's: for the non-zeros, for each row, and shared by a band's rows.
NON_ZERO_COST, ROW_COST, COPY_COST = 115, 20, 400


class SkippingZeros:
    def __init__(self, printer: CpuPrinter, nest: Nest, schedule: ZeroSkipping) -> None:
        self.printer, self.lanes, self.depth, self.block = printer, schedule.lanes, schedule.depth, schedule.block
        self.row_loops = printer.by_stride(nest, row_loops(nest, schedule))
        self.batch = [loop for loop in nest.loops if loop not in (*self.row_loops, self.lanes.loop)]
        self.positions = [loop for loop in nest.inner_loops if loop is not self.depth.loop]
        self.terms = product(loop.extent for loop in nest.inner_loops)
        self.nest = nest.substituted(self.lanes.values)
        [self.reduction] = self.nest.reductions
        operands = list(loads(self.reduction.operands))
        self.dense, self.sparse = operands[schedule.vector_operand], operands[1 - schedule.vector_operand]
        self.dtype, self.width = intrinsic_name(self.reduction.dtype), VECTORS * self.lanes.width
        self.rows = product(stop - start for start, stop in map(printer.limits, self.row_loops))

    def pays(self) -> str:
        """Print code that counts the non-zeros in a few rows, and return the condition for this form."""
        printer, sample = self.printer, Loop(SAMPLED_ROWS)
        start, stop = printer.limits(self.lanes.loop, self.lanes)
        loops = [*self.batch, *self.row_loops]
        rows = product(last - first for first, last in map(printer.limits, loops))
        count = printer.assign("found", f"splat(float32(0), {self.depth.width})")
        with printer.counting(sample, 0, f"minimum({printer.size(rows)}, {SAMPLED_ROWS})", stem="sample"):
            self._locate((2 * sample.index + 1) * rows // (2 * SAMPLED_ROWS), loops)
            for loop in self.positions:
                printer.known[loop] = Printed(f"({printer.size(loop.extent // 2)})")
            with printer.counting(self.depth.vector, 0, self.depth.loop.extent // self.depth.width, stem="k"):
                printer.line(f"{count} = {count} + float32({self._non_zeros()})")
        whole = self.depth.loop.extent // self.depth.width * self.depth.width
        seen = f"maximum({printer.size(SAMPLED_ROWS * whole)}, 1)"
        band = f"minimum({printer.size(self.rows + 1)}, {BAND_ROWS})"
        cost = f"int64(add_lanes({count})) * {NON_ZERO_COST} // {seen} + {ROW_COST} + {COPY_COST} // {band}"
        padded = printer.size(ceiling(stop - start, VECTORS) * VECTORS)
        is_faster = f"({cost}) * ({padded}) < {printer.size(100 * (stop - start))}"
        return f"and_({is_faster}, {printer.size(self.terms)} <= {LONGEST_SUM})"

    def write(self) -> None:
        printer, band, column = self.printer, Loop(self.rows), Loop(self.lanes.vector.extent)
        sums = printer.assign("sums", f"scratch({self.dtype}, {BAND_ROWS * self.width})")
        block = printer.assign("block", f"scratch({self.dtype}, {self.block * self.width})")
        start, stop = printer.limits(self.lanes.loop, self.lanes)
        bands = printer.define("bands", printer.size(ceiling(self.rows, BAND_ROWS)))
        with printer.loops(self.batch), printer.counting(band, 0, bands, stem="band"):
            first = printer.define("first", printer.size(self.rows * band.index // bands))
            height = printer.define("rows", printer.size(self.rows * (band.index + 1) // bands - first))
            with printer.counting(column, start, stop, VECTORS, "column"):
                vectors = printer.assign("vectors", f"minimum({printer.size(stop - column.index)}, {VECTORS})")
                with printer.counting(each := Loop(height), 0, printer.size(height * VECTORS), stem="r"):
                    zeros = f"splat({self.dtype}(0), {self.lanes.width})"
                    printer.line(f"store({sums} + {printer.size(each.index * self.lanes.width)}, {zeros})")
                self._multiply(sums, block, first, height, column.index, vectors)
                with (
                    self._each_row(sums, first, height) as (_, own),
                    self._each_vector(column.index, vectors) as offset,
                ):
                    total = printer.assign("t", f"load({own} + {printer.size(offset)}, {self.lanes.width})")
                    printer.known[self.reduction] = Printed(total, True)
                    printer.statements(self.nest.epilogue, self.nest.stores)

    def _multiply(self, sums: str, block: str, first: Size, height: Size, column: Size, vectors: str) -> None:
        printer, length = self.printer, self.depth.loop.extent
        number = Loop(ceiling(length, self.block))
        with printer.loops(self.positions, stem="k"), printer.counting(number, 0, number.extent, stem="block"):
            start = number.index * self.block
            count = printer.assign("count", f"minimum({printer.size(length - start)}, {self.block})")
            valid = printer.assign("valid", f"int64(shift_right(invert(uint64(0)), uint64(64 - {count})))")
            kept = printer.assign("kept", f"where({self._copy(block, start, count, column, vectors)}, {valid}, 0)")
            # Each row's bits are found a row ahead, which hides their latency and brings its entries into the cache.
            ahead = printer.assign("ahead", self._bits(first, number.index))
            with self._each_row(sums, first, height) as (row, own):
                bits = printer.assign("bits", f"or_(and_({ahead}, {valid}), {kept})")
                following = printer.define("next", f"minimum({printer.size(row + 1)}, {printer.size(self.rows - 1)})")
                printer.line(f"{ahead} = {self._bits(following, number.index)}")
                tile = printer.assign("tile", f"zero_tile({self.dtype}, 1, {VECTORS}, {self.lanes.width})")
                with printer.block(f"while {bits} != 0"):
                    k = printer.define("k", f"trailing_zeros({bits})")
                    printer.line(f"{bits} = and_({bits}, {bits} - 1)")
                    at = printer.offset_at(self.sparse, {self.depth.loop: start + k})
                    left = f"{printer.pointer(self.sparse.buffer, at)}, splat(0, 1), 1"
                    right = f"{block} + {printer.size(k * self.width)}, ramp({VECTORS}) * {self.lanes.width}, {VECTORS}"
                    printer.line(f"add_outer({tile}, {left}, {right})")
                printer.line(f"add_spilled({tile}, {own})")
                printer.line(f"spill({tile}, {own})")

    def _copy(self, block: str, start: Size, count: str, column: Size, vectors: str) -> str:
        """Copy a block of the dense operand, and return the condition that it is not all finite."""
        printer, k = self.printer, Loop(self.block)
        residue = printer.assign("residue", f"splat({self.dtype}(0), {self.lanes.width})")
        with self._each_vector(column, vectors) as offset, printer.counting(k, 0, count, stem="k"):
            x = printer.load(self.dense.substituted({self.depth.loop: start + k.index})).text
            printer.line(f"store({block} + ({printer.size(k.index * self.width + offset)}), {x})")
            printer.line(f"{residue} = {residue} + ({x} - {x})")
        return f"isnan(add_lanes({residue}))"

    def _bits(self, row: Size, block: Size) -> str:
        """A word that tells which of a row's entries in a block are not zero. It may have garbage past their end."""
        printer, depth, parts = self.printer, self.depth, []
        per_block, last = self.block // depth.width, printer.size(depth.vector.extent - 1)
        with printer.scope():
            self._locate(row, self.row_loops)
            for part in range(per_block):
                with printer.scope():
                    vector, is_whole = printer.size(block * per_block + part), depth.vector.extent % per_block == 0
                    printer.known[depth.vector] = Printed(f"({vector})" if is_whole else f"minimum({vector}, {last})")
                    parts.append(f"shift_left(lane_bits({self._non_zeros()}), {part * depth.width})")
        return " + ".join(parts)

    def _non_zeros(self) -> str:
        printer, self.printer.lanes = self.printer, self.depth
        entries = printer.load(self.sparse.substituted(self.depth.values)).text
        printer.lanes = self.lanes
        return f"{entries} != {self.dtype}(0)"

    def _locate(self, number: Size, loops: list[Loop]) -> None:
        """Give the loops the values of their iteration with this number."""
        printer = self.printer
        for loop in reversed(loops):
            start, stop = printer.limits(loop)
            number, position = (0, number) if loop is loops[0] else (number // (stop - start), number % (stop - start))
            printer.known[loop] = Printed(printer.assign("i", printer.size(start + position)))

    @contextmanager
    def _each_row(self, sums: str, first: Size, height: Size) -> Iterator[tuple[Size, str]]:
        """A loop over a band's rows, which yields each one's number and the address of its sums."""
        with self.printer.counting(row := Loop(height), 0, height, stem="r"):
            self._locate(first + row.index, self.row_loops)
            yield (
                first + row.index,
                self.printer.assign("sums", f"{sums} + {self.printer.size(row.index * self.width)}"),
            )

    @contextmanager
    def _each_vector(self, column: Size, vectors: str) -> Iterator[Size]:
        """A loop over the vectors of a strip of columns, which yields each one's offset in the strip."""
        with self.printer.counting(vector := Loop(VECTORS), 0, vectors, stem="v"):
            self.printer.known[self.lanes.vector] = Printed(f"({self.printer.size(column + vector.index)})")
            yield vector.index * self.lanes.width
