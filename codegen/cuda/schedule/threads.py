"""The schedule that any nest can have: a thread, or a team of them, for each turn of its outer loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...ir.index import Loop, Size, size_hint
from ...ir.loops import Access, Nest, hinted_trip_count, loads
from ..hardware import LAUNCH_CYCLES, LOAD_CYCLES, PROCESSORS, SECTOR_BYTES, THREADS_PER_PROCESSOR, WARP
from .layouts import Layouts
from .sorting import lengths

THREADS, JOINT_THREADS = 256, 512
LOADS_IN_FLIGHT = 4  # the turns of an inner loop that overlap once it is unrolled


@dataclass(frozen=True)
class ThreadMapping:
    """Loops are listed slowest first. `serial` loops run in order within each thread.

    A `team` shares the inner loops; its members are neighbours if `adjacent`, and else neighbours have different outer
    turns. The inner loops may first be cut into `parts`, for blocks to share. If `in_block`, a block takes turns round
    after round: all of them, or those of one `row`.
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
        """If it is `in_block`."""
        return self.row.extent if self.row else 1

    def __str__(self) -> str:
        text = f"teams of {self.team} threads" if self.team > 1 else "a thread for each"
        return text + f", in {self.parts} parts" * (self.parts > 1)


def best_sweep(nest: Nest, layouts: Layouts, may_split: bool) -> ThreadMapping:
    return min(_sweeps(nest, layouts, False, None, may_split), key=lambda sweep: sweep.cycles)


def best_sweep_in_block(nest: Nest, layouts: Layouts, row: Loop | None) -> ThreadMapping:
    return min(_sweeps(nest, layouts, True, row, False), key=lambda sweep: sweep.cycles)


def by_stride(loops: Iterable[Loop], accesses: Sequence[Access], layouts: Layouts) -> tuple[Loop, ...]:
    """Slowest first. The last is the one along which a warp touches the fewest sectors."""

    def scattering(loop: Loop) -> tuple[int, int]:
        strides = [layouts.stride(access, loop) for access in accesses]
        return sum(min(stride, SECTOR_BYTES) for stride in strides if stride > 8), max(strides, default=0)

    return tuple(sorted(loops, key=scattering, reverse=True))


def powers_of_two(most: int) -> list[int]:
    """Up to the first that reaches `most`."""
    return [1 << power for power in range((max(most, 1) - 1).bit_length() + 1)]


def _sweeps(nest: Nest, layouts: Layouts, in_block: bool, row: Loop | None, may_split: bool) -> Iterator[ThreadMapping]:
    threads = JOINT_THREADS if in_block else THREADS
    inside = [*loads(nest.body), *(store.access for store in nest.inner_stores)]
    outside = [*loads(nest.epilogue), *(store.access for store in nest.stores)]
    serial = tuple(loop for loop in nest.loops if loop in nest.ordered)
    loops = by_stride((loop for loop in nest.loops if loop not in (*serial, row)), inside or outside, layouts)
    inner_loops = by_stride(nest.inner_loops, inside, layouts)
    outer, inner, repeats = map(_usual_turns, (loops, inner_loops, serial))

    def reaches(accesses: Sequence[Access], along: Sequence[Loop]) -> list[tuple[int, int]]:
        return [
            (layouts.stride(each, along[-1]), size_hint(along[-1].extent)) if along else (0, 1) for each in accesses
        ]

    body = list(zip(reaches(inside, inner_loops), reaches(inside, loops), strict=True))
    epilogue = reaches(outside, loops)
    for team in powers_of_two(min(inner, threads)):
        for adjacent in (True, False)[: 1 + (1 < team < threads)]:
            members = min(team, WARP) if adjacent else max(WARP * team // threads, 1)  # of one team in a warp
            turn = sum(_sectors(members, *down) * _sectors(WARP // members, *across) for down, across in body)
            turn += len(nest.body) / 2 + 4 * len(inner_loops) * (team > 1)
            last = sum(_sectors(WARP // members, *across) for across in epilogue) + len(nest.epilogue) / 2 + 4
            meeting = len(nest.reductions) * (30 * math.log2(members) + (100 + 10 * team / members) * (team > members))
            for parts in powers_of_two(min(inner // (4 * team), 1024)) if may_split and nest.reductions else [1]:
                steps, rounds = -(-inner // (team * parts)), -(-outer * parts * team // threads)
                waiting = LOAD_CYCLES * (1 + bool(inside) * -(-steps // LOADS_IN_FLIGHT)) + meeting
                working = (steps * turn + last + meeting / 30) * min(outer * parts * team, threads) / WARP / 2
                blocks, turns = (hinted_trip_count(filter(None, [row])), rounds) if in_block else (rounds, 1)
                waves = -(-blocks * threads // (PROCESSORS * THREADS_PER_PROCESSOR))
                cycles = turns * (waves * waiting + -(-blocks // PROCESSORS) * working)
                cycles = cycles * repeats + (parts > 1) * joining_cycles(outer, parts)
                yield ThreadMapping(cycles, in_block, row, loops, serial, inner_loops, team, adjacent, parts)


def joining_cycles(outputs: int, parts: int) -> float:
    """What it costs to add up the parts of a reduction in a second kernel."""
    return LAUNCH_CYCLES + 3 * LOAD_CYCLES + outputs * parts / (2 * PROCESSORS)


def _sectors(lanes: int, stride: int, extent: int) -> float:
    """How many sectors some lanes touch, as they take consecutive turns of a loop and those round it."""
    run = min(lanes, max(extent, 1))
    return max(run * min(stride, SECTOR_BYTES) / SECTOR_BYTES, 1) * lanes / run


def _usual_turns(loops: Sequence[Loop]) -> int:
    return hinted_trip_count(loops) * math.prod(max(length.usual, 1) for length in lengths(loops))
