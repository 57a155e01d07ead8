"""Calls of one function on a device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..cpu.executor import Caller
from ..cpu.records import Job
from ..training.dataset import Dataset, Feed
from ..training.snapshots import Snapshot
from ..values.arrays import Array
from ..values.locks import ReadWriteLock, preparing
from .calls import Calls
from .device import Device
from .dlpack import DeviceArray
from .fit import Fitting, Supply
from .program import CudaBuild, CudaProgram, Feeding, Span
from .replica import on_device
from .snapshots import DeviceSnapshot
from .step import LoadedProgram, planned, sizing_values

Runner = TypeVar("Runner", Calls, Fitting)

SNAPSHOT_SHARE = 1 / 8  # of the free memory, which may yet have to take the variables, their gradients and the data


class DeviceCaller(Caller):
    """A call claims its variables only to bring them to the device, and needs no claim until the host takes one back.

    A subclass sets `device`, and says where programs come from.
    """

    device: Device

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._calls: list[Calls] = []
        self._fittings: defaultdict[Feeding, list[Fitting]] = defaultdict(list)
        self._supplies: WeakKeyDictionary[Dataset, Supply] = WeakKeyDictionary()
        self._newest: Calls | None = None
        self._changes = -1  # the device's count when the newest program's variables were in place

    def compiled(self, arguments: Sequence[Array], feeding: Feeding | None) -> CudaBuild | None:
        """A program that serves the arguments: for calls, or with `feeding` for `fit`, which can do without."""
        raise NotImplementedError

    @property
    def step_count(self) -> int:
        return len(self._calls) + sum(map(len, self._fittings.values()))

    def entrance(self, otherwise: Any, claimed: bool = False) -> Callable[..., Any]:
        """There is no native entry."""
        return otherwise  # type: ignore[no-any-return]

    def call(self, arguments: Sequence[Array]) -> Any:
        with self.device:
            calls = self._newest if self._changes == self.device.changes else None
            results = calls.run(arguments) if calls else None
        if results is None:
            with ReadWriteLock(self._uses), preparing:
                results = self._call_in_turn(arguments)
        return results[0] if self.single else results[: self.output_count]

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        if not all(isinstance(source, np.ndarray | DeviceArray) for source in data.sources):
            return
        feeding = Feeding(tuple(data.feeds), bool(job[Job.WATCHED]))
        samples = [_outline(*each, job.item(Job.ROWS)) for each in zip(data.sources, data.feeds, strict=True)]
        with ReadWriteLock(self._uses), preparing:
            fitting = self._find(self._fittings[feeding], Fitting, samples, feeding)
            if fitting and fitting.can_run and (plan := planned(fitting.step.program, samples, self._cells)):
                with self.device:
                    variables = self._variables(fitting.step.program)
                    if data not in self._supplies:
                        self._supplies[data] = Supply(self.device, data)
                    fitting.run(plan, self._supplies[data], variables, job, order, totals)

    def snapshot(self, purpose: str) -> Snapshot:
        size = sum(math.prod(cell.shape) * cell.dtype.itemsize for cell in self.updated_cells)
        with self.device:
            has_room = size <= SNAPSHOT_SHARE * self.device.free_bytes()
        return DeviceSnapshot(self.device, self.updated_cells) if has_room else Snapshot(self.updated_cells, purpose)

    def _call_in_turn(self, arguments: Sequence[Array]) -> list[Array]:
        calls = self._find(self._calls, lambda step: Calls(step, self._cells), arguments, None)
        assert calls is not None
        values = sizing_values(calls.step.program, arguments, self._cells)
        with self.device:
            self._newest = None
            calls.use(self._variables(calls.step.program))
            self._newest, self._changes = None if calls.needs_claim else calls, self.device.changes
            results = calls.run(arguments, values)
        assert results is not None
        for number, value in zip(calls.step.program.replaced, results[self.output_count :], strict=True):
            self._cells[number].install(value, borrow=True)
        return results

    def _find(
        self,
        known: list[Runner],
        new: Callable[[LoadedProgram], Runner],
        arguments: Sequence[Array],
        feeding: Feeding | None,
    ) -> Runner | None:
        for runner in known:
            if planned(runner.step.program, arguments, self._cells):
                return runner
        if (compiled := self.compiled(arguments, feeding)) is None:
            return None
        if not planned(compiled.program, arguments, self._cells):
            shapes = [argument.shape for argument in arguments]
            raise RuntimeError(f"a fault in forno: the program compiled for shapes {shapes} refuses them")
        with self.device:
            known.append(new(LoadedProgram(self.device, compiled)))
        return known[-1]

    def _variables(self, program: CudaProgram) -> list[Span]:
        pairs = zip(self._cells, program.variables, strict=True)
        return [on_device(cell, self.device, each.written) if each.layout else Span(0, 0) for cell, each in pairs]


def _outline(source: Any, feed: Feed, rows: int) -> Any:
    """All that a plan looks at in a step's argument."""
    if feed is Feed.WHOLE:
        return source
    shape = (rows, *source.shape[1:])[feed is Feed.ROW :]
    return np.broadcast_to(np.zeros((), source.dtype), shape) if shape else source[0, ...]
