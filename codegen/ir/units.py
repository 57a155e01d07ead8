"""The structure of a flat list of nests: the sequential loops that enclose them, and which depend on which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

from .loops import Access, Buffer, Nest, SequentialLoop, predicates

type Enclosed[Item] = tuple[tuple[SequentialLoop, ...], Item]  # an item, after the loops around it, outermost first


def _by_loop[Item](
    items: Iterable[Enclosed[Item]], depth: int
) -> Iterator[tuple[SequentialLoop | None, list[Enclosed[Item]]]]:
    """Neighbouring items that share their loop at `depth`, or that have none there."""
    for deeper, neighbours in groupby(items, lambda item: item[0][depth : depth + 1]):
        yield (deeper[0] if deeper else None), list(neighbours)


def inside_loops[Item](
    items: Iterable[Enclosed[Item]], enter: Callable[[SequentialLoop], AbstractContextManager[None]], depth: int = 0
) -> Iterator[Item]:
    """Yield each item while `enter` holds its loops open. The outermost `depth` loops are open already."""
    for loop, neighbours in _by_loop(items, depth):
        if loop is None:
            yield from (item for _, item in neighbours)
        else:
            with enter(loop):
                yield from inside_loops(neighbours, enter, depth + 1)


class LoopBody:
    """The nests of one sequential loop. Passes treat them as a single unit among the nests around them."""

    commits = False

    def __init__(self, nests: Iterable[Nest]) -> None:
        self.nests = tuple(nests)
        tested = dict.fromkeys(buffer for nest in self.nests for buffer in predicates(nest.within))
        self.reads = [*(access for nest in self.nests for access in nest.reads), *(Access(x, ()) for x in tested)]
        self.writes = [access for nest in self.nests for access in nest.writes]
        self.buffers = list(dict.fromkeys(buffer for nest in self.nests for buffer in nest.buffers) | tested)
        self.checks = any(nest.checks for nest in self.nests)


Unit = Nest | LoopBody


def units(nests: Iterable[Nest], depth: int = 0) -> list[Unit]:
    """Nests that lie within `depth` sequential loops, with those that lie deeper gathered into bodies."""
    found: list[Unit] = []
    for loop, neighbours in _by_loop(((nest.within, nest) for nest in nests), depth):
        inside = [nest for _, nest in neighbours]
        found += [LoopBody(inside)] if loop else inside
    return found


def flattened(program_units: Iterable[Unit]) -> tuple[Nest, ...]:
    return tuple(nest for unit in program_units for nest in (unit.nests if isinstance(unit, LoopBody) else [unit]))


def prerequisites(program_units: Sequence[Unit]) -> dict[Unit, list[Unit]]:
    """For each unit, the earlier ones that last wrote what it accesses, and that read a mutable buffer that it writes.

    Commits do not count, because a read of such a variable means its old value.
    """
    writers: dict[Buffer, Unit] = {}
    readers: defaultdict[Buffer, list[Unit]] = defaultdict(list)  # since the last write
    needs = {}
    for unit in program_units:
        outdated = [reader for access in unit.writes for reader in readers.pop(access.buffer, ())]
        needs[unit] = list(dict.fromkeys([*(writers[x] for x in unit.buffers if x in writers), *outdated]))
        writers |= {access.buffer: unit for access in unit.writes if not access.buffer.is_committed}
        for buffer in (each for each in unit.buffers if each.mutable):
            readers[buffer].append(unit)
    return needs


class Worklist:
    """A topological traversal: a unit becomes ready when all its prerequisites have finished."""

    def __init__(self, program_units: Sequence[Unit]) -> None:
        needs = prerequisites(program_units)
        self.position = {unit: position for position, unit in enumerate(program_units)}
        self.first = [unit for unit in program_units if not needs[unit]]
        self._waiting = {unit: len(needs[unit]) for unit in program_units}
        self._followers: dict[Unit, list[Unit]] = {unit: [] for unit in program_units}
        for unit in program_units:
            for need in needs[unit]:
                self._followers[need].append(unit)

    def finish(self, unit: Unit) -> list[Unit]:
        """Mark `unit` as finished, and return the units that become ready."""
        for follower in self._followers[unit]:
            self._waiting[follower] -= 1
        return [follower for follower in self._followers[unit] if not self._waiting[follower]]
