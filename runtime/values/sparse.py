"""SciPy's sparse matrices as the dense arrays that programs read. SciPy itself is never imported."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import Array

# The value, column and row of each stored entry; then two vectors, never read, whose lengths are the matrix's shape.
PART_COUNT, ROWS, HEIGHT = 5, 2, 3
INDEX = np.dtype(np.uint32)  # unsigned, so that a negative column is out of range and does not wrap
_SIGNED_INDEX = np.dtype(np.int32)


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def input_positions(sparse: Sequence[bool]) -> list[int]:
    """The positions of the arguments that begin an input, given which ones begin a sparse matrix."""
    return [
        position for position in range(len(sparse)) if not any(sparse[max(position - PART_COUNT + 1, 0) : position])
    ]


class SparseRows:
    """A matrix in compressed rows. `convert` brings its values to the input's dtype."""

    def __init__(self, matrix: Any, label: str, convert: Callable[[Any], Array]) -> None:
        if not is_sparse(matrix):
            matrix = np.asarray(matrix)
        if len(shape := matrix.shape) != 2:
            raise TypeError(f"{label} takes a sparse matrix, but got shape {shape}")
        self._height, self._width = shape
        values, columns, starts = compressed(matrix)
        count = starts.item(-1) if len(starts) == self._height + 1 and not starts.item(0) else math.inf
        if count > len(values) or count > len(columns):
            raise ValueError(f"{label} got a damaged sparse matrix: its indptr does not fit its shape and data")
        if count < 0 or (self._height > 1 and (starts[1:] < starts[:-1]).any()):
            raise ValueError(f"{label} got a damaged sparse matrix: its indptr decreases")
        if not count == len(values) == len(columns):
            values, columns = values[:count], columns[:count]
        self._values, self._columns, self._starts = convert(values), _indices(columns, label), starts

    def __len__(self) -> int:
        return int(self._height)

    def whole(self) -> list[Array]:
        """The arguments that stand for the matrix."""
        if self._height == 1:
            rows = np.zeros(len(self._values), INDEX)
        else:
            rows = np.arange(self._height, dtype=INDEX).repeat(self._starts[1:] - self._starts[:-1])
        return [self._values, self._columns, rows, _vector_of_length(self._height), _vector_of_length(self._width)]

    def take(self, chosen: Array) -> list[Array]:
        """The arguments that stand for these rows."""
        starts = self._starts[chosen]
        counts = self._starts[chosen + 1] - starts
        rows = np.arange(len(chosen), dtype=INDEX).repeat(counts)
        positions = np.arange(len(rows)) + (starts - counts.cumsum() + counts).repeat(counts)
        shape = _vector_of_length(len(chosen)), _vector_of_length(self._width)
        return [self._values[positions], self._columns[positions], rows, *shape]


def compressed(matrix: Any) -> tuple[Array, Array, Array]:
    """The values, columns and row starts of a sparse matrix or of an array."""
    if is_sparse(matrix):
        matrix = matrix.tocsr()
        return matrix.data, matrix.indices, matrix.indptr
    rows, columns = np.divmod(np.flatnonzero(matrix != 0), max(matrix.shape[1], 1))
    return matrix[rows, columns], columns, rows.searchsorted(np.arange(len(matrix) + 1))


def _indices(columns: Array, label: str) -> Array:
    if columns.dtype == _SIGNED_INDEX:
        return np.ascontiguousarray(columns).view(INDEX)
    narrow = columns.astype(INDEX)
    if (lost := narrow != columns).any():
        raise IndexError(f"{label}: column {columns[lost][0]} is out of range")
    return narrow


@lru_cache(64)
def _vector_of_length(length: int) -> Array:
    return np.zeros(length, np.uint8)
