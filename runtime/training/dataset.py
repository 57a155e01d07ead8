"""The data that `fit` is given, checked once."""

from __future__ import annotations

import mmap
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum, auto
from typing import Any

import numpy as np

from ..signature import Extents, Parameter
from ..values.arrays import Array
from ..values.sparse import SparseRows

USUAL_BATCH_SIZE = 20  # the documented default of `fit`
SAMPLED_ROWS = 16  # fixed by checkpoints of format 1
CHECKED_BYTES, CHECKED_SPARSE_ROWS = 1 << 20, 4096  # converted at a time for a checksum


class Feed(IntEnum):
    """What a step takes of an argument."""

    WHOLE = auto()
    BATCH = auto()  # some rows
    ROW = auto()  # one row, without its axis


class MappedRows:
    """A memory-mapped array that programs cannot read directly. It may be huge, so only batches are converted."""

    def __init__(self, array: Array, parameter: Parameter, extents: Extents, feed: Feed) -> None:
        self._array, self._parameter, self._extents, self._feed = array, parameter, extents, feed
        parameter.take(array[:1], extents)

    def __len__(self) -> int:
        return len(self._array)

    def take(self, chosen: Array) -> list[Array]:
        rows = self._parameter.take(self._array[chosen], self._extents)
        return [rows if self._feed is Feed.BATCH else rows[0, ...]]

    def pieces(self) -> Iterator[Array]:
        """All the rows, converted a few at a time."""
        step = max(CHECKED_BYTES // max(self._array[:1].nbytes, 1), 1)
        for start in range(0, len(self), step):
            yield self._parameter.take(self._array[start : start + step], self._extents)


Source = Array | MappedRows | SparseRows


class Dataset:
    """A source for each input, and the way in which steps take from each.

    With no `batch_size`, a function of single samples gets 1, and any other gets `usual`.
    """

    def __init__(
        self, inputs: Sequence[Parameter], values: Sequence[Any], batch_size: int | None, usual: int = USUAL_BATCH_SIZE
    ) -> None:
        self.feeds = [_feed(parameter, value) for parameter, value in zip(inputs, values, strict=True)]
        self.sources = [_source(*each) for each in zip(inputs, values, self.feeds, strict=True)]
        fed = [each for each in zip(inputs, self.sources, self.feeds, strict=True) if each[2] is not Feed.WHOLE]
        self.rows = _common_length({parameter: len(source) for parameter, source, _ in fed})
        self.batch_size = batch_size or (usual if Feed.BATCH in self.feeds else 1)
        for parameter, _, feed in fed:
            self._check_batches(parameter, feed)
        self.arrays = [source for source in self.sources if isinstance(source, np.ndarray)]
        self.resident = len(self.arrays) == len(self.sources)  # whether the native loop can read it all

    def take(self, chosen: Array) -> list[Array]:
        """The arguments of a step on these rows."""
        return [array for pair in zip(self.sources, self.feeds, strict=True) for array in _take(*pair, chosen)]

    def span(self, start: int, stop: int) -> list[Array]:
        """The arguments of a step on consecutive rows, as views where that is possible."""
        if not self.resident:
            return self.take(np.arange(start, min(stop, self.rows)))
        return [
            _part(array, feed, slice(start, stop), start) for array, feed in zip(self.arrays, self.feeds, strict=True)
        ]

    def epoch_bytes(self, copied: bool) -> int:
        """What an epoch needs for the order of the rows and, if batches are `copied`, for one of them."""
        pairs = zip(self.sources, self.feeds, strict=True)
        fed = sum(each.nbytes for each, feed in pairs if feed is Feed.BATCH and isinstance(each, np.ndarray))
        return 8 * self.rows + (fed * min(self.batch_size, self.rows) // self.rows if copied else 0)

    def summary(self, position: int) -> str:
        """The `summary` of all that one input gets, which for a dense input does not depend on how it is stored."""
        source = self.sources[position]
        if isinstance(source, MappedRows):
            return f"{checksum(source.pieces()):08x}"
        if isinstance(source, SparseRows):
            starts = range(0, self.rows, CHECKED_SPARSE_ROWS)
            spans = (np.arange(start, min(start + CHECKED_SPARSE_ROWS, self.rows)) for start in starts)
            return f"{checksum(array for rows in spans for array in source.take(rows)):08x}"
        return summary(source)

    def sample_checksum(self) -> int:
        """A checksum of some rows, as checkpoints of format 1 have."""
        chosen = np.linspace(0, self.rows - 1, SAMPLED_ROWS, dtype=np.int64)
        fed = [pair for pair in zip(self.sources, self.feeds, strict=True) if pair[1] is not Feed.WHOLE]
        arrays = (array for row in chosen[:, None] for pair in fed for array in _take(*pair, row))
        return zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def samples(self, size: int, row: int) -> list[Array]:
        """Views of resident data with the shapes of a step on `size` rows, and the scalars of `row`."""
        return [_part(array, feed, slice(size), row) for array, feed in zip(self.arrays, self.feeds, strict=True)]

    def _check_batches(self, parameter: Parameter, feed: Feed) -> None:
        if feed is Feed.ROW and self.batch_size != 1:
            raise ValueError(
                f"{parameter.label} takes {len(parameter.extents)} dimensions, but fit got data with one more. "
                "Reshape it or, if the function takes one sample at a time, pass batch_size=1"
            )
        length = parameter.extents[0] if feed is Feed.BATCH else None
        if length is not None and (min(self.batch_size, self.rows) != length or self.rows % length):
            raise ValueError(
                f"{parameter.label} takes batches of exactly {length} rows, "
                f"but fit got {self.rows} rows and batch_size={self.batch_size}"
            )


def checksum(arrays: Iterable[Array], start: int = 0) -> int:
    """The CRC-32 of the arrays' elements."""
    for array in arrays:
        start = zlib.crc32(np.ravel(array).view(np.uint8).data, start)
    return start


def summary(array: Array) -> str:
    """A scalar's value, or a checksum of a larger array."""
    return f"{checksum([array]):08x}" if array.ndim else str(np.asarray(array)[()])


def _feed(parameter: Parameter, value: Any) -> Feed:
    if parameter.sparse:
        return Feed.BATCH
    if _rank(value) == len(parameter.extents) + 1:
        return Feed.ROW
    return Feed.WHOLE if not parameter.extents or value is parameter.default else Feed.BATCH


def _source(parameter: Parameter, value: Any, feed: Feed) -> Source:
    if parameter.sparse:
        return parameter.sparse_rows(value)
    if feed is Feed.WHOLE:
        return parameter.take(value, parameter.extents)
    extents = (None, *parameter.extents[feed is Feed.BATCH :])
    if _is_mapped(value) and not (value.dtype == parameter.dtype and value.flags.c_contiguous and value.flags.aligned):
        return MappedRows(np.asarray(value), parameter, extents, feed)
    return parameter.take(value, extents)


def _take(source: Source, feed: Feed, chosen: Array) -> list[Array]:
    if isinstance(source, MappedRows | SparseRows):
        return source.take(chosen)
    return [_part(source, feed, chosen, chosen.item(0))]


def _part(array: Array, feed: Feed, batch: slice | Array, row: int) -> Array:
    return array[batch] if feed is Feed.BATCH else array[row, ...] if feed is Feed.ROW else array


def _is_mapped(value: Any) -> bool:
    owner = value
    while isinstance(owner, (np.ndarray, memoryview)):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return isinstance(value, np.ndarray) and isinstance(owner, mmap.mmap)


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
    """The number of dimensions. It does not convert the value, since conversion reports bad values properly."""
    depth = 0
    while isinstance(value, (list, tuple, range)):
        depth, value = depth + 1, value[0] if len(value) else None
    return depth + int(getattr(value, "ndim", 0))
