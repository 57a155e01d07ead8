"""Batches that the user makes, for data that is no array."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..records import Array
from ..signature import Signature

Batches = Iterable[Any] | Callable[[int], Iterable[Any]]


class Stream:
    """An iterable of batches, or a function that gives one for an epoch. `fixed` are arguments of every step."""

    def __init__(self, signature: Signature, batches: Batches, fixed: Mapping[str, Any], once: bool) -> None:
        if not callable(batches) and not isinstance(batches, Iterable):
            raise TypeError(f"fit's batches must be an iterable, or a function that gives one, not {batches!r}")
        if isinstance(batches, Iterator) and not once:
            raise TypeError(
                "fit's batches are an iterator, which would be empty after one epoch. "
                "Pass a function that makes them, such as `lambda epoch: read_batches()`, or epochs=1"
            )
        self._signature, self._batches, self._fixed = signature, batches, fixed

    def of_epoch(self, number: int) -> Iterable[Any]:
        return self._batches if isinstance(self._batches, Iterable) else self._batches(number)

    def take(self, batch: Any) -> tuple[list[Array], int]:
        """The arguments in a tuple, list or dict, and their number of rows. Anything else is the only argument."""
        if isinstance(batch, Mapping):
            arguments = self._signature.arrays((), {**self._fixed, **batch})
        else:
            arguments = self._signature.arrays(batch if isinstance(batch, tuple | list) else (batch,), self._fixed)
        return arguments, self._signature.row_count(arguments)
