"""Adds up the values that a step scatters to one place of a variable, before it adds them to the variable.

One by one, each would be rounded to the variable's last digit, and many small steps of one word's row would be lost.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..index import bounds, interned, leaves, product
from ..loops import Access, Apply, Buffer, Expression, Load, Lookup, Nest, Number, Routine, Store, axes_of, load
from ..placing import placing, zeroing
from ..views import reshaped_index

FEW_ENTRIES = 8


def coalesced(routine: Routine) -> Routine:
    return replace(routine, nests=tuple(each for nest in routine.nests for each in _in_two_steps(nest)))


def _in_two_steps(nest: Nest) -> Iterator[Nest]:
    match nest.stores:
        case [Store(target, Apply("float32", (Load() as old, addend), "add"))] if nest.patches and old.access == target:
            if bounds(product(loop.extent for loop in nest.ordered))[1] > FEW_ENTRIES:
                yield from (replace(each, origins=nest.origins) for each in _summed(nest, target, addend))
                return
    yield nest


def _summed(nest: Nest, target: Access, addend: Expression) -> Iterator[Nest]:
    """The last entry for each place gathers all its values, and the others then add zero."""
    looked_up = {loop for atom in target.leaves if isinstance(atom, Lookup) for loop in atom.leaves}
    entries = tuple(loop for loop in nest.loops if loop in nest.ordered or loop in looked_up)
    columns = tuple(loop for loop in nest.loops if loop not in entries)
    axes = [axis for axis, place in enumerate(target.index) if leaves(place).isdisjoint(columns)]
    shape, index = axes_of(entries)
    count = product(shape)
    [number] = reshaped_index(index, shape, (count,))

    # Only the places that are written get read, so this table needs no clearing.
    table = Buffer("last entry", "int64", tuple(target.buffer.shape[axis] for axis in axes))
    last = Access(table, tuple(target.index[axis] for axis in axes))
    yield Nest(entries, (Store(last, Number("int64", (), number)),), ordered=nest.ordered)
    leader = Access(Buffer("leader", "int64", shape), index)
    yield Nest(entries, (Store(leader, load(last)),))

    row, across = axes_of(columns)
    sums = Buffer("sum", "float64", (count, *row))
    yield from zeroing(sums, ())
    led = Access(sums, (interned(Lookup, leader, count), *across))
    yield placing(nest.loops, led, Apply("float64", (addend,), "cast"), set(entries), adds=True)
    total = Apply("float32", (load(Access(sums, (number, *across))),), "cast")
    yield replace(nest, stores=(Store(target, Apply("float32", (load(target), total), "add")),))
