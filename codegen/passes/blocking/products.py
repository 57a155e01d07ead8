"""Blocks the nests around a product of all pairs, such as attention's scores, so that it never exists as a whole.

Such a tensor is much larger than its two factors, and so is all that is computed from it element by element. Readers
that cannot run in the same loop, as those of the backward pass cannot, compute it again in a loop of their own.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from ....dsl.graph import postorder
from ...ir.batch import sample_shape
from ...ir.index import Shape, Symbol, leaves, product, size_hint, substitute
from ...ir.loops import Buffer, Nest, loads
from ...ir.units import Unit, prerequisites
from ..fuse import fused, without_unread_stores
from .dimensions import Chain
from .zeros import row_maxima

LONG_AXIS = 1 << 16  # sizes are compared where each free one is this, or as large as its class allows
LEAST_GROWTH = 2  # a product is at least this many times the size of either factor
GROWTH_WORTH_RECOMPUTING = 16  # storing is faster, so a product is computed again only to save this much memory


@dataclass(frozen=True)
class Product:
    """The `tensors` that have the size of one product, and the `nests` that access them."""

    nests: list[Nest]
    tensors: set[Buffer]
    producers: dict[Buffer, Nest]  # of the tensors, and of masks and the like that are as cheap to compute again
    growth: float


def find_products(program_units: Sequence[Unit], least_bytes: int) -> Iterator[Product]:
    """The products of which one sample may take more than `least_bytes`."""
    writers = Counter(buffer for unit in program_units for buffer in {access.buffer for access in unit.writes})
    data, growth, producers = set[Buffer](), dict[Buffer, float](), dict[Buffer, Nest]()
    users: defaultdict[Buffer, list[Unit]] = defaultdict(list)
    for unit in program_units:
        data |= {buffer for buffer in unit.buffers if buffer.kind == "argument"}
        if isinstance(unit, Nest) and can_be_blocked(unit):
            for buffer in (access.buffer for access in unit.writes):
                is_large = _size(sample_shape(buffer.shape)) * buffer.itemsize > least_bytes
                if is_large and writers[buffer] == 1 and buffer.kind == "temporary" and not buffer.mutable:
                    if (factor := _growth(unit, buffer, data, growth)) >= LEAST_GROWTH:
                        growth[buffer], producers[buffer] = factor, unit
                    elif _is_cheap(unit, buffer, producers):
                        producers[buffer] = unit
        if not isinstance(unit, Nest) or unit.is_matmul or not data.isdisjoint(unit.buffers):
            data |= {access.buffer for access in unit.writes if access.buffer.is_scratch}
        for buffer in unit.buffers:
            users[buffer].append(unit)
    seen: set[Buffer] = set()
    for first in (buffer for buffer in growth if buffer not in seen):
        tensors, waiting = {first}, [first]
        for buffer in waiting:
            new = {x for unit in users[buffer] for x in unit.buffers if x in growth} - tensors
            waiting += new
            tensors |= new
        seen |= tensors
        touching = {unit for buffer in tensors for unit in users[buffer]}
        nests = [unit for unit in program_units if unit in touching and isinstance(unit, Nest) and can_be_blocked(unit)]
        if len(nests) == len(touching):
            own = {x: nest for x, nest in producers.items() if x in tensors or growth.keys().isdisjoint(nest.buffers)}
            yield Product(nests, tensors, own, growth[first])


def can_be_blocked(nest: Nest) -> bool:
    """Whether a nest only computes, so that its iterations may run later, in another order, or twice."""
    writes_state = any(access.buffer.kind == "variable" or access.buffer.mutable for access in nest.writes)
    return not (writes_state or nest.checks or nest.ordered or nest.split or nest.within) and type(nest) is Nest


def _size(shape: Shape) -> int:
    size = product(shape)
    longest = {x: min(x.high, LONG_AXIS) for x in leaves(size) if isinstance(x, Symbol)}
    return size_hint(substitute(size, longest))


def _growth(nest: Nest, buffer: Buffer, data: set[Buffer], known: dict[Buffer, float]) -> float:
    """How many times larger than its factors a tensor is, or 0 if it is neither a product nor computed from one."""
    size, reads = _size(buffer.shape), list(loads(nest.reductions[0].operands)) if nest.is_matmul else nest.reads
    for source in (access.buffer for access in reads if access.buffer in known):
        growth = known[source] * size / _size(source.shape)
        if growth >= min(known[source], GROWTH_WORTH_RECOMPUTING):  # a sum along a short axis may leave all the pairs
            return growth
    factors = ({*nest.loops} & access.leaves for access in reads if access.buffer in data)
    if not any(one - other and other - one for one, other in combinations(factors, 2)):
        return 0
    return size / max(1, *(_size(tuple(loop.extent for loop in access.loops)) for access in reads))


def _is_cheap(nest: Nest, buffer: Buffer, producers: dict[Buffer, Nest]) -> bool:
    """Whether it is made element by element from positions and much smaller tensors."""
    small = _size(buffer.shape) / GROWTH_WORTH_RECOMPUTING
    reads = (x.buffer in producers or (_size(x.buffer.shape) <= small and not x.buffer.mutable) for x in nest.reads)
    return not nest.inner_loops and all(reads)


def chains_of(found: Product, program_units: Sequence[Unit]) -> Iterator[tuple[Chain, list[Nest]]]:
    """A chain for each group of the product's readers that can run together, with the nests whose results it gives."""
    needs, members = prerequisites(program_units), set(found.nests)
    # A unit's level counts how often a path to it leaves the product's nests. No path between equals leaves them.
    levels: dict[Unit, int] = {}
    for unit in program_units:
        after = (levels[need] + (need in members and unit not in members) for need in needs[unit])
        levels[unit] = max(after, default=0)
    groups: defaultdict[int, list[Nest]] = defaultdict(list)
    for nest in found.nests:
        if any(access.buffer not in found.tensors for access in nest.writes):
            groups[levels[nest]].append(nest)
    if len(groups) > 1 and found.growth < GROWTH_WORTH_RECOMPUTING:
        return
    is_spread = len({levels[nest] for nest in found.nests}) > 1
    if is_spread and any(buffer.mutable for nest in found.nests for buffer in nest.buffers):
        return  # it may change before a later copy reads it
    position = {unit: number for number, unit in enumerate(program_units)}
    yield from ((_chain(readers, found, position), readers) for readers in groups.values())


def _chain(readers: list[Nest], found: Product, position: dict[Unit, int]) -> Chain:
    """The readers, after private copies of all that they need of the product."""
    producers = found.producers
    needed = postorder(readers, lambda nest: [producers[x.buffer] for x in nest.reads if x.buffer in producers])
    read = {access.buffer for nest in needed for access in nest.reads}
    copies = {buffer: replace(buffer) for buffer in producers if buffer in read}
    nests = []
    for nest in sorted(needed, key=position.__getitem__):
        wanted = {
            x.buffer for x in nest.writes if x.buffer in copies or (nest in readers and x.buffer not in producers)
        }
        nests.append(_storing(nest, wanted).retargeted(copies))
    nests = list(fused(nests))
    results = {access.buffer for nest in nests for access in nest.writes} - set(copies.values())
    nests = list(without_unread_stores(nests, results).values())
    internal = frozenset(access.buffer for nest in nests for access in nest.writes) - results
    return Chain(tuple(nests), internal, frozenset(row_maxima(found.nests)))


def _storing(nest: Nest, wanted: set[Buffer]) -> Nest:
    """The nest with only some of its stores. If those all lie in the inner loops, nothing is left to reduce."""
    outer, inner = (tuple(x for x in each if x.access.buffer in wanted) for each in (nest.stores, nest.inner_stores))
    if outer:
        return replace(nest, stores=outer, inner_stores=inner)
    return replace(nest, loops=(*nest.loops, *nest.inner_loops), stores=inner, inner_loops=(), inner_stores=())
