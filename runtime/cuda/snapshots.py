"""Copies of variables that stay on the device, and are compared with the variables there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..training.snapshots import Snapshot
from ..values.locks import ReadWriteLock, preparing
from ..values.records import READER, WRITER
from ..values.storage import VariableStorage, adopt_together
from .device import Device
from .dlpack import DeviceArray
from .program import ALIGNMENT, CudaKernel, Launch, Report, Role, Span
from .recording import Recording
from .replica import on_device

THREADS = 256
INSPECTION = f"""def kernel(now, before, fault, report, count, count_before):
    place = block_number() * {THREADS} + thread_number()
    x = read(now + place, place < count)
    spoilt = and_(isnan(x - x), x != read(before + place, place < count_before))
    check_index(int64(spoilt), 1, 1, fault, report)
"""
ROLES = (Role.READ, Role.READ, Role.UPDATE, Role.UPDATE, Role.NUMBER, Role.NUMBER)
INSPECTORS = {
    dtype: CudaKernel(INSPECTION, (dtype, dtype, "int64", "int64", None, None), ROLES, THREADS, 0)
    for dtype in ("float32", "float64")
}
FINDING_WORDS = 6  # for each variable: a fault and a report, both aligned


class DeviceSnapshot(Snapshot):
    def __init__(self, device: Device, storages: Sequence[VariableStorage]) -> None:
        self._device, self._storages = device, storages
        self._kept: dict[VariableStorage, DeviceArray] = {}
        self._inspection = Recording(device)
        with device:
            self._findings = device.allocate(8 * FINDING_WORDS * len(storages))
        self.take()

    def take(self) -> None:
        device = self._device
        with ReadWriteLock(dict.fromkeys(self._storages, READER)), preparing, device:
            for storage in self._storages:
                live = on_device(storage, device, written=False)
                if storage not in self._kept or self._kept[storage].shape != storage.shape:
                    memory = device.allocate(live.size)
                    self._kept[storage] = DeviceArray(device, memory.address, storage.shape, storage.dtype, memory)
                device.copy(self._kept[storage].address, live)

    def restore(self) -> None:
        with ReadWriteLock(dict.fromkeys(self._storages, WRITER)):
            adopt_together(
                {storage: storage.prepared(np.asarray(copy), borrow=True) for storage, copy in self._kept.items()}
            )

    def first_non_finite(self) -> VariableStorage | None:
        device, findings = self._device, np.zeros((len(self._storages), FINDING_WORDS), np.int64)
        with ReadWriteLock(dict.fromkeys(self._storages, READER)), preparing, device:
            device.upload(self._findings.address, findings)
            self._inspection.record(
                [self._launch(*each) for each in enumerate(self._storages) if each[1].dtype.kind == "f"]
            )
            self._inspection.start()
            device.download(findings, self._findings.address)
        return next((storage for storage, fault in zip(self._storages, findings[:, 0], strict=True) if fault), None)

    def _launch(self, number: int, storage: VariableStorage) -> Launch:
        live, copy = on_device(storage, self._device, written=False), self._kept[storage]
        start, count = self._findings.address + 8 * FINDING_WORDS * number, live.size // storage.dtype.itemsize
        spans = live, copy.span, Span(start, 8), Span(start + ALIGNMENT, 8 * len(Report))
        counts = count, count if copy.shape == storage.shape else 0
        return Launch(INSPECTORS[storage.dtype.name], max(-(-count // THREADS), 1), (*spans, *counts))
