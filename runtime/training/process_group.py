"""The processes that train one model together."""

from __future__ import annotations

from typing import Any

from ..executor import Executor
from ..values.arrays import Array


class ProcessGroup:
    """A group of one. In a larger one, every rank must make the same calls of these methods."""

    rank, size = 0, 1

    def total(self, values: Array) -> Array:
        """The sum of all the ranks' arrays."""
        return values

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, in their order."""
        return [value]

    def lead(self, content: bytes) -> bytes:
        """What the first rank gave."""
        return content

    def align(self, executor: Executor) -> None:
        """Give a function's variables the first rank's values."""
