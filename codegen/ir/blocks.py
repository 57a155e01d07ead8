"""Loops over blocks, and the sizes that change from one block to the next. `passes/blocking/` makes them."""

from __future__ import annotations

from dataclasses import dataclass

from .index import AxisRole, Size, Symbol, bounds, leaves, never_above, size_hint, substitute
from .loops import Buffer, Nest, SequentialLoop


class BlockCounter(Symbol):
    """The step number of a loop over blocks."""


@dataclass(frozen=True, eq=False)
class BlockLoop(SequentialLoop):
    """A loop whose steps are independent, so threads may share them. Each needs its own copy of the temporaries."""


def is_in_blocks(nest: Nest) -> bool:
    return any(isinstance(loop, BlockLoop) for loop in nest.within)


class Computed(Symbol):
    """An integer that the host computes for kernels: the "minimum" or "maximum" of two sizes, or a "copy" of one.

    It is at least `low`, and at most `most`, a size that is the same in every block.
    """

    def __init__(
        self,
        name: str,
        op: str,
        *operands: Size,
        most: Size,
        size_hint: int,
        low: int = 0,
        role: AxisRole | None = None,
    ) -> None:
        super().__init__(name, low, bounds(most)[1], size_hint, role=role)
        self.op, self.operands, self.most = op, operands, most
        used = (atom for operand in operands for atom in leaves(operand))
        self.counters = frozenset[Symbol](atom for atom in used if isinstance(atom, BlockCounter))
        self.leaves |= self.counters


class Loaded(Computed):
    """A size, from 1 to `most`, that a kernel writes to `buffer` in each step of a loop. The host passes it on."""

    def __init__(self, name: str, buffer: Buffer, counter: Symbol, most: Size) -> None:
        super().__init__(name, "copy", most, most=most, size_hint=size_hint(most), low=1)
        self.buffer, self.counters = buffer, frozenset([counter])
        self.leaves |= self.counters


def least(first: Size, second: Size) -> Size:
    """The lesser of two sizes that are not negative and are the same in every block."""
    if never_above(first, second) or never_above(second, first):
        return first if never_above(first, second) else second
    (low, high), hint = zip(bounds(first), bounds(second), strict=True), min(size_hint(first), size_hint(second))
    return Computed(
        f"min({first}, {second})", "minimum", first, second, most=min(high), size_hint=hint, low=max(min(low), 0)
    ).index


def greatest(first: Size, second: Size) -> Size:
    if never_above(first, second) or never_above(second, first):
        return second if never_above(first, second) else first
    (low, high), hint = zip(bounds(first), bounds(second), strict=True), max(size_hint(first), size_hint(second))
    return Computed(
        f"max({first}, {second})", "maximum", first, second, most=max(high), size_hint=hint, low=max(low)
    ).index


def in_any_block(size: Size) -> Size:
    """An upper bound, which holds in every block, of a product of extents."""
    return substitute(size, {x: x.most for x in leaves(size) if isinstance(x, Computed) and x.counters})
