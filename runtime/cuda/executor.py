"""Calls of one function on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..cpu.records import Job
from ..executor import FastEntry, ProgramCache, Variables, updated_variables
from ..training.dataset import Dataset, Feed
from ..training.snapshots import Snapshot
from ..values.arrays import Array
from ..values.locks import ReadWriteLock, preparing
from ..values.storage import VariableStorage
from .calls import CallEntry, Calls
from .device import Device
from .dlpack import DeviceArray
from .fit import Fitting, PlannedStep, Supply
from .program import CudaBuild, Feeding, Span, planned, sizing_values
from .replica import on_device
from .snapshots import DeviceSnapshot
from .step import LoadedProgram

FindBuild = Callable[[Feeding | None, Sequence[Array], Sequence[VariableStorage]], CudaBuild | None]
"""Gives a program for calls or, with a `Feeding`, for the steps of `fit`. Only `fit` can do without one."""

# Of the free memory, which may still have to hold the variables, their gradients and the data. It is not tuned.
SNAPSHOT_SHARE = 1 / 8


class CudaExecutor:
    """The `Executor` for GPUs. The order of the rows is made on the host, by `shuffle`.

    A call locks its variables only to bring them to the device. From then on the device's lock is enough, until the
    host fetches or replaces one.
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
        self._entry = CallEntry(device, single)
        self.native_entry: FastEntry | None = self._entry
        self._device, self._find_program, self._shuffle = device, find_program, shuffle
        self._storages = list(variables)
        self._variable_shapes: list[tuple[int, ...]] = []
        self.calls = self._cache(None, partial(Calls, storages=self._storages))
        self.fittings: dict[Feeding, ProgramCache[CudaBuild, Fitting]] = {}
        self._supplies: WeakKeyDictionary[Dataset, Supply] = WeakKeyDictionary()

    @property
    def program_count(self) -> int:
        return len(self.calls.loaded) + sum(len(each.loaded) for each in self.fittings.values())

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        results = None
        with self._device.lock:
            self._entry.forget_latest()
            for calls in self._entry.ready:
                if calls.step.changes == self._device.changes and (results := calls.run(arguments)) is not None:
                    break
        if results is None:
            with ReadWriteLock(self.variables), preparing:
                results = self._call_locked(arguments)
        return results[0] if self.single else results[: self.output_count]

    def prepare(self, arguments: Sequence[Array]) -> None:
        with ReadWriteLock(self.variables), preparing:
            calls = self.calls.find(arguments, self._storages)
            assert calls is not None
            with self._device:
                self._device.load(calls.step.program.kernels)

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        rows, watched, device = job.item(Job.ROWS), bool(job[Job.WATCHED]), self._device
        with device.lock:
            supply = self._supplies.get(data)
            if supply and (known := supply.fittings.get((rows, watched))) and known[0].step.changes == device.changes:
                with device:
                    return known[0].run(known[1], supply, job, order, totals)
        if not all(isinstance(source, np.ndarray | DeviceArray) for source in data.sources):
            return
        feeding = Feeding(tuple(data.feeds), watched)
        samples = [_placeholder(*each, rows) for each in zip(data.sources, data.feeds, strict=True)]
        with ReadWriteLock(self.variables), preparing:
            if feeding not in self.fittings:
                self.fittings[feeding] = self._cache(feeding, Fitting)
            fitting = self.fittings[feeding].find(samples, self._storages)
            if fitting and fitting.can_run:
                program = fitting.step.program
                values = sizing_values(program, samples, self._storages)
                plan = planned(program, samples, self._storages, values)
                assert plan is not None
                shapes = (each.shape for each in (*samples, *self._storages))
                step = PlannedStep(plan, (*shapes, *values.values()))
                with device:
                    self._bring_variables(fitting.step)
                    supply = self._supplies[data] = supply or Supply(device, data)
                    if not values and all(each.layout for each in program.variables):
                        supply.fittings[rows, watched] = fitting, step
                    fitting.run(step, supply, job, order, totals)

    def shuffle(self, order: Array, keys: Array) -> None:
        self._shuffle(order, keys)

    def snapshot(self, purpose: str) -> Snapshot:
        updated = updated_variables(self)
        size = sum(math.prod(storage.shape) * storage.dtype.itemsize for storage in updated)
        with self._device:
            fits = size <= SNAPSHOT_SHARE * self._device.free_bytes()
        return DeviceSnapshot(self._device, updated) if fits else Snapshot(updated, purpose)

    def _cache[Runner: (Calls, Fitting)](
        self, feeding: Feeding | None, runner: Callable[[LoadedProgram], Runner]
    ) -> ProgramCache[CudaBuild, Runner]:
        device = self._device  # `load` must not refer to the executor, or only the collector would free its memory

        def load(build: CudaBuild) -> Runner:
            with device:
                return runner(LoadedProgram(device, build))

        return ProgramCache(partial(self._find_program, feeding), load)

    def _call_locked(self, arguments: Sequence[Array]) -> list[Array]:
        calls = self.calls.find(arguments, self._storages)
        assert calls is not None
        values = sizing_values(calls.step.program, arguments, self._storages)
        with self._device:
            self._entry.forget_latest()
            self._bring_variables(calls.step)
            if not calls.needs_lock:
                self._entry.ready = [calls, *(each for each in self._entry.ready if each is not calls)]
            results = calls.run(arguments, values)
        assert results is not None
        for number, value in zip(calls.step.program.replaced, results[self.output_count :], strict=True):
            self._storages[number].install(value, borrow=True)
        return results

    def _bring_variables(self, step: LoadedProgram) -> None:
        """Copy to the device those variables that its kernels use, and that are not there yet."""
        spans = [
            on_device(storage, self._device, variable.written) if variable.layout else Span(0, 0)
            for storage, variable in zip(self._storages, step.program.variables, strict=True)
        ]
        shapes = [storage.shape for storage in self._storages]
        if shapes != self._variable_shapes:  # the plans that were made for other shapes no longer hold
            self._variable_shapes = shapes
            for supply in self._supplies.values():
                supply.fittings.clear()
        step.use(spans, shapes)


def _placeholder(source: Any, feed: Feed, rows: int) -> Any:
    """An array with the shape of a step's argument and, if that is a scalar, a value. A plan looks at nothing else."""
    if feed is Feed.WHOLE:
        return source
    shape = (rows, *source.shape[1:])[feed is Feed.ROW :]
    return np.broadcast_to(np.zeros((), source.dtype), shape) if shape else source[0, ...]
