"""Shape guards: how a call computes a program's symbolic sizes, and what it must check of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .index import Size, Symbol


class Read(NamedTuple):
    """An operand's extent along `axis`, or with None its own value."""

    operand: int
    axis: int | None


class Derived(NamedTuple):
    """An integer scalar op on other sizes. "copy" is its one operand."""

    name: str
    operands: tuple[Size, ...]


@dataclass
class ShapeGuards:
    """What a call does before any kernel: compute each symbol, then test that the program accepts it."""

    symbols: dict[Symbol, Read | Derived] = field(default_factory=dict)
    fixed: dict[Read, int] = field(default_factory=dict)
    zero: dict[Size, None] = field(default_factory=dict)  # ordered sets
    not_negative: dict[Size, None] = field(default_factory=dict)
    # If the current call violates a shape constraint: so does any call in which one of these is negative.
    broken: tuple[Size, ...] = ()
