"""Turns a scatter, whose entries may collide, into work that threads can share.

The entries are sorted by target and then by their own number, so those of one target form a run. Runs are added up, or
their last entries stored. Nothing is added atomically, and every call gives the same bits.
A run is summed in chunks, and a long sum of chunks runs in float64 as any reduction does, which keeps `scatter_policy`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...ir.guards import ShapeGuards
from ...ir.index import Loop, Shape, Size, Symbol, as_loop, bounds, ceiling, interned, leaves, product, size_hint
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
    Reduction,
    SequentialLoop,
    Store,
    load,
)
from ...passes.views import reshaped_index
from .sorting import MERGED_BITS, AlongRuns, Length, Merge, Rank, bits_of

FEW_ENTRIES = 32  # that a thread applies one by one sooner than they could be sorted
CHUNK = 64  # entries; runs are cut at its multiples, so that many threads share a long one, such as a padding word's


def with_sorted_scatters(loop_program: LoopProgram, guards: ShapeGuards) -> LoopProgram:
    """Takes nests as lowering leaves them, and adds to the shape guards what the sorts need."""
    nests: list[Nest] = []
    for nest in loop_program.nests:
        if bounds(product(loop.extent for loop in nest.ordered))[1] <= FEW_ENTRIES:
            nests.append(nest)
            continue
        scatter = _Scatter(nest, guards)
        if scatter.addend is not None and nests and _fills(nests[-1], nest.writes[0].buffer):
            scatter.add_to(nests.pop())
        else:
            scatter.apply_in_place()
        nests += scatter.nests
    return replace(loop_program, nests=tuple(nests))


class _Scatter:
    """Axes that a loop of their own runs along are columns. The other axes make a target, the other loops an entry."""

    def __init__(self, nest: Nest, guards: ShapeGuards) -> None:
        self._nest, [self._store] = nest, nest.stores
        index, shape = self._store.access.index, self._store.access.buffer.shape
        self._columns = {
            axis: loop
            for axis, loop in enumerate(map(as_loop, index))
            if loop and loop.extent == shape[axis] and sum(loop in leaves(each) for each in index) == 1
        }
        self._loops = tuple(loop for loop in nest.loops if loop not in self._columns.values())
        self._extents = tuple(loop.extent for loop in self._loops)
        self._count, self._targets = product(self._extents), product(self._without_columns(shape))
        self._bits = bits_of(self._count, guards)
        self._passes = ceiling(self._bits, MERGED_BITS)
        self._keys = Buffer("keys", "int64", (2, self._count), "state")
        self._entries = Buffer("entries", "int64", (self._count,))
        self.nests: list[Nest] = []
        self._sort()

    @property
    def addend(self) -> Expression | None:
        """What an entry adds to its target, unless it replaces that."""
        match self._store.value:
            case Apply(name="add" | "or", operands=(Load(access=access), addend)) if access == self._store.access:
                return addend
        return None

    def add_to(self, filling: Nest) -> None:
        """Each element of the table is made once, so what reads it, such as an update, can join in."""
        [filled], target = filling.stores, Loop(self._targets)
        start, stop = self._run(target.index)
        columns = {loop: filled.access.index[axis] for axis, loop in self._columns.items()}
        usual = size_hint(self._count) // max(size_hint(self._targets), 1)
        step, total = self._sum(target, start, stop, self._target(filled.access.index), columns, usual)
        self._add(filling.loops, {filled.access: self._plus(filled.value, total)}, step)

    def apply_in_place(self) -> None:
        """Only the targets that entries name are touched, each by the first entry of its run or else by the last."""
        position, store, columns = Loop(self._count), self._store, {loop: loop.index for loop in self._columns.values()}
        start, stop = self._run(self._key(position.index) // self._count)
        acts = _apply("eq", stop - 1 if self.addend is None else start, position.index)
        if self.addend is not None:
            end = _apply("where", acts, stop, position.index)
            step, total = self._sum(position, position.index, end, position.index, columns, 1)
            store = Store(store.access, self._plus(load(store.access), load(self._kept("sums", position, total, step))))
        once, chosen = self._along(
            self._table(position, position.index, _apply("where", acts, 1, 0)), position.index, 0, 1
        )
        [store] = replace(self._nest, stores=(store,)).substituted(self._entry(chosen)).stores
        self._add((position, once, *columns), {store.access: store.value})
        self.nests[-1] = replace(
            self.nests[-1], ordered=frozenset([once]), updates_in_place=self._nest.updates_in_place
        )

    def _sort(self) -> None:
        count, position, counter = self._count, Loop(self._count), Symbol("merges", 0, 64)
        [entry] = reshaped_index(tuple(loop.index for loop in self._loops), self._extents, (count,))
        key = self._target(self._store.access.index) * count + entry
        self._add(self._loops, {Access(self._keys, (0, entry)): _number(key)})
        source, target = (Access(self._keys, (half % 2, position.index)) for half in (counter.index, counter.index + 1))
        within, copy = (*self._nest.within, SequentialLoop(counter, self._passes, None)), Store(target, load(source))
        merge = Merge((position,), (copy,), ordered=frozenset([position]), within=within, origins=self._nest.origins)
        self.nests.append(merge)
        self._add([position], {Access(self._entries, (position.index,)): _number(self._key(position.index) % count)})

    def _sum(
        self, runs: Loop, start: Size, stop: Size | Expression, number: Size, columns: Mapping[Loop, Size], usual: int
    ) -> tuple[Loop, Expression]:
        """An inner loop, and the sum of run `number` along it. `start` and `stop` depend on the loop `runs`."""
        rests, following = self._rests(), start // CHUNK + 1
        length = _apply("sub", _apply("minimum", stop, following * CHUNK), start)
        table = self._table(runs, start, length, _apply("where", _apply("lt", following * CHUNK, stop), following, 0))
        step, position = self._along(table, number, 0, min(usual, CHUNK // 2))
        rest = interned(IndirectIndex, Access(table, (number, 2)), rests.shape[0])
        own = self._total(self._addend_at(position, columns))
        return step, self._plus(own, load(Access(rests, (rest, *columns.values()))))

    def _rests(self) -> Buffer:
        """For the second chunk that a run touches, its sum from there on. For others, such as the very first, 0."""
        chunk = Loop(ceiling(self._count, CHUNK))
        first = chunk.index * CHUNK
        start, stop = self._run(self._key(first) // self._count)
        following = _apply("where", _apply("eq", start // CHUNK + 1, chunk.index), ceiling(stop - first, CHUNK), 0)
        table = self._table(chunk, first, _apply("minimum", stop - first, CHUNK), chunk.index, following)
        step, position = self._along(table, chunk.index, 0, CHUNK // 2)
        pieces = self._kept("pieces", chunk, self._total(self._addend_at(position, {})), step)
        step, position = self._along(table, chunk.index, 2, 8)
        return self._kept("rests", chunk, self._total(load(pieces.substituted({chunk: position}))), step).buffer

    def _without_columns(self, sizes: Shape) -> Shape:
        return tuple(size for axis, size in enumerate(sizes) if axis not in self._columns)

    def _target(self, index: Shape) -> Size:
        shape = self._without_columns(self._store.access.buffer.shape)
        return reshaped_index(self._without_columns(index), shape, (self._targets,))[0]

    def _key(self, position: Size) -> Size:
        return interned(IndirectIndex, Access(self._keys, (self._passes % 2, position)), self._targets * self._count)

    def _run(self, target: Size) -> tuple[Size, Size]:
        """Where a target's entries start and stop, once they are sorted."""
        row = Access(self._keys, (self._passes % 2, 0))
        start, stop = (interned(Rank, row, self._bits, (target + more) * self._count) for more in (0, 1))
        return start, stop

    def _entry(self, position: Size) -> dict[Loop, Size]:
        """The positions of the scatter's own loops, for a position in the sorted order."""
        entry = interned(IndirectIndex, Access(self._entries, (position,)), self._count)
        return dict(zip(self._loops, reshaped_index((entry,), (self._count,), self._extents), strict=True))

    def _addend_at(self, position: Size, columns: Mapping[Loop, Size]) -> Expression:
        return self._nest.substituted({**self._entry(position), **columns}).stores[0].value.operands[1]

    def _plus(self, *operands: Expression) -> Expression:
        return replace(self._store.value, operands=operands)

    def _total(self, term: Expression) -> Reduction:
        return Reduction(term.dtype, (term,), "max" if term.dtype == "bool" else "sum")

    def _table(self, loop: Loop, *fields: Size | Expression) -> Buffer:
        table = Buffer("runs", "int64", (loop.extent, len(fields)))
        self._add([loop], {Access(table, (loop.index, field)): _number(each) for field, each in enumerate(fields)})
        return table

    def _along(self, table: Buffer, number: Size, field: int, usual: int) -> tuple[Loop, Size]:
        """A loop over the entries whose start is in a table's `field` and whose count follows, and its position."""
        step = Loop(Length(Access(table, (number, field + 1)), self._count, usual).index)
        return step, interned(IndirectIndex, Access(table, (number, field)), self._count + 1) + step.index

    def _kept(self, name: str, rows: Loop, total: Expression, step: Loop) -> Access:
        """Store a total for each row and column."""
        loops = (rows, *self._columns.values())
        access = Access(Buffer(name, total.dtype, tuple(x.extent for x in loops)), tuple(x.index for x in loops))
        self._add(loops, {access: total}, step)
        return access

    def _add(self, loops: Sequence[Loop], values: dict[Access, Expression], *inner_loops: Loop) -> None:
        stores = tuple(Store(*each) for each in values.items())
        nest = AlongRuns(tuple(loops), stores, inner_loops, within=self._nest.within, origins=self._nest.origins)
        self.nests.append(nest)


def _fills(nest: Nest, table: Buffer) -> bool:
    """Whether all that a nest does is to give each element of the table its first value."""
    is_plain = not nest.ordered and not nest.inner_loops and nest.trip_count == product(table.shape)
    return is_plain and not nest.updates_in_place and [access.buffer for access in nest.writes] == [table]


def _number(value: Size | Expression) -> Expression:
    return value if isinstance(value, Expression) else Number("int64", (), value)


def _apply(name: str, *operands: Size | Expression) -> Apply:
    return Apply("bool" if name in ("eq", "lt") else "int64", tuple(map(_number, operands)), name)
