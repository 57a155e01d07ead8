"""A function that averages across ranks is a chain: one executor, an exchange, and another executor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dsl import tensor as T
from ..dsl.collective import cut_at_averages
from ..dsl.computation import Computation
from ..dsl.graph import Array, substitute, toposort
from ..dsl.shared import SharedVariable
from ..jit.executor import JitDevice, JitExecutor, Report
from ..runtime.executor import Executor
from ..weight_names import is_random
from .world import WORLD, Collective


class Averaging:
    """The `Exchange` between two executors, on any device. What passes between them does so on the host.

    Only the second updates variables, so a step that fails on any rank changes nothing anywhere.
    """

    def __init__(self, computation: Computation, device: JitDevice, single: bool) -> None:
        first, second, self._count = cut_at_averages(computation)
        self.executors = JitExecutor(_with_own_noise(first), device, single=False), JitExecutor(second, device, single)
        self._noise_key = np.random.SeedSequence(WORLD.rank).generate_state(2)
        self._has_broadcast = False

    def begin(self, chain: Executor, arguments: Sequence[Array]) -> Sequence[Array]:
        if not self._has_broadcast:
            WORLD.broadcast_variables(chain)
            self._has_broadcast = True
        return [*arguments, self._noise_key]

    def advance(self, executor: Executor, arguments: Sequence[Array], weight: float) -> Sequence[Array]:
        try:
            values = executor.call(arguments)
        except Exception:
            WORLD.report_failure()
            raise
        return [*_averaged(values[: self._count], weight), *values[self._count :]]

    @property
    def newest_shapes(self) -> list[tuple[int, ...]] | None:
        shapes = self.executors[0].newest_shapes
        return shapes and shapes[:-1]  # without the noise key

    def describe(self, report: Report, arguments: Sequence[Array] | None) -> str:
        """The reports on both executors. No other rank takes part."""
        before, after = self.executors
        first = None if arguments is None else [*arguments, self._noise_key]
        return f"{before.describe(report, first)}\n{after.describe(report, first and before.call(first))}"


def _with_own_noise(computation: Computation) -> Computation:
    """The ranks keep equal random states, and each adds a key of its own, a last argument, so their draws differ."""
    key = T.vector("rank_key", "uint32")
    states = [node for node in toposort(computation.outputs) if isinstance(node, SharedVariable) and is_random(node)]
    outputs = substitute(computation.outputs, {state: state + key for state in states})
    return Computation((*computation.inputs, key), tuple(outputs), ())


def _averaged(arrays: list[Array], weight: float) -> list[Array]:
    """The arrays are sent as one buffer, in the widest of their dtypes."""
    weights = WORLD.synchronise(Collective.STEP, sum(array.size for array in arrays), weight)
    joined = np.concatenate(arrays, axis=None)
    if weight:
        joined *= float(weight / weights.sum())
    else:
        joined[:] = 0
    WORLD.all_reduce_in_place(joined)
    pieces = np.split(joined, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
    return [piece.reshape(old.shape).astype(old.dtype, copy=False) for piece, old in zip(pieces, arrays, strict=True)]
