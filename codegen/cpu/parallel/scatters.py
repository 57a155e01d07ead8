"""The CPU's means of keeping `scatter_policy`: summing before an update in place, and float64 for crowded rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ...ir.index import Loop, Size, ceiling, interned, leaves, product, terms
from ...ir.loops import (
    Access,
    Apply,
    Buffer,
    Expression,
    IndirectIndex,
    Load,
    LoopProgram,
    Nest,
    Number,
    Store,
    axes_of,
    load,
)
from ...passes.padding import placing, zeroing
from ...passes.views import reshaped_index
from ...scatter import LONGEST_FLOAT32_RUN, may_crowd, sums_before_update

CROWDED = LONGEST_FLOAT32_RUN + 1  # a row's tally counts up to here; `CROWDED + n` says that it has float64 sum n


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedScatter(Nest):
    """A scatter whose entries have been counted. An entry whose row's `tally` is `CROWDED` or more runs `crowded()`.

    It is scheduled as the plain scatter, which is the usual case. No other nest touches `wide_sum`.
    """

    entries: tuple[Loop, ...]
    tally: Access
    is_first: Access  # whether the entry is the first of its row
    wide_sum: Access

    @cached_property
    def reads(self) -> list[Access]:
        return [*super().reads, self.tally, self.is_first, self.wide_sum]

    def mapped(self, change: Callable[[Expression], Expression], place: Callable[[Access], Access]) -> Nest:
        moved = replace(self, tally=place(self.tally), is_first=place(self.is_first), wide_sum=place(self.wide_sum))
        return Nest.mapped(moved, change, place)

    def crowded(self) -> Nest:
        """The table always holds the rounded sum so far, so the sums need neither clearing nor a pass of their own."""
        [store] = self.stores
        old, addend = (Apply("float64", (each,), "cast") for each in store.value.operands)
        before = Apply("float64", (load(self.is_first), old, load(self.wide_sum)), "where")
        total = Apply("float64", (before, addend), "add")
        return Nest(self.loops, (Store(self.wide_sum, total), Store(store.access, Apply("float32", (total,), "cast"))))


def with_accurate_scatters(loop_program: LoopProgram) -> LoopProgram:
    """Takes nests as lowering leaves them."""
    nests: list[Nest] = []
    for nest in loop_program.nests:
        addend = _float32_addend(nest)
        if addend and nest.updates_in_place and sums_before_update(_colliding(nest)):
            nests += (replace(each, origins=nest.origins) for each in _summed_first(nest, addend))
        elif addend and not nest.is_spread and may_crowd(_colliding(nest)):
            *counting, scatter = (replace(x, within=nest.within, origins=nest.origins) for x in _counted(nest))
            # Routing needs the scatter to follow the nest that fills its table.
            fills = bool(nests) and nests[-1].writes[0].buffer is nest.writes[0].buffer
            nests[len(nests) - fills :] = [*counting, *nests[len(nests) - fills :], scatter]
        else:
            nests.append(nest)
    return replace(loop_program, nests=tuple(nests))


def _float32_addend(nest: Nest) -> Expression | None:
    match nest.stores:
        case [Store(target, Apply("float32", (Load() as old, addend), "add"))] if old.access == target:
            return addend
    return None


def _looked_up(target: Access) -> set[Loop]:
    """The loops on which the indices that are read from memory depend."""
    lookups = (atom for atom in target.leaves if isinstance(atom, IndirectIndex))
    return {atom for lookup in lookups for atom in lookup.leaves if isinstance(atom, Loop)}


def _colliding(nest: Nest) -> Size:
    """How many turns may land on one element. Of the loops that slide along an axis, the others settle the longest."""
    [target], free = nest.writes, [loop for loop in nest.loops if loop in nest.ordered]
    for place in target.index:
        steps = (factors[0] for factors, _ in terms(place) if len(factors) == 1)
        if sliding := [loop for loop in steps if loop in free and loop not in _looked_up(target)]:
            free.remove(max(sliding, key=lambda loop: loop.high))
    return product(loop.extent for loop in free)


def _parts(nest: Nest) -> tuple[tuple[Loop, ...], tuple[Loop, ...], Access]:
    """The loops over entries, those along a row, and an entry's place in a new table with an integer for each row."""
    [target] = nest.writes
    entries = tuple(loop for loop in nest.loops if loop in nest.ordered or loop in _looked_up(target))
    columns = tuple(loop for loop in nest.loops if loop not in entries)
    axes = [axis for axis, place in enumerate(target.index) if not leaves(place).isdisjoint(entries)]
    table = Buffer("rows", "int64", tuple(target.buffer.shape[axis] for axis in axes))
    return entries, columns, Access(table, tuple(target.index[axis] for axis in axes))


def _counted(nest: Nest) -> Iterator[Nest]:
    """Nests that count each row's entries and give each crowded row a float64 sum, and then the scatter."""
    entries, columns, tally = _parts(nest)
    shape, index = axes_of(entries)
    is_first = Access(Buffer("is first", "bool", shape), index)
    taken = Access(Buffer("crowded rows", "int64", ()), ())
    zero, one, full = (Number("int64", (), value) for value in (0, 1, LONGEST_FLOAT32_RUN))
    # Only the rows that entries name are cleared and read, so the time does not grow with the table.
    yield Nest(entries, (Store(tally, zero), Store(taken, zero)), ordered=frozenset(entries))

    count, next_sum = load(tally), load(taken)
    overflows = Apply("bool", (count, full), "eq")
    step = Apply("int64", (Apply("bool", (count, full), "le"),), "cast")
    jump = Apply("int64", (overflows, next_sum, zero), "where")
    stores = (
        Store(is_first, Apply("bool", (count, one), "lt")),
        Store(tally, Apply("int64", (Apply("int64", (count, step), "add"), jump), "add")),
        Store(taken, Apply("int64", (next_sum, Apply("int64", (overflows,), "cast")), "add")),
    )
    yield Nest(entries, stores, ordered=frozenset(entries))

    most, (row, across) = ceiling(product(shape), CROWDED), axes_of(columns)
    number = interned(IndirectIndex, tally, CROWDED + most) - CROWDED
    wide_sum = Access(Buffer("wide sum", "float64", (most, *row)), (number, *across))
    yield CountedScatter(
        nest.loops,
        nest.stores,
        ordered=nest.ordered,
        entries=entries,
        tally=tally,
        is_first=is_first,
        wide_sum=wide_sum,
    )


def _summed_first(nest: Nest, addend: Expression) -> Iterator[Nest]:
    """The last entry for each place gathers all its values, and the others then add zero."""
    [target], (entries, columns, last) = nest.writes, _parts(nest)
    shape, index = axes_of(entries)
    count = product(shape)
    [number] = reshaped_index(index, shape, (count,))

    # Only the places that are written get read, so this table needs no clearing.
    yield Nest(entries, (Store(last, Number("int64", (), number)),), ordered=nest.ordered)
    leader = Access(Buffer("leader", "int64", shape), index)
    yield Nest(entries, (Store(leader, load(last)),))

    row, across = axes_of(columns)
    sums = Buffer("sum", "float64", (count, *row))
    yield from zeroing(sums, ())
    led = Access(sums, (interned(IndirectIndex, leader, count), *across))
    yield placing(nest.loops, led, Apply("float64", (addend,), "cast"), set(entries), adds=True)
    total = Apply("float32", (load(Access(sums, (number, *across))),), "cast")
    yield replace(nest, stores=(Store(target, Apply("float32", (load(target), total), "add")),))
