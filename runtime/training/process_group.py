"""The processes that train one model together."""

from __future__ import annotations

from typing import Any

from ..executor import Executor
from ..values.arrays import Array


class ProcessGroup:
    """A group of one process. In a subclass with more, every rank must make the same calls of these methods."""

    rank, size = 0, 1

    def all_reduce(self, values: Array) -> Array:
        """The sum of all the ranks' arrays."""
        return values

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's value, in order of rank."""
        return [value]

    def broadcast(self, content: bytes) -> bytes:
        """The first rank's `content`."""
        return content

    def broadcast_variables(self, executor: Executor) -> None:
        """Give a function's variables the first rank's values."""
