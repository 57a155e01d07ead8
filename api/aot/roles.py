"""Which functions are training steps, and which variables are streaming state, in C and JavaScript."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..dsl import tensor as T
from ..dsl.computation import Computation
from ..dsl.graph import toposort
from ..dsl.shared import SharedVariable
from ..dsl.tensor.checks import checked
from ..runtime.values.dtypes import is_float
from ..runtime.values.storage import VariableStorage
from ..shapes.family import Family
from ..weight_names import is_random

LOSS_RULE = "the loss of a training step must be finite"


def with_checked_loss(family: Family) -> Family:
    """A training step that fails if its loss is not finite, and so changes nothing. Any other function is as it was."""
    *sizers, step = family.stages
    if not _has_loss(step):
        return family
    loss, *others = step.outputs
    safe = checked(loss, T.abs_(loss) < float("inf"), LOSS_RULE)
    return replace(family, stages=(*sizers, replace(step, outputs=(safe, *others))))


def streaming_state(computations: Iterable[Computation]) -> set[VariableStorage]:
    """The variables that carry one call's results to the next, in a function that trains nothing."""
    found = set()
    for each in (x for x in computations if not _trains(x)):
        read = {node.storage for node in toposort(each.outputs) if isinstance(node, SharedVariable)}
        found |= {x.storage for x, _ in each.updates if x.storage in read and not is_random(x)}
    return found


def _trains(computation: Computation) -> bool:
    return any(getattr(variable.tag, "has_gradient", False) for variable, _ in computation.updates)


def _has_loss(step: Computation) -> bool:
    """The loss is the first output, as it is for `fit`. An array may instead be scores, which can be infinite."""
    if not step.outputs or not is_float((first := step.outputs[0]).dtype):
        return False
    return _trains(step) or (not first.ndim and any(is_float(variable.dtype) for variable, _ in step.updates))
