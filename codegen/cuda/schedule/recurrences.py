"""The step of a `scan`: its gates merged into one nest, and persistent kernels, which run all the steps.

A persistent kernel has a block for each sample, or one for all, so only barriers stand between the steps. Each thread
multiplies by the same few weights in every step, and keeps them in its registers or in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...ir.index import Loop, Quotient
from ...ir.loops import Access, Buffer, Nest, loads
from ...passes.fuse import LARGEST_NEST, joined
from ..hardware import REGISTERS, shared_bytes_per_block
from .context import ScheduleContext
from .groups import Group, Phase, Residence, joint_mappings
from .sorting import Merge
from .threads import JOINT_THREADS, ThreadMapping, mappings

WORKING_REGISTERS = 64  # of a thread; with fewer, the assembler spills in an LSTM's step
TEAM_BYTES = 48 * JOINT_THREADS  # of shared memory, where teams combine their sums: an array for each dtype
MOST_UNROLLED = 128  # iterations that read one resident operand, since the loops over them are unrolled


def with_merged_gates(step: Sequence[Nest]) -> list[Nest]:
    """Neighbouring matmuls of the same sizes become one nest, which loads their common operand once."""
    merged: list[Nest] = []
    for nest in step:
        if merged and (both := _side_by_side(merged[-1], nest)):
            merged[-1] = both
        else:
            merged.append(nest)
    return merged


def _side_by_side(first: Nest, second: Nest) -> Nest | None:
    for nest in first, second:
        if type(nest) is not Nest or not nest.is_matmul or nest.ordered or nest.inner_stores or nest.commits:
            return None
    sizes = [[[loop.extent for loop in loops] for loops in (x.loops, x.inner_loops)] for x in (first, second)]
    if sizes[0] != sizes[1] or len(first.expressions) + len(second.expressions) > LARGEST_NEST:
        return None
    pairs = zip((*second.loops, *second.inner_loops), (*first.loops, *first.inner_loops), strict=True)
    return joined(first, second, dict(pairs))


def persistent_kernels(step: Sequence[Nest], context: ScheduleContext) -> Iterator[Group]:
    """The kernels that could run all the steps of the loop whose body is `step`."""
    if isinstance(step[0], Merge):
        return
    written = {access.buffer for nest in step for access in nest.writes}
    for first in joint_mappings(step[0], context):
        kernel, room = Group(loop=step[0].within[-1]), _Room.of(context)
        for nest in step:
            fitting = (each for each in joint_mappings(nest, context) if each.blocks == first.blocks)
            if (mapping := next((each for each in fitting if kernel.admits(nest, each)), None)) is None:
                break
            phase, room = _with_resident_weights(nest, mapping, written, room, context)
            kernel.add(phase)
        else:
            yield kernel


@dataclass(frozen=True)
class _Room:
    """The bytes that each thread has left for weights."""

    registers: int
    shared: int

    @staticmethod
    def of(context: ScheduleContext) -> _Room:
        registers = 4 * (REGISTERS // JOINT_THREADS - WORKING_REGISTERS)
        return _Room(registers, (shared_bytes_per_block(context.card) - TEAM_BYTES) // JOINT_THREADS)

    def holding(self, accesses: Sequence[Access], count: int) -> tuple[dict[Access, Residence], _Room] | None:
        """Where `count` elements of each operand go, and what is then left."""
        residences: dict[Access, Residence] = {}
        registers, shared = self.registers, self.shared
        for access in accesses:
            if (size := count * max(access.buffer.itemsize, 4)) <= registers:
                residences[access], registers = "registers", registers - size
            elif size <= shared:
                residences[access], shared = "shared memory", shared - size
            else:
                return None
        return residences, _Room(registers, shared)


def _with_resident_weights(
    nest: Nest, plain: ThreadMapping, written: set[Buffer], room: _Room, context: ScheduleContext
) -> tuple[Phase, _Room]:
    """Keep on chip as many as fit of the operands that are the same in every step."""
    invariant = [x for x in dict.fromkeys(loads(nest.body)) if x.buffer not in written and _is_invariant(x, nest)]
    while invariant and not nest.ordered:
        candidates = mappings(nest, context, True, plain.row, False, invariant)
        for mapping in sorted(candidates, key=lambda each: each.cycles):
            count = mapping.rounds * mapping.steps
            if isinstance(count, int) and 0 < count <= MOST_UNROLLED and (held := room.holding(invariant, count)):
                return Phase(nest, mapping, resident=held[0]), held[1]
        invariant.pop()
    return Phase(nest, plain), room


def _is_invariant(access: Access, nest: Nest) -> bool:
    """Whether it moves along the inner loops, and depends on neither the step nor an index that is looked up."""
    is_plain = all(isinstance(atom, Loop | Quotient) for atom in access.leaves)
    return is_plain and not access.leaves.isdisjoint(nest.inner_loops)
