"""Passes a dead perceptron's graphs and functions on to the next of its kind.

A search fits one architecture again and again. Building its graphs and finding their programs in the cache takes about
14 ms each time, which on small data is as long as 25 epochs. On one core, a search of 36 fits of 20 epochs on
scikit-learn's digits takes 0.44 s of CPU time with this module and 0.95 s without it. With 200 epochs the gain is
under 10%.

A model is reused only once nothing refers to it, so no estimator sees its weights change. A finaliser cannot keep the
model itself, so it keeps the model's attributes.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..dsl.graph import Array
from ..runtime.cpu.pool import thread_count
from ..runtime.values.config import config
from .perceptron_graphs import Perceptron
from .targets import Targets

MAX_WEIGHTS = 1 << 20  # a larger model would gain little, and hold on to much memory

_spare: dict[Hashable, dict[str, Any]] = {}  # the attributes of the last model to die, under its kind


def perceptron(
    values: Sequence[Array], targets: Targets, last: str, options: Mapping[str, Any], first_batch: Hashable
) -> Perceptron:
    """As `Perceptron(...)`. `first_batch` tells the form of the first step, which decides the weights' layouts."""
    structure = [options[name] for name in ("activation", "solver", "nesterovs_momentum")]
    arrays = [(value.dtype, value.shape) for value in values]
    kind = (*structure, *arrays, last, type(targets), first_batch, thread_count(), config.device)
    if (attributes := _spare.pop(kind, None)) is None:
        model = Perceptron(values, targets, last, options)
    else:
        model = object.__new__(Perceptron)
        model.__dict__ = attributes
        model.restart(values, options)
    if sum(value.size for value in values) <= MAX_WEIGHTS:
        weakref.finalize(model, _keep, kind, vars(model))
    return model


def _keep(kind: Hashable, attributes: dict[str, Any]) -> None:
    _spare.clear()
    _spare[kind] = attributes
