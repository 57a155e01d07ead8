"""Single calls of a program: arguments in, one graph, results out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..values.arrays import Array
from ..values.dtypes import itemsize_of
from ..values.storage import VariableStorage
from .dlpack import DeviceArray
from .program import LaunchPlan, Span, planned, sizing_values
from .step import LoadedProgram

LARGEST_PINNED_RESULT = 1 << 16  # bytes; kernels write such a result straight into the host's memory


class Calls:
    """Remembers how the step was last arranged, since the next call is usually like it."""

    def __init__(self, step: LoadedProgram, storages: Sequence[VariableStorage]) -> None:
        self.step, program = step, step.program
        self._storages = storages
        self._measured = [x for x, each in zip(storages, program.variables, strict=True) if each.layout is None]
        self._variables: list[Span] = []
        self._key: list[Any] | None = None
        self._inputs: list[tuple[int, Span, Array | None]] = []
        self._results: list[tuple[Span, Array, bool]] = []
        # Reading or replacing a variable on the host takes a lock.
        self.needs_lock = bool(program.replaced) or any(each >= len(program.arguments) for each in program.sized_by)

    def use(self, variables: list[Span]) -> None:
        self._key, self._variables = None, variables

    def run(self, arguments: Sequence[Array], values: Mapping[int, int] | None = None) -> list[Array] | None:
        """The results, or None if the program does not accept these arguments. Reading `values` takes a lock."""
        step, plan, spans = self.step, None, []
        step.settle()
        key: list[Any] = [(x.shape, x.span) if isinstance(x, DeviceArray) else x.shape for x in arguments]
        if self._measured or step.program.sized_by:
            values = values or sizing_values(step.program, arguments, self._storages)
            key += [values, *(storage.shape for storage in self._measured)]
        if key != self._key:
            if (plan := planned(step.program, arguments, self._storages, values)) is None:
                return None
            spans = self._make_room(arguments, plan)
        for number, span, view in self._inputs:
            if view is None:
                step.device.upload(span.address, arguments[number])
            else:
                view[...] = arguments[number]
        if plan and step.arrange(plan, [*spans, *self._variables], [span for span, _, _ in self._results]):
            self._key = key
        step.start()
        step.finish()
        fetched = step.device.fetched
        return [x.copy() if pinned else fetched(span.address, x.shape, x.dtype) for span, x, pinned in self._results]

    def _make_room(self, arguments: Sequence[Array], plan: LaunchPlan) -> list[Span]:
        """Returns where kernels find the arguments."""
        step, program = self.step, self.step.program
        self._key, self._inputs, self._results, spans = None, [], [], []
        for number, (argument, staged) in enumerate(zip(arguments, program.staged, strict=True)):
            if isinstance(argument, DeviceArray):
                spans.append(argument.span)
            else:
                span, view = step.room(("argument", number), argument.shape, argument.dtype, staged)
                self._inputs.append((number, span, view if staged else None))
                spans.append(span)
        for number, (shape, result) in enumerate(zip(plan.results, program.results, strict=True)):
            pinned = math.prod(shape) * itemsize_of(result.dtype) <= LARGEST_PINNED_RESULT
            self._results.append((*step.room(("result", number), shape, result.dtype, pinned), pinned))
        return spans
