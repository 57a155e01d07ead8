"""Calls of one function: the native entry, and the Python path that makes ready what the entry refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from ..values.arrays import Array, address
from ..values.locks import Lockable, ReadWriteLock, preparing
from ..values.memory import grant
from ..values.records import READER, WRITER
from ..values.storage import VariableStorage
from .binding import Binding, Executable
from .native import NativeDriver
from .records import Accepts, BindingRecord, EntryPoint, FunctionRecord, Job, record

if TYPE_CHECKING:
    from ..training.dataset import Dataset
    from ..training.snapshots import Snapshot

Builder = Callable[[Sequence[Array], Sequence[VariableStorage]], Executable]


class Caller:
    """Runs whichever of a function's programs serves the arguments, and asks `build` for one if none does.

    `updated` says which cells the function changes. With `single`, its one output is returned bare, not in a list.
    """

    def __init__(
        self,
        driver: NativeDriver,
        build: Builder,
        accepts: Sequence[Accepts],
        cells: Sequence[VariableStorage],
        updated: Sequence[bool],
        output_count: int,
        single: bool,
    ) -> None:
        self.driver, self.output_count, self.single = driver, output_count, single
        self.executables: list[Executable] = []
        self._build, self._accepts, self._cells = build, accepts, cells
        self._uses: dict[Lockable, int] = {
            cell: WRITER if changes else READER for cell, changes in zip(cells, updated, strict=True)
        }
        uses = np.array([(address(cell.words), use) for cell, use in self._uses.items()], np.int64)
        self._entry = record(
            FunctionRecord,
            {
                FunctionRecord.ARGUMENT_COUNT: len(accepts),
                FunctionRecord.OUTPUT_COUNT: output_count,
                FunctionRecord.SINGLE: single,
                FunctionRecord.USE_COUNT: len(cells),
                FunctionRecord.USES: address(uses),
            },
        )
        self._bindings: list[Binding] = []
        self._kept = (self._entry, uses, cells, self._bindings)
        self._attempt = self.entrance(None)
        self._attempt_in_turn = self.entrance(None, claimed=True)

    def entrance(self, otherwise: Callable[..., Any] | None, claimed: bool = False) -> Callable[..., Any]:
        """A builtin that makes the usual calls natively. The rest go to `otherwise`, or return None."""
        return self._door(
            {EntryPoint.OTHERWISE: id(otherwise) if otherwise else 0, EntryPoint.CLAIMED: claimed}, otherwise
        )

    def _door(self, fields: dict[EntryPoint, int], kept: object) -> Callable[..., Any]:
        return self.driver.call.bind(
            record(EntryPoint, fields | {EntryPoint.ENTRY: address(self._entry)}), (self._kept, kept)
        )

    @property
    def cells(self) -> list[VariableStorage]:
        return [cell for cell in self._uses if isinstance(cell, VariableStorage)]

    @cached_property
    def updated_cells(self) -> list[VariableStorage]:
        return [cell for cell in self.cells if self._uses[cell] == WRITER]

    @cached_property
    def steps(self) -> Callable[..., Any]:
        """The native minibatch loop."""
        return self.driver.steps.bind(self._entry, self._kept)

    def snapshot(self, purpose: str) -> Snapshot:
        """The values of the variables that it updates, kept where that costs least."""
        from ..training.snapshots import Snapshot  # here, so that a package that only predicts starts sooner

        return Snapshot(self.updated_cells, purpose, self.driver)

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        """Make some of the steps that a `Job` asks for, or none if they need calls."""
        if data.resident:
            samples = data.samples(job.item(Job.ROWS), order.item(job.item(Job.POSITION)))
            self.steps(job, order, totals, *samples, *data.arrays)

    def call(self, arguments: Sequence[Array]) -> Any:
        """Call the function on aligned, C-contiguous arrays of its inputs' dtypes and ranks."""
        if (result := self._attempt(*arguments)) is not None:
            return result
        with ReadWriteLock(self._uses):
            if not (results := self._run(arguments)):
                with preparing:
                    executable = self._prepare(arguments)
                while (results := self._run(arguments)) is False:
                    self._bind(executable)
                if results is None:
                    raise RuntimeError("a fault in forno: the native entry refused arguments that were made for it")
        return results[0] if self.single else results[: self.output_count]

    def call_with_weight(self, arguments: Sequence[Array], weight: float) -> Any:
        """`weight` is this process's share in any average that the function takes across processes."""
        return self.call(arguments)

    def _run(self, arguments: Sequence[Array]) -> Any:
        """Under a claim: the results and `Program.replaced`, or False if frames are in use, or None if none serves."""
        if (results := self._run_through(self._attempt_in_turn, arguments)) is not True:
            return results
        from .interrupts import run_interruptibly  # here, so that a package whose calls are short starts sooner

        flag = np.zeros(1, np.int64)
        stoppable = self._door({EntryPoint.CLAIMED: True, EntryPoint.STOP: address(flag)}, flag)
        return run_interruptibly(partial(self._run_through, stoppable, arguments), partial(flag.fill, 1))

    def _run_through(self, door: Callable[..., Any], arguments: Sequence[Array]) -> Any:
        returned: list[Any] = []
        try:
            # Stored from C, so that a Ctrl-C that arrives during the run cannot lose half of the updates.
            returned.extend(starmap(door, [arguments]))
            while type(returned[0]) is int:  # the bytes that the call needs, which exceed the allowance
                grant(returned.pop(), "this call's results and scratch space")
                returned.extend(starmap(door, [arguments]))
        finally:
            if returned and type(returned[0]) is list:
                *values, replaced = returned[0][self.output_count :]
                for number, value in zip(replaced or (), values, strict=True):
                    self._cells[number].install(value, borrow=True)
        return returned[0]

    def _prepare(self, arguments: Sequence[Array]) -> Executable:
        """Find or build a program that serves the arguments, and lay the variables out for it."""
        for cell in self._cells:
            cell.recall()
        executable = next((each for each in self.executables if each.serves(arguments, self._cells)), None)
        if executable is None:
            executable = self._build(arguments, self._cells)
            if not executable.serves(arguments, self._cells):
                shapes = [argument.shape for argument in arguments]
                raise RuntimeError(f"a fault in forno: the program compiled for shapes {shapes} refuses them")
            self._bind(executable)
            self.executables.append(executable)
        for variable, cell in zip(executable.program.variables, self._cells, strict=True):
            if variable.layout is not None:
                cell.lay_out(variable.layout, variable.written)
        return executable

    def _bind(self, executable: Executable) -> None:
        binding = Binding(executable, self._accepts, self._cells)
        with preparing:
            self._bindings.append(binding)
            link = self._entry[FunctionRecord.FIRST_BINDING :]
            for each in self._bindings:
                link[0] = address(each.words)
                link = each.words[BindingRecord.NEXT :]
