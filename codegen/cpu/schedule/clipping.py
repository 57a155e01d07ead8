"""Clips a convolution's reduction loops, to skip the iterations in which the window lies on zero padding."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ...ir.index import Loop, Size, bounds, ceiling, leaves, split_multiples, substitute
from ...ir.loops import Nest, loads

LONGEST_CLIPPED = 64  # along a longer axis the padding is too small a share to matter


@dataclass(frozen=True)
class Clip:
    """Only the iterations of `loop` from `start` to `stop` contribute. Those limits may lie outside its range."""

    loop: Loop
    start: Size
    stop: Size
    share: float  # the fraction of the iterations that remain


def clips(nest: Nest, tiled: Collection[Loop | None]) -> tuple[Clip, ...]:
    """A clip holds for a whole tile, so it cannot depend on the `tiled` loops."""
    found = {}
    for access in loads(nest.reductions[0].operands):
        for position, (low, high) in zip(access.index, access.buffer.support, strict=False):
            inner, outer = (
                [loop for loop in each if loop in leaves(position)] for each in (nest.inner_loops, nest.loops)
            )
            if len(inner) != 1 or len(outer) != 1 or len(leaves(position)) != 2 or outer[0] in tiled:
                continue
            step, rest = split_multiples(position, inner[0].index)
            trip_count, windows = bounds(inner[0].extent)[1], bounds(outer[0].extent)[1]
            if (
                not isinstance(step, int)
                or not 0 < min(trip_count, windows) <= max(trip_count, windows) <= LONGEST_CLIPPED
            ):
                continue
            near, far = (low - rest, high - rest) if step > 0 else (rest - high + 1, rest - low + 1)
            start, stop = ceiling(near, abs(step)), ceiling(far, abs(step))
            ranges = ([bounds(substitute(end, {outer[0]: n}))[0] for end in (start, stop)] for n in range(windows))
            share = sum(max(min(last, trip_count) - max(first, 0), 0) for first, last in ranges) / (
                trip_count * windows
            )
            if share < 1:
                found[inner[0]] = Clip(inner[0], start, stop, share)
    return tuple(found.values())
