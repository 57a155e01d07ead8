"""Data-parallel training on MPI. Start the script with `mpiexec -n RANKS python script.py`.

>>> gradients = distributed.average(forno.grad(loss, params))
>>> train = forno.function([x, y], loss, updates=updates.adam(gradients, params))
>>> train.fit(X, y, batch_size=100)  # each rank takes 100 rows a step
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import overload

from ..dsl.collective import Average
from ..dsl.variable import TensorVariable
from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import located
from .world import WORLD

__all__ = ["average", "rank", "size"]

rank: int = WORLD.rank
size: int = WORLD.size


@overload
def average(tensors: TensorVariable) -> TensorVariable: ...
@overload
def average(tensors: list[TensorVariable] | tuple[TensorVariable, ...]) -> list[TensorVariable]: ...
def average(tensors: TensorVariable | Iterable[TensorVariable]) -> TensorVariable | list[TensorVariable]:
    """The mean over the ranks of a float tensor, or of each in a list. In `fit`, a rank counts by its rows."""
    if isinstance(tensors, list | tuple):
        return [average(each) for each in tensors]
    if not isinstance(tensors, TensorVariable) or not is_float(tensors.dtype):
        raise TypeError(located(f"average takes float expressions, such as gradients, not {tensors!r}"))
    return Average()(tensors)
