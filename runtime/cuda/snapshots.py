"""Copies of variables that stay on the device, and are compared with the variables there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ..training.snapshots import Snapshot
from ..values.locks import ReadWriteLock, preparing
from ..values.records import READER, WRITER
from ..values.storage import VariableStorage, adopt_together
from .device import Device
from .dlpack import DeviceArray
from .program import CudaKernel, Launch, Report, Role, Span
from .recording import Recording
from .replica import on_device

THREADS = 256  # a usual size for a block; not tuned
FLOATS = ("float32", "float64")
COPY = f"""def kernel(source, target, count):
    index = block_number() * {THREADS} + thread_number()
    write(target + index, read(source + index, index < count), index < count)
"""
COPIERS = {
    dtype: CudaKernel(COPY, (dtype, dtype, None), (Role.READ, Role.CREATE, Role.NUMBER), THREADS, 0) for dtype in FLOATS
}
# Fails an index check if an element is NaN, or an infinity that it was not before.
INSPECTION = f"""def kernel(now, before, fault, report, count, count_before):
    index = block_number() * {THREADS} + thread_number()
    x = read(now + index, index < count)
    is_bad = and_(isnan(x - x), x != read(before + index, index < count_before))
    check_index(int64(is_bad), 1, 1, fault, report)
"""
ROLES = (Role.READ, Role.READ, Role.UPDATE, Role.UPDATE, Role.NUMBER, Role.NUMBER)
INSPECTORS = {
    dtype: CudaKernel(INSPECTION, (dtype, dtype, "int64", "int64", None, None), ROLES, THREADS, 0) for dtype in FLOATS
}
SNAPSHOT_KERNELS = (*COPIERS.values(), *INSPECTORS.values())
ROW_WORDS = 4  # each variable has a row for its fault flag and one for its report; this length keeps them aligned


class DeviceSnapshot(Snapshot):
    """`fit` takes and checks it in every epoch, so each of the two is one graph that is recorded once."""

    def __init__(self, device: Device, storages: Sequence[VariableStorage]) -> None:
        self._device, self._storages = device, storages
        self._kept: dict[VariableStorage, DeviceArray] = {}
        self._live: dict[VariableStorage, Span] = {}
        self._changes: int | None = None  # `device.changes` when `_live` was last known to be right
        self._copying: Recording | None = None
        self._inspection: Recording | None = None
        self._are_flags_clear = False
        with device:
            self._faults = device.allocate(8 * ROW_WORDS * len(storages))
            self._report_memory = device.allocate(self._faults.size, pinned=True)
        assert self._report_memory.host is not None
        self._reports = self._report_memory.host.view(np.int64).reshape(-1, ROW_WORDS)
        self.take()

    def take(self) -> None:
        with self._variables_on_device():
            if self._copying is None:
                self._copying = self._record_copies()
            self._copying.start()
            for storage in self._not_floats:
                self._device.copy(self._kept[storage].address, self._live[storage])

    def restore(self) -> None:
        with ReadWriteLock(dict.fromkeys(self._storages, WRITER)):
            adopt_together(
                {storage: storage.prepared(np.asarray(copy), borrow=True) for storage, copy in self._kept.items()}
            )

    def first_non_finite(self) -> VariableStorage | None:
        device = self._device
        with self._variables_on_device():
            if self._inspection is None:
                self._inspection = self._record_inspection()
            if not self._are_flags_clear:
                device.upload(self._faults.address, np.zeros_like(self._reports))
                device.wait()
                self._reports[:] = 0
            self._are_flags_clear = False
            self._inspection.start()
            device.wait()
            failed = self._reports[:, Report.CHECK].nonzero()[0]
            self._are_flags_clear = not len(failed)
        return self._storages[failed[0]] if len(failed) else None

    @contextmanager
    def _variables_on_device(self) -> Iterator[None]:
        """Enters the device. The variables need to be locked only if the host has touched one since the last time."""
        device = self._device
        with device:
            if self._changes == device.changes:
                yield
                return
        with ReadWriteLock(dict.fromkeys(self._storages, READER)), preparing, device:
            live = {storage: on_device(storage, device, written=False) for storage in self._storages}
            if live != self._live or any(x.shape != copy.shape for x, copy in self._kept.items()):
                self._live, self._copying, self._inspection = live, None, None
            self._changes = device.changes
            yield

    def _record_copies(self) -> Recording:
        device, launches = self._device, []
        self._inspection, self._not_floats = None, [x for x in self._storages if x.dtype.name not in FLOATS]
        for storage, live in self._live.items():
            if storage not in self._kept or self._kept[storage].shape != storage.shape:
                memory = device.allocate(live.size)
                self._kept[storage] = DeviceArray(device, memory.address, storage.shape, storage.dtype, memory)
            if kernel := COPIERS.get(storage.dtype.name):
                count = live.size // storage.dtype.itemsize
                launches.append(Launch(kernel, _blocks(count), (live, self._kept[storage].span, count)))
        (recording := Recording(device)).record(launches)
        return recording

    def _record_inspection(self) -> Recording:
        launches = []
        for number, (storage, live) in enumerate(self._live.items()):
            if kernel := INSPECTORS.get(storage.dtype.name):
                copy, row, count = self._kept[storage], 8 * ROW_WORDS * number, live.size // storage.dtype.itemsize
                flags = Span(self._faults.address + row, 8), Span(self._report_memory.address + row, 8 * len(Report))
                counts = count, count if copy.shape == storage.shape else 0
                launches.append(Launch(kernel, _blocks(count), (live, copy.span, *flags, *counts)))
        (recording := Recording(self._device)).record(launches)
        return recording


def _blocks(count: int) -> int:
    return max(-(-count // THREADS), 1)
