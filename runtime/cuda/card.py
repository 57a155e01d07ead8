"""The properties of a GPU that schedules depend on."""

from __future__ import annotations

from typing import NamedTuple

WARP = 32  # threads


class Card(NamedTuple):
    """`threads` and `shared_bytes` are what one multiprocessor can hold, over all its blocks."""

    capability: tuple[int, int]
    multiprocessors: int
    threads: int
    shared_bytes: int


A100 = Card((8, 0), 108, 2048, 164 << 10)
H100 = Card((9, 0), 132, 2048, 228 << 10)
LEAST_SHARED_BYTES = 100 << 10  # of any card since sm_80
