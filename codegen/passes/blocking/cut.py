"""Rewrites a chain of nests as loops over its blocks.

Some dimensions are taken one position at a time, and one is cut into blocks of rows. The outer loop runs over those
positions and over *parts*, and the inner loop over every so-manieth block, which make up one part. What the blocks of a
part share, such as a packed operand or a running sum, lies between the two loops.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...ir.blocks import BlockCounter, BlockLoop, Computed, greatest, least
from ...ir.index import UNBOUNDED, AxisRole, Loop, Size, ceiling, product, size_hint, varies
from ...ir.loops import Access, Apply, Buffer, Load, Nest, Number, SequentialLoop, Store, load, open_loops
from ..split_reduction import split_reductions
from .dimensions import SAME_POSITIONS, Chain, Dimension, Window, fillers
from .skipping import with_masked_keys_skipped


@dataclass(frozen=True)
class Cut:
    """Where to cut a chain. There are parts enough for `tasks` steps of the outer loop, if there are blocks enough."""

    chain: Chain
    stepped: tuple[Dimension, ...]
    blocked: Dimension | None
    rows: int
    tasks: int


@dataclass(frozen=True)
class Span:
    """The positions along a dimension that one block has of a loop or an axis."""

    first: Size
    length: Size


def in_blocks(cut: Cut, name: str) -> list[Nest]:
    """The nests that replace the chain's. `name` makes their symbols' names unique."""
    blocks = _Blocks(cut, name)
    nests = list(blocks.nests())
    if not cut.blocked or not cut.chain.maxima:
        return nests
    inner = tuple(nest for nest in nests if nest.within == blocks.inner)
    block = Chain(inner, frozenset(blocks.buffers.values()), cut.chain.maxima)
    return with_masked_keys_skipped(nests, block, blocks.block.length, name)


class _Blocks:
    def __init__(self, cut: Cut, name: str) -> None:
        self.cut, self.name, self.symbols = cut, name, 0
        extents = [dimension.extent for dimension in cut.stepped]
        count = ceiling(cut.blocked.extent, cut.rows) if cut.blocked else 1
        parts = 1 if count == 1 else greatest(least(count, (cut.tasks - 1) // product(extents) + 1), 1)
        self.parts = self.computed("copy", parts, most=parts, low=1) if varies(parts) else parts
        task = BlockCounter(f"{name}task", 0, UNBOUNDED, 0)
        self.outer: tuple[SequentialLoop, ...] = (BlockLoop(task, product(extents) * self.parts, None),)
        positions: list[Size] = []
        rest: Size = task.index
        for extent in reversed([*extents, self.parts]):
            positions.append(self.position(rest % extent, extent))
            rest = rest // extent
        self.part, *stepped = positions
        self.spans: dict[tuple[Nest | Buffer, Loop | int], Span] = {}
        for dimension, position in zip(reversed(cut.stepped), stepped, strict=True):
            self.spans |= dict.fromkeys([*dimension.loops.items(), *dimension.axes.items()], Span(position, 1))
        self.inner: tuple[SequentialLoop, ...] = self.outer
        if cut.blocked:
            self._add_inner_loop(cut.blocked, count)
        self.buffers = {buffer: self._block_of(buffer) for buffer in cut.chain.internal}

    def _add_inner_loop(self, dimension: Dimension, count: Size) -> None:
        step, rows, most = BlockCounter(f"{self.name}step", 0, UNBOUNDED, 0), self.cut.rows, ceiling(count, self.parts)
        steps = self.computed("copy", ceiling(count - self.part, self.parts), most=most)
        self.inner += (SequentialLoop(step, steps, None),)
        start = self.position(step.index * self.parts + self.part, count) * rows
        longest = least(rows, dimension.extent)
        length = self.computed("minimum", rows, dimension.extent - start, most=longest, role=AxisRole.BATCH)
        self.block = Span(start, length)
        for buffer, axis in dimension.axes.items():
            self.spans[buffer, axis] = self._window(dimension.windows[buffer])
        clipped = {(SAME_POSITIONS, dimension.extent): self.block}
        for nest, loop in dimension.loops.items():
            if (key := (window := dimension.windows[nest], loop.extent)) not in clipped:
                clipped[key] = self._clipped(window, 0, loop.extent, window.length(longest))
            self.spans[nest, loop] = clipped[key]

    def _window(self, window: Window) -> Span:
        return Span(self.block.first * window.stride + window.low, window.length(self.block.length))

    def _clipped(self, window: Window, low: Size, high: Size, most: Size) -> Span:
        """What a block's window has of the positions from `low` up to `high`. It has at most `most` of them."""
        span = self._window(window)
        first = self.computed("maximum", span.first, low, most=high + self.cut.rows * window.stride, hint=0)
        stop = self.computed("minimum", span.first + span.length, high, most=high, low=-UNBOUNDED)
        return Span(first, self.computed("maximum", stop - first, 0, most=most, role=AxisRole.BATCH))

    def computed(
        self, op: str, *operands: Size, most: Size, hint: int | None = None, low: int = 0, role: AxisRole | None = None
    ) -> Size:
        self.symbols += 1
        name, hint = f"{self.name}n{self.symbols}", size_hint(most) if hint is None else hint
        return Computed(name, op, *operands, most=most, size_hint=hint, low=low, role=role).index

    def position(self, value: Size, extent: Size) -> Size:
        return 0 if extent == 1 else self.computed("copy", value, most=extent - 1, hint=0)

    def _block_of(self, buffer: Buffer) -> Buffer:
        shape, support = list(buffer.shape), list(buffer.support)
        for axis in range(len(shape)):
            if span := self.spans.get((buffer, axis)):
                shape[axis], support[axis : axis + 1] = span.length, [(0, UNBOUNDED)] * bool(buffer.support)
        return replace(buffer, shape=tuple(shape), support=tuple(support))

    def nests(self) -> Iterator[Nest]:
        blocked = self.cut.blocked or Dimension()
        before, inside, after = list[Nest](), list[Nest](), list[Nest]()
        for nest in self.cut.chain.nests:
            if nest in blocked.borders:
                inside += self._borders(nest, blocked)
            elif nest in blocked.reducing:
                zeroing, adding, combining = self._summed_across_blocks(nest)
                before, inside, after = [*before, zeroing], [*inside, adding], [*after, combining]
            else:
                inside.append(self._moved(nest, nest))
        yield from (replace(nest, within=self.outer) for nest in before)
        yield from (replace(nest, within=self.inner) for nest in inside)
        yield from after

    def _moved(self, nest: Nest, original: Nest) -> Nest:
        """What one block runs of a nest, whose loops are among those of `original`."""
        values: dict[Loop, Size] = {}

        def shortened(loops: Sequence[Loop]) -> Iterator[Loop]:
            for loop in loops:
                if span := self.spans.get((original, loop)):
                    opened, [index] = open_loops((span.length,))
                    values[loop] = span.first + index
                    yield from opened
                else:
                    yield loop

        loops, inner_loops = tuple(shortened(nest.loops)), tuple(shortened(nest.inner_loops))
        nest = replace(nest.substituted(values), loops=loops, inner_loops=inner_loops)
        return nest.mapped(lambda x: load(self._local(x.access)) if isinstance(x, Load) else x, self._local)

    def _local(self, access: Access) -> Access:
        if access.buffer not in self.buffers:
            return access
        spans = (self.spans.get((access.buffer, axis)) for axis in range(len(access.index)))
        index = (position - (span.first if span else 0) for position, span in zip(access.index, spans, strict=True))
        return Access(self.buffers[access.buffer], tuple(index))

    def _summed_across_blocks(self, nest: Nest) -> tuple[Nest, Nest, Nest]:
        """Each part zeroes sums of its own and adds its blocks to them. A nest after the loops combines the parts."""
        stores, combining = split_reductions(nest, nest.loops, self.part, self.parts)
        zeros = tuple(Store(x.access, Number(x.value.dtype, (), 0)) for x in stores)
        sums = tuple(Store(x.access, Apply(x.value.dtype, (load(x.access), x.value), "add")) for x in stores)
        zeroing = replace(nest, stores=zeros, inner_loops=())
        return self._moved(zeroing, nest), self._moved(replace(nest, stores=sums), nest), combining

    def _borders(self, nest: Nest, dimension: Dimension) -> Iterator[Nest]:
        """Nests that zero what a block has of the padding at either end of the blocked axis."""
        [buffer], [filler] = nest.buffers, fillers(nest.buffers[0], self.cut.chain)
        axis, loop, block = dimension.axes[buffer], dimension.loops[filler], self.buffers[buffer]
        start = next(x for x in filler.writes if x.buffer is buffer).index[axis] - loop.index
        for low, high in ((0, start), (start + loop.extent, buffer.shape[axis])):
            if low != high:
                span = self._clipped(dimension.windows[buffer], low, high, high - low)
                loops, index = open_loops((*block.shape[:axis], span.length, *block.shape[axis + 1 :]))
                position = index[axis] + span.first - self.spans[buffer, axis].first
                target = Access(block, (*index[:axis], position, *index[axis + 1 :]))
                yield Nest(loops, (Store(target, Number(buffer.dtype, (), 0)),), origins=nest.origins)
