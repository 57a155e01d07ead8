"""Uploads of large arrays. The GPU's copy engine reads only pinned memory, so they pass through that in chunks."""

from __future__ import annotations

from ctypes import c_void_p

import numpy as np

from ..values.arrays import Array
from .device import Device
from .driver import EVENT_WITHOUT_TIMING, CudaDriver

# Filling a chunk takes some tens of microseconds: long beside its three driver calls, and short enough that the
# transfer of an array of 1 MB already overlaps with the copying. Neither number is tuned.
CHUNK_BYTES, CHUNKS = 1 << 19, 4


class StagingBuffer:
    """A ring of pinned chunks. The host fills one while the GPU fetches the others."""

    def __init__(self, device: Device, cu: CudaDriver) -> None:
        self._cu, self._stream = cu, device.stream
        self._chunks = [device.allocate(CHUNK_BYTES, pinned=True) for _ in range(CHUNKS)]
        self._fetched = [cu.new(c_void_p, cu.cuEventCreate, EVENT_WITHOUT_TIMING) for _ in range(CHUNKS)]
        self._next = 0

    def upload(self, target: int, array: Array) -> None:
        """When this returns, all of the C-contiguous `array` has been read, though not all of it has arrived."""
        cu, source = self._cu, array.reshape(-1).view(np.uint8)
        for start in range(0, len(source), CHUNK_BYTES):
            chunk, fetched = self._chunks[self._next], self._fetched[self._next]
            self._next = (self._next + 1) % CHUNKS
            part = source[start : start + CHUNK_BYTES]
            assert chunk.host is not None
            cu.cuEventSynchronize(fetched)  # returns at once for an event that was never recorded
            chunk.host[: len(part)] = part
            cu.cuMemcpyHtoDAsync_v2(target + start, chunk.address, len(part), self._stream)
            cu.cuEventRecord(fetched, self._stream)
