"""Puts all versions of an overwritten buffer in the same memory, with each reader before the write that outdates it.

Lowering gives each version a buffer of its own. A reader that cannot run in time, because it needs a later version
too, gets a copy of what it reads.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..ir.index import Loop, product, size_hint
from ..ir.loops import Access, Buffer, IndirectIndex, Nest, SequentialLoop, copy_nest, hinted_trip_count
from ..ir.units import LoopBody, Unit, Worklist, flattened, units
from .pack import packing_nest, reading_packed


def in_place(nests: Sequence[Nest], previous: Mapping[Buffer, Buffer]) -> list[Nest]:
    """`previous` gives the version that each later version overwrites, in the order in which they are written."""
    return _in_one_memory(nests, (), previous) if previous else list(nests)


def _in_one_memory(
    nests: Sequence[Nest], within: tuple[SequentialLoop, ...], previous: Mapping[Buffer, Buffer]
) -> list[Nest]:
    """Orders a loop's body, and merges the versions that it writes. The nests around then see it write its states."""
    ordered = list(_readers_first(nests, within, previous))
    written = {access.buffer for nest in ordered for access in nest.writes}
    memory: dict[Buffer, Buffer] = {}
    for version, before in previous.items():
        if version in written:
            memory[version] = memory.get(before, before)
    return [nest.retargeted(memory) if memory.keys() & nest.buffers else nest for nest in ordered]


def _readers_first(
    nests: Sequence[Nest], within: tuple[SequentialLoop, ...], previous: Mapping[Buffer, Buffer]
) -> Iterator[Nest]:
    """The nests, with each overwrite put off until nothing else can run."""
    depth = len(within)
    program_units = [
        x if isinstance(x, Nest) else LoopBody(_in_one_memory(x.nests, x.nests[0].within[: depth + 1], previous))
        for x in units(nests, depth)
    ]
    work = Worklist(program_units)
    pending = {unit: flattened([unit]) for unit in program_units}  # with any changes to their nests
    outdates = {
        x: previous[x.writes[0].buffer] for x in pending if isinstance(x, Nest) and x.writes[0].buffer in previous
    }
    unread = Counter(access.buffer for unit in program_units for access in unit.reads)
    unwritten = Counter(access.buffer for unit in program_units for access in unit.writes if not unit.commits)
    computing: list[int] = []
    overwriting: list[Nest] = []
    ready = work.first
    while pending:
        for unit in ready:
            if unit in outdates:
                overwriting.append(unit)
            else:
                heapq.heappush(computing, work.position[unit])
        if computing:
            unit = program_units[heapq.heappop(computing)]
        else:
            possible = (each for each in overwriting if not unwritten[outdates[each]])
            overwriting.remove(unit := min(possible, key=lambda each: unread[outdates[each]]))
            if unread[outdates[unit]]:
                yield from _copies(outdates[unit], pending, unwritten, unit)
        yield from pending.pop(unit)
        unread.subtract(access.buffer for access in unit.reads)
        unwritten.subtract(access.buffer for access in unit.writes if not unit.commits)
        ready = work.finish(unit)


def _copies(old: Buffer, pending: dict[Unit, tuple[Nest, ...]], unwritten: Counter[Buffer], write: Nest) -> list[Nest]:
    """Nests that copy what the `pending` units read of `old`. Those are changed to read the copies."""
    late = [(unit, access) for unit in pending for access in unit.reads if access.buffer is old]
    lookups = {x.access.buffer for _, access in late for x in access.leaves if isinstance(x, IndirectIndex)}
    is_small = sum(hinted_trip_count(access.loops) for _, access in late) < size_hint(product(old.shape))
    is_known = all(isinstance(unit, Nest) for unit, _ in late) and not any(unwritten[each] for each in lookups)
    if not (is_small and is_known):
        whole = Buffer(f"old {old.name}", old.dtype, old.shape)
        for unit in dict(late):
            pending[unit] = tuple(nest.retargeted({old: whole}) for nest in pending[unit])
        return [replace(copy_nest(whole, old, write.origins), within=write.within)]
    copies = []
    for unit, access in late:
        loops = {loop: Loop(loop.extent) for loop in access.loops}
        source = access.substituted({outer: own.index for outer, own in loops.items()})
        copies.append(packing_nest(source, list(loops.values()), write.within, write.origins))
        copied = Access(copies[-1].writes[0].buffer, tuple(loop.index for loop in loops))
        pending[unit] = tuple(reading_packed(nest, access, copied) for nest in pending[unit])
    return copies
