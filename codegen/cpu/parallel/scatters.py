"""The CPU's side of `codegen/scatter.py`: summing before an in-place update, and float64 sums for crowded rows."""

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
from ...passes.padding import storing_nest, zeroing
from ...passes.views import reshaped_index
from ...scatter import LONGEST_FLOAT32_RUN, may_crowd, sums_before_update

# A row's count stops here; the value `CROWDED + n` means that the row uses float64 sum number n.
CROWDED = LONGEST_FLOAT32_RUN + 1


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedScatter(Nest):
    """A scatter whose entries have been counted. An entry whose `row_count` is `CROWDED` or more runs `crowded()`.

    It is scheduled as the plain scatter, which is the usual case. No other nest touches `wide_sum`.
    """

    entries: tuple[Loop, ...]
    row_count: Access
    is_first: Access  # whether the entry is the first of its row
    wide_sum: Access

    @cached_property
    def reads(self) -> list[Access]:
        return [*super().reads, self.row_count, self.is_first, self.wide_sum]

    def mapped(self, change: Callable[[Expression], Expression], retarget: Callable[[Access], Access]) -> Nest:
        moved = replace(
            self, row_count=retarget(self.row_count), is_first=retarget(self.is_first), wide_sum=retarget(self.wide_sum)
        )
        return Nest.mapped(moved, change, retarget)

    def crowded(self) -> Nest:
        """The nest for an entry of a crowded row.

        It adds in float64 and stores the rounded sum to the table, so the sums need neither clearing nor a final pass.
        """
        [store] = self.stores
        old, addend = (Apply("float64", (each,), "cast") for each in store.value.operands)
        before = Apply("float64", (load(self.is_first), old, load(self.wide_sum)), "where")
        total = Apply("float64", (before, addend), "add")
        return Nest(self.loops, (Store(self.wide_sum, total), Store(store.access, Apply("float32", (total,), "cast"))))


def with_accurate_scatters(loop_program: LoopProgram) -> LoopProgram:
    """Rewrite the float32 scatters that could lose accuracy. This pass must run before fusion."""
    nests: list[Nest] = []
    for nest in loop_program.nests:
        addend = _float32_addend(nest)
        if addend and nest.updates_in_place and sums_before_update(_colliding(nest)):
            nests += (replace(x, within=nest.within, origins=nest.origins) for x in _summed_first(nest, addend))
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


def _indirect_loops(target: Access) -> set[Loop]:
    """The loops on which the indices that are read from memory depend."""
    lookups = (atom for atom in target.leaves if isinstance(atom, IndirectIndex))
    return {atom for lookup in lookups for atom in lookup.leaves if isinstance(atom, Loop)}


def _colliding(nest: Nest) -> Size:
    """How many iterations may hit one element.

    Where several loops add up to one axis's index, as in overlapping windows, the others determine the longest one.
    """
    [target], free = nest.writes, [loop for loop in nest.loops if loop in nest.ordered]
    for position in target.index:
        steps = (factors[0] for factors, _ in terms(position) if len(factors) == 1)
        if sliding := [loop for loop in steps if loop in free and loop not in _indirect_loops(target)]:
            free.remove(max(sliding, key=lambda loop: loop.high))
    return product(loop.extent for loop in free)


def _entry_structure(nest: Nest) -> tuple[tuple[Loop, ...], tuple[Loop, ...], Access]:
    """The loops over entries, the loops along a row, and an entry's element in a new table of one integer per row."""
    [target] = nest.writes
    entries = tuple(loop for loop in nest.loops if loop in nest.ordered or loop in _indirect_loops(target))
    columns = tuple(loop for loop in nest.loops if loop not in entries)
    axes = [axis for axis, position in enumerate(target.index) if not leaves(position).isdisjoint(entries)]
    table = Buffer("rows", "int64", tuple(target.buffer.shape[axis] for axis in axes))
    return entries, columns, Access(table, tuple(target.index[axis] for axis in axes))


def _counted(nest: Nest) -> Iterator[Nest]:
    """Nests that count each row's entries and give each crowded row a float64 sum, and then the scatter."""
    entries, columns, row_count = _entry_structure(nest)
    shape, index = axes_of(entries)
    is_first = Access(Buffer("is first", "bool", shape), index)
    taken = Access(Buffer("crowded rows", "int64", ()), ())
    zero, one, full = (Number("int64", (), value) for value in (0, 1, LONGEST_FLOAT32_RUN))
    # Only the rows that entries name are cleared and read, so the time does not grow with the table.
    yield Nest(entries, (Store(row_count, zero), Store(taken, zero)), ordered=frozenset(entries))

    count, next_sum = load(row_count), load(taken)
    overflows = Apply("bool", (count, full), "eq")
    step = Apply("int64", (Apply("bool", (count, full), "le"),), "cast")
    jump = Apply("int64", (overflows, next_sum, zero), "where")
    stores = (
        Store(is_first, Apply("bool", (count, one), "lt")),
        Store(row_count, Apply("int64", (Apply("int64", (count, step), "add"), jump), "add")),
        Store(taken, Apply("int64", (next_sum, Apply("int64", (overflows,), "cast")), "add")),
    )
    yield Nest(entries, stores, ordered=frozenset(entries))

    most, (row, across) = ceiling(product(shape), CROWDED), axes_of(columns)
    number = interned(IndirectIndex, row_count, CROWDED + most) - CROWDED
    wide_sum = Access(Buffer("wide sum", "float64", (most, *row)), (number, *across))
    yield CountedScatter(
        nest.loops,
        nest.stores,
        ordered=nest.ordered,
        entries=entries,
        row_count=row_count,
        is_first=is_first,
        wide_sum=wide_sum,
    )


def _summed_first(nest: Nest, addend: Expression) -> Iterator[Nest]:
    """Sum each row's values in float64 at the row's last entry, its leader. The other entries then add zero."""
    [target], (entries, columns, last) = nest.writes, _entry_structure(nest)
    shape, index = axes_of(entries)
    count = product(shape)
    [number] = reshaped_index(index, shape, (count,))

    # Only the elements that are written get read, so this table needs no clearing.
    yield Nest(entries, (Store(last, Number("int64", (), number)),), ordered=nest.ordered)
    leader = Access(Buffer("leader", "int64", shape), index)
    yield Nest(entries, (Store(leader, load(last)),))

    row, across = axes_of(columns)
    sums = Buffer("sum", "float64", (count, *row))
    yield from zeroing(sums, ())
    led = Access(sums, (interned(IndirectIndex, leader, count), *across))
    yield storing_nest(nest.loops, led, Apply("float64", (addend,), "cast"), set(entries), adds=True)
    total = Apply("float32", (load(Access(sums, (number, *across))),), "cast")
    yield replace(nest, stores=(Store(target, Apply("float32", (load(target), total), "add")),))
