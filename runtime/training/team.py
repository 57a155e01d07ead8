"""The processes that train one model together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..caller import Caller
from ..records import Array


class Team:
    """A team of one. In a larger one, every rank must make the same calls of these methods."""

    rank, size = 0, 1

    def call(self, caller: Caller, arguments: Sequence[Array], weight: float) -> Any:
        """Make a step. `weight` is this rank's share in any average across the ranks."""
        return caller.call(arguments)

    def total(self, values: Array) -> Array:
        """The sum of all the ranks' arrays."""
        return values

    def lead(self, content: bytes) -> bytes:
        """What the first rank gave."""
        return content

    def align(self, caller: Caller) -> None:
        """Give a function's variables the first rank's values."""
