"""The turns of a product's inner loops in which a window lies on zero padding, and which can be left out."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...ir.index import Loop, Size, bounds, ceiling, leaves, split_multiples, substitute
from ...ir.loops import Nest, loads

LONGEST_CLIPPED = 64  # along a longer axis the padding is too small a share to matter


@dataclass(frozen=True)
class Clip:
    """Only the turns of `loop` from `start` to `stop` count. Those may lie outside it."""

    loop: Loop
    start: Size
    stop: Size
    share: float  # of the turns that are left


def clips(nest: Nest, tiled: Collection[Loop | None]) -> tuple[Clip, ...]:
    """A clip holds for a whole tile, so it cannot depend on the `tiled` loops."""
    found = {}
    for access in loads(nest.reductions[0].operands):
        for place, (low, high) in zip(access.index, access.buffer.support, strict=False):
            inner, outer = ([loop for loop in each if loop in leaves(place)] for each in (nest.inner_loops, nest.loops))
            if len(inner) != 1 or len(outer) != 1 or len(leaves(place)) != 2 or outer[0] in tiled:
                continue
            step, rest = split_multiples(place, inner[0].index)
            turns, windows = bounds(inner[0].extent)[1], bounds(outer[0].extent)[1]
            if not isinstance(step, int) or not 0 < min(turns, windows) <= max(turns, windows) <= LONGEST_CLIPPED:
                continue
            near, far = (low - rest, high - rest) if step > 0 else (rest - high + 1, rest - low + 1)
            start, stop = ceiling(near, abs(step)), ceiling(far, abs(step))
            ranges = ([bounds(substitute(end, {outer[0]: n}))[0] for end in (start, stop)] for n in range(windows))
            share = sum(max(min(last, turns) - max(first, 0), 0) for first, last in ranges) / (turns * windows)
            if share < 1:
                found[inner[0]] = Clip(inner[0], start, stop, share)
    return tuple(found.values())
