"""The dimensions along which a chain of nests can be cut. Each is a loop of every nest and an axis of every buffer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ...ir.index import Loop, Size, as_loop, bounds, leaves, split_multiples
from ...ir.loops import Access, Buffer, Nest, Number


@dataclass(frozen=True)
class Chain:
    """Nests in an order in which they can run. No other nest accesses the `internal` buffers."""

    nests: tuple[Nest, ...]
    internal: frozenset[Buffer]
    maxima: frozenset[Buffer] = frozenset()  # those of a softmax's rows, if its masked keys may be skipped

    @cached_property
    def links(self) -> dict[Buffer, list[tuple[Nest, Access]]]:
        """All the accesses to each buffer that the chain both writes and reads."""
        written = {access.buffer for nest in self.nests for access in nest.writes}
        read = {access.buffer for nest in self.nests for access in nest.reads}
        found: dict[Buffer, list[tuple[Nest, Access]]] = {}
        for nest in self.nests:
            for access in (*nest.reads, *nest.writes):
                if access.buffer in written and access.buffer in read:
                    found.setdefault(access.buffer, []).append((nest, access))
        return found


class Window(NamedTuple):
    """What a block of positions from `a` to `b` needs: those from `stride * a + low` to `stride * b + high`."""

    stride: int = 1
    low: int = 0
    high: int = 0

    def length(self, rows: Size) -> Size:
        return (rows - 1) * self.stride + self.high - self.low + 1


SAME_POSITIONS = Window()


@dataclass
class Dimension:
    """A nest that has no loop along it computes the same in every block, or else is one of the `borders`."""

    extent: Size = 0  # of the nests that give the chain's results
    loops: dict[Nest, Loop] = field(default_factory=dict)
    axes: dict[Buffer, int] = field(default_factory=dict)
    windows: dict[Nest | Buffer, Window] = field(default_factory=dict)
    borders: set[Nest] = field(default_factory=set)  # they zero the two ends of a padded axis

    @property
    def reducing(self) -> list[Nest]:
        """The nests that sum along the dimension, and so across blocks."""
        return [nest for nest, loop in self.loops.items() if loop in nest.inner_loops]

    @property
    def overlaps(self) -> bool:
        """Whether a block needs more than its own positions, as under a convolution's window."""
        return any(window != SAME_POSITIONS for window in self.windows.values())


def dimensions(chain: Chain, buffer: Buffer) -> Iterator[Dimension]:
    """Those that run along the axes of one of the chain's buffers."""
    for axis, extent in enumerate(buffer.shape):
        found = Dimension()
        if extent != 1 and spread(found, chain, buffer, axis) and _fit_windows(found, chain):
            yield found


def spread(found: Dimension, chain: Chain, first: Buffer, first_axis: int) -> bool:
    """Follow an axis to the loops that index it, and those to the other axes that they index."""
    found.axes[first] = first_axis
    waiting = [first]
    for buffer in waiting:
        for nest, access in chain.links[buffer]:
            position = access.index[found.axes[buffer]]
            outer = [loop for loop in nest.loops if loop in leaves(position)]
            loop = outer[0] if len(outer) == 1 else as_loop(position)
            if _only_zeroes(nest, buffer) and (loop is None or loop.extent != buffer.shape[found.axes[buffer]]):
                found.borders.add(nest)
                continue
            if loop is None or loop in nest.ordered or found.loops.setdefault(nest, loop) is not loop:
                return False
            for other in (x for x in (*nest.reads, *nest.writes) if x.buffer in chain.links and loop in x.leaves):
                axes = [axis for axis, index in enumerate(other.index) if loop in leaves(index)]
                waiting += [other.buffer] * (other.buffer not in found.axes)
                if axes != [found.axes.setdefault(other.buffer, axes[0])]:
                    return False
    return True


def _only_zeroes(nest: Nest, buffer: Buffer) -> bool:
    is_zero = all(isinstance(each, Number) and each.value == 0 for each in nest.expressions)
    return is_zero and bool(buffer.support) and nest.buffers == [buffer]


def _fit_windows(found: Dimension, chain: Chain) -> bool:
    """Find what a block needs of each nest and buffer, going back from the chain's results."""
    extents = set()
    for nest in reversed([nest for nest in chain.nests if nest not in found.borders]):
        gives_result = any(access.buffer not in chain.internal for access in nest.writes)
        if (loop := found.loops.get(nest)) is None:
            if gives_result:
                return False
            continue
        if gives_result:
            extents.add(loop.extent)
        if (window := _window_of(nest, loop, found, chain, gives_result)) is None:
            return False
        found.windows[nest] = window
        for access in (x for x in nest.reads if x.buffer in found.axes):
            needed = _read_through(window, access.index[found.axes[access.buffer]], loop)
            known = found.windows.get(access.buffer, needed)
            if needed is None or known is None or needed.stride != known.stride:
                return False
            found.windows[access.buffer] = Window(
                known.stride, min(known.low, needed.low), max(known.high, needed.high)
            )
    found.extent = next(iter(extents), 0)
    return len(extents) == 1 and all(_has_known_borders(nest, found, chain) for nest in found.borders)


def _window_of(nest: Nest, loop: Loop, found: Dimension, chain: Chain, gives_result: bool) -> Window | None:
    """The iterations that a block needs. No two blocks may share one that gives a result."""
    linked = [access for access in nest.writes if access.buffer in chain.links]
    if loop in nest.inner_loops:
        is_plain_sum = all(reduction.combining_kind == "sum" for reduction in nest.reductions)
        return SAME_POSITIONS if is_plain_sum and not linked and not nest.inner_stores else None
    windows = {SAME_POSITIONS} if gives_result else set()
    for access in linked:
        if access.buffer not in found.axes or access.buffer not in found.windows:
            return None
        shift, (stride, low, high) = access.index[found.axes[access.buffer]] - loop.index, found.windows[access.buffer]
        if not isinstance(shift, int):
            return None
        windows.add(Window(stride, low - shift, high - shift))
    return windows.pop() if len(windows) == 1 else None


def _read_through(window: Window, position: Size, loop: Loop) -> Window | None:
    step, rest = split_multiples(position, loop.index)
    is_fixed = all(isinstance(x, Loop) and x is not loop and isinstance(x.extent, int) for x in leaves(rest))
    if not isinstance(step, int) or step < 1 or not is_fixed:
        return None
    low, high = bounds(rest)
    return Window(step * window.stride, step * window.low + low, step * window.high + high)


def _has_known_borders(nest: Nest, found: Dimension, chain: Chain) -> bool:
    return nest.buffers[0] in chain.internal and len(fillers(nest.buffers[0], chain)) == 1


def fillers(buffer: Buffer, chain: Chain) -> list[Nest]:
    """The nests that write a padded buffer's values, and not its zeros."""
    return [nest for nest, access in chain.links[buffer] if access in nest.writes and not _only_zeroes(nest, buffer)]
