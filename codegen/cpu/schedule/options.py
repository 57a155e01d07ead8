"""The ways in which a nest could run with its lanes along one loop, and the layouts and copies that each would need."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ....runtime.values.layout import Layout
from ...ir.batch import batch_loop
from ...ir.index import Loop, bounds, leaves, size_hint, substitute
from ...ir.loops import Access, Buffer, IndirectIndex, Nest, hinted_trip_count, loads, unrolled
from ...passes.pack import reading_packed
from ...target import KIB
from ..parallel.scatters import CountedScatter
from .costs import CostModel
from .lanes import Lanes, Pattern, fitting_width, offset, pattern
from .layouts import wanted_layout
from .packing import PackedCopy, Packer
from .schedules import Schedule

KERNEL_COST = 60  # to start a kernel
MUCH_USED = 128  # times; so many uses of each element pay for copying it
LONGEST_RAGGED = 40  # in a longer row, the last vector's idle lanes matter little
ACCUMULATORS = 4  # a long sum runs in vectors this many registers wide, which hides the latency of addition

Layouts = dict[Buffer, Layout]


@dataclass(frozen=True)
class Option:
    nest: Nest
    schedule: Schedule
    layouts: Layouts = field(default_factory=dict)  # of buffers that have none yet
    repacks: tuple[PackedCopy, ...] = ()  # that have not been made yet

    @property
    def cost(self) -> float:
        kernels = [(self.nest, self.schedule), *((each.nest, each.schedule) for each in self.repacks)]
        return sum((schedule.cost + KERNEL_COST) * nest.hinted_steps for nest, schedule in kernels)


def options_along(nest: Nest, lanes: Lanes, known: Layouts, costs: CostModel, packer: Packer) -> Iterator[Option]:
    if isinstance(nest, CountedScatter) and lanes.loop in nest.entries:
        return  # each entry takes a branch of its own
    open_accesses = (access for access in (*nest.reads, *nest.writes) if access.buffer not in known)
    wishes = ((x.buffer, wanted_layout(x, lanes.loop, lanes.width, batch_loop(nest))) for x in open_accesses)
    wanted = {buffer: layout for buffer, layout in wishes if layout}
    yield from (Option(*each, wanted) for each in _sweeps(nest, lanes, ChainMap(wanted, known), costs))

    is_plain_product = nest.is_matmul and not nest.lookups and all(x.extent != 0 for x in nest.inner_loops)
    operands = list(loads(nest.reductions[0].operands)) if is_plain_product else _copyable(nest)
    spread = [number for number, access in enumerate(operands) if lanes.loop in access.leaves]
    tiled = is_plain_product and len(spread) == 1 and lanes.loop in nest.loops
    wanted, repacks, original = dict(wanted), list[PackedCopy](), nest
    layouts = ChainMap(wanted, known)
    for access in dict.fromkeys(operands[number] for number in spread):
        found = pattern(access.substituted(lanes.values), layouts[access.buffer], lanes)
        if found is Pattern.SCATTERED or (tiled and (found is not Pattern.WHOLE or _crowds(nest, access, layouts))):
            packed, repack = packer.offer(nest, access, lanes, layouts)
            nest, wanted[packed.buffer] = reading_packed(nest, access, packed), repack.layout
            repacks += [repack] * (repack.key not in packer.made and repack not in repacks)
    if tiled:
        yield from (Option(nest, x, wanted, tuple(repacks)) for x in costs.tilings(nest, lanes, spread[0], layouts))
    if nest is not original:
        yield from (Option(*each, wanted, tuple(repacks)) for each in _sweeps(nest, lanes, layouts, costs))


def with_rows_joined(nest: Nest, known: Layouts, costs: CostModel) -> Nest | None:
    """The nest with its two innermost loops as one, if the last is short and ragged and operands run across both."""
    loops = nest.inner_loops or nest.loops
    if len(loops) < 2 or nest.is_matmul or nest.ordered:
        return None
    *outer, slow, fast = loops
    if not isinstance(fast.extent, int) or fast.extent % costs.width(nest) == 0 or fast.extent > LONGEST_RAGGED:
        return None
    touched = [x for x in (*nest.reads, *nest.writes) if {slow, fast} & x.leaves]
    if any(x.buffer not in known for x in touched) or (nest.split and nest.split.loop in (slow, fast)):
        return None
    both = Loop(slow.extent * fast.extent)
    values = {slow: both.index // fast.extent, fast: both.index % fast.extent}
    places = (offset(x.substituted(values), known[x.buffer]) for x in touched)
    if any(both in leaves(place) and both in leaves(place - both.index) for place in places):
        return None
    flat = nest.substituted(values)
    return replace(flat, inner_loops=(*outer, both)) if nest.inner_loops else replace(flat, loops=(*outer, both))


def _sweeps(
    nest: Nest, lanes: Lanes, layouts: Mapping[Buffer, Layout], costs: CostModel
) -> Iterator[tuple[Nest, Schedule]]:
    """Sweeps in vectors of one register or several, and with short outer loops unrolled round a long sum."""
    widths, most = [lanes], ACCUMULATORS * lanes.width
    least = most if lanes.loop in nest.loops else 2 * most
    fills_several = hinted_trip_count([lanes.loop]) >= least or lanes.loop.extent in (most // 2, most)
    moves_owners = (
        lanes.loop.extent in costs.sharded_extents and size_hint(lanes.loop.extent) < 4 * most * costs.threads
    )
    if fills_several and not moves_owners and (nest.inner_loops or nest.lookups):
        widths.append(Lanes(lanes.loop, fitting_width(lanes.loop.extent, most)))
    unrollable = [loop for loop in nest.loops if loop is not lanes.loop] if _is_untiled_sum(nest, lanes) else []
    for each in widths:
        yield nest, costs.sweep(nest, each, layouts)
        jammed, registers = nest, each.width // lanes.width
        for loop in reversed(unrollable):
            registers *= bounds(loop.extent)[1]
            if not 0 < registers <= costs.target.isa.registers * 3 // 4:
                break
            jammed = unrolled(jammed, loop)
            yield jammed, costs.sweep(jammed, each, layouts)


def _is_untiled_sum(nest: Nest, lanes: Lanes) -> bool:
    """Whether a product sums across samples and fits no tile, as a depthwise filter's gradient does."""
    if not nest.split or not nest.split.over_batch or not nest.is_matmul:
        return False
    return bool(nest.lookups) or all(lanes.loop in access.leaves for access in loads(nest.reductions[0].operands))


def _crowds(nest: Nest, wide: Access, layouts: Mapping[Buffer, Layout]) -> bool:
    """Whether a much used operand's rows lie so that few cache sets, or many pages, would hold a panel of it."""
    place = offset(wide, layouts[wide.buffer])
    steps = (size_hint(substitute(place, {loop: 1}) - place) * wide.buffer.itemsize for loop in nest.inner_loops)
    step, uses = min(map(abs, steps), default=0), hinted_trip_count(x for x in nest.loops if x not in wide.leaves)
    return (
        min(uses, hinted_trip_count(nest.inner_loops)) >= MUCH_USED and step > 0 and (step % KIB == 0 or step > 4 * KIB)
    )


def _copyable(nest: Nest) -> list[Access]:
    """What a nest could read from a copy in a better order."""
    written = {access.buffer for access in nest.writes}
    plain = (x for x in loads(nest.expressions) if not any(isinstance(atom, IndirectIndex) for atom in x.leaves))
    return [x for x in plain if x.buffer not in written]
