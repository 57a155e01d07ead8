"""Loop fusion: merges nests that run over the same elements, so that values pass between them in registers.

Nests are taken as they become ready, the cheapest kinds first. By the time that a matmul is taken, the other operands
of its readers have therefore been computed, and the readers can join it as its epilogue. A nest only ever joins the
latest one, so fusion creates no dependency cycles.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..ir.index import Loop, as_loop
from ..ir.loops import Access, Buffer, Check, Expression, Load, LoopProgram, Nest, Store, loads, walk
from ..ir.units import LoopBody, Unit, Worklist, flattened, units

LARGEST_NEST = 200  # expressions; beyond this, Numba's compile time grows faster than the source's length


def fuse(loop_program: LoopProgram) -> LoopProgram:
    return replace(loop_program, nests=tuple(without_unread_stores(fused(loop_program.nests)).values()))


def fused(nests: Sequence[Nest], depth: int = 0) -> tuple[Nest, ...]:
    """Nests that lie within `depth` sequential loops, fused, and with all their stores."""
    program_units = [
        LoopBody(fused(unit.nests, depth + 1)) if isinstance(unit, LoopBody) else unit for unit in units(nests, depth)
    ]
    work = Worklist(program_units)
    ready: list[tuple[int, int]] = []
    done: list[Unit] = []

    def postpone(unit: Unit) -> None:
        heapq.heappush(ready, (_rank(unit), work.position[unit]))

    for unit in work.first:
        postpone(unit)
    while ready:
        candidates = [program_units[heapq.heappop(ready)[1]]]
        for position, unit in enumerate(candidates):
            if done and isinstance(last := done[-1], Nest) and isinstance(unit, Nest) and (both := merge(last, unit)):
                done[-1] = both
            elif position == 0:
                done.append(unit)
            else:
                postpone(unit)
                continue
            candidates += work.finish(unit)
    return flattened(done)


def _rank(unit: Unit) -> int:
    """The order in which ready units are taken: scalars, elementwise nests, reductions, matmuls, sequential loops."""
    if isinstance(unit, LoopBody):
        return 4
    return 0 if not unit.loops and not unit.inner_loops else 1 + bool(unit.inner_loops) + unit.is_matmul


def merge(first: Nest, second: Nest) -> Nest | None:
    """The fused nest, or None. Each element that `second` reads from `first` must come from the same iteration."""
    if any(nest.ordered or nest.updates_in_place for nest in (first, second)):
        return None
    if len(first.expressions) + len(second.expressions) > LARGEST_NEST:
        return None
    if second.is_matmul or (first.is_matmul and second.inner_loops):
        return None
    pairs = _matching_loops(first, second)
    if pairs is None:
        return None
    loops, inner_loops = ([pairs[loop] for loop in each] for each in (second.loops, second.inner_loops))
    if second.inner_loops and not first.inner_loops and {*loops, *inner_loops} == set(first.loops):
        if first.commits or first.checks:
            return None
        first = replace(first, loops=tuple(loops), stores=(), inner_loops=tuple(inner_loops), inner_stores=first.stores)
    if set(loops) != set(first.loops) or (inner_loops and set(inner_loops) != set(first.inner_loops)):
        return None
    return joined(first, second, pairs)


def joined(first: Nest, second: Nest, pairs: Mapping[Loop, Loop]) -> Nest | None:
    """One nest with the loops of `first`, which `pairs` gives for those of `second`, if its dependences allow it."""
    written = {access.buffer for access in first.writes}
    if any(access.buffer in written for access in (*second.lookups, *second.writes)):
        return None
    second = second.substituted({old: new.index for old, new in pairs.items()})
    inner = {store.access: store.value for store in first.inner_stores}
    outer = {store.access: store.value for store in first.stores}
    for expressions, available in ((second.body, inner), (second.epilogue, outer)):
        if any(_is_new(access, written) and access not in available for access in loads(expressions)):
            return None

    def forward(each: Expression) -> Expression:
        if isinstance(each, Load) and _is_new(each.access, written):
            return inner.get(each.access) or outer[each.access]
        return each

    stores = second.mapped(forward, lambda access: access).stores
    origins = tuple(dict.fromkeys((*first.origins, *second.origins)))
    return replace(first, stores=(*first.stores, *stores), origins=origins)


def _is_new(access: Access, written: set[Buffer]) -> bool:
    """Whether a load sees the value just stored. A variable or a loop's state is always read at its old value."""
    return access.buffer in written and access.buffer.kind not in ("variable", "state")


def _matching_loops(first: Nest, second: Nest) -> dict[Loop, Loop] | None:
    """For each loop of `second`, the loop of `first` that walks the same axis of a buffer that both touch."""
    wanted = (*second.loops, *second.inner_loops)
    touched = {access.buffer: access for access in (*first.reads, *first.writes)}
    made = {access.buffer for access in first.writes}
    pairs: dict[Loop, Loop] = {}
    for access in sorted(second.reads, key=lambda each: each.buffer not in made):
        if access.buffer in touched:
            for mine, theirs in zip(access.index, touched[access.buffer].index, strict=True):
                old, new = as_loop(mine), as_loop(theirs)
                if old and new and old.extent == new.extent:
                    pairs.setdefault(old, new)
    return pairs if len(set(pairs.values())) == len(wanted) else None


def without_unread_stores(nests: Sequence[Nest], read_later: Iterable[Buffer] = ()) -> dict[Nest, Nest]:
    """Dead store elimination. Maps each nest that still stores anything to what is left of it."""
    readers = Counter(access.buffer for nest in nests for access in nest.reads) + Counter(read_later)

    def is_read(store: Store) -> bool:
        return store.access.buffer.kind != "temporary" or readers[store.access.buffer] > 0

    def pruned(nest: Nest) -> Nest:
        # Nothing reads an index into an axis of length 1, or into a constant, but it must still be checked.
        computed = set(walk(each.value for each in (*nest.stores, *nest.inner_stores) if is_read(each)))

        def needed(stores: tuple[Store, ...]) -> tuple[Store, ...]:
            return tuple(x for x in stores if is_read(x) or (isinstance(x.value, Check) and x.value not in computed))

        return replace(nest, stores=needed(nest.stores), inner_stores=needed(nest.inner_stores))

    return {nest: new for nest in nests if (new := pruned(nest)).writes}
