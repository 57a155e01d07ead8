"""Copies an array into a layout, and out of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, aligned_zeros
from .layout import Layout
from .memory import require

REMEMBERED_SHAPES = 1024  # working out a small array's pieces takes longer than copying it


def pack(value: Array, layout: Layout) -> Array:
    """A new, aligned array that holds `value` in `layout`, with zeros for padding."""
    require(layout.size(value.shape) * value.itemsize, f"laying out a variable of shape {value.shape}")
    stored = aligned_zeros(layout.stored_shape(value.shape), value.dtype)
    for target, source in matching_views(layout, stored, value):
        target[...] = source
    return stored


def unpack(stored: Array, layout: Layout, shape: tuple[int, ...]) -> Array:
    """A new array, in logical order, of the value that `stored` holds."""
    value = np.empty(shape, stored.dtype)
    for source, target in matching_views(layout, stored, value):
        target[...] = source
    return value


def matching_views(layout: Layout, stored: Array, logical: Array) -> Iterator[tuple[Array, Array]]:
    """Views of the two arrays, in pairs of one shape, that between them cover every element but the padding."""
    by_axis, pieces = _pieces(layout, logical.shape)
    grouped = stored.transpose(by_axis)
    for stored_key, logical_key in pieces:
        piece = grouped[stored_key]
        yield piece, logical[logical_key].reshape(piece.shape)  # which only splits axes, and so never copies


class _Piece(NamedTuple):
    stored_key: tuple[Any, ...]
    logical_key: tuple[Any, ...]


@lru_cache(REMEMBERED_SHAPES)
def _pieces(layout: Layout, shape: tuple[int, ...]) -> tuple[list[int], list[_Piece]]:
    """The stored dimensions sorted by axis, and the pieces that are boxes in both arrays."""
    by_axis = sorted(range(len(layout.dimensions)), key=lambda number: layout.dimensions[number].axis)
    runs = [_runs(extent, [x.step for x in layout.dimensions if x.axis == axis]) for axis, extent in enumerate(shape)]
    return by_axis, [
        _Piece((*(key for keys, _ in chosen for key in keys), ...), (*(span for _, span in chosen), ...))
        for chosen in itertools.product(*runs)
    ]


def _runs(extent: int, steps: list[int]) -> Iterator[tuple[list[int | slice], slice]]:
    """Cuts an axis into its whole tiles, then the whole blocks of the rest, and so on.

    Each run comes as its keys in the stored dimensions that have these `steps`, and its slice of the axis.
    """
    start, passed = 0, list[int]()
    for step in steps:
        if count := (extent - start) // step:
            inner = [slice(None)] * (len(steps) - len(passed) - 1)
            yield [*passed, slice(count), *inner], slice(start, start + count * step)
        start += count * step
        passed.append(count)
