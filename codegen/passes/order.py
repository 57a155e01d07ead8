"""Orders nests so that a step computes and then commits, and variables are updated in place wherever that is safe."""

from __future__ import annotations

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..ir.batch import batch_loop, batch_loops, counts_samples
from ..ir.index import AxisRole, Loop, bounds, product, varies
from ..ir.loops import Access, Buffer, LoopProgram, Nest, copy_nest, loads
from ..ir.units import LoopBody, Unit, Worklist, flattened, units

LONG_MATMUL = 1 << 32  # multiplications, which take a core some tenth of a second


def order(loop_program: LoopProgram) -> LoopProgram:
    """The routine with its nests in an order that is right as it stands.

    A nest writes a variable only after every other reader of the old value, and after every point at which the call
    may end early. Where no order allows that, it writes a temporary, which is copied at the end.
    """
    parts = units(loop_program.nests)
    work = Worklist(parts)
    commits = _Commits(parts)
    computing: list[tuple[int, int]] = []
    ordered: list[Unit] = []
    copies: list[Nest] = []
    ready = work.first
    while ready or computing or commits.waiting:
        for unit in ready:
            if isinstance(unit, Nest) and unit.commits:
                commits.add(unit)
            else:
                heapq.heappush(computing, (_phase(unit), work.position[unit]))
        if computing:
            unit = parts[heapq.heappop(computing)[1]]
            ordered.append(unit)
        else:
            unit = commits.take()
            held = {each: Buffer(f"new {each.name}", each.dtype, each.shape) for each in commits.unsafe(unit)}
            copies += [copy_nest(variable, temporary, unit.origins) for variable, temporary in held.items()]
            ordered.append(_redirected(unit, held) if held else unit)
        commits.note_run(unit)
        ready = work.finish(unit)
    nests = flattened([*ordered, *copies])
    return replace(loop_program, nests=tuple(delayed(nests, _fills(nests))))


class _Commits:
    """The nests that are ready to write variables. One that must wait is looked at again only when that may change."""

    def __init__(self, parts: Sequence[Unit]) -> None:
        self.waiting: OrderedDict[Nest, int] = OrderedDict()  # with their numbers in order of arrival
        self._readers = Counter(buffer for unit in parts for buffer in _variables_read(unit))
        self._exits = sum(map(_may_end_the_call, parts))
        self._arrived: list[Nest] = []
        self._hopeful: list[int] = []
        self._writers: defaultdict[Buffer, list[int]] = defaultdict(list)

    def add(self, nest: Nest) -> None:
        self.waiting[nest] = number = len(self._arrived)
        self._arrived.append(nest)
        heapq.heappush(self._hopeful, number)
        for access in nest.writes:
            self._writers[access.buffer].append(number)

    def unsafe(self, nest: Nest) -> list[Buffer]:
        """The variables that it may not write now."""
        targets, own = (target for target in nest.writes if target.buffer.kind == "variable"), _variables_read(nest)
        return [
            x.buffer for x in targets if self._exits or self._readers[x.buffer] > (x.buffer in own) or _strays(nest, x)
        ]

    def take(self) -> Nest:
        """The first that is safe, or else the first that can write a copy."""
        while self._hopeful:
            if (nest := self._arrived[heapq.heappop(self._hopeful)]) in self.waiting and not self.unsafe(nest):
                break
        else:
            # A patch reads no other variable and nothing waits for it, so it is safe once all else has run.
            nest = next(each for each in self.waiting if not each.updates_in_place)
        del self.waiting[nest]
        return nest

    def note_run(self, unit: Unit) -> None:
        read = _variables_read(unit)
        self._readers.subtract(read)
        self._exits -= (is_exit := _may_end_the_call(unit))
        freed = (number for buffer in read if self._readers[buffer] <= 1 for number in self._writers[buffer])
        for number in self.waiting.values() if is_exit and not self._exits else freed:
            heapq.heappush(self._hopeful, number)


def delayed(nests: Sequence[Nest], movable: Collection[Nest]) -> Iterator[Nest]:
    """Each movable nest goes just before the next other user of what it writes, which then finds that in the cache.

    It must write one buffer. It passes no write to what it reads, and enters no repeat.
    """
    held: defaultdict[Buffer, list[Nest]] = defaultdict(list)  # by what they write
    readers: defaultdict[Buffer, list[Buffer]] = defaultdict(list)
    for unit in units(nests):
        target = unit.writes[0].buffer if unit in movable else None
        needed = [*unit.buffers, *(each for access in unit.writes for each in readers.pop(access.buffer, ()))]
        yield from [nest for buffer in needed if buffer is not target for nest in held.pop(buffer, ())]
        if target and isinstance(unit, Nest):
            held[target].append(unit)
            for access in unit.reads:
                readers[access.buffer].append(target)
        else:
            yield from flattened([unit])
    yield from chain.from_iterable(held.values())


def _fills(nests: Sequence[Nest]) -> set[Nest]:
    """The nests that make zeros for each sample, and those that make a table of zeros and scatter into it."""
    writers = defaultdict(list)
    for nest in nests:
        for buffer in dict.fromkeys(access.buffer for access in nest.writes if access.buffer.is_scratch):
            writers[buffer].append(nest)
    found = []
    for buffer, making in writers.items():
        if any(map(counts_samples, buffer.shape)):
            found += [nest for nest in making if not nest.reads]
        elif making[-1].ordered and not making[0].reads:
            found += making
    return {nest for nest in found if not nest.checks and len({access.buffer for access in nest.writes}) == 1}


def samples_first(loop_program: LoopProgram) -> LoopProgram:
    """Where a nest runs over both a sequence and a batch, the batch comes first, and so is its `batch_loop`."""
    steps = {repeat.steps for nest in loop_program.nests for repeat in nest.within}

    def arranged(loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
        movable = batch_loops(loops)
        # A number of steps may also be a formula, such as a sequence's length less one.
        moved = iter(sorted(movable, key=lambda loop: loop.role is AxisRole.SEQUENCE or loop.extent in steps))
        return tuple(next(moved) if loop in movable else loop for loop in loops)

    nests = (
        x if x.ordered else replace(x, loops=arranged(x.loops), inner_loops=arranged(x.inner_loops))
        for x in loop_program.nests
    )
    return replace(loop_program, nests=tuple(nests))


def _phase(unit: Unit) -> int:
    """Work that needs no sample, then work within samples, then sums across them: the middle can run in row blocks.

    Sums that run in those blocks too come as soon as they can, which ends their operands' lives.
    """
    if isinstance(unit, LoopBody):
        return 2
    if unit.split or batch_loop(unit):
        return 1 if unit.split else 2
    # A loop whose length is read from data, as along a scatter's sorted entries, crosses samples too.
    return 3 * any(varies(loop.extent) for loop in (*unit.loops, *unit.inner_loops))


def _may_end_the_call(unit: Unit) -> bool:
    """A check may fail, and Ctrl-C may stop a loop, or a long matmul that updates nothing itself."""
    if isinstance(unit, LoopBody) or unit.checks:
        return True
    most = bounds(product(loop.extent for loop in (*unit.loops, *unit.inner_loops)))[1]
    return unit.is_matmul and not unit.commits and most > LONG_MATMUL


def _variables_read(unit: Unit) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in unit.reads if access.buffer.kind == "variable"))


def _strays(nest: Nest, target: Access) -> bool:
    """Whether the nest reads its target elsewhere than where, and when, it writes it."""
    elsewhere = any(access.buffer is target.buffer and access != target for access in nest.reads)
    return elsewhere or any(access.buffer is target.buffer for access in loads(nest.body))


def _redirected(nest: Nest, held: dict[Buffer, Buffer]) -> Nest:
    return nest.mapped(lambda each: each, lambda access: Access(held.get(access.buffer, access.buffer), access.index))
