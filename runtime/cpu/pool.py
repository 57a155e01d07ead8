"""How many threads to use, and the memory of their pool."""

from __future__ import annotations

import os

import numpy as np

from ..system import register_at_fork, usable_cpus
from ..values.arrays import address, aligned_zeros
from .c_api import keep_forever
from .records import LINE_WORDS, SHARE_WORDS, PoolRecord, Record

_pools: dict[int, Record] = {}


def thread_count() -> int:
    """`FORNO_NUM_THREADS`, or else the CPUs that the process may use, but at most `OMP_NUM_THREADS`."""
    if asked := os.environ.get("FORNO_NUM_THREADS", "").strip():
        if not asked.isdecimal() or int(asked) < 1:
            raise ValueError(f"FORNO_NUM_THREADS must be a whole number from 1 up, not {asked!r}")
        return int(asked)
    limits = [usable_cpus()]
    # OpenMP allows a list, with a count for each level of nesting.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        limits.append(int(outermost))
    return min(limits)


def pool(threads: int) -> int:
    """The address of the process's pool of this size. Its workers start when they first get a task."""
    if threads not in _pools:
        memory = aligned_zeros(((1 + threads) * SHARE_WORDS,), np.dtype(np.int64), 8 * LINE_WORDS)
        memory[PoolRecord.THREADS] = threads
        keep_forever(_pools.setdefault(threads, memory))
    return address(_pools[threads])


def _forget_workers() -> None:
    """A forked child has no workers, so its pools start again from nothing."""
    for threads, memory in _pools.items():
        memory[:] = 0
        memory[PoolRecord.THREADS] = threads


register_at_fork(after_in_child=_forget_workers)
