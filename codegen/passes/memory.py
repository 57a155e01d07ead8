"""Memory planning: gives each temporary a slot in an arena. Those whose lifetimes do not overlap may share one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from ..ir.index import Size
from ..ir.loops import Buffer, Conditional, SequentialLoop, predicates


@dataclass(frozen=True)
class Arena:
    """Slots, laid end to end with their starts aligned."""

    slot_bytes: tuple[Size, ...]
    slots: dict[Buffer, int]


def lifetimes(uses: Iterable[tuple[tuple[SequentialLoop, ...], list[Buffer]]]) -> list[list[Buffer]]:
    """The `steps` for `plan_arena`, given each use of buffers with the sequential loops around it.

    A whole sequential loop is one step, so a buffer that it accesses is live throughout the loop.
    """
    steps = []
    for outer_loop, neighbours in groupby(uses, lambda use: [x for x in use[0] if not isinstance(x, Conditional)][:1]):
        touched = [[*buffers, *predicates(within)] for within, buffers in neighbours]
        steps += [[buffer for buffers in touched for buffer in buffers]] if outer_loop else touched
    return steps


def plan_arena(steps: Sequence[Iterable[Buffer]], sizes: Mapping[Buffer, Size]) -> Arena:
    """Slots for the buffers in `sizes`. Each is live from the first to the last step that accesses it."""
    touched = [[buffer for buffer in dict.fromkeys(step) if buffer in sizes] for step in steps]
    last = {buffer: number for number, step in enumerate(touched) for buffer in step}
    free: defaultdict[Size, list[int]] = defaultdict(list)
    slot_bytes: list[Size] = []
    slots: dict[Buffer, int] = {}
    for number, step in enumerate(touched):
        for buffer in step:
            if buffer not in slots:
                if not free[sizes[buffer]]:
                    free[sizes[buffer]].append(len(slot_bytes))
                    slot_bytes.append(sizes[buffer])
                slots[buffer] = free[sizes[buffer]].pop()
        for buffer in step:
            if last[buffer] == number:
                free[sizes[buffer]].append(slots[buffer])
    return Arena(tuple(slot_bytes), slots)
