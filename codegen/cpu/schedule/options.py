"""The candidate schedules of a nest that is vectorised along one loop, with the layouts and copies that each needs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations

from ....runtime.values.arrays import ALIGNMENT
from ....runtime.values.layout import Layout
from ...ir.batch import batch_loop, counts_samples
from ...ir.blocks import BlockCounter, is_in_blocks
from ...ir.index import Loop, bounds, leaves, size_hint, substitute
from ...ir.loops import Access, Buffer, IndirectIndex, Nest, hinted_trip_count, loads, unrolled
from ...passes.pack import reading_packed
from ...target import KIB
from ..parallel.scatters import CountedScatter
from .costs import CostModel
from .groups import groupable_loops, has_groups, has_vectors_of_groups, microkernel_for
from .lanes import Lanes, Pattern, fitting_width, offset, pattern
from .layouts import covers, wanted_layout
from .packing import PackedCopy, Packer
from .schedules import Grouping, Schedule

KERNEL_COST = 60  # the overhead of calling a kernel
MUCH_USED = 128  # uses of each element; so many amortise packing the operand
LONGEST_COLLAPSED_ROW = 40  # in a longer row, the last vector's idle lanes matter little
WHOLE_TILES = 12  # rows; every usual tile divides them
ACCUMULATORS = 4  # a long sum runs in vectors this many registers wide, which hides the latency of addition

Layouts = dict[Buffer, Layout]


@dataclass(frozen=True)
class Option:
    nest: Nest
    schedule: Schedule
    layouts: Layouts = field(default_factory=dict)  # of buffers that have none yet
    packed_copies: tuple[PackedCopy, ...] = ()  # that have not been made yet

    @property
    def cost(self) -> float:
        kernels = [(self.nest, self.schedule), *((each.nest, each.schedule) for each in self.packed_copies)]
        return sum((schedule.cost + KERNEL_COST) * nest.hinted_steps for nest, schedule in kernels)


def options_along(nest: Nest, lanes: Lanes, known: Layouts, costs: CostModel, packer: Packer) -> Iterator[Option]:
    if isinstance(nest, CountedScatter) and lanes.loop in nest.entries:
        return  # each entry takes a branch of its own
    undecided = (access for access in (*nest.reads, *nest.writes) if access.buffer not in known)
    preferences = ((x.buffer, wanted_layout(x, lanes.loop, lanes.width, batch_loop(nest))) for x in undecided)
    wanted = {buffer: layout for buffer, layout in preferences if layout}
    yield from (Option(*each, wanted) for each in _vector_loops(nest, lanes, ChainMap(wanted, known), costs))

    gathers = any(isinstance(atom, IndirectIndex) for access in loads(nest.body) for atom in access.leaves)
    is_plain_matmul = nest.is_matmul and not gathers and all(x.extent != 0 for x in nest.inner_loops)
    operands = list(loads(nest.reductions[0].operands)) if is_plain_matmul else _copyable(nest)
    vectorised = [number for number, access in enumerate(operands) if lanes.loop in access.leaves]
    tiled = is_plain_matmul and len(vectorised) == 1 and lanes.loop in nest.loops
    if tiled:
        yield from _grouped_tilings(nest, lanes, vectorised[0], wanted, known, costs, packer)
    wanted, packed_copies, original = dict(wanted), list[PackedCopy](), nest
    layouts = ChainMap(wanted, known)

    def pack(access: Access, along: Lanes, panelled: bool) -> None:
        nonlocal nest
        packed, packed_copy = packer.offer(nest, access, along, layouts, panelled=panelled)
        nest, wanted[packed.buffer] = reading_packed(nest, access, packed), packed_copy.layout
        packed_copies.extend([packed_copy] * (packed_copy.key not in packer.made and packed_copy not in packed_copies))

    for access in dict.fromkeys(operands[number] for number in vectorised):
        found = pattern(access.substituted(lanes.values), layouts[access.buffer], lanes)
        if found is Pattern.SCATTERED or (
            tiled and (found is not Pattern.WHOLE or _has_bad_stride(nest, access, layouts, costs))
        ):
            pack(access, lanes, panelled=True)
    if tiled and (depth := _strided_depth(nest, operands[1 - vectorised[0]], layouts, costs)):
        pack(operands[1 - vectorised[0]], Lanes(depth, lanes.width), panelled=False)
    if tiled:
        yield from (
            Option(nest, x, wanted, tuple(packed_copies)) for x in costs.tilings(nest, lanes, vectorised[0], layouts)
        )
    if nest is not original:
        yield from (Option(*each, wanted, tuple(packed_copies)) for each in _vector_loops(nest, lanes, layouts, costs))


def _grouped_tilings(
    nest: Nest, lanes: Lanes, vector_operand: int, wanted: Layouts, known: Layouts, costs: CostModel, packer: Packer
) -> Iterator[Option]:
    """Tiles that a dot-product instruction fills, with its groups along each loop of the reduction in turn."""
    if not (found := microkernel_for(nest, vector_operand, lanes.width, costs.target)):
        return
    operands, group = list(loads(nest.reductions[0].operands)), found.instruction.group
    vector, broadcast = operands[vector_operand], operands[1 - vector_operand]
    for depth in (Lanes(loop, group) for loop in groupable_loops(nest, group)):
        layouts = ChainMap(chosen := dict(wanted), known)
        if broadcast.buffer not in layouts:
            along_depth = wanted_layout(broadcast, depth.loop, lanes.width, batch_loop(nest))
            chosen[broadcast.buffer] = along_depth or Layout.plain(len(broadcast.index))
        offers = []
        if not has_vectors_of_groups(vector, layouts[vector.buffer], lanes, depth):
            offers.append((vector, *packer.offer(nest, vector, lanes, layouts, depth)))
        if not has_groups(broadcast, layout := layouts[broadcast.buffer], depth):
            rows = (Lanes(loop, lanes.width) for loop in broadcast.loops if loop is not depth.loop)
            contiguous = (
                x for x in rows if pattern(broadcast.substituted(x.values), layout, x) is not Pattern.SCATTERED
            )
            if (along := max(contiguous, key=lambda x: size_hint(x.loop.extent), default=None)) is None:
                continue
            offers.append((broadcast, *packer.offer(nest, broadcast, along, layouts, depth, panelled=False)))
        packed_nest = nest
        for access, packed, packed_copy in offers:
            packed_nest, chosen[packed.buffer] = reading_packed(packed_nest, access, packed), packed_copy.layout
        new = tuple(dict.fromkeys(packed_copy for *_, packed_copy in offers if packed_copy.key not in packer.made))
        for tiling in costs.tilings(packed_nest, lanes, vector_operand, layouts, Grouping(found, depth)):
            yield Option(packed_nest, tiling, chosen, new)


def with_loops_collapsed(nest: Nest, known: Layouts, costs: CostModel) -> Nest | None:
    """The nest with its two innermost loops collapsed into one, or None.

    That needs a short last loop that leaves a partial vector, and operands that are contiguous across both loops.
    """
    loops = nest.inner_loops or nest.loops
    if len(loops) < 2 or nest.is_matmul or nest.ordered:
        return None
    *outer, slow, fast = loops
    if not isinstance(fast.extent, int) or fast.extent % costs.width(nest) == 0 or fast.extent > LONGEST_COLLAPSED_ROW:
        return None
    touched = [x for x in (*nest.reads, *nest.writes) if {slow, fast} & x.leaves]
    if any(x.buffer not in known for x in touched) or (nest.split and nest.split.loop in (slow, fast)):
        return None
    both = Loop(slow.extent * fast.extent)
    values = {slow: both.index // fast.extent, fast: both.index % fast.extent}
    offsets = (offset(x.substituted(values), known[x.buffer]) for x in touched)
    if any(both in leaves(position) and both in leaves(position - both.index) for position in offsets):
        return None
    flat = nest.substituted(values)
    return replace(flat, inner_loops=(*outer, both)) if nest.inner_loops else replace(flat, loops=(*outer, both))


def with_rows_collapsed(nest: Nest, known: Layouts) -> Iterator[Nest]:
    """A matmul with two loops over its rows, such as an image's height and width, collapsed into one.

    That needs a short second loop, which would leave partial tiles, and an operand that is contiguous across both.
    """
    if not nest.is_matmul or nest.split or nest.lookups:
        return
    for rows, other in permutations(loads(nest.reductions[0].operands)):
        own = [loop for loop in nest.loops if loop in rows.leaves and loop not in other.leaves]
        if len(own) < 2 or rows.buffer not in known or rows.buffer.kind == "variable":
            continue
        *_, slow, fast = own
        is_short = isinstance(fast.extent, int) and fast.extent % WHOLE_TILES and fast.extent <= LONGEST_COLLAPSED_ROW
        if is_short and (is_in_blocks(nest) or not counts_samples(slow.extent)):
            both = Loop(slow.extent * fast.extent)
            values = {slow: both.index // fast.extent, fast: both.index % fast.extent}
            if not any(
                x.parts and both in x.leaves for x in leaves(offset(rows.substituted(values), known[rows.buffer]))
            ):
                loops = tuple(both if loop is slow else loop for loop in nest.loops if loop is not fast)
                yield replace(nest.substituted(values), loops=loops)


def _vector_loops(
    nest: Nest, lanes: Lanes, layouts: Mapping[Buffer, Layout], costs: CostModel
) -> Iterator[tuple[Nest, Schedule]]:
    """Vector loops that are one or several registers wide, also with short outer loops unrolled and jammed."""
    widths, most = [lanes], ACCUMULATORS * lanes.width
    least = most if lanes.loop in nest.loops else 2 * most
    fills_several = hinted_trip_count([lanes.loop]) >= least or lanes.loop.extent in (most // 2, most)
    shifts_shards = (
        lanes.loop.extent in costs.sharded_extents and size_hint(lanes.loop.extent) < 4 * most * costs.threads
    )
    if fills_several and not shifts_shards and (nest.inner_loops or nest.lookups):
        widths.append(Lanes(lanes.loop, fitting_width(lanes.loop.extent, most)))
    unrollable = [loop for loop in nest.loops if loop is not lanes.loop] if _is_untiled_sum(nest, lanes) else []
    for each in widths:
        yield nest, costs.vector_loop(nest, each, layouts)
        jammed, registers = nest, each.width // lanes.width
        for loop in reversed(unrollable):
            registers *= bounds(loop.extent)[1]
            if not 0 < registers <= costs.target.isa.registers * 3 // 4:
                break
            jammed = unrolled(jammed, loop)
            yield jammed, costs.vector_loop(jammed, each, layouts)


def _is_untiled_sum(nest: Nest, lanes: Lanes) -> bool:
    """Whether a matmul sums across samples and fits no tile, as a depthwise filter's gradient does."""
    if not nest.split or not nest.split.over_batch or not nest.is_matmul:
        return False
    return bool(nest.lookups) or all(lanes.loop in access.leaves for access in loads(nest.reductions[0].operands))


def _has_bad_stride(nest: Nest, operand: Access, layouts: Mapping[Buffer, Layout], costs: CostModel) -> bool:
    """Whether a much used operand's stride maps a panel of it to few cache sets, or spreads it over many pages."""
    position = offset(operand, layouts[operand.buffer])
    steps = (
        size_hint(substitute(position, {loop: 1}) - position) * operand.buffer.itemsize for loop in nest.inner_loops
    )
    step, uses = min(map(abs, steps), default=0), hinted_trip_count(x for x in nest.loops if x not in operand.leaves)
    if any(isinstance(atom, BlockCounter) for atom in operand.leaves) and operand.buffer.kind != "variable":
        return step > 2 * ALIGNMENT  # it is part of a larger tensor, as a head is, and its copy stays in the cache
    depth = hinted_trip_count(nest.inner_loops)
    is_spread = step > 4 * KIB or (not nest.split and step * depth > costs.target.level2_bytes // 2)
    return min(uses, depth) >= MUCH_USED and step > 0 and (step % KIB == 0 or is_spread)


def _strided_depth(nest: Nest, operand: Access, layouts: Mapping[Buffer, Layout], costs: CostModel) -> Loop | None:
    """The reduction's loop, if the broadcast operand has a bad stride along it, as in the gradient of weights."""
    if nest.split or operand.buffer not in layouts:  # a split reduction takes a block that is in the cache
        return None
    if not covers(operand) or not _has_bad_stride(nest, operand, layouts, costs):
        return None
    inner = [loop for loop in operand.loops if loop in nest.inner_loops]
    return max(inner, key=lambda loop: size_hint(loop.extent)) if len(inner) < len(operand.loops) else None


def _copyable(nest: Nest) -> list[Access]:
    """The accesses that a packed copy could replace."""
    if nest.undoes:  # it runs when a call ends early, and no other nest does then
        return []
    written = {access.buffer for access in nest.writes}
    plain = (x for x in loads(nest.expressions) if not any(isinstance(atom, IndirectIndex) for atom in x.leaves))
    return [x for x in plain if x.buffer not in written]
