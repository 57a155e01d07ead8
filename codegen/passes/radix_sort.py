"""The nests of a radix sort, least significant byte first.

Each entry is one word: 32 bits of its key above its position. A wider key is sorted by its low half and then by its
high half. Each pass counts the entries by one byte, and then moves them to their places in order, so it is stable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...dsl.tensor.sorting_network import Argsort
from ...runtime.values.dtypes import itemsize_of, kind_of
from ..graph.sorting import POSITION_BITS
from ..ir.index import Loop, Shape, Size, interned
from ..ir.loops import Access, Apply, Buffer, Expression, IndirectIndex, Nest, Number, Store, cast, load, open_loops

RADIX, KEY_BYTES = 256, 4


def radix_sort(result: Buffer, sort: Argsort, dtype: str, entry: Callable[[Shape], Expression]) -> Iterator[Nest]:
    """Nests that write the sorting indices to `result`. `entry` gives the element, of `dtype`, at an index."""
    rows = (*result.shape[: sort.axis], *result.shape[sort.axis + 1 :])
    length, words = result.shape[sort.axis], None

    def moved(index: Shape, position: Size) -> Shape:
        return (*index[: sort.axis], position, *index[sort.axis : -1])

    for first_byte in range(0, itemsize_of(dtype), KEY_BYTES):
        loops, index = open_loops((*rows, length))
        position = index[-1] if words is None else _position(Access(words, index))
        key = _apply("shift_right", _key(entry(moved(index, position)), sort.descending), 8 * first_byte)
        word = _apply("shift_left", _apply("and", key, RADIX**KEY_BYTES - 1), POSITION_BITS)
        words = Buffer("keys", "int64", (*rows, length))
        yield Nest(loops, (Store(Access(words, index), _apply("or", word, position)),))
        for byte in range(min(itemsize_of(dtype), KEY_BYTES)):
            source, words = words, Buffer("keys", "int64", words.shape)
            yield from _counting_sort(words, source, byte)
    assert words is not None
    loops, index = open_loops(words.shape)
    origin = _apply("and", load(Access(words, index)), 2**POSITION_BITS - 1)
    yield Nest(loops, (Store(Access(result, moved(index, index[-1])), origin),))


def _counting_sort(target: Buffer, source: Buffer, byte: int) -> Iterator[Nest]:
    *rows, length = source.shape
    starts = Buffer("counts", "int64", (*rows, RADIX + 1))

    def in_order(size: Size) -> tuple[tuple[Loop, ...], Shape, Size]:
        loops, row = open_loops(tuple(rows))
        return (*loops, last := Loop(size)), row, last.index

    def digit(entry: Access) -> Size:
        return interned(IndirectIndex, entry, 2**63) // (1 << POSITION_BITS + 8 * byte) % RADIX

    def increment(counter: Access, step: Expression | int = 1) -> Store:
        return Store(counter, _apply("add", load(counter), step))

    loops, index = open_loops(starts.shape)
    yield Nest(loops, (Store(Access(starts, index), Number("int64", (), 0)),))

    # A count is kept one place late, so that the running sum gives the start of each byte's entries.
    loops, row, place = in_order(length)
    counter = Access(starts, (*row, digit(Access(source, (*row, place))) + 1))
    yield Nest(loops, (increment(counter),), ordered=frozenset(loops[-1:]))

    loops, row, place = in_order(RADIX - 1)
    running = increment(Access(starts, (*row, place + 1)), load(Access(starts, (*row, place))))
    yield Nest(loops, (running,), ordered=frozenset(loops[-1:]))

    loops, row, place = in_order(length)
    counter = Access(starts, (*row, digit(entry := Access(source, (*row, place)))))
    move = Store(Access(target, (*row, interned(IndirectIndex, counter, length))), load(entry))
    yield Nest(loops, (move, increment(counter)), ordered=frozenset(loops[-1:]))


def _position(word: Access) -> Size:
    return interned(IndirectIndex, word, 2**63) % (1 << POSITION_BITS)


def _key(x: Expression, descending: bool) -> Expression:
    """An int64 whose low bytes, as many as `x` has, rise as unsigned numbers in the wanted order."""
    bits = 8 * itemsize_of(x.dtype)
    if kind_of(x.dtype) == "f":
        # Adding zero makes both zeros one number. A negative float's magnitude is inverted, and every NaN is greatest.
        signed = cast(Apply(f"int{bits}", (_apply("add", x, 0),), "float_bits"), "int64")
        inverting = _apply("and", _apply("shift_right", signed, 63), greatest := 2 ** (bits - 1) - 1)
        branches = Number("int64", (), greatest), _apply("xor", signed, inverting)
        key: Expression = Apply("int64", (Apply("bool", (x,), "isnan"), *branches), "where")
    else:
        key = cast(x, "int64")
    sign = 2 ** (bits - 1) if kind_of(x.dtype) in "fi" else 0
    return _apply("xor", key, ~sign if descending else sign)


def _apply(name: str, x: Expression, other: Expression | Size) -> Expression:
    return Apply(x.dtype, (x, other if isinstance(other, Expression) else Number(x.dtype, (), other)), name)
