"""The schedule that any nest can have: a thread, or a team of threads, for each iteration of its outer loops."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ....runtime.cuda.card import Card
from ...ir.index import Loop, Size, ceiling, product, size_hint
from ...ir.loops import Access, Nest, hinted_trip_count, loads
from ..hardware import LAUNCH_CYCLES, LOAD_CYCLES, SECTOR_BYTES, WARP
from .context import ScheduleContext
from .layouts import Layouts
from .sorting import lengths

THREADS, JOINT_THREADS = 256, 512
LOADS_IN_FLIGHT = 4  # the iterations of an inner loop that overlap once LLVM has unrolled it
MOST_PARTS = 1024  # of a split reduction: enough blocks to fill any card, and few enough for one block to combine


@dataclass(frozen=True)
class ThreadMapping:
    """Loops are listed slowest first. `serial` loops run in order within each thread.

    A `team` of threads shares the inner loops. Its members are neighbours if `adjacent`; otherwise neighbouring threads
    have different outer iterations. The inner loops may first be split into `parts`, which different blocks take. If
    `in_block`, one block runs all the outer iterations, in as many rounds as it needs; with a `row` loop there is such
    a block for each of its iterations.
    """

    cycles: float
    in_block: bool
    row: Loop | None
    loops: tuple[Loop, ...]
    serial: tuple[Loop, ...]
    inner_loops: tuple[Loop, ...]
    team: int
    adjacent: bool
    parts: int

    @property
    def threads(self) -> int:
        return JOINT_THREADS if self.in_block else THREADS

    @property
    def blocks(self) -> Size:
        """The number of blocks, if it is `in_block`."""
        return self.row.extent if self.row else 1

    @property
    def steps(self) -> Size:
        """How many iterations of the inner loops each thread takes."""
        return ceiling(product(loop.extent for loop in self.inner_loops), self.team * self.parts)

    @property
    def rounds(self) -> Size:
        """How many times a block's teams go into the outer loops and the parts."""
        return ceiling(self.parts * product(loop.extent for loop in self.loops), self.threads // self.team)

    def __str__(self) -> str:
        text = f"teams of {self.team} threads" if self.team > 1 else "a thread for each element"
        return text + f", split {self.parts} ways" * (self.parts > 1)


def best_mapping(nest: Nest, context: ScheduleContext, may_split: bool) -> ThreadMapping:
    """For a nest that has a kernel to itself."""
    return min(mappings(nest, context, False, None, may_split, ()), key=lambda mapping: mapping.cycles)


def best_mapping_in_block(nest: Nest, context: ScheduleContext, row: Loop | None) -> ThreadMapping:
    """For a nest that may share its kernel."""
    return min(mappings(nest, context, True, row, False, ()), key=lambda mapping: mapping.cycles)


def by_stride(loops: Iterable[Loop], accesses: Sequence[Access], layouts: Layouts) -> tuple[Loop, ...]:
    """Slowest first. The last is the one along which a warp touches the fewest sectors."""

    def scattering(loop: Loop) -> tuple[int, int]:
        strides = [layouts.stride(access, loop) for access in accesses]
        return sum(min(stride, SECTOR_BYTES) for stride in strides if stride > 8), max(strides, default=0)

    return tuple(sorted(loops, key=scattering, reverse=True))


def powers_of_two(most: int) -> list[int]:
    """Up to the first that reaches `most`."""
    return [1 << power for power in range((max(most, 1) - 1).bit_length() + 1)]


def mappings(
    nest: Nest,
    context: ScheduleContext,
    in_block: bool,
    row: Loop | None,
    may_split: bool,
    resident: Collection[Access],
) -> Iterator[ThreadMapping]:
    """Every candidate, with its estimated time. The `resident` operands of the inner loops are on chip already."""
    layouts, card = context.layouts, context.card
    threads = JOINT_THREADS if in_block else THREADS
    inside = [*(x for x in loads(nest.body) if x not in resident), *(store.access for store in nest.inner_stores)]
    outside = [*loads(nest.epilogue), *(store.access for store in nest.stores)]
    serial = tuple(loop for loop in nest.loops if loop in nest.ordered)
    loops = by_stride((loop for loop in nest.loops if loop not in (*serial, row)), inside or outside, layouts)
    inner_loops = by_stride(nest.inner_loops, inside, layouts)
    outer, inner, repeats = map(_usual_trip_count, (loops, inner_loops, serial))

    def reaches(accesses: Sequence[Access], along: Sequence[Loop]) -> list[tuple[int, int]]:
        return [
            (layouts.stride(each, along[-1]), size_hint(along[-1].extent)) if along else (0, 1) for each in accesses
        ]

    body = list(zip(reaches(inside, inner_loops), reaches(inside, loops), strict=True))
    epilogue = reaches(outside, loops)
    for team in powers_of_two(min(inner, threads)):
        for adjacent in (True, False)[: 1 + (1 < team < threads)]:
            members = min(team, WARP) if adjacent else max(WARP * team // threads, 1)  # of one team in a warp
            step = sum(_sectors(members, *down) * _sectors(WARP // members, *across) for down, across in body)
            step = step / 4 + len(nest.body) / 4 if resident else step + len(nest.body) / 2
            step += 4 * len(inner_loops) * (team > 1 and not resident)
            last = sum(_sectors(WARP // members, *across) for across in epilogue) + len(nest.epilogue) / 2 + 4
            meeting = len(nest.reductions) * (30 * math.log2(members) + (100 + 10 * team / members) * (team > members))
            for parts in powers_of_two(min(inner // (4 * team), MOST_PARTS)) if may_split and nest.reductions else [1]:
                steps, rounds = -(-inner // (team * parts)), -(-outer * parts * team // threads)
                stalls = 1 if resident else bool(inside) * -(-steps // LOADS_IN_FLIGHT)
                waiting = LOAD_CYCLES * (1 + stalls) + meeting
                working = (steps * step + last + meeting / 30) * max(
                    min(outer * parts * team, threads) / WARP / 2, 4 * bool(resident)
                )
                blocks, in_turn = (hinted_trip_count(filter(None, [row])), rounds) if in_block else (rounds, 1)
                waves = -(-blocks // (card.multiprocessors * (1 if resident else card.threads // threads)))
                cycles = in_turn * (waves * waiting + -(-blocks // card.multiprocessors) * working)
                cycles = cycles * repeats + (parts > 1) * combining_cycles(outer, parts, card)
                yield ThreadMapping(cycles, in_block, row, loops, serial, inner_loops, team, adjacent, parts)


def combining_cycles(outputs: int, parts: int, card: Card) -> float:
    """What it costs to add up the parts of a split reduction in a second kernel."""
    return LAUNCH_CYCLES + 3 * LOAD_CYCLES + outputs * parts / (2 * card.multiprocessors)


def _sectors(lanes: int, stride: int, extent: int) -> float:
    """How many sectors some lanes touch, as they take consecutive iterations of a loop and of those around it."""
    run = min(lanes, max(extent, 1))
    return max(run * min(stride, SECTOR_BYTES) / SECTOR_BYTES, 1) * lanes / run


def _usual_trip_count(loops: Sequence[Loop]) -> int:
    return hinted_trip_count(loops) * math.prod(max(length.usual, 1) for length in lengths(loops))
