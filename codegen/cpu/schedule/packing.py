"""Operand packing on the CPU: copies into panels, in the order in which a nest reads them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ....runtime.values.layout import Layout
from ...ir.blocks import in_any_block
from ...ir.index import Loop, Size
from ...ir.loops import Access, Buffer, Conditional, Nest, SequentialLoop
from ...passes.pack import packing_nest
from .costs import CostModel
from .groups import interleaved
from .lanes import Lanes, Pattern, pattern
from .schedules import Schedule


@dataclass(frozen=True)
class PackedCopy:
    key: Hashable
    nest: Nest
    schedule: Schedule
    layout: Layout

    @property
    def buffer(self) -> Buffer:
        return self.nest.writes[0].buffer


class Packer:
    """Offers packed copies. One that has been `made` is reused by every nest that needs the same."""

    def __init__(self, nests: Iterable[Nest], costs: CostModel) -> None:
        self.costs = costs
        self.made: dict[Hashable, PackedCopy] = {}
        self._offered: dict[Hashable, PackedCopy] = {}
        self._canonical_loops: dict[tuple[int, Size], Loop] = {}
        # The sequential loops that write each buffer.
        self._changes: defaultdict[Buffer, set[SequentialLoop]] = defaultdict(set)
        for nest in nests:
            for access in nest.writes:
                self._changes[access.buffer].update(nest.within)

    def offer(
        self,
        nest: Nest,
        access: Access,
        lanes: Lanes,
        layouts: Mapping[Buffer, Layout],
        depth: Lanes | None = None,
        panelled: bool = True,
    ) -> tuple[Access, PackedCopy]:
        """The access to a copy of an operand in vectors along `lanes`, and that copy.

        With `depth`, each lane has a group of elements along that loop.
        """
        used = access.loops
        axis = used.index(lanes.loop)
        order = (*(each for each in range(len(used)) if each != axis), axis)
        layout = Layout.panels(order, lanes.width) if panelled else Layout.padded(order, lanes.width)
        if depth:
            layout = interleaved(layout, used.index(depth.loop), depth.width)
        canonical = {
            x: self._canonical_loops.setdefault((n, x.extent), Loop(x.extent)).index for n, x in enumerate(used)
        }
        # Another nest may read another version of a mutable buffer, or run when this one's branch is not taken.
        users = nest if access.buffer.mutable else tuple(x for x in nest.within if isinstance(x, Conditional))
        key = (access.substituted(canonical), layout, users)
        situation = key, nest.within, layouts[access.buffer]
        if (packed_copy := self.made.get(key) or self._offered.get(situation)) is None:
            packed_copy = self._offered[situation] = self._new(key, nest, access, layout, layouts)
        return Access(packed_copy.buffer, tuple(loop.index for loop in used)), packed_copy

    def _new(
        self, key: Hashable, nest: Nest, access: Access, layout: Layout, layouts: Mapping[Buffer, Layout]
    ) -> PackedCopy:
        within = nest.within
        while within and self._is_invariant(access, within[-1]):
            within = within[:-1]
        # A copy that several blocks share has all that any of them reads.
        loops = [Loop(loop.extent if within == nest.within else in_any_block(loop.extent)) for loop in access.loops]
        source = access.substituted({old: new.index for old, new in zip(access.loops, loops, strict=True)})
        copy = packing_nest(source, loops, within, nest.origins)
        schedules = self._schedules(copy, source, layout, layouts[access.buffer])
        return PackedCopy(key, copy, min(schedules, key=lambda each: each.cost), layout)

    def _schedules(self, copy: Nest, source: Access, layout: Layout, source_layout: Layout) -> Iterator[Schedule]:
        along, *groups = (Lanes(copy.loops[axis], width) for axis, width in layout.blocks)

        def is_contiguous(lanes: Lanes) -> bool:
            return pattern(source.substituted(lanes.values), source_layout, lanes) in (Pattern.WHOLE, Pattern.MASKED)

        yield self.costs.vector_loop(copy, along, {copy.writes[0].buffer: layout, source.buffer: source_layout})
        others = [Lanes(loop, along.width) for loop in copy.loops if loop is not along.loop]
        for depth in groups:
            others = [Lanes(depth.loop, along.width * depth.width)]
            if is_contiguous(along):
                yield self.costs.interleaving(copy, along, depth)
        yield from (self.costs.transposition(copy, along, across) for across in others if is_contiguous(across))

    def _is_invariant(self, access: Access, loop: SequentialLoop) -> bool:
        """Whether a copy can be made before the loop. That of a branch is made only if it is taken."""
        changes = loop.counter in access.leaves or loop in self._changes[access.buffer]
        return not changes and not isinstance(loop, Conditional)

    def inserted(self, schedules: Mapping[Nest, Schedule]) -> dict[Nest, Schedule]:
        """The nests with each copy before its first reader, hoisted out of sequential loops where it is invariant."""
        waiting = {packed_copy.buffer: packed_copy for packed_copy in self.made.values()}
        before: defaultdict[SequentialLoop | Nest, list[PackedCopy]] = defaultdict(list)
        for nest in schedules:
            for packed_copy in (waiting.pop(buffer) for buffer in nest.buffers if buffer in waiting):
                anchors: tuple[SequentialLoop | Nest, ...] = (*nest.within, nest)
                before[anchors[len(packed_copy.nest.within)]].append(packed_copy)
        whole: dict[Nest, Schedule] = {}
        for nest, schedule in schedules.items():
            anchors = (*nest.within, nest)
            whole |= {
                packed_copy.nest: packed_copy.schedule for anchor in anchors for packed_copy in before.pop(anchor, ())
            }
            whole[nest] = schedule
        return whole
