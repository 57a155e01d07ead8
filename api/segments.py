"""Calls of a computation in which a shape may depend on the values in a tensor, as that of `x[x > 0]` does.

The graph is cut at such a size: one segment computes it, and another takes it as an argument and does the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from .codegen.backend import Backend
from .codegen.build import DataDependentSize
from .codegen.cpu.driver import DRIVER
from .dsl.computation import Computation
from .dsl.graph import Array, substitute
from .dsl.variable import TensorVariable
from .loading import Loader
from .runtime.cpu.executor import Caller
from .runtime.cpu.records import Accepts
from .runtime.values.locks import ReadWriteLock, preparing


class Segment(Caller):
    """A caller that compiles what it needs, and cuts itself in two if a compile finds that it must."""

    def __init__(self, computation: Computation, single: bool, accepts: Sequence[Accepts] | None = None) -> None:
        self._loader = loader = Loader(computation, self._backend())
        self._parts: tuple[Segment, Segment] | None = None
        accepts = [Accepts.NOTHING] * len(computation.inputs) if accepts is None else accepts
        updated, output_count = loader.compiler.updated, len(computation.outputs)
        super().__init__(DRIVER, loader, accepts, loader.cells, updated, output_count, single)

    @property
    def program_count(self) -> int:
        return len(self.executables) + sum(part.program_count for part in self._parts or ())

    @property
    def newest_shapes(self) -> list[tuple[int, ...]] | None:
        if self._parts:
            return self._parts[0].newest_shapes
        return None if self._loader.newest is None else [argument.shape for argument in self._loader.newest]

    def call(self, arguments: Sequence[Array]) -> Any:
        try:
            if self._parts is None:
                return super().call(arguments)
        except DataDependentSize as error:
            self._cut(error)
        assert self._parts is not None
        sizer, rest = self._parts
        with ReadWriteLock(self._uses):  # so that both see the same variables
            return rest.call([*arguments, sizer.call(arguments)])

    def describe(self, report: Literal["source", "explain"], arguments: Sequence[Array] | None) -> str:
        """One of the compiler's reports, for these arguments or else for the usual ones."""
        loader = self._loader
        try:
            if self._parts is None:
                with preparing:
                    given = loader.usual_arguments() if arguments is None else arguments
                    return self._report(report, given)
        except DataDependentSize as error:
            self._cut(error)
        assert self._parts is not None
        sizer, rest = self._parts
        extended = None if arguments is None else [*arguments, sizer.call(arguments)]
        return f"{sizer.describe(report, arguments)}\n{rest.describe(report, extended)}"

    def _backend(self) -> Backend[Any] | None:
        return None

    def _cut(self, error: DataDependentSize) -> None:
        with preparing:
            if self._parts is None:
                first, second = cut(error.computation, error.node)
                self._parts = self._part(first, single=True), self._part(second, self.single)

    def _part(self, computation: Computation, single: bool) -> Segment:
        return Segment(computation, single)

    def _report(self, report: Literal["source", "explain"], arguments: Sequence[Array]) -> str:
        loader = self._loader
        return str(getattr(loader.compiler, report)(arguments, loader.states()))


def cut(whole: Computation, size: TensorVariable) -> tuple[Computation, Computation]:
    """A computation of `size`, which changes nothing, and one that does the rest, given that as a last argument."""
    given = size.type(size.name)
    roots = substitute(whole.roots, {size: given})
    outputs, values = roots[: len(whole.outputs)], roots[len(whole.outputs) :]
    updates = tuple((variable, value) for (variable, _), value in zip(whole.updates, values, strict=True))
    return Computation(whole.inputs, (size,), ()), Computation((*whole.inputs, given), tuple(outputs), updates)
