"""Orders nests so that a step computes and then commits, and variables are updated in place wherever that is safe."""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import replace

from .index import Index, Loop
from .loops import Access, Buffer, Nest, Routine, Worklist, copy_nest, loads


def order(routine: Routine) -> Routine:
    """The routine with its nests in an order that is right as it stands.

    A nest writes a variable only after every check and every other reader of the old value. Where no order allows
    that, it writes a temporary, which is copied at the end.
    """
    work = Worklist(routine.nests)
    readers = Counter(buffer for nest in routine.nests for buffer in _variables_read(nest))
    checks = sum(nest.checks for nest in routine.nests)
    computing: list[tuple[int, int]] = []
    committing: list[Nest] = []
    ordered: list[Nest] = []
    copies: list[Nest] = []

    def unsafe(nest: Nest) -> list[Buffer]:
        return [
            target.buffer
            for target in nest.writes
            if target.buffer.kind == "variable"
            and (checks or readers[target.buffer] > (target.buffer in _variables_read(nest)) or _strays(nest, target))
        ]

    ready = work.first
    while ready or computing or committing:
        for nest in ready:
            if nest.commits:
                committing.append(nest)
            else:
                heapq.heappush(computing, (_phase(nest), work.position[nest]))
        if computing:
            nest = routine.nests[heapq.heappop(computing)[1]]
        else:
            nest = next((each for each in committing if not unsafe(each)), committing[0])
            committing.remove(nest)
        held = {buffer: Buffer(f"new {buffer.name}", buffer.dtype, buffer.shape) for buffer in unsafe(nest)}
        copies += [copy_nest(variable, temporary, nest.origins) for variable, temporary in held.items()]
        ordered.append(_redirected(nest, held) if held else nest)
        readers.subtract(_variables_read(nest))
        checks -= nest.checks
        ready = work.finish(nest)
    return replace(routine, nests=(*ordered, *copies))


def row_loop(nest: Nest) -> Loop | None:
    """The nest's loop over samples: the first whose turns are independent and whose extent varies between calls."""
    return next((loop for loop in nest.loops if isinstance(loop.extent, Index) and loop not in nest.ordered), None)


def _phase(nest: Nest) -> int:
    """Work that needs no sample, then work within samples, then sums across them: the middle can run in row blocks."""
    if row_loop(nest):
        return 1
    return 2 * any(isinstance(loop.extent, Index) for loop in (*nest.loops, *nest.inner_loops))


def _variables_read(nest: Nest) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in nest.reads if access.buffer.kind == "variable"))


def _strays(nest: Nest, target: Access) -> bool:
    """Whether the nest reads its target elsewhere than where, and when, it writes it."""
    elsewhere = any(access.buffer is target.buffer and access != target for access in nest.reads)
    return elsewhere or any(access.buffer is target.buffer for access in loads(nest.body))


def _redirected(nest: Nest, held: dict[Buffer, Buffer]) -> Nest:
    return nest.mapped(lambda each: each, lambda access: Access(held.get(access.buffer, access.buffer), access.index))
