"""Vectorised loops, and the memory access patterns that they cause."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache

from ....runtime.values.layout import Layout
from ...ir.index import Loop, Size, bounds, ceiling, leaves, size_hint, split_multiples, substitute
from ...ir.loops import Access, Buffer, IndirectIndex, Nest

LONGEST_SHORT_STEP = 4  # elements; up to this stride, contiguous loads and shuffles are cheaper than a gather


@dataclass(frozen=True, eq=False)
class Lanes:
    """A vectorised loop: `loop` counts as `width * vector + lane`. Lanes beyond its extent hold garbage."""

    loop: Loop
    width: int

    @cached_property
    def vector(self) -> Loop:
        return Loop(ceiling(self.loop.extent, self.width))

    @cached_property
    def lane(self) -> Loop:
        return Loop(self.width)

    @cached_property
    def first(self) -> Size:
        return 0 if self.vector.extent == 1 else self.vector.index * self.width

    @cached_property
    def values(self) -> dict[Loop, Size]:
        """The substitution that vectorises the loop."""
        return {self.loop: self.first + self.lane.index}

    @cached_property
    def has_tail(self) -> bool:
        """Whether the last vector may be partial."""
        return self.loop.extent % self.width != 0


def fitting_width(extent: Size, most: int) -> int:
    """The power of two that holds `extent`, or `most` if that is less."""
    return min(most, 1 << (max(bounds(extent)[1], 1) - 1).bit_length())


class Pattern(Enum):
    SAME = auto()  # one element for all lanes
    WHOLE = auto()  # consecutive elements, and the garbage lanes fall in padding
    MASKED = auto()  # consecutive elements, with the garbage lanes masked off
    SCATTERED = auto()  # a gather or a scatter


@lru_cache(1024)  # every option for a nest asks again
def offset(access: Access, layout: Layout) -> Size:
    position: Size = layout.offset(access.buffer.shape, access.index)
    return position


def stride(nest: Nest, loop: Loop, lanes: Lanes | None, layouts: Mapping[Buffer, Layout]) -> int:
    """The strides of a nest's accesses along `loop`, in bytes and summed. An indirect index counts as 1."""
    step, moved = lanes.width if lanes and loop is lanes.loop else 1, 0
    for access in (*nest.reads, *nest.writes):
        position = offset(access, layouts[access.buffer])
        moves = {atom: 1 for atom in leaves(position) if isinstance(atom, IndirectIndex) and loop in atom.leaves}
        moved += (
            abs(size_hint(substitute(position, moves | {loop: step})) - size_hint(position)) * access.buffer.itemsize
        )
    return moved


def short_step(access: Access, layout: Layout, lanes: Lanes) -> int | None:
    """The stride between lanes, if it is so short that loading the whole span beats a gather."""
    step, rest = split_multiples(offset(access, layout), lanes.lane.index)
    return (
        step
        if isinstance(step, int) and 0 < abs(step) <= LONGEST_SHORT_STEP and lanes.lane not in leaves(rest)
        else None
    )


def pattern(access: Access, layout: Layout, lanes: Lanes | None) -> Pattern:
    """The pattern of an access to which `lanes.values` has been applied."""
    if lanes is None or lanes.lane not in access.leaves:
        return Pattern.SAME
    if lanes.lane in leaves(offset(access, layout) - lanes.lane.index):
        return Pattern.SCATTERED
    fastest = layout.fastest_axis
    padded = (
        layout.tile_extent(fastest) % lanes.width == 0
        and access.index[fastest] == lanes.values[lanes.loop]
        and access.buffer.shape[fastest] == lanes.loop.extent
    )
    return Pattern.WHOLE if padded or not lanes.has_tail else Pattern.MASKED
