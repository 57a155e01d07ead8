"""Hyperparameters that `fit` sets before each epoch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..cell import Cell
from ..records import Array
from ..signature import Parameter

Rule = Callable[[int], float] | Sequence[float]


class Schedule:
    """Each key of `rules` is the name of a scalar input, or else something from which `find` gets a variable."""

    def __init__(self, rules: Mapping[Any, Rule], inputs: Sequence[Parameter], find: Callable[[Any], Cell]) -> None:
        if not isinstance(rules, Mapping):
            raise TypeError(f"fit's schedule must be a dict, such as {{rate: lambda epoch: 0.1}}, not {rules!r}")
        self.arguments: dict[str, Array] = {}  # the scheduled inputs' values, which change in place
        self._rules: list[tuple[Any, Rule, Callable[[float], None]]] = []
        scalars = {each.name: each for each in inputs if each.name and not each.extents}
        for key, rule in rules.items():
            if not callable(rule) and not (np.ndim(rule) == 1 and len(rule)):
                raise TypeError(f"the schedule of {key!r} must be a function of the epoch or a list, not {rule!r}")
            if key in scalars:
                self.arguments[key] = np.zeros((), scalars[key].dtype)
                self._rules.append((key, rule, self.arguments[key].fill))
            elif (cell := find(key)).shape:
                raise TypeError(f"only a scalar can have a schedule, but {key!r} has shape {cell.shape}")
            else:
                self._rules.append((key, rule, partial(_set, cell)))

    def apply(self, epoch: int, variables: bool = True) -> None:
        """Set the values of the epoch with this number, from 0. A list's last value holds for good."""
        for key, rule, assign in self._rules:
            if not variables and key not in self.arguments:
                continue
            value: Any = rule(epoch) if callable(rule) else rule[min(epoch, len(rule) - 1)]
            if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not math.isfinite(value):
                raise ValueError(f"the schedule of {key!r} gave {value!r} for epoch {epoch}, not a finite number")
            assign(value)


def _set(cell: Cell, value: float) -> None:
    cell.write(np.array(value, cell.contents.array.dtype), borrow=True)
