"""The data that `fit` is given, checked and converted once."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from .records import Array
from .signature import Parameter

USUAL_BATCH_SIZE = 20


class Feed(Enum):
    """What a step takes of an argument."""

    WHOLE = auto()
    BATCH = auto()  # some rows
    ROW = auto()  # one row, without its axis


class Dataset:
    """An array for each parameter, and the way in which steps take from each."""

    def __init__(self, parameters: Sequence[Parameter], values: Sequence[Any], batch_size: int | None) -> None:
        self.arrays: list[Array] = []
        self.feeds: list[Feed] = []
        lengths: dict[Parameter, int] = {}
        for parameter, value in zip(parameters, values, strict=True):
            extents = parameter.extents
            if _rank(value) == len(extents) + 1:
                feed, extents = Feed.ROW, (None, *extents)
            elif not extents or value is parameter.default:
                feed = Feed.WHOLE
            else:
                feed, extents = Feed.BATCH, (None, *extents[1:])
            self.arrays.append(parameter.take(value, extents))
            self.feeds.append(feed)
            if feed is not Feed.WHOLE:
                lengths[parameter] = len(self.arrays[-1])
        self.rows = _common_length(lengths)
        usual = USUAL_BATCH_SIZE if Feed.BATCH in self.feeds else 1
        self.batch_size = usual if batch_size is None else batch_size
        for parameter, array, feed in zip(parameters, self.arrays, self.feeds, strict=True):
            self._check_batches(parameter, array, feed)

    def take(self, batch: slice | Array, row: int) -> list[Array]:
        """The arguments of a step on `batch`, whose first row is `row`."""
        return [
            array[batch] if feed is Feed.BATCH else array[row, ...] if feed is Feed.ROW else array
            for array, feed in zip(self.arrays, self.feeds, strict=True)
        ]

    def _check_batches(self, parameter: Parameter, array: Array, feed: Feed) -> None:
        if feed is Feed.ROW and self.batch_size != 1:
            raise ValueError(
                f"{parameter.label} takes {array.ndim - 1} dimensions, but fit got data of shape {array.shape}. "
                "If the function takes one sample at a time, pass batch_size=1"
            )
        length = parameter.extents[0] if feed is Feed.BATCH else None
        if length is not None and (min(self.batch_size, self.rows) != length or self.rows % length):
            raise ValueError(
                f"{parameter.label} takes batches of exactly {length} rows, "
                f"but fit got {self.rows} rows and batch_size={self.batch_size}"
            )


def _common_length(lengths: dict[Parameter, int]) -> int:
    distinct = set(lengths.values())
    if not distinct:
        raise ValueError("fit needs an array of rows for at least one input")
    if len(distinct) > 1:
        counts = ", ".join(f"{parameter.label} has {length}" for parameter, length in lengths.items())
        raise ValueError(f"fit needs as many rows for each input, but {counts}")
    if distinct == {0}:
        raise ValueError("fit got no rows")
    return distinct.pop()


def _rank(value: Any) -> int:
    """Without converting, which is where a bad value gets its proper message."""
    depth = 0
    while isinstance(value, list | tuple | range):
        depth, value = depth + 1, value[0] if len(value) else None
    return depth + int(getattr(value, "ndim", 0))
