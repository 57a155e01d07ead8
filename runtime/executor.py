"""What calls and `fit` need of a compiled function on any device, and the parts that all executors share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from .values.arrays import Array
from .values.locks import ReadWriteLock
from .values.records import READER, WRITER
from .values.storage import VariableStorage

if TYPE_CHECKING:
    from .training.dataset import Dataset
    from .training.snapshots import Snapshot

Variables = Mapping[VariableStorage, int]  # READER or WRITER for each, in the order in which programs take them


class FastEntry(Protocol):
    """Makes the usual calls without the general conversion of arguments."""

    def entry_point(self, otherwise: Callable[..., Any] | None = None) -> Callable[..., Any]:
        """A function that makes those calls. It passes the rest to `otherwise`, or else returns None for them."""


class Executor(Protocol):
    """Runs the programs of one computation on its variables. A call that fails changes no variable."""

    variables: Variables
    output_count: int
    single: bool  # whether a call returns its one output itself, and not in a list
    native_entry: FastEntry | None  # the fast path, on which a call on the CPU runs no Python code

    @property
    def program_count(self) -> int:
        """How many programs it has needed so far."""

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        """The outputs for aligned, C-contiguous arrays of the inputs' dtypes and ranks.

        `weight` is this process's share in any average that the computation takes across processes.
        """

    def prepare(self, arguments: Sequence[Array]) -> None:
        """Load a program for arguments with these shapes and integer scalars, without running it."""

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        """Run some of the training steps that a `Job` asks for. It runs none if each step needs a `call`."""

    def shuffle(self, order: Array, keys: Array) -> None:
        """Fill `order` with the permutation that two 64-bit keys stand for. It is the same on every device."""

    def snapshot(self, purpose: str) -> Snapshot:
        """A copy of the variables that it updates, kept on its own device."""


def variables_of(storages: Iterable[VariableStorage], updated: Iterable[bool]) -> Variables:
    return {storage: WRITER if written else READER for storage, written in zip(storages, updated, strict=True)}


def updated_variables(executor: Executor) -> list[VariableStorage]:
    return [storage for storage, use in executor.variables.items() if use == WRITER]


class GuardedProgram(Protocol):
    """A program with its shape guards."""

    def accepts(self, arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> bool: ...


def first_accepting[Candidate: GuardedProgram](
    programs: Iterable[Candidate], arguments: Sequence[Array], storages: Sequence[VariableStorage]
) -> Candidate | None:
    return next((program for program in programs if program.accepts(arguments, storages)), None)


class ProgramCache[Candidate: GuardedProgram, Loaded]:
    """The programs that an executor has loaded.

    `find_program` gives one for arguments that none of them accepts: from the compiler, or from a package's manifest.
    """

    def __init__(
        self,
        find_program: Callable[[Sequence[Array], Sequence[VariableStorage]], Candidate | None],
        load: Callable[[Candidate], Loaded],
    ) -> None:
        self._find_program, self._load = find_program, load
        self.loaded: dict[Candidate, Loaded] = {}

    def find(self, arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> Loaded | None:
        """The loaded form of a program that accepts these, if there can be one. The caller holds `preparing`."""
        if (program := first_accepting(self.loaded, arguments, storages)) is None:
            if (program := self._find_program(arguments, storages)) is None:
                return None
            if not program.accepts(arguments, storages):
                shapes = [argument.shape for argument in arguments]
                raise RuntimeError(f"a bug in forno: the program compiled for shapes {shapes} refuses them")
            self.loaded[program] = self._load(program)
        return self.loaded[program]


class Exchange(Protocol):
    """How values pass along a `Chain`."""

    def begin(self, chain: Executor, arguments: Sequence[Array]) -> Sequence[Array]:
        """The arguments of the first executor. The variables are not locked yet."""

    def advance(self, executor: Executor, arguments: Sequence[Array], weight: float) -> Sequence[Array]:
        """Call one executor, and return the arguments of the next."""


class SizeExchange:
    """Each executor computes a size that depends on data, which those after it take as a further argument."""

    def begin(self, chain: Executor, arguments: Sequence[Array]) -> Sequence[Array]:
        return arguments

    def advance(self, executor: Executor, arguments: Sequence[Array], weight: float) -> Sequence[Array]:
        return [*arguments, executor.call(arguments)]


class Chain:
    """Runs executors one after another on the same state of the variables. Only the last may update them."""

    def __init__(self, executors: Sequence[Executor], exchange: Exchange) -> None:
        *self._earlier, self._last = executors
        self._exchange = exchange
        self.variables: Variables = {storage: use for each in executors for storage, use in each.variables.items()}
        self.output_count, self.single = self._last.output_count, self._last.single
        self.native_entry: FastEntry | None = None

    @property
    def program_count(self) -> int:
        return sum(each.program_count for each in (*self._earlier, self._last))

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        arguments = self._exchange.begin(self, arguments)
        with ReadWriteLock(self.variables):
            for executor in self._earlier:
                arguments = self._exchange.advance(executor, arguments, weight)
            return self._last.call(arguments)

    def prepare(self, arguments: Sequence[Array]) -> None:
        raise TypeError("a chain cannot be prepared, since only a call gives the arguments of its later executors")

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        """The exchange runs in Python, so each step needs a call."""

    def shuffle(self, order: Array, keys: Array) -> None:
        self._last.shuffle(order, keys)

    def snapshot(self, purpose: str) -> Snapshot:
        return self._last.snapshot(purpose)
