"""Calls of one function on the CPU: a fast path in machine code, and a slow path in Python for the other calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from ..executor import FastEntry, ProgramCache, Variables, updated_variables
from ..values.arrays import Array, address
from ..values.locks import ReadWriteLock, preparing
from ..values.memory import grant
from ..values.storage import VariableStorage
from .binding import Binding, Executable
from .native import NativeDriver
from .records import Accepts, BindingRecord, EntryPoint, FunctionRecord, Job, record

if TYPE_CHECKING:
    from ..training.dataset import Dataset
    from ..training.snapshots import Snapshot

FindExecutable = Callable[[Sequence[Array], Sequence[VariableStorage]], Executable]


class NativeEntry:
    """A function as the native driver sees it. Its entry points run whichever bound program accepts a call."""

    def __init__(
        self, driver: NativeDriver, accepts: Sequence[Accepts], variables: Variables, output_count: int, single: bool
    ) -> None:
        self._driver, self._accepts, self._storages = driver, accepts, list(variables)
        uses = np.array([(address(storage.words), use) for storage, use in variables.items()], np.int64)
        self._record = record(
            FunctionRecord,
            {
                FunctionRecord.ARGUMENT_COUNT: len(accepts),
                FunctionRecord.OUTPUT_COUNT: output_count,
                FunctionRecord.SINGLE: single,
                FunctionRecord.USE_COUNT: len(variables),
                FunctionRecord.USES: address(uses),
            },
        )
        self._bindings: list[Binding] = []
        self._kept = (self._record, uses, self._storages, self._bindings)

    def entry_point(
        self, otherwise: Callable[..., Any] | None = None, locked: bool = False, stop: Array | None = None
    ) -> Callable[..., Any]:
        """A builtin for the fast path. It passes the calls that it refuses to `otherwise`, or else returns None.

        `locked` says that its caller has locked the variables. It makes long calls only if it has a `stop` flag.
        """
        fields = {
            EntryPoint.ENTRY: address(self._record),
            EntryPoint.OTHERWISE: id(otherwise) if otherwise else 0,
            EntryPoint.LOCKED: locked,
            EntryPoint.STOP: 0 if stop is None else address(stop),
        }
        return self._driver.call.bind(record(EntryPoint, fields), (self._kept, otherwise, stop))

    @cached_property
    def steps(self) -> Callable[..., Any]:
        """The native minibatch loop."""
        return self._driver.steps.bind(self._record, self._kept)

    def bind(self, executable: Executable) -> Executable:
        """Allocate another frame for a program. Each concurrent call of the program needs its own."""
        binding = Binding(executable, self._accepts, self._storages)
        with preparing:
            self._bindings.append(binding)
            link = self._record[FunctionRecord.FIRST_BINDING :]
            for each in self._bindings:
                link[0] = address(each.words)
                link = each.words[BindingRecord.NEXT :]
        return executable


class CpuExecutor:
    """The `Executor` for CPUs. `accepts` says what the native entry may narrow each argument from."""

    def __init__(
        self,
        driver: NativeDriver,
        find_program: FindExecutable,
        accepts: Sequence[Accepts],
        variables: Variables,
        output_count: int,
        single: bool,
    ) -> None:
        self.variables, self.output_count, self.single = variables, output_count, single
        self._driver, self._storages = driver, list(variables)
        self._entry = entry = NativeEntry(driver, accepts, variables, output_count, single)
        self.native_entry: FastEntry | None = entry
        self._programs = ProgramCache(find_program, entry.bind)
        self._attempt, self._attempt_locked = entry.entry_point(), entry.entry_point(locked=True)

    @property
    def program_count(self) -> int:
        return len(self._programs.loaded)

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        if (result := self._attempt(*arguments)) is not None:
            return result
        with ReadWriteLock(self.variables):
            if not (results := self._run(arguments)):
                with preparing:
                    executable = self._prepare(arguments)
                while (results := self._run(arguments)) is False:
                    self._entry.bind(executable)
                if results is None:
                    raise RuntimeError("a bug in forno: the native entry refused arguments that were made for it")
        return results[0] if self.single else results[: self.output_count]

    def prepare(self, arguments: Sequence[Array]) -> None:
        with ReadWriteLock(self.variables), preparing:
            self._prepare(arguments)

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        if data.resident:
            samples = data.samples(job.item(Job.ROWS), order.item(job.item(Job.POSITION)))
            self._entry.steps(job, order, totals, *samples, *data.arrays)

    def shuffle(self, order: Array, keys: Array) -> None:
        self._driver.shuffle(order, keys)

    def snapshot(self, purpose: str) -> Snapshot:
        from ..training.snapshots import Snapshot  # here, so that a package that only predicts starts sooner

        return Snapshot(updated_variables(self), purpose, self._driver)

    def _run(self, arguments: Sequence[Array]) -> Any:
        """Try a call while holding the lock.

        Returns the results followed by `Program.replaced`, False if all frames are busy, or None if no program accepts
        the arguments. The entry point answers True for a long call, which is then made interruptibly.
        """
        if (results := self._run_through(self._attempt_locked, arguments)) is not True:
            return results
        from .interrupts import run_interruptibly  # here, so that a package whose calls are short starts sooner

        flag = np.zeros(1, np.int64)
        stoppable = self._entry.entry_point(locked=True, stop=flag)
        return run_interruptibly(partial(self._run_through, stoppable, arguments), partial(flag.fill, 1))

    def _run_through(self, entry_point: Callable[..., Any], arguments: Sequence[Array]) -> Any:
        returned: list[Any] = []
        try:
            # Stored from C, so that a Ctrl-C that arrives during the run cannot lose half of the updates.
            returned.extend(starmap(entry_point, [arguments]))
            while type(returned[0]) is int:  # the bytes that the call needs, which exceed the allowance
                grant(returned.pop(), "this call's results and scratch space")
                returned.extend(starmap(entry_point, [arguments]))
        finally:
            if returned and type(returned[0]) is list:
                *values, replaced = returned[0][self.output_count :]
                for number, value in zip(replaced or (), values, strict=True):
                    self._storages[number].install(value, borrow=True)
        return returned[0]

    def _prepare(self, arguments: Sequence[Array]) -> Executable:
        """Find a program that accepts the arguments, and lay the variables out for it."""
        for storage in self._storages:
            storage.recall()
        executable = self._programs.find(arguments, self._storages)
        assert executable is not None
        for variable, storage in zip(executable.program.variables, self._storages, strict=True):
            if variable.layout is not None:
                storage.lay_out(variable.layout, variable.written)
        return executable
