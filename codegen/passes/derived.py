"""Derived values: temporaries that depend only on variables that the function does not update, and on constants.

A program keeps them between calls, and computes them again only when one of those variables has changed.
`runtime/program.py` says how it learns of that.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.index import Symbol, leaves
from ..ir.loops import Buffer, Conditional, LoopProgram, Nest, Number

STALE = Conditional.on(Buffer("stale", "bool", (), "staleness"), holds=True)
"""The conditional around the nests that compute derived values. The host code tests it, and no nest writes it."""


def invariant_nests(program: LoopProgram) -> list[Nest]:
    """The nests that give the same result in each call, until a variable is changed from outside the function.

    A function that has no arguments and no updates has none, as it is called in order to do its work.
    """
    written = _written(program.nests)
    updated = {program.variables[number] for number in program.replaced} | written.intersection(program.variables)
    if not program.arguments and not updated:
        return []
    found = [nest for nest in program.nests if _can_run_alone(nest)]
    while True:
        varying = {*program.arguments, *updated, *_written(set(program.nests).difference(found))}
        fewer = [nest for nest in found if varying.isdisjoint(nest.buffers)]
        if len(fewer) == len(found):
            return found
        found = fewer


def kept_buffers(deriving: Sequence[Nest], nests: Iterable[Nest]) -> list[Buffer]:
    """What the `deriving` nests write for the others to read. The rest of what they write is only scratch."""
    written, skipped = _written(deriving), set(deriving)
    read = (access.buffer for nest in nests if nest not in skipped for access in nest.reads)
    return [buffer for buffer in dict.fromkeys(read) if buffer in written]


def _written(nests: Iterable[Nest]) -> set[Buffer]:
    return {access.buffer for nest in nests for access in nest.writes}


def _widens(source: Buffer, target: Buffer) -> bool:
    """Whether a matrix of weights gets a wider dtype. It is stored narrow to save the memory that a copy would take."""
    return source.kind == "variable" and len(source.shape) > 1 and source.itemsize < target.itemsize


def _can_run_alone(nest: Nest) -> bool:
    """Whether the nest only fills temporaries, cannot fail, and depends on no size or step of the call."""
    if nest.within or nest.checks or nest.split:
        return False
    if any(access.buffer.kind != "temporary" or access.buffer.mutable for access in nest.writes):
        return False
    if not nest.reductions and any(_widens(read.buffer, write.buffer) for read in nest.reads for write in nest.writes):
        return False
    sizes = [loop.extent for loop in (*nest.loops, *nest.inner_loops)]
    sizes += [each.value for each in nest.expressions if isinstance(each, Number)]
    sizes += [size for access in (*nest.reads, *nest.writes) for size in (*access.index, *access.buffer.shape)]
    return not any(isinstance(atom, Symbol) for size in sizes for atom in leaves(size))
