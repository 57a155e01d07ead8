"""Spells a pass of a sort. A key's new place is the sum of its ranks in the stretches that the pass merges."""

from __future__ import annotations

from ...ir.index import Size, bounds, ceiling
from ...ir.loops import Access
from ..hardware import WARP
from ..schedule.sorting import MERGED_BITS, Merge
from .printer import Writer


def emit_merge(writer: Writer, nest: Merge) -> Size:
    """Returns the number of blocks. A warp takes neighbouring keys to one stretch, where they search alike."""
    [loop], stretches = nest.loops, 1 << MERGED_BITS
    blocks, bits = ceiling(loop.extent, WARP), nest.within[-1].counter.index * MERGED_BITS
    block = writer.counter("block", "block_number()", max(bounds(blocks)[1], 1))
    stretch, lane = writer.divided(writer.thread, WARP, "lane")
    writer.unravel(block * WARP + lane, [loop])
    source, target = (writer.address(Access(x.buffer, (x.index[0], 0))) for x in (*nest.reads, *nest.writes))
    key, merged = writer.load(nest.reads[0]).text, writer.size(bits + MERGED_BITS)
    first = writer.assign("first", f"shift_left(shift_right({writer.size(loop.index)}, {merged}), {merged})")
    start = writer.assign("start", f"{first} + shift_left({writer.size(stretch)}, {writer.size(bits)})")
    rank = writer.rank(f"{source} + {start}", f"{writer.size(loop.extent)} - {start}", bits, key)
    writer.join_team(rank, "int64", "add", stretches, adjacent=False)
    writer.below(stretch, 1)
    writer.line(f"write({target} + ({first} + {rank}), {key}{writer.masking})")
    return blocks
