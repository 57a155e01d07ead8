"""Calls of a function that averages across ranks: one segment, an exchange, and another segment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..dsl import tensor as T
from ..dsl.collective import cut_at_averages
from ..dsl.computation import Computation
from ..dsl.graph import Array, substitute, toposort
from ..dsl.shared import SharedVariable
from ..runtime.cpu.records import Accepts
from ..runtime.training.snapshots import Snapshot
from ..runtime.values.locks import ReadWriteLock
from ..segments import Segment
from ..weights import is_random
from .world import WORLD, Errand


class Averaging(Segment):
    """Only the second segment updates variables, so a step that fails on any rank changes nothing on all.

    `part` makes the segments, on any device. What passes between them does so on the host.
    """

    def __init__(
        self, computation: Computation, single: bool, accepts: Sequence[Accepts], part: Callable[..., Segment]
    ) -> None:
        super().__init__(computation, single, accepts)
        first, second, self._count = cut_at_averages(computation)
        self._before, self._after = part(_with_own_noise(first), single=False), part(second, single)
        self._noise_key = np.random.SeedSequence(WORLD.rank).generate_state(2)
        self._aligned = False

    @property
    def program_count(self) -> int:
        return self._before.program_count + self._after.program_count

    def snapshot(self, purpose: str) -> Snapshot:
        return self._after.snapshot(purpose)

    def call(self, arguments: Sequence[Array]) -> Any:
        return self.call_with_weight(arguments, 1)

    def call_with_weight(self, arguments: Sequence[Array], weight: float) -> Any:
        if not self._aligned:
            WORLD.align(self)
            self._aligned = True
        with ReadWriteLock(self._uses):
            try:
                values = self._before.call([*arguments, self._noise_key])
            except Exception:
                WORLD.report_failure()
                raise
            return self._after.call([*_averaged(values[: self._count], weight), *values[self._count :]])

    def describe(self, report: Literal["source", "explain"], arguments: Sequence[Array] | None) -> str:
        if arguments is None:
            return f"{self._before.describe(report, None)}\n{self._after.describe(report, None)}"
        first = [*arguments, self._noise_key]
        return f"{self._before.describe(report, first)}\n{self._after.describe(report, self._before.call(first))}"


def _with_own_noise(computation: Computation) -> Computation:
    """The ranks keep equal random states, and each adds a key of its own, a last argument, so their draws differ."""
    key = T.vector("rank_key", "uint32")
    states = [node for node in toposort(computation.outputs) if isinstance(node, SharedVariable) and is_random(node)]
    outputs = substitute(computation.outputs, {state: state + key for state in states})
    return Computation((*computation.inputs, key), tuple(outputs), ())


def _averaged(arrays: list[Array], weight: float) -> list[Array]:
    """The arrays travel as one, in the widest of their dtypes."""
    weights = WORLD.meet(Errand.STEP, sum(array.size for array in arrays), weight)
    joined = np.concatenate(arrays, axis=None)
    if weight:
        joined *= float(weight / weights.sum())
    else:
        joined[:] = 0
    WORLD.add_up(joined)
    pieces = np.split(joined, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
    return [piece.reshape(old.shape).astype(old.dtype, copy=False) for piece, old in zip(pieces, arrays, strict=True)]
