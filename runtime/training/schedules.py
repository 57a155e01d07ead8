"""Hyperparameters that `fit` sets before each epoch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..signature import Parameter
from ..values.arrays import Array
from ..values.storage import VariableStorage

Rule = Callable[[int], float] | Sequence[float]


class Schedule:
    """Each key of `rules` is the name of a scalar input, or else something from which `find` gets a variable."""

    def __init__(
        self, rules: Mapping[Any, Rule], inputs: Sequence[Parameter], find: Callable[[Any], VariableStorage]
    ) -> None:
        if not isinstance(rules, Mapping):
            raise TypeError(f"fit's schedule must be a dict, such as {{rate: lambda epoch: 0.1}}, not {rules!r}")
        self.arguments: dict[str, Array] = {}  # the scheduled inputs' values, which change in place
        self.applied: dict[int, list[float]] = {}  # the values of each epoch so far
        self._rules: list[tuple[Any, Rule, Array | VariableStorage]] = []
        scalars = {each.name: each for each in inputs if each.name and not each.extents}
        for key, rule in rules.items():
            if not callable(rule) and not (np.ndim(rule) == 1 and len(rule)):
                raise TypeError(f"the schedule of {key!r} must be a function of the epoch or a list, not {rule!r}")
            if key in scalars:
                self.arguments[key] = np.zeros((), scalars[key].dtype)
            if (target := self.arguments[key] if key in scalars else find(key)).shape:
                raise TypeError(f"only a scalar can have a schedule, but {key!r} has shape {target.shape}")
            self._rules.append((key, rule if callable(rule) else list(rule), target))  # a series is read by position

    @property
    def targets(self) -> list[str | VariableStorage]:
        """The names of the inputs, and the variables, that it sets."""
        return [target if isinstance(target, VariableStorage) else key for key, _, target in self._rules]

    def values(self, epoch: int) -> list[Array]:
        return [_value(key, rule, epoch, target.dtype) for key, rule, target in self._rules]

    def apply(self, epoch: int, variables: bool = True) -> None:
        """Set the values of the epoch with this number, from 0, or none of them if one is invalid."""
        if not self._rules:
            return
        values = self.values(epoch)
        self.applied[epoch] = [value.item() for value in values]
        for (_, _, target), value in zip(self._rules, values, strict=True):
            if not isinstance(target, VariableStorage):
                target[...] = value
            elif variables:
                target.write(value, borrow=True)


def _value(key: Any, rule: Rule, epoch: int, dtype: np.dtype[Any]) -> Array:
    """A list's last value holds for all later epochs."""
    given = rule(epoch) if callable(rule) else rule[min(epoch, len(rule) - 1)]
    if not (number := np.asarray(given)).ndim and number.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            value = number.astype(dtype)
        if np.isfinite(value) if dtype.kind == "f" else value == number:
            return value
    raise ValueError(
        f"the schedule of {key!r} gave {given!r} for epoch {epoch}, not a finite number that {dtype} holds"
    )
