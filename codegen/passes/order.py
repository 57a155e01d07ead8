"""Orders nests so that a call first computes and then updates its variables, in place wherever that is safe."""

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

# Multiplications; they take a core about a tenth of a second, so Ctrl-C should be able to stop it.
LONG_MATMUL = 1 << 32


def order(loop_program: LoopProgram) -> LoopProgram:
    """The program with its nests in an order in which they can run.

    A nest writes a variable only after every other reader of the old value, and after every point at which the call
    may end early. Where no order allows that, it writes a temporary, which is copied at the end. A mutable
    variable does not wait: the nests that undo its writes come last.
    """
    program_units = units(nest for nest in loop_program.nests if not nest.undoes)
    work = Worklist(program_units)
    commits = _Commits(program_units)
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
            unit = program_units[heapq.heappop(computing)[1]]
            ordered.append(unit)
        else:
            unit = commits.take()
            held = {each: Buffer(f"new {each.name}", each.dtype, each.shape) for each in commits.unsafe(unit)}
            copies += [copy_nest(variable, temporary, unit.origins) for variable, temporary in held.items()]
            ordered.append(_redirected(unit, held) if held else unit)
        commits.note_run(unit)
        ready = work.finish(unit)
    nests = flattened([*ordered, *copies])
    undoing = (nest for nest in loop_program.nests if nest.undoes)
    return replace(loop_program, nests=(*delayed(nests, _fills(nests)), *undoing))


class _Commits:
    """The nests that are ready to write variables. A blocked one is retested only when its blockers have run."""

    def __init__(self, program_units: Sequence[Unit]) -> None:
        self.waiting: OrderedDict[Nest, int] = OrderedDict()  # with their numbers in order of arrival
        self._readers = Counter(buffer for unit in program_units for buffer in _variables_read(unit))
        self._exits = sum(map(_may_end_the_call, program_units))
        self._arrived: list[Nest] = []
        self._candidates: list[int] = []
        self._writers: defaultdict[Buffer, list[int]] = defaultdict(list)

    def add(self, nest: Nest) -> None:
        self.waiting[nest] = number = len(self._arrived)
        self._arrived.append(nest)
        heapq.heappush(self._candidates, number)
        for access in nest.writes:
            self._writers[access.buffer].append(number)

    def unsafe(self, nest: Nest) -> list[Buffer]:
        """The variables that `nest` must not write yet."""
        targets, own = (target for target in nest.writes if target.buffer.is_committed), _variables_read(nest)
        return [
            x.buffer
            for x in targets
            if self._exits or self._readers[x.buffer] > (x.buffer in own) or _reads_other_elements(nest, x)
        ]

    def take(self) -> Nest:
        """The first nest that is safe, or else the first that can write to a temporary instead."""
        while self._candidates:
            if (nest := self._arrived[heapq.heappop(self._candidates)]) in self.waiting and not self.unsafe(nest):
                break
        else:
            # An in-place scatter reads no other variable and has no dependants, so it is safe once all else has run.
            nest = next(each for each in self.waiting if not each.updates_in_place)
        del self.waiting[nest]
        return nest

    def note_run(self, unit: Unit) -> None:
        read = _variables_read(unit)
        self._readers.subtract(read)
        self._exits -= (is_exit := _may_end_the_call(unit))
        freed = (number for buffer in read if self._readers[buffer] <= 1 for number in self._writers[buffer])
        for number in self.waiting.values() if is_exit and not self._exits else freed:
            heapq.heappush(self._candidates, number)


def delayed(nests: Sequence[Nest], movable: Collection[Nest]) -> Iterator[Nest]:
    """Sink each movable nest to just before the next other user of its result, which then finds it in the cache.

    A movable nest must write one buffer. It moves past no write to what it reads, and into no sequential loop.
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
    """The nests that zero a buffer with a batch axis, and those that zero a table and then scatter into it."""
    writers = defaultdict(list)
    for nest in nests:
        for buffer in dict.fromkeys(access.buffer for access in nest.writes if _is_filled_once(access.buffer)):
            writers[buffer].append(nest)
    found = []
    for buffer, making in writers.items():
        if any(map(counts_samples, buffer.shape)):
            found += [nest for nest in making if not nest.reads]
        elif making[-1].ordered and not making[0].reads:
            found += making
    return {nest for nest in found if not nest.checks and len({access.buffer for access in nest.writes}) == 1}


def _is_filled_once(buffer: Buffer) -> bool:
    return buffer.is_scratch and not buffer.mutable


def samples_first(loop_program: LoopProgram) -> LoopProgram:
    """Where a nest runs over both a sequence and a batch, the batch comes first, and so is its `batch_loop`."""
    steps = {sequential.steps for nest in loop_program.nests for sequential in nest.within}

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
    """The priority of a ready unit; lower runs first.

    Work that is independent of the batch (0) precedes work within samples (2), and reductions across samples (3) come
    last. That keeps the work within samples together, so that it can run in blocks of rows. Split reductions (1) run in
    those blocks too, as early as they can, which shortens their operands' lifetimes.
    """
    if isinstance(unit, LoopBody):
        return 2
    if unit.split or batch_loop(unit):
        return 1 if unit.split else 2
    # A loop whose trip count is read from data, as over a scatter's sorted entries, also reduces across samples.
    return 3 * any(varies(loop.extent) for loop in (*unit.loops, *unit.inner_loops))


def _may_end_the_call(unit: Unit) -> bool:
    """A check may fail, and Ctrl-C may stop a loop, or a long matmul that updates nothing itself."""
    if isinstance(unit, LoopBody) or unit.checks:
        return True
    most = bounds(product(loop.extent for loop in (*unit.loops, *unit.inner_loops)))[1]
    return unit.is_matmul and not unit.commits and most > LONG_MATMUL


def _variables_read(unit: Unit) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in unit.reads if access.buffer.is_committed))


def _reads_other_elements(nest: Nest, target: Access) -> bool:
    """Whether the nest reads its target buffer at another index, or inside its inner loops."""
    elsewhere = any(access.buffer is target.buffer and access != target for access in nest.reads)
    return elsewhere or any(access.buffer is target.buffer for access in loads(nest.body))


def _redirected(nest: Nest, held: dict[Buffer, Buffer]) -> Nest:
    return nest.mapped(lambda each: each, lambda access: Access(held.get(access.buffer, access.buffer), access.index))
