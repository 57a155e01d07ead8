"""The executor of a function that is compiled just in time.

A shape may depend on the values in a tensor, as that of `x[x > 0]` does, and only a compile finds that out. The
computation is then split into two segments: one computes the size, and the other takes it as a further argument.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

from ..codegen.backend import Backend
from ..codegen.build import DataDependentSize
from ..dsl.computation import Computation
from ..dsl.graph import Array
from ..runtime.cpu.records import Accepts
from ..runtime.executor import Chain, Executor, SizeExchange
from ..runtime.signature import Signature
from ..runtime.values.locks import preparing
from .loader import Loader

if TYPE_CHECKING:
    from ..runtime.training.dataset import Dataset
    from ..runtime.training.snapshots import Snapshot

Report = Literal["source", "explain"]


class JitDevice(Protocol):
    """A back end, and the kind of executor that runs its programs."""

    @property
    def backend(self) -> Backend[Any]: ...

    def executor(self, loader: Loader, accepts: Sequence[Accepts], single: bool) -> Executor:
        """An executor that gets its programs from `loader`."""

    def signature(self, signature: Signature) -> Signature:
        """How a function takes its arguments on this device."""


class JitExecutor:
    """An `Executor` that passes its work to the device's, or to a `Chain` once the computation has been split."""

    def __init__(
        self, computation: Computation, device: JitDevice, single: bool, accepts: Sequence[Accepts] | None = None
    ) -> None:
        self._device, self.loader = device, Loader(computation, device.backend)
        accepts = [Accepts.NOTHING] * len(computation.inputs) if accepts is None else accepts
        self.unsplit = self._current = device.executor(self.loader, accepts, single)
        self.variables, self.native_entry = self.unsplit.variables, self.unsplit.native_entry
        self.output_count, self.single = self.unsplit.output_count, single
        self._segments: tuple[JitExecutor, ...] = ()

    @property
    def program_count(self) -> int:
        return self.unsplit.program_count + sum(each.program_count for each in self._segments)

    def call(self, arguments: Sequence[Array], weight: float = 1) -> Any:
        try:
            return self._current.call(arguments)
        except DataDependentSize as error:
            self._split(error)
        return self._current.call(arguments)

    def prepare(self, arguments: Sequence[Array]) -> None:
        self._current.prepare(arguments)

    def run_steps(self, data: Dataset, job: Array, order: Array, totals: Array) -> None:
        try:
            self._current.run_steps(data, job, order, totals)
        except DataDependentSize as error:
            self._split(error)

    def shuffle(self, order: Array, keys: Array) -> None:
        self._current.shuffle(order, keys)

    def snapshot(self, purpose: str) -> Snapshot:
        return self._current.snapshot(purpose)

    @property
    def segments(self) -> list[JitExecutor]:
        """The executors that are not split themselves, in the order in which they run."""
        return [segment for each in self._segments for segment in each.segments] or [self]

    @property
    def newest_shapes(self) -> list[tuple[int, ...]] | None:
        """The shapes of the arguments for which it last needed a program."""
        newest = self.segments[0].loader.newest_arguments
        return None if newest is None else [argument.shape for argument in newest]

    def describe(self, report: Report, arguments: Sequence[Array] | None) -> str:
        """One of the compiler's reports, for these arguments or else for the usual ones."""
        loader = self.loader
        try:
            if not self._segments:
                with preparing:
                    given = loader.usual_arguments() if arguments is None else arguments
                    return str(getattr(loader.compiler, report)(given, loader.states()))
        except DataDependentSize as error:
            self._split(error)
        sizer, rest = self._segments
        extended = None if arguments is None else [*arguments, sizer.call(arguments)]
        return f"{sizer.describe(report, arguments)}\n{rest.describe(report, extended)}"

    def _split(self, error: DataDependentSize) -> None:
        with preparing:
            if not self._segments:
                sizer, rest = error.split()
                segments = JitExecutor(sizer, self._device, single=True), JitExecutor(rest, self._device, self.single)
                self._segments, self._current = segments, Chain(segments, SizeExchange())
