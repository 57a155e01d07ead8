"""Copies of an operand, in the order in which a nest reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from ....runtime.values.layout import Layout
from ...ir.index import Loop, Size
from ...ir.loops import Access, Buffer, Nest, SequentialLoop
from ...passes.pack import packing_nest
from .costs import CostModel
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
    """Offers copies. One that has been `made` serves every nest that wants the same."""

    def __init__(self, nests: Iterable[Nest], costs: CostModel) -> None:
        self.costs = costs
        self.made: dict[Hashable, PackedCopy] = {}
        self._offered: dict[Hashable, PackedCopy] = {}
        self._stand_ins: dict[tuple[int, Size], Loop] = {}
        self._changes: defaultdict[Buffer, set[SequentialLoop]] = defaultdict(set)  # the repeats that write each buffer
        for nest in nests:
            for access in nest.writes:
                self._changes[access.buffer].update(nest.within)

    def offer(
        self, nest: Nest, access: Access, lanes: Lanes, layouts: Mapping[Buffer, Layout]
    ) -> tuple[Access, PackedCopy]:
        """Where the nest would find an operand in panels along its lanes, and the copy that puts it there."""
        used = access.loops
        stand_ins = {x: self._stand_ins.setdefault((n, x.extent), Loop(x.extent)).index for n, x in enumerate(used)}
        key = (access.substituted(stand_ins), used.index(lanes.loop), lanes.width)
        situation = key, nest.within, layouts[access.buffer]
        if (repack := self.made.get(key) or self._offered.get(situation)) is None:
            repack = self._offered[situation] = self._new(key, nest, access, lanes, layouts)
        return Access(repack.buffer, tuple(loop.index for loop in used)), repack

    def _new(
        self, key: Hashable, nest: Nest, access: Access, lanes: Lanes, layouts: Mapping[Buffer, Layout]
    ) -> PackedCopy:
        used = access.loops
        axis, loops = used.index(lanes.loop), [Loop(loop.extent) for loop in used]
        layout = Layout.panels((*(each for each in range(len(used)) if each != axis), axis), lanes.width)
        source = access.substituted({old: new.index for old, new in zip(used, loops, strict=True)})
        within = nest.within
        while within and within[-1].counter not in access.leaves and within[-1] not in self._changes[access.buffer]:
            within = within[:-1]
        copy = packing_nest(source, loops, within, nest.origins)
        buffer = copy.writes[0].buffer
        along, source_layout = Lanes(loops[axis], lanes.width), layouts[access.buffer]
        schedules: list[Schedule] = [self.costs.sweep(copy, along, {buffer: layout, access.buffer: source_layout})]
        for across in (Lanes(loop, lanes.width) for loop in loops if loop is not along.loop):
            if pattern(source.substituted(across.values), source_layout, across) in (Pattern.WHOLE, Pattern.MASKED):
                schedules.append(self.costs.transposition(copy, along, across))
        return PackedCopy(key, copy, min(schedules, key=lambda each: each.cost), layout)

    def inserted(self, schedules: Mapping[Nest, Schedule]) -> dict[Nest, Schedule]:
        """The nests with each copy before its first reader, and outside the repeats that it need not be in."""
        waiting = {repack.buffer: repack for repack in self.made.values()}
        before: defaultdict[SequentialLoop | Nest, list[PackedCopy]] = defaultdict(list)
        for nest in schedules:
            for repack in (waiting.pop(buffer) for buffer in nest.buffers if buffer in waiting):
                places: tuple[SequentialLoop | Nest, ...] = (*nest.within, nest)
                before[places[len(repack.nest.within)]].append(repack)
        whole: dict[Nest, Schedule] = {}
        for nest, schedule in schedules.items():
            places = (*nest.within, nest)
            whole |= {repack.nest: repack.schedule for place in places for repack in before.pop(place, ())}
            whole[nest] = schedule
        return whole
