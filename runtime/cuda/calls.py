"""Single calls of a program: copy the arguments in, launch one graph, copy the results out.

A small training step takes a few microseconds on a GPU, so the code that every call runs is written for speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from numpy import ndarray

from ..values.arrays import Array
from ..values.dtypes import itemsize_of
from ..values.storage import VariableStorage
from .device import Device
from .dlpack import DeviceArray
from .program import ALIGNMENT, LaunchPlan, Span, planned, sizing_values
from .recording import KernelTimer
from .step import OUTDATED, LoadedProgram, Prepared, ShapeCache

LARGEST_PINNED_RESULT = 1 << 16  # bytes, not tuned; kernels write such a result straight into the host's memory


class PreparedCall(Prepared):
    """A call's graph and buffers, for one set of shapes. Its methods are called with the device's lock held."""

    def allocate(self, arguments: Sequence[Any], plan: LaunchPlan) -> None:
        step, program = self.step, self.step.program
        self._expected = [
            (number, DeviceArray if isinstance(x, DeviceArray) else ndarray, x.shape, x.dtype)
            for number, x in enumerate(arguments)
        ]
        self._pinned: list[tuple[int, Array]] = []  # the number of an argument, and the memory that it is copied to
        self._uploaded: list[tuple[int, int]] = []  # the number, and an address on the device
        self._resident: list[tuple[int, int]] = []  # the number, and that among the recording's movable operands
        self._arguments: list[Span] = []
        for number, (argument, staged) in enumerate(zip(arguments, program.staged, strict=True)):
            if isinstance(argument, DeviceArray):
                span = argument.span
                self._resident.append((number, len(self._resident)))
            else:
                span, view = step.buffer(("argument", number), argument.shape, argument.dtype, staged)
                if staged:
                    self._pinned.append((number, view))
                else:
                    self._uploaded.append((number, span.address))
            self._arguments.append(span)
        self._results: list[Span] = []
        self._fetchers: list[Callable[[], Array]] = []
        for number, (shape, result) in enumerate(zip(plan.results, program.results, strict=True)):
            pinned = math.prod(shape) * itemsize_of(result.dtype) <= LARGEST_PINNED_RESULT
            span, view = step.buffer(("result", number), shape, result.dtype, pinned)
            self._results.append(span)
            self._fetchers.append(view.copy if pinned else partial(_fetch, step.device, span, view))

    def record(self, plan: LaunchPlan) -> bool:
        """Returns whether the graph can be replayed."""
        movable = [self._arguments[number] for number, _ in self._resident]
        return self.step.record(self.recording, plan, self._arguments, self._results, movable=movable)

    def accepts(self, arguments: Sequence[Any]) -> bool:
        """Whether these are like the arguments that it was prepared for, and so need no conversion."""
        if len(arguments) != len(self._expected):
            return False
        for number, kind, shape, dtype in self._expected:
            x = arguments[number]
            if type(x) is not kind or x.shape != shape or (x.dtype is not dtype and x.dtype != dtype):
                return False
            if kind is DeviceArray and (x.device is not self.step.device or x.address % ALIGNMENT):
                return False
        return not self._uploaded or all(arguments[number].flags.c_contiguous for number, _ in self._uploaded)

    def copy_in(self, arguments: Sequence[Any]) -> None:
        """Copy the arguments that are on the host to where the kernels read them."""
        if self.step.unsettled:
            self.step.settle()
        for number, view in self._pinned:
            view[...] = arguments[number]
        if self._uploaded:
            device = self.step.device
            with device:
                for number, address in self._uploaded:
                    device.upload(address, arguments[number])

    def replay(self, arguments: Sequence[Any]) -> list[Array]:
        step, recording = self.step, self.recording
        self.copy_in(arguments)
        for number, operand in self._resident:
            if arguments[number].address != recording.movable[operand][0]:
                self._redirect(arguments)
                break
        if recording.graph is not None:
            step.unsettled = True
            recording.graph.run()
            step.check()
        return [fetch() for fetch in self._fetchers]

    def finish(self) -> list[Array]:
        """Run the launches that have just been recorded."""
        self.step.start(self.recording)
        self.step.device.wait()
        self.step.check()
        return [fetch() for fetch in self._fetchers]

    def _redirect(self, arguments: Sequence[Any]) -> None:
        recording = self.recording
        with self.step.device:
            for number, operand in self._resident:
                if (address := arguments[number].address) != recording.movable[operand][0]:
                    recording.redirect(operand, Span(address, self._arguments[number].size))


def _fetch(device: Device, span: Span, like: Array) -> Array:
    with device:
        return device.fetched(span.address, like.shape, like.dtype)


def _shape_key(arguments: Sequence[Any]) -> tuple[Hashable, ...]:
    """The shapes of the arguments, and which of them are on the device."""
    return tuple(
        [x.shape if isinstance(x, ndarray) else (x.shape,) if type(x) is DeviceArray else None for x in arguments]
    )


class Calls:
    """The calls of one program. It keeps a graph for each set of shapes that it has seen lately."""

    def __init__(self, step: LoadedProgram, storages: Sequence[VariableStorage]) -> None:
        self.step, program = step, step.program
        self.cache = ShapeCache(partial(PreparedCall, step))
        self._storages = storages
        self._timer: KernelTimer | None = None
        # Variables that stay on the host, since the program needs only their shapes or, for a scalar, its value.
        self._on_host = [x for x, each in zip(storages, program.variables, strict=True) if each.layout is None]
        # Reading or replacing a variable on the host takes its lock.
        self.needs_lock = bool(program.replaced) or any(each >= len(program.arguments) for each in program.sized_by)

    def time_kernels(self) -> KernelTimer:
        """From now on, run the kernels one by one, and add up their times."""
        self.step.version += 1
        self.step.changes = OUTDATED
        self._timer = KernelTimer(self.step.device, self.step.program.kernels)
        return self._timer

    def run(self, arguments: Sequence[Array], values: Mapping[int, int] | None = None) -> list[Array] | None:
        """The results, or None if the program does not accept these arguments.

        The caller holds the device's lock. It gives the `sizing_values` if `needs_lock` is true.
        """
        step, key = self.step, _shape_key(arguments)
        if self._on_host or step.program.sized_by:
            values = values or sizing_values(step.program, arguments, self._storages)
            key += (*values.values(), *(storage.shape for storage in self._on_host))  # so `CallEntry` never finds it
        if call := self.cache.find(key):
            return call.replay(arguments)
        if (plan := planned(step.program, arguments, self._storages, values)) is None:
            return None
        with step.device:
            call = self.cache.to_prepare(key)
            call.recording = self._timer or call.recording
            call.allocate(arguments, plan)
            call.copy_in(arguments)
            if call.record(plan) and not self._timer:
                call.version = step.version
            return call.finish()


class CallEntry:
    """The entry point of a function on a GPU. It replays prepared calls, and skips the conversion of arguments.

    `ready` lists the programs whose calls need no lock on the variables, the most recently prepared first.
    """

    def __init__(self, device: Device, single: bool) -> None:
        self._device, self._single = device, single
        self.ready: list[Calls] = []
        self._latest: PreparedCall | None = None

    def forget_latest(self) -> None:
        """Any other way of calling comes here first, since it may prepare the latest call anew for other shapes."""
        self._latest = None

    def entry_point(self, otherwise: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """A function that makes the usual calls. It passes the rest to `otherwise`, or else returns None for them."""
        device, lock, single = self._device, self._device.lock, self._single

        def call(*arguments: Any, **named: Any) -> Any:
            if not named:
                with lock:
                    prepared = self._latest
                    if prepared is None or not prepared.accepts(arguments):
                        prepared = self._find(arguments)
                    if prepared is not None and prepared.step.changes == device.changes:
                        results = prepared.replay(arguments)
                        return results[0] if single else results
            return otherwise(*arguments, **named) if otherwise else None

        return call

    def _find(self, arguments: Sequence[Any]) -> PreparedCall | None:
        key = _shape_key(arguments)
        for calls in self.ready:
            if (prepared := calls.cache.find(key)) and prepared.accepts(arguments):
                self._latest = prepared
                return prepared
        return None
