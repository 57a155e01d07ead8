"""A shared variable's copy on a device."""

from __future__ import annotations

import numpy as np

from ..values.arrays import Array
from ..values.storage import VariableStorage
from .device import Device, Memory
from .program import Span


class DeviceReplica:
    """A new value of the same size goes into the same memory, so that recorded graphs stay valid."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory: Memory | None = None

    def download(self, array: Array) -> None:
        assert self.memory is not None
        with self.device:
            self.device.changes += 1
            self.device.download(array, self.memory.address)

    def expire(self) -> None:
        with self.device:
            self.device.changes += 1

    def upload(self, array: Array) -> None:
        with self.device:
            if self.memory is None or self.memory.size != array.nbytes:
                self.memory = self.device.allocate(array.nbytes)
            self.device.upload(self.memory.address, np.asarray(array, order="C"))


def on_device(storage: VariableStorage, device: Device, written: bool) -> Span:
    """The variable's memory on the device, valid until `device.changes` goes up. The caller has locked the variable."""
    known = storage.replica
    replica = known if isinstance(known, DeviceReplica) and known.device is device else DeviceReplica(device)
    storage.replicate(replica, written)
    assert replica.memory is not None
    return replica.memory.span()
