"""The options of `fit`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..files import Filename
from .history import BatchReport, EpochReport
from .schedules import Rule
from .stream import Batches


@dataclass
class Options:
    """As `NativeFunction.fit` describes them."""

    batch_size: int | None
    epochs: int | None
    shuffle: bool
    seed: int | None
    progress: bool
    batches: Batches | None
    early_stopping: str | None
    patience: int
    min_delta: float
    maximize: bool | None
    schedule: Mapping[Any, Rule] | None
    on_epoch: Callable[[EpochReport], object] | None
    on_batch: Callable[[BatchReport], object] | None
    checkpoint: Filename | None
    checkpoint_every: int | None
    guard: bool

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("epochs", 0), ("seed", 0), ("patience", 1), ("checkpoint_every", 1)):
            if (value := getattr(self, name)) is not None or name == "patience":
                setattr(self, name, _whole_number(name, value, least))
        for name in ("on_epoch", "on_batch"):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise TypeError(f"fit's {name} must be a function, not {value!r}")
        if self.maximize not in (None, True, False):
            raise TypeError(f"fit's maximize must be True, False or None, not {self.maximize!r}")
        if self.checkpoint is not None and not isinstance(self.checkpoint, str | bytes | os.PathLike):
            raise TypeError(f"fit's checkpoint must be a file's name, not {self.checkpoint!r}")
        if self.checkpoint_every and self.checkpoint is None:
            raise ValueError("fit's checkpoint_every needs a file: pass checkpoint=PATH")
        if self.checkpoint is not None and not self.guard:
            raise ValueError("fit's checkpoint needs the guard, so that NaN never replaces a good file")


def _whole_number(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"fit's {name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"fit's {name} must be at least {least}, not {number}")
    return number
