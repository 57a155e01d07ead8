"""Which axes and loops run over the batch. Every schedule that treats the batch specially uses these functions."""

from __future__ import annotations

from collections.abc import Iterable

from .index import Loop, Shape, Size, axis_role
from .loops import Nest


def counts_samples(size: Size) -> bool:
    """Whether an axis of this size can serve as the batch. A sequence can, for work that is independent along it."""
    return axis_role(size) is not None


def sample_shape(shape: Shape) -> Shape:
    """The shape without its first axis, if that is a batch. An axis whose size recurs is a sequence."""
    return shape[1:] if shape and counts_samples(shape[0]) and shape[0] not in shape[1:] else shape


def batch_loops(loops: Iterable[Loop]) -> list[Loop]:
    """The loops that can serve as the batch, in their order."""
    return [loop for loop in loops if counts_samples(loop.extent)]


def independent_batch_loops(nest: Nest) -> list[Loop]:
    """The nest's outer loops over samples whose iterations may run in any order."""
    return batch_loops(loop for loop in nest.loops if loop not in nest.ordered)


def batch_loop(nest: Nest) -> Loop | None:
    """The loop that gives each sample a result of its own. A nest that only reduces over the batch has none."""
    return next(iter(independent_batch_loops(nest)), None)
