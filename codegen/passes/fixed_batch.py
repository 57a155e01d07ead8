"""Gives the role of a batch to the arguments' first axis when its size is fixed, so it is scheduled like a free one.

Roles belong to symbols. So the size becomes a symbol that has only one value, in every loop and axis along the batch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from ...dsl.graph import postorder
from ..ir.index import Atom, AxisRole, Loop, Size, Symbol, bounds, interned, leaves, varies
from ..ir.loops import Buffer, IndirectIndex, LoopProgram, Nest, Number

type Place = Loop | tuple[Buffer, int]  # a loop, or an axis of a buffer


def with_fixed_batch(program: LoopProgram, wants_blocks: Callable[[Nest, Loop], bool]) -> LoopProgram:
    """The program changes only if `wants_blocks` holds for some matmul and its loop along the batch."""
    sizes = [buffer.shape[0] for buffer in program.arguments if buffer.shape]
    if not sizes or any(map(varies, sizes)) or (size := bounds(sizes[0])[0]) < 2:
        return program
    places = _along_batch(program, size)
    matmuls = (nest for nest in program.nests if nest.is_matmul)
    if not any(wants_blocks(nest, loop) for nest in matmuls for loop in nest.loops if loop in places):
        return program
    batch = Symbol("batch", size, size, size, role=AxisRole.BATCH).index
    loops = {place: Loop(batch * (place.extent // size)) for place in places if isinstance(place, Loop)}
    buffers = {
        x: replace(x, shape=tuple(batch * (n // size) if (x, axis) in places else n for axis, n in enumerate(x.shape)))
        for x in dict.fromkeys(place[0] for place in places if isinstance(place, tuple))
    }
    return replace(
        program,
        arguments=tuple(buffers.get(each, each) for each in program.arguments),
        results=tuple(buffers.get(each, each) for each in program.results),
        nests=tuple(_renamed(nest, loops, buffers) for nest in program.nests),
    )


def _along_batch(program: LoopProgram, size: int) -> dict[Place, None]:
    """The loops and axes that run along the batch, alone or as the slowest of several that a reshape has merged."""
    neighbours: defaultdict[Place, list[Place]] = defaultdict(list)
    for nest in program.nests:
        for access in (x for x in (*nest.reads, *nest.writes) if x.buffer.kind not in ("variable", "constant")):
            for axis, (position, extent) in enumerate(zip(access.index, access.buffer.shape, strict=True)):
                for loop in (x for x in (*nest.loops, *nest.inner_loops) if x in leaves(position)):
                    if _is_slowest(loop, position, extent, size):
                        neighbours[loop].append((access.buffer, axis))
                        neighbours[access.buffer, axis].append(loop)
    first: list[Place] = [(buffer, 0) for buffer in program.arguments if buffer.shape[:1] == (size,)]
    return dict.fromkeys(postorder(first, neighbours.__getitem__))


def _is_slowest(loop: Loop, position: Size, extent: Size, size: int) -> bool:
    """Whether the loop goes once through an axis, at an even pace, and both divide into `size` samples."""
    if not isinstance(extent, int) or not isinstance(loop.extent, int) or not extent or not loop.extent:
        return False
    if extent % size or loop.extent % size:
        return False
    if extent < loop.extent:
        return position == loop.index // (loop.extent // extent)
    return extent % loop.extent == 0 and loop not in leaves(position - loop.index * (extent // loop.extent))


def _renamed(nest: Nest, loops: Mapping[Loop, Loop], buffers: Mapping[Buffer, Buffer]) -> Nest:
    values: dict[Atom, Size] = {x: loops[x].index for x in (*nest.loops, *nest.inner_loops) if x in loops}
    found = [x.leaves for x in (*nest.reads, *nest.writes)]
    found += [leaves(each.value) for each in nest.expressions if isinstance(each, Number)]
    for atom in sorted(frozenset[Atom]().union(*found), key=lambda each: each.serial):
        if isinstance(atom, IndirectIndex):
            access = replace(
                atom.access.substituted(values), buffer=buffers.get(atom.access.buffer, atom.access.buffer)
            )
            values[atom] = interned(IndirectIndex, access, atom.extent)
    return replace(
        nest.substituted(values).retargeted(buffers),
        loops=tuple(loops.get(each, each) for each in nest.loops),
        inner_loops=tuple(loops.get(each, each) for each in nest.inner_loops),
        ordered=frozenset(loops.get(each, each) for each in nest.ordered),
    )
