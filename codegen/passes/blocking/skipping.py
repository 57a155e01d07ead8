"""Skips the keys that a mask removes from a whole block of a softmax, as a causal mask does to half of them.

Masks are data, and even their minus infinity is an operand, so each block finds its own number of keys. It bounds the
dot products from their factors' largest elements, and puts that bound through the formula of the scores. It drops the
last keys if their scores must lie so far below the first key's that their exponentials are exactly 0.

No result changes. Every sum that loses terms loses only zeros, and a block drops nothing if a NaN, an infinity or an
overflow could meet one of those zeros.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from ....dsl.graph import postorder
from ...ir.blocks import Loaded
from ...ir.index import Loop, Size, leaves, product
from ...ir.loops import (
    Access,
    Apply,
    Buffer,
    Expression,
    IndirectIndex,
    Load,
    Nest,
    Number,
    Reduction,
    Store,
    axes_of,
    load,
    loads,
    walk,
)
from .dimensions import Chain, Dimension, spread
from .zeros import GUARDED_BITS, Zeros, exponentials

UNDERFLOW = -1000  # the exponential of any less is 0, in float64 too
MONOTONE = {  # the operands in which each op only rises or only falls, even after rounding
    **dict.fromkeys(["add", "sub", "mul", "maximum", "minimum"], (0, 1)),
    **dict.fromkeys(["neg", "div", "tanh"], (0,)),
    "where": (1, 2),
}


def with_masked_keys_skipped(nests: list[Nest], block: Chain, rows: Size, name: str) -> list[Nest]:
    """`nests` are those of one cut, and `block` the ones in its inner loop, each step of which has `rows` rows."""
    found = [(nest, *each) for nest in block.nests for each in exponentials(nest, block.maxima)]
    if len(found) != 1:
        return nests
    [(nest, exponential, score, maximum)] = found
    if (keys := _keys(block, nest, maximum)) is None:
        return nests
    stores = {x.access.buffer: (each, x.value) for each in block.nests for x in (*each.inner_stores, *each.stores)}
    if isinstance(score, Load) and score.access.buffer in block.internal:
        nest, score = stores[score.access.buffer]
    if not _is_masked_product(nest, score, keys, rows) or any(x.buffer in stores for x in loads(nest.body)):
        return nests
    # The mask is needed for all the keys.
    before = postorder([nest], lambda x: [stores[y.buffer][0] for y in x.reads if y.buffer in stores])[:-1]
    rest = [each for each in block.nests if each not in before]
    zeros = Zeros(exponential, maximum.buffer, {buffer: value for buffer, (_, value) in stores.items()}, keys.axes)
    if not all(zeros.may_skip(each, keys.loops[each], block.internal) for each in rest if each in keys.loops):
        return nests

    count = Buffer("keys", "int64", (), "size")
    length = Loaded(f"{name}keys", count, nest.within[-1].counter, keys.loops[nest].extent).index
    probes = sorted([*before, *_probes(nest, score, keys.loops[nest], zeros, count)], key=lambda x: len(x.within))
    start, stop = nests.index(block.nests[0]), nests.index(block.nests[-1]) + 1
    return [*nests[:start], *probes, *_shortened(rest, keys, length, block.internal), *nests[stop:]]


def _keys(block: Chain, nest: Nest, maximum: Access) -> Dimension | None:
    """The dimension along which the maximum is taken, if every nest goes along it in order."""
    loops = [loop for loop in (*nest.loops, *nest.inner_loops * (not nest.is_matmul)) if loop not in maximum.leaves]
    along = (x for x in (*nest.reads, *nest.writes) if x.buffer in block.internal and loops[0].index in x.index)
    first, keys = next(along, None) if len(loops) == 1 else None, Dimension()
    if first is None or not spread(keys, block, first.buffer, first.index.index(loops[0].index)):
        return None
    positions = ((x, y.index[axis]) for buffer, axis in keys.axes.items() for x, y in block.links[buffer])
    return keys if all(x in keys.loops and position == keys.loops[x].index for x, position in positions) else None


def _shortened(nests: Sequence[Nest], keys: Dimension, length: Size, internal: frozenset[Buffer]) -> Iterator[Nest]:
    """The nests, and the blocks that they write, with only the first `length` keys."""
    written = (access.buffer for nest in nests for access in nest.writes)
    buffers = {
        x: replace(x, shape=tuple(length if axis == keys.axes[x] else size for axis, size in enumerate(x.shape)))
        for x in written
        if x in internal and x in keys.axes
    }
    for nest in nests:
        new = {loop: Loop(length) for loop in (*nest.loops, *nest.inner_loops) if loop is keys.loops.get(nest)}
        loops, inner_loops = (tuple(new.get(x, x) for x in own) for own in (nest.loops, nest.inner_loops))
        moved = nest.substituted({old: loop.index for old, loop in new.items()}).retargeted(buffers)
        yield replace(moved, loops=loops, inner_loops=inner_loops)


def _is_masked_product(nest: Nest, score: Expression, keys: Dimension, rows: Size) -> bool:
    """Whether the score rises or falls with a dot product, and otherwise depends on both its row and its key."""
    if not nest.is_matmul or keys.loops.get(nest) not in nest.loops:
        return False
    [dot], expressions = nest.reductions, postorder([score], _operands)
    if dot.dtype not in ("float32", "float64") or not all(_is_plain_load(x, dot.dtype) for x in dot.operands):
        return False
    moving: set[Expression] = {dot}
    for each in expressions:
        if places := [place for place, operand in enumerate(_operands(each)) if operand in moving]:
            if not isinstance(each, Apply) or len(places) != 1 or places[0] not in MONOTONE.get(each.name, ()):
                return False
            moving.add(each)
    others = [each for each in expressions if each not in moving]
    used = {atom for x in others if isinstance(x, Number) for atom in leaves(x.value)}
    used |= {atom for access in loads(others) for atom in access.leaves}
    return score in moving and keys.loops[nest] in used and any(x in used for x in nest.loops if x.extent == rows)


def _is_plain_load(value: Expression, dtype: str) -> bool:
    is_load = isinstance(value, Load) and not any(isinstance(atom, IndirectIndex) for atom in value.access.leaves)
    return is_load and value.dtype == dtype


def _operands(expression: Expression) -> Sequence[Expression]:
    return () if isinstance(expression, Reduction) else expression.operands


def _probes(nest: Nest, score: Expression, keys: Loop, zeros: Zeros, count: Buffer) -> Iterator[Nest]:
    """The nests that write to `count` how many keys the block needs. `nest` computes the scores."""
    [dot], dtype = nest.reductions, score.dtype
    number, apply = partial(Number, dtype, ()), partial(_applied, dtype)

    def scanned(value: Expression) -> Iterator[Nest]:
        [access] = loads(walk([value]))
        largest.append(load(target := Access(Buffer("largest", dtype, ()), ())))
        within = nest.within[: 1 + (nest.within[-1].counter in access.leaves)]
        size = apply("abs", value)
        store = Store(target, Reduction(dtype, (size,), "max") if access.loops else size)
        yield Nest((), (store,), tuple(access.loops), within=within, origins=nest.origins)

    largest: list[Expression] = []
    for value in (*dot.operands, *zeros.guarded.values()):
        yield from scanned(value)
    is_tame = apply("cast", _applied("bool", "lt", reduce(partial(apply, "maximum"), largest), number(2**GUARDED_BITS)))
    terms = number(2 * product(loop.extent for loop in nest.inner_loops))  # twice, for the rounding
    limit = reduce(partial(apply, "mul"), (*largest[:2], terms, apply("div", is_tame, is_tame)))  # or else NaN
    bound = Access(Buffer("bound", dtype, ()), ())
    yield Nest((), (Store(bound, limit),), within=nest.within, origins=nest.origins)

    def extreme(name: str, of: Nest) -> Expression:
        ends = (load(bound), apply("neg", load(bound)))
        return apply(name, *(of.replacing({of.reductions[0]: end}).stores[0].value for end in ends))

    scores = replace(nest, stores=(Store(bound, score),))
    rows = tuple(loop for loop in nest.loops if loop is not keys)
    shape, index = axes_of(rows)
    lowest = Access(Buffer("first score", dtype, shape), index)
    first = Store(lowest, extreme("minimum", scores.substituted({keys: 0})))
    yield Nest(rows, (first,), within=nest.within, origins=nest.origins)
    gap = Access(Buffer("gap", dtype, (keys.extent,)), (keys.index,))
    gaps = Store(gap, Reduction(dtype, (apply("sub", extreme("maximum", scores), load(lowest)),), "max"))
    yield Nest((keys,), (gaps,), rows, within=nest.within, origins=nest.origins)

    def choice(condition: Expression, *values: Expression) -> Expression:
        return _applied("int64", "where", condition, *values)

    is_finite = _applied("bool", "eq", apply("sub", load(gap), load(gap)), number(0))
    needed = choice(is_finite, Number("int64", (), keys.index + 1), Number("int64", (), keys.extent))
    needed = choice(_applied("bool", "lt", load(gap), number(UNDERFLOW)), Number("int64", (), 1), needed)
    most = Store(Access(count, ()), Reduction("int64", (needed,), "max"))
    yield Nest((), (most,), (keys,), within=nest.within, origins=nest.origins)


def _applied(dtype: str, name: str, *operands: Expression) -> Expression:
    return Apply(dtype, operands, name)
