"""Prints a pass of a sort. A key's new position is the sum of its ranks in the stretches that the pass merges."""

from __future__ import annotations

from ...ir.index import Size, bounds, ceiling
from ...ir.loops import Access
from ..hardware import WARP
from ..schedule.sorting import MERGED_BITS, Merge
from .printer import CudaPrinter


def emit_merge(printer: CudaPrinter, nest: Merge) -> Size:
    """Returns the number of blocks. A warp takes neighbouring keys to one stretch, where they search alike."""
    [loop], stretches = nest.loops, 1 << MERGED_BITS
    blocks, bits = ceiling(loop.extent, WARP), nest.within[-1].counter.index * MERGED_BITS
    block = printer.counter("block", "block_number()", max(bounds(blocks)[1], 1))
    stretch, lane = printer.divided(printer.thread, WARP, "lane")
    printer.unravel(block * WARP + lane, [loop])
    source, target = (printer.address(Access(x.buffer, (x.index[0], 0))) for x in (*nest.reads, *nest.writes))
    key, merged = printer.load(nest.reads[0]).text, printer.size(bits + MERGED_BITS)
    first = printer.assign("first", f"shift_left(shift_right({printer.size(loop.index)}, {merged}), {merged})")
    start = printer.assign("start", f"{first} + shift_left({printer.size(stretch)}, {printer.size(bits)})")
    rank = printer.rank(f"{source} + {start}", f"{printer.size(loop.extent)} - {start}", bits, key)
    printer.reduce_team(rank, "int64", "add", stretches, adjacent=False)
    printer.below(stretch, 1)
    printer.line(f"write({target} + ({first} + {rank}), {key}{printer.masking})")
    return blocks
