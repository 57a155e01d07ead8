"""A compiled function as users see it, whether it is compiled just in time or ahead of time."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Self

from .caller import Caller
from .dataset import Dataset
from .minibatches import Epoch
from .progress import Progress
from .signature import Parameter, Signature

SEED_LIMIT = 1 << 64


class NativeFunction(partial[Any]):
    """Calls go from `partial`, which is written in C, straight to the native entry: no Python frame stands between.

    With `keys`, the outputs come as a dict. `labels` name the outputs in the progress bar.
    """

    _caller: Caller
    _signature: Signature
    _keys: Sequence[Hashable] | None
    labels: Sequence[str]

    @classmethod
    def around(
        cls, caller: Caller, signature: Signature, keys: Sequence[Hashable] | None, labels: Sequence[str]
    ) -> Self:
        # These closures do not refer to the function, so it and its memory go as soon as the last user lets go.
        def converting(*positional: Any, **named: Any) -> Any:
            return caller.call(signature.arrays(positional, named))

        entry = caller.entrance(converting)

        def keyed(*positional: Any, **named: Any) -> Any:
            return dict(zip(keys or (), entry(*positional, **named), strict=True))

        function = cls(entry if keys is None else keyed)
        function._caller, function._signature, function._keys, function.labels = caller, signature, keys, labels
        return function

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """As a class's attribute it stays a plain function, though newer Pythons bind a `partial` as a method."""
        return self

    @property
    def parameters(self) -> Sequence[Parameter]:
        return self._signature.parameters

    def __repr__(self) -> str:
        labels = ", ".join(parameter.label for parameter in self.parameters)
        return f"<{self._signature.title} of {labels or 'no inputs'}>"

    def fit(
        self,
        *data: Any,
        batch_size: int | None = None,
        epochs: int = 10,
        shuffle: bool = True,
        seed: int | None = None,
        progress: bool = True,
        **named: Any,
    ) -> list[Any]:
        """Call the function on each minibatch of `data`, one array for each input, in a native loop.

        Returns a list with each epoch's mean outputs, as floats in the form that a call returns. `batch_size` is 20 by
        default, or 1 for a function of single samples. Scalars pass whole. Raises FloatingPointError if the first
        output turns NaN.
        """
        epochs = _whole_number("epochs", epochs, 0)
        batch_size = None if batch_size is None else _whole_number("batch_size", batch_size, 1)
        seed = None if seed is None else _whole_number("seed", seed, 0) % SEED_LIMIT
        dataset = Dataset(self.parameters, self._signature.match(data, named), batch_size)
        bar = Progress(epochs) if progress else None
        history = []
        try:
            for number in range(epochs):
                keys = None if not shuffle else (self._draw_seed(), 0) if seed is None else (seed, number)
                history.append(self._arrange(self._epoch(dataset, keys, number, bar)))
        finally:
            if bar:
                bar.close()
        return history

    def _draw_seed(self) -> int:
        """A number below `SEED_LIMIT` for an epoch that was given no seed."""
        return int.from_bytes(os.urandom(8))

    def _epoch(self, dataset: Dataset, keys: tuple[int, int] | None, number: int, bar: Progress | None) -> list[float]:
        epoch = Epoch(self._caller, dataset, keys, watched=bool(self.labels))
        while True:
            epoch.advance(dataset.rows)
            means = epoch.means
            if bar:
                bar.update(number, epoch.position / dataset.rows, dict(zip(self.labels, means, strict=True)))
            if means and math.isnan(means[0]):
                raise FloatingPointError(
                    f"fit stopped: {self.labels[0]} turned NaN in batch {-(-epoch.position // dataset.batch_size)} "
                    f"of epoch {number + 1}. Look for NaN in the data, or lower the learning rate"
                )
            if epoch.position == dataset.rows:
                return means

    def _arrange(self, means: list[float]) -> Any:
        if self._keys is not None:
            return dict(zip(self._keys, means, strict=True))
        return means[0] if self._caller.single else means


def _whole_number(name: str, value: Any, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"fit's {name} must be a whole number, not {value!r}") from None
    if number < least:
        raise ValueError(f"fit's {name} must be at least {least}, not {number}")
    return number
