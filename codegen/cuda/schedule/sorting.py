"""What a GPU's nests have beyond a CPU's: the passes of a merge sort, and searches and loops in what it has sorted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from ...ir.guards import Derived, ShapeGuards
from ...ir.index import Atom, Loop, Shape, Size, Symbol, bounds, interned, leaves, size_hint
from ...ir.loops import Access, IndirectIndex, Nest
from ..hardware import LOAD_CYCLES, WARP

MERGED_BITS = 4  # a pass of the sort merges 2**4 sorted stretches into one


@dataclass(frozen=True, eq=False)
class Merge(Nest):
    """A pass of the sort. It is written as a copy, but each key goes to its position in a longer sorted stretch."""


class Merging:
    """The one schedule of a `Merge`: a warp for each stretch that it merges."""

    cycles, threads = 10.0 * LOAD_CYCLES, WARP << MERGED_BITS

    def __str__(self) -> str:
        return f"sorts, merging {1 << MERGED_BITS} stretches into one"


class Rank(IndirectIndex):
    """How many keys are below `key`, in the sorted row that starts at `access` and has up to `2**bits` of them."""

    def __init__(self, access: Access, bits: Size, key: Size) -> None:
        Atom.__init__(self, 0, bounds(access.buffer.shape[1])[1], *access.index, key)
        self.access, self.extent, self.bits, self.key = access, access.buffer.shape[1] + 1, bits, key

    def rebuilt(self, parts: Shape) -> Size:
        return interned(Rank, Access(self.access.buffer, parts[:-1]), self.bits, parts[-1])


class Length(IndirectIndex):
    """That of a run: the only extent of a loop on which threads disagree. Schedules assume the `usual` one."""

    def __init__(self, access: Access, most: Size, usual: int) -> None:
        super().__init__(access, most + 1)
        self.usual = usual

    def __repr__(self) -> str:
        return "a run"


@dataclass(frozen=True, eq=False)
class AlongRuns(Nest):
    """A nest whose loops may have a `Length`. It reads that, even if it reads nothing else of the runs."""

    @cached_property
    def lookups(self) -> list[Access]:
        return [*super().lookups, *(each.access for each in lengths((*self.loops, *self.inner_loops)))]


def lengths(loops: Iterable[Loop]) -> list[Length]:
    return [atom for loop in loops for atom in leaves(loop.extent) if isinstance(atom, Length)]


def bits_of(count: Size, guards: ShapeGuards) -> Size:
    """The least b for which `count <= 2**b`."""
    least, most, usual = (max(each - 1, 0).bit_length() for each in (*bounds(count), size_hint(count)))
    if least == most:
        return most
    bits = Symbol(f"bits{len(guards.symbols)}", least, most, usual)
    guards.symbols[bits] = Derived("bits", (count,))
    return bits.index
