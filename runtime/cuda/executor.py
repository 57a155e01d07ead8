"""Calls of one function on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..cpu.records import Job
from ..executor import ProgramCache, Variables, updated_variables
from ..training.dataset import Dataset, Feed
from ..training.snapshots import Snapshot
from ..values.arrays import Array
from ..values.locks import ReadWriteLock, preparing
from ..values.storage import VariableStorage
from .calls import Calls
from .device import Device
from .dlpack import DeviceArray
from .fit import Fitting, Supply
from .program import CudaBuild, CudaProgram, Feeding, Span, planned, sizing_values
from .replica import on_device
from .snapshots import DeviceSnapshot
from .step import LoadedProgram

if TYPE_CHECKING:
    from ..cpu.executor import NativeEntry


FindBuild = Callable[[Feeding | None, Sequence[Array], Sequence[VariableStorage]], CudaBuild | None]
"""Gives a program for calls or, with a `Feeding`, for the steps of `fit`. Only `fit` can do without one."""

SNAPSHOT_SHARE = 1 / 8  # of the free memory, which may yet have to take the variables, their gradients and the data


class CudaExecutor:
    """The `Executor` for GPUs. The order of the rows is made on the host, by `shuffle`.

    A call locks its variables only to bring them to the device, and needs no lock until the host takes one back.
    """

    def __init__(
        self,
        device: Device,
        find_program: FindBuild,
        shuffle: Callable[[Array, Array], None],
        variables: Variables,
        output_count: int,
        single: bool,
    ) -> None:
        self.variables, self.output_count, self.single = variables, output_count, single
        self.native_entry: NativeEntry | None = None
        self._device, self._find_program, self._shuffle = device, find_program, shuffle
        self._storages = list(variables)
        self.calls = self._cache(None, partial(Calls, storages=self._storages))
        self.fittings: dict[Feeding, ProgramCache[CudaBuild, Fitting]] = {}
        self._supplies: WeakKeyDictionary[Dataset, Supply] = WeakKeyDictionary()
        self._newest: Calls | None = None
        self._changes = -1  # the device's count when the newest program's variables were in place

    @property
    def program_count(self) -> int:
        return len(self.calls.loaded) + sum(len(each.loaded) for each in self.fittings.values())

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        with self._device:
            calls = self._newest if self._changes == self._device.changes else None
            results = calls.run(arguments) if calls else None
        if results is None:
            with ReadWriteLock(self.variables), preparing:
                results = self._call_locked(arguments)
        return results[0] if self.single else results[: self.output_count]

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        if not all(isinstance(source, np.ndarray | DeviceArray) for source in data.sources):
            return
        feeding = Feeding(tuple(data.feeds), bool(job[Job.WATCHED]))
        samples = [_outline(*each, job.item(Job.ROWS)) for each in zip(data.sources, data.feeds, strict=True)]
        with ReadWriteLock(self.variables), preparing:
            if feeding not in self.fittings:
                self.fittings[feeding] = self._cache(feeding, Fitting)
            fitting = self.fittings[feeding].find(samples, self._storages)
            if fitting and fitting.can_run and (plan := planned(fitting.step.program, samples, self._storages)):
                with self._device:
                    variables = self._spans(fitting.step.program)
                    if data not in self._supplies:
                        self._supplies[data] = Supply(self._device, data)
                    fitting.run(plan, self._supplies[data], variables, job, order, totals)

    def shuffle(self, order: Array, keys: Array) -> None:
        self._shuffle(order, keys)

    def snapshot(self, purpose: str) -> Snapshot:
        updated = updated_variables(self)
        size = sum(math.prod(storage.shape) * storage.dtype.itemsize for storage in updated)
        with self._device:
            has_room = size <= SNAPSHOT_SHARE * self._device.free_bytes()
        return DeviceSnapshot(self._device, updated) if has_room else Snapshot(updated, purpose)

    def _cache[Runner: (Calls, Fitting)](
        self, feeding: Feeding | None, runner: Callable[[LoadedProgram], Runner]
    ) -> ProgramCache[CudaBuild, Runner]:
        device = self._device  # with no reference to the executor, whose memory then goes without the collector

        def load(build: CudaBuild) -> Runner:
            with device:
                return runner(LoadedProgram(device, build))

        return ProgramCache(partial(self._find_program, feeding), load)

    def _call_locked(self, arguments: Sequence[Array]) -> list[Array]:
        calls = self.calls.find(arguments, self._storages)
        assert calls is not None
        values = sizing_values(calls.step.program, arguments, self._storages)
        with self._device:
            self._newest = None
            calls.use(self._spans(calls.step.program))
            self._newest, self._changes = None if calls.needs_lock else calls, self._device.changes
            results = calls.run(arguments, values)
        assert results is not None
        for number, value in zip(calls.step.program.replaced, results[self.output_count :], strict=True):
            self._storages[number].install(value, borrow=True)
        return results

    def _spans(self, program: CudaProgram) -> list[Span]:
        """Where the variables lie on the device."""
        return [
            on_device(storage, self._device, variable.written) if variable.layout else Span(0, 0)
            for storage, variable in zip(self._storages, program.variables, strict=True)
        ]


def _outline(source: Any, feed: Feed, rows: int) -> Any:
    """All that a plan looks at in a step's argument."""
    if feed is Feed.WHOLE:
        return source
    shape = (rows, *source.shape[1:])[feed is Feed.ROW :]
    return np.broadcast_to(np.zeros((), source.dtype), shape) if shape else source[0, ...]
